"""Taking in the user's frame, whichever library made it."""

import copy
from collections.abc import Container
from typing import Any, Self

import numpy as np
import pandas as pd

from balancekit.support.errors import BalanceError

UNCOLLECTED = "balancekit.uncollected"
"""The key in a frame's `attrs` of its `Uncollected`."""


class Uncollected:
    """The other columns of a polars `LazyFrame`. Each is collected when it is first asked for."""

    def __init__(self, query: Any, first: pd.DataFrame) -> None:
        self._query, self._first, self._columns = query, first, dict[str, Any]()
        self.names: list[str] = query.collect_schema().names()
        """Those of all its columns."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # pandas copies a frame's attrs in every operation

    def series(self, name: str, frame: pd.DataFrame) -> "pd.Series[Any]":
        """On the rows of `frame`, whose index holds their positions."""
        if name not in self._columns:
            again = snapshot(self._query.select(*self._first, name).collect(), "data=")
            if not again[self._first.columns].equals(self._first):
                raise BalanceError(
                    f"The LazyFrame now gives other rows, or another order, so {name!r} cannot be "
                    "matched to the weights. Call its collect(), and balance that."
                )
            self._columns[name] = again[name]
        series: "pd.Series[Any]" = self._columns[name].take(frame.index)
        return series


def is_partitioned(data: Any) -> bool:
    return type(data).__module__.startswith("dask.") and hasattr(data, "columns")


def lazy_names(data: Any) -> pd.DataFrame | None:
    """For a polars `LazyFrame`, an empty frame with its columns' names."""
    is_lazy = type(data).__module__.startswith("polars.") and hasattr(data, "collect")
    return pd.DataFrame(columns=data.collect_schema().names()) if is_lazy else None


def collected(query: Any, wanted: Container[str]) -> pd.DataFrame:
    """Those columns of a polars `LazyFrame`. `Source` can reach the others through `attrs`."""
    names = query.collect_schema().names()
    frame = snapshot(query.select([name for name in names if name in wanted]).collect(), "data=")
    if frame.shape[1] < len(names):
        frame.attrs[UNCOLLECTED] = Uncollected(query, frame.copy(deep=False))
    return frame


def whole(frame: pd.DataFrame) -> pd.DataFrame:
    """With any columns that were left uncollected."""
    if (others := frame.attrs.get(UNCOLLECTED)) is None:
        return frame
    absent = {name: others.series(name, frame) for name in others.names if name not in frame}
    frame = frame.assign(**absent)[list(dict.fromkeys([*others.names, *frame.columns]))]
    del frame.attrs[UNCOLLECTED]
    return frame


def snapshot(data: Any, what: str) -> pd.DataFrame:
    """A pandas frame that no later change to `data` can reach."""
    if (names := lazy_names(data)) is not None:
        return collected(data, names.columns)
    if is_partitioned(data):
        raise BalanceError(
            f"{what} is a Dask frame, which only balance() takes, as its data. If it fits in "
            "memory, call its compute() first."
        )
    if isinstance(data, pd.DataFrame):
        # Copy-on-write would miss a write to a numpy array that the frame wraps.
        frame = data.copy()
    elif hasattr(data, "to_pandas") and hasattr(data, "schema"):
        frame = _from_polars(data) if hasattr(data, "get_columns") else data.to_pandas()
        for name, dtype in frame.dtypes.items():
            # The levels arrive in order of appearance. Sort them so that row order has no effect.
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    else:
        advice = " Call its collect() first." * hasattr(data, "collect")
        if what == "target=" and isinstance(data, dict | pd.Series):
            advice = " For published figures, wrap them in bk.Margins()."
        raise BalanceError(
            f"{what} takes a pandas, polars or Arrow frame, not a {type(data).__name__}.{advice}"
        )
    if not len(frame):
        raise BalanceError(f"{what} has no rows.")
    # Arrow's arrays count as immutable and are never copied, yet they too can wrap a numpy array.
    for position, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, pd.ArrowDtype):
            frame.isetitem(position, frame.iloc[:, position].array.take(np.arange(len(frame))))
    frame.index = copy.deepcopy(frame.index)
    return frame


def _from_polars(data: Any) -> pd.DataFrame:
    """Convert through numpy, since polars' own `to_pandas` needs pyarrow."""

    def converted(column: Any) -> Any:
        values, dtype = column.to_numpy(), column.dtype
        if (kind := dtype.base_type().__name__) in ("Categorical", "Enum"):
            levels = dtype.categories.to_list() if kind == "Enum" else None
            return pd.Categorical(values, levels, ordered=kind == "Enum")
        if zone := getattr(dtype, "time_zone", None):
            return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
        if values.dtype.kind == "f" and dtype.is_integer():  # floats would merge large keys
            return pd.array(column.to_list())
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({column.name: converted(column) for column in data.get_columns()})
