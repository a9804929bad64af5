"""Variables and design matrices over a study's rows."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress
from typing import Literal, NamedTuple, Self

import numpy as np

from balancekit.data.moments import Moments
from balancekit.support import coded
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.coded import Matrix

MISSING_LEVEL = "<missing>"
"""The level of a category's missing values. It comes last."""


class Rows(NamedTuple):
    """Positions among a study's rows, and among those of its outside target. They may repeat."""

    own: Ints
    outside: Ints = np.empty(0, dtype=np.intp)

    @property
    def size(self) -> int:
        return len(self.own) + len(self.outside)


@dataclass(frozen=True)
class Column:
    """One column of the design matrix, as a method finds it in `Problem.columns`.

    Attributes:
        name: As the user would write it: `age`, `race[black]`, `poly(educ, 2)[1]`.
        source: The formula term that made it: `age`, `race`, `poly(educ, 2)`.
        kind: `"level"` for the 0/1 indicator of a category's level, `"binary"` for any other
            two-valued column, and otherwise `"continuous"`.
        complement: For the one column of a two-level category, the name of the other level's row
            in tables.

    Examples:
        >>> column = bk.Column("sex[male]", "sex", "level", complement="sex[female]")
        >>> column.source, column.kind
        ('sex', 'level')
    """

    name: str
    source: str
    kind: Literal["continuous", "binary", "level"]
    complement: str | None = None


@dataclass(frozen=True, eq=False)
class Covariate:
    """A variable of the data, before any term is formed from it. It has no missing values.

    Attributes:
        name: The name of its column in the data.
        values: A number for each row; for a category, the position of the row's level in `levels`.
        levels: A category's labels, or `None` for a numeric variable.

    Examples:
        >>> site = bk.Covariate("site", np.array([1, 0, 1]), ("north", "south"))
        >>> [site.levels[code] for code in site.values]
        ['south', 'north', 'south']
    """

    name: str
    values: Floats | Ints
    levels: tuple[str, ...] | None = None

    def take(self, rows: Ints) -> Self:
        """The same variable on some of its rows.

        Args:
            rows: The rows' positions, which may repeat.

        Examples:
            >>> age = bk.Covariate("age", np.array([31.0, 45.0, 52.0]))
            >>> age.take(np.array([2, 0])).values.tolist()
            [52.0, 31.0]
        """
        return replace(self, values=self.values[rows])


def stack_covariates(first: Covariate, second: Covariate) -> Covariate:
    """The rows of one and then of the other. Levels are matched by label."""
    if first.levels is None or second.levels is None:
        return replace(
            first, values=np.concatenate([first.values, second.values], dtype=np.float64)
        )
    levels = sorted(dict.fromkeys(first.levels + second.levels), key=MISSING_LEVEL.__eq__)
    code = {level: position for position, level in enumerate(levels)}
    parts = [
        np.array([code[level] for level in part.levels or ()])[part.values.astype(np.intp)]
        for part in (first, second)
    ]
    return Covariate(first.name, np.concatenate(parts), tuple(levels))


def _linear_span(covariate: Covariate) -> Floats:
    """Its standardised values as a column, or a 0/1 column for each level."""
    values = covariate.values
    if covariate.levels is not None:
        return np.equal.outer(values, np.arange(len(covariate.levels))).astype(np.float64)
    return np.asarray((values[:, None] - values.mean()) / (values.std() or 1.0))


def varies(low: Floats, high: Floats) -> Bools:
    """Differences of a few units in the last place are rounding, not variation."""
    return np.asarray(high - low > 1e-14 * np.maximum(abs(low), abs(high)))


@dataclass(frozen=True, eq=False)
class Design:
    """The right-hand side of a formula, in the data's own units."""

    matrix: Matrix
    """Rows by columns, finite, column-major, without an intercept. Constant columns stay."""
    columns: tuple[Column, ...]
    covariates: tuple[Covariate, ...] = ()
    variables: frozenset[str] = frozenset()
    """The columns of the user's frame that it reads."""
    outside: Design | None = None
    """The same columns on the rows of an outside target."""

    @cached_property
    def values(self) -> Floats:
        """`matrix` as an array, for work that cannot keep many levels sparse."""
        return np.asarray(self.matrix)

    @cached_property
    def continuous(self) -> Bools:
        return np.array([column.kind == "continuous" for column in self.columns], dtype=bool)

    @cached_property
    def varying(self) -> Bools:
        """Which columns are not constant, over the study and its target together."""
        found = varies(*coded.extremes(self.matrix[:100]))  # the first rows usually show it
        if not found.all():
            sides = filter(None, [self, self.outside])
            ends = (coded.extremes(coded.some_columns(own.matrix, ~found)) for own in sides)
            found[~found] = varies(*reduce(coded.wider, ends))
        return found

    def nonlinear(self) -> Bools:
        """Which columns are not linear in the covariates, and so not fixed by their means."""
        names = {covariate.name for covariate in self.covariates}
        found = np.array([column.source not in names for column in self.columns], dtype=bool)
        found &= self.varying
        if found.any():
            both = self.stacked()
            terms = both.values[:, found] - both.values[:, found].mean(axis=0)
            plain = np.hstack([np.ones((len(terms), 1)), *map(_linear_span, both.covariates)])
            residuals = terms - plain @ np.linalg.lstsq(plain, terms)[0]
            found[found] = np.abs(residuals).max(axis=0) > 1e-7 * np.ptp(terms, axis=0)
        return found

    def variances(self, shares: Floats) -> Floats:
        """Each column's variance under each row of `shares`: p(1 − p) for a binary one."""
        return Moments.of(self.matrix, shares).variances(self.continuous)

    def take(self, rows: Rows) -> Self:
        return replace(
            self,
            matrix=coded.some_rows(self.matrix, rows.own),
            covariates=tuple(covariate.take(rows.own) for covariate in self.covariates),
            outside=self.outside and self.outside.take(Rows(rows.outside)),
        )

    def with_only(self, kept: Bools) -> Self:
        """Some of its columns."""
        return replace(
            self,
            matrix=coded.some_columns(self.matrix, kept),
            columns=tuple(compress(self.columns, kept)),
            outside=self.outside and self.outside.with_only(kept),
        )

    def stacked(self) -> Self:
        """One matrix, with the target's rows below the study's."""
        if self.outside is None:
            return self
        covariates = tuple(
            map(stack_covariates, self.covariates, self.outside.covariates, strict=True)
        )
        return replace(self, matrix=self.stacked_matrix(), covariates=covariates, outside=None)

    def stacked_matrix(self) -> Matrix:
        """`stacked().matrix`, without the cost of stacking the covariates."""
        if self.outside is None:
            return self.matrix
        return coded.stacked(self.matrix, self.outside.matrix)

    def unstacked(self, own: int) -> Self:
        """The reverse of `stacked`, for a study of `own` rows."""
        if own == len(self.matrix):
            return self
        positions = np.arange(len(self.matrix))
        return replace(self.take(Rows(positions[:own])), outside=self.take(Rows(positions[own:])))


@dataclass(frozen=True, eq=False)
class Outcome:
    """An outcome over a study's rows."""

    name: str
    values: Floats
    """NaN where it is missing."""
    event: str | None = None
    """For a yes/no or 0/1 outcome, the value that counts as 1."""

    def take(self, rows: Ints) -> Self:
        return replace(self, values=self.values[rows])
