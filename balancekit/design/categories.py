"""`Category`: a variable with levels. Any other is a float64 array, with NaN where missing."""

import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from balancekit.data.columns import MISSING_LEVEL, Covariate
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\ufeff"))


def plain(value: Any) -> Any:
    """A value as Python's own type, the same whichever dtype held it: 1.0 is 1, `" a"` is `"a"`."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return value.date()
    return value.strip() if isinstance(value, str) else value


def label(value: object) -> str:
    return str(plain(value))


def folded(value: object) -> str:
    """A label normalised for comparison, which ignores case, spacing and Unicode encoding."""
    return " ".join(
        unicodedata.normalize("NFKC", label(value)).translate(_INVISIBLE).casefold().split()
    )


@dataclass(frozen=True, eq=False)
class Category:
    codes: Ints
    """Positions in `values`, or -1 where missing."""
    values: tuple[Any, ...]
    declared: bool = False
    """Whether the user made it a category, by its dtype or with `factor`."""
    ordered: bool = False

    @classmethod
    def of(cls, data: "pd.Series[Any] | NDArray[Any]") -> Self:
        """The distinct values in their declared order, or else sorted. Blank text is missing."""
        if isinstance(data, pd.Series) and isinstance(data.dtype, pd.CategoricalDtype):
            codes, values = np.asarray(data.cat.codes, np.intp), tuple(data.cat.categories.tolist())
            found = cls(codes, values, True, bool(data.cat.ordered))
            return found.keep([code for code, value in enumerate(values) if _present(value)])
        numeric = isinstance(data.dtype, np.dtype) and data.dtype.kind in "biuf"
        positions, distinct = pd.factorize(data, sort=numeric)
        codes, values = np.asarray(positions, np.intp), tuple(distinct.tolist())
        if numeric:
            return cls(codes, values)
        present = [code for code, value in enumerate(values) if _present(value)]
        present.sort(key=lambda code: label(values[code]))
        with suppress(TypeError, ValueError):
            present = sorted(present, key=lambda code: float(values[code]))
        return cls(codes, values, declared=data.dtype.name.startswith("dictionary")).keep(present)

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return tuple(map(label, self.values))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def spread(self, by_level: Sequence[Any] | NDArray[Any]) -> Floats:
        """Each row's number, given one for each level."""
        return np.append(np.asarray(by_level, dtype=np.float64), np.nan)[self.codes]

    def objects(self) -> NDArray[Any]:
        return np.array([*map(plain, self.values), None], dtype=object)[self.codes]

    def take(self, rows: Ints | Bools | slice) -> Self:
        return replace(self, codes=self.codes[rows])

    def recode(self, new_codes: Iterable[int], values: Iterable[Any]) -> Self:
        codes = np.array([*new_codes, -1], dtype=np.intp)[self.codes]
        return replace(self, codes=codes, values=tuple(values))

    def keep(self, kept: Sequence[int] | Ints) -> Self:
        """Only these levels, in this order. The others become missing."""
        new_codes = np.full(len(self.values), -1)
        new_codes[kept] = np.arange(len(kept))
        return self.recode(new_codes.tolist(), (self.values[code] for code in kept))

    def used(self) -> Self:
        counts = self.counts
        return self if counts.all() else self.keep(np.flatnonzero(counts))

    def stack(self, other: Category) -> Self:
        """With the rows of `other` below. Its levels are matched by label, and new ones added."""
        known = {level: code for code, level in enumerate(self.levels)}
        values = [*self.values, *(new for new in dict.fromkeys(other.levels) if new not in known)]
        known |= {values[code]: code for code in range(len(self.values), len(values))}
        below = other.recode((known[level] for level in other.levels), values)
        return replace(self, codes=np.concatenate([self.codes, below.codes]), values=below.values)

    def sample(self) -> Self:
        """One row of each level that occurs: all that `adopt` needs."""
        return replace(self, codes=np.flatnonzero(self.counts))

    def adopt(self, other: Category) -> Self:
        """The rows of `other`, coded with these levels and then any new ones."""
        return self.stack(other).take(slice(len(self.codes), None))

    def covariate(self, name: str) -> Covariate:
        """The levels that occur, with missing values as a level of their own."""
        used = self.used()
        codes, levels = used.codes, used.levels
        if codes.min() < 0:
            levels = levels if MISSING_LEVEL in levels else (*levels, MISSING_LEVEL)
            codes = np.where(codes < 0, levels.index(MISSING_LEVEL), codes)
        return Covariate(name, codes, levels)

    def check_spelling(self, name: str) -> Self:
        spellings: dict[str, list[object]] = {}
        if any(isinstance(value, str) for value in self.values):
            for value in self.used().values:
                spellings.setdefault(folded(value), []).append(value)
        if alike := [value for same in spellings.values() if len(same) > 1 for value in same]:
            raise BalanceError(
                f"{name!r} has levels that differ only in case, padding or encoding: "
                f"{listing(alike)}. Spell each one way, as "
                ".str.normalize('NFKC').str.strip().str.lower() does."
            )
        return self


Variable = Floats | Category


def stack_variables(first: Variable, second: Variable) -> Variable:
    """The rows of one and then of the other, which is of the same kind."""
    if isinstance(first, Category) and isinstance(second, Category):
        return first.stack(second)
    return np.concatenate([np.asarray(first), np.asarray(second)])


def is_missing(variable: Variable) -> Bools:
    if isinstance(variable, Category):
        return variable.codes < 0
    return np.isnan(variable if variable.ndim < 2 else variable @ np.ones(variable.shape[1]))


def is_complete(variable: Variable) -> bool:
    """Whether no value is missing, nor infinite or near it. It is quicker than `is_missing`."""
    if isinstance(variable, Category):
        return bool(variable.codes.min(initial=0) >= 0)
    return bool(np.isfinite(np.vdot(variable.T, variable.T)))


def _present(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else bool(value == value)
