"""A frame's columns, as variables over chosen rows."""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from balancekit.data.columns import MISSING_LEVEL, Covariate
from balancekit.data.study import Study
from balancekit.design.categories import Category, Variable, is_missing
from balancekit.design.columns import interpret, read_column, read_levels
from balancekit.design.frames import UNCOLLECTED, Uncollected
from balancekit.support.arrays import Bools, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing, unknown


class Source:
    """One frame's columns, by their names as text."""

    def __init__(self, frame: pd.DataFrame, title: str) -> None:
        self.frame, self.title = frame, title
        self._keys = frame.columns.tolist()
        self._uncollected: Uncollected | None = frame.attrs.get(UNCOLLECTED)
        if self._uncollected is not None:
            self._keys = list(dict.fromkeys([*self._uncollected.names, *self._keys]))
        self.names = dict(zip(map(str, self._keys), self._keys, strict=True))

    def series(self, name: str) -> "pd.Series[Any]":
        if name not in self.names:
            raise self.unknown(name)
        if len(self.names) < len(self._keys) and Counter(map(str, self._keys))[name] > 1:
            raise BalanceError(f"The {self.title} has several columns named {name!r}. Rename them.")
        if (key := self.names[name]) not in self.frame.columns and self._uncollected is not None:
            return self._uncollected.series(name, self.frame)
        series: "pd.Series[Any]" = self.frame[key]
        return series

    def unknown(self, name: str) -> BalanceError:
        what = "column" if self.title == "data" else f"{self.title} column"
        message, names = str(unknown(what, name, self.names)), list(self.names)
        unnamed = sum(known.startswith("Unnamed: ") for known in names)
        if name in self.frame.index.names:
            message += " It is in the index: call reset_index() first."
        elif any(name in re.split(r"[\s\"]*[;\t|,][\s\"]*", joined) for joined in names):
            message += " Several names are joined in one: give read_csv the file's separator, sep=."
        elif len(names) == 1 or 2 * unnamed >= len(names):
            message += " If the header is not the file's first row, give read_csv skiprows=."
        elif padded := [known for known in names if known.strip() == name]:
            message += f" Its name is padded, {padded[0]!r}: use data.rename(columns=str.strip)."
        elif longer := [k for k in names if name in k and not k.replace(".", "_").isidentifier()]:
            message += f" A name such as `{longer[0]}` needs backticks in a formula."
        return BalanceError(message)


@dataclass(frozen=True, eq=False)
class Coding:
    """How the fitted data's columns were read, so that another frame's are read alike."""

    names: Container[str]
    levels: dict[tuple[str, bool], Category | None] = field(default_factory=dict)
    """By name, and whether it was forced to be a category. Numbers have `None`."""

    def learn(self, name: str, as_category: bool, own: Variable) -> None:
        labelled = own.check_spelling(name).sample() if isinstance(own, Category) else None
        self.levels[name, as_category] = labelled


@dataclass(frozen=True, eq=False)
class Table:
    """Chosen rows of a frame. A column's type is decided on all rows, so every subset agrees."""

    data: Source
    rows: Ints
    coding: Coding
    fitted: bool = True
    """Whether it is the data that `coding` comes from, and not a frame that follows it."""
    _read: dict[tuple[str, bool], Variable] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame, rows: Ints | None = None) -> Self:
        data = Source(frame, "data")
        return cls(data, np.arange(len(frame)) if rows is None else rows, Coding(data.names))

    @classmethod
    def following(
        cls, coding: Coding, frame: pd.DataFrame, title: str, rows: Ints | None = None
    ) -> Self:
        """Another frame, whose columns are read as the fitted data's were."""
        rows = np.arange(len(frame)) if rows is None else rows
        return cls(Source(frame, title), rows, coding, fitted=False)

    @classmethod
    def of_study(cls, study: Study) -> tuple[Self, Self | None]:
        """Its own rows, and those of any outside target that has rows."""
        own, target = cls.of(study.frame, study.rows), study.population.outside
        if target is None or target.margins is not None:
            return own, None
        return own, cls.following(own.coding, target.frame, "target", target.rows)

    def take(self, rows: Bools) -> Self:
        return replace(self, rows=self.rows[rows])

    def column(self, name: str) -> Variable:
        return self._rows_of(name, False)

    def category(self, name: str) -> Category:
        """The column as a category, whatever it holds."""
        category = self._rows_of(name, True)
        assert isinstance(category, Category)
        return replace(category, declared=True)

    def labels(self, name: str) -> Category:
        """The data's values as they are spelt, over all of its rows."""
        return read_levels(self.data.series(name), name)

    def as_given(self, name: str) -> "pd.Series[Any]":
        return self.data.series(name).take(self.rows)

    @property
    def index(self) -> "pd.Index[Any]":
        return self.data.frame.index[self.rows]

    def code_levels(self, category: Category, levels: tuple[str, ...], name: str) -> Covariate:
        """The category under the fitted rows' `levels`. Any other level is an error."""
        code = {level: position for position, level in enumerate(levels)}
        if new := [level for level in category.used().levels if level not in code]:
            raise BalanceError(
                f"The {self.data.title} has levels of {name!r} that the data lacks: "
                f"{listing(new)}. Merge them with other levels, or leave those rows out of the "
                f"{self.data.title}."
            )
        if MISSING_LEVEL not in levels:
            self.require_complete(is_missing(category), name)
        codes = np.array([code.get(level, -1) for level in (*category.levels, MISSING_LEVEL)])
        return Covariate(name, codes[category.codes], levels)

    def require_complete(self, missing: Bools, name: str) -> None:
        """Refuse missing values in a variable that had none on the fitted rows."""
        if missing.any():
            raise BalanceError(
                f"{name!r} is missing in {missing.sum():,} rows of the {self.data.title} but in "
                "none of the data, so the weights cannot allow for them. Fill them in, or leave "
                f"them out of the {self.data.title}."
            )

    @cached_property
    def _in_order(self) -> bool:
        return bool(np.array_equal(self.rows, np.arange(len(self.rows))))

    def _rows_of(self, name: str, as_category: bool) -> Variable:
        if (key := (name, as_category)) not in self._read:
            self._read[key] = self._learn(*key) if self.fitted else self._follow(*key)
        whole = self._read[key]
        rows = slice(len(self.rows)) if self._in_order else self.rows
        return whole.take(rows) if isinstance(whole, Category) else whole[rows]

    def _learn(self, name: str, as_category: bool) -> Variable:
        own = self.labels(name) if as_category else read_column(self.data.series(name), name)
        self.coding.learn(name, as_category, own)
        return own

    def _follow(self, name: str, as_category: bool) -> Variable:
        series, title = self.data.series(name), f"{self.data.title}[{name}]"
        if (fitted := self.coding.levels[name, as_category]) is not None:
            own = read_levels(series, title).check_spelling(title)
            fitted.stack(own.sample()).check_spelling(name)
            return fitted.adopt(own)
        values = read_column(series, title)
        if isinstance(values, Category):
            values = interpret(replace(values, declared=False), title)
        if isinstance(values, Category):
            raise BalanceError(
                f"{name!r} holds numbers in the data but labels in the {self.data.title}: "
                f"{listing(values.levels, 4)}. Code the two alike."
            )
        return values
