"""The caller's own functions and constants, as a formula may use them."""

import datetime
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from balancekit.design.categories import Category, is_missing, label, plain
from balancekit.design.columns import read_column
from balancekit.errors import BalanceError


@dataclass(frozen=True)
class Caller:
    names: Mapping[str, Any]

    def find(self, name: str) -> Any:
        """What a name, which may be dotted, means to the caller, or `None`."""
        first, *attributes = name.split(".")
        root = self.names.get(first, np if first == "np" else None)
        return reduce(lambda owner, part: getattr(owner, part, None), attributes, root)

    def defines(self, name: str) -> bool:
        """Whether the caller wrote a function of this name, and did not merely import one."""
        home = getattr(self.find(name), "__globals__", None)
        return home is not None and home.get("__name__") == self.names.get("__name__")

    def constant(self, name: str, column_lengths: Container[int]) -> Any:
        """A number, a label or a list of them. Nothing that could pass for a column is one."""
        value = self.find(name)
        if isinstance(value, datetime.date | np.datetime64):
            return label(value)
        if isinstance(value, Real | np.generic | str | dict):
            return value if isinstance(value, str) else plain(value)
        if isinstance(value, Collection) and getattr(value, "ndim", 1) == 1:
            return None if len(value) in column_lengths else list(map(plain, value))
        return None


def call(
    function: Callable[..., Any], given: list[Any], named: dict[str, Any], index: "pd.Index[Any]"
) -> Any:
    """Call it with Series on the data's `index`. Where an argument is missing, so is the result."""
    missing = np.zeros(len(index), dtype=bool)

    def exported(value: Any) -> Any:
        values = value.objects() if isinstance(value, Category) else value
        if getattr(values, "shape", ()) != index.shape:
            return value
        series = pd.Series(values, index, copy=True)
        missing[series.isna().to_numpy()] = True
        return series

    result = function(*map(exported, given), **{key: exported(v) for key, v in named.items()})
    if not np.ndim(result):
        return result
    if len(result) != len(index):
        return np.asarray(result).tolist()
    if isinstance(result, pd.Series | pd.DataFrame) and not result.index.equals(index):
        made_afresh = isinstance(result.index, pd.RangeIndex) and result.index[0] == 0
        if not (made_afresh or (index.is_unique and index.isin(result.index).all())):
            raise BalanceError("Its function returns other rows than it is given.")
        result = result if made_afresh else result.reindex(index)
    if np.ndim(result) == 2:
        return np.where(missing[:, None], np.nan, np.asarray(result, dtype=np.float64))
    value = read_column(pd.Series(result), "its result")
    missing |= is_missing(value)
    if isinstance(value, Category):
        return replace(value, codes=np.where(missing, -1, value.codes))
    return np.where(missing, np.nan, value)
