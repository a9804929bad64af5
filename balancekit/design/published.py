"""Published figures read against the data, and the means that they give a design's columns.

A column's mean is determined if, over the data's rows, it is a linear combination of the functions
whose means were published: a variable, its squared deviation, being above its median, or a level.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from balancekit.data.columns import Design
from balancekit.data.margins import Margins
from balancekit.data.population import OutsideTarget
from balancekit.design.categories import Category, is_missing, label
from balancekit.design.factors import Factors
from balancekit.design.missing import missing_counts
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.support.arrays import Bools, Floats, Ints, row_blocks
from balancekit.support.errors import BalanceError
from balancekit.support.linalg import whitening
from balancekit.support.messages import listing, unknown

_EXACT = 1e-6  # the largest residual of a linear combination, as a share of the column's range
_MOST_AT_THE_MEDIAN = 0.2  # with a larger share of ties, a median does not mean half above it


@dataclass(frozen=True, eq=False)
class _Number:
    """A numeric variable's figures. `terms` is the formula's term for each."""

    name: str
    values: Floats
    mean: float | None
    sd: float | None
    median: float | None

    @property
    def terms(self) -> list[str]:
        name, mean = _quoted(self.name), self.mean or 0.0
        centred = f"({name} {'-+'[mean < 0]} {label(abs(mean))})"
        return self._given([name, f"I({centred}^2)", f"I({name} > {label(self.median)})"])

    @property
    def means(self) -> list[float]:
        return self._given([self.mean or 0.0, (self.sd or 0.0) ** 2, 0.5])

    @property
    def columns(self) -> list[str]:
        """The figures' names in a design."""
        return [self.name if term == _quoted(self.name) else term for term in self.terms]

    def basis(self) -> list[Floats]:
        x = self.values
        return self._given([x, np.square(x - (self.mean or 0.0)), 1.0 * (x > (self.median or 0.0))])

    def deviations(self, shares: Floats) -> list[Floats]:
        """Those of `basis` from its means, in the data with the published mean and spread."""
        x = self.values - shares @ self.values
        low, high, sd = self.values.min(), self.values.max(), self.sd
        if sd is None and self.mean is not None and np.isin(self.values, (low, high)).all():
            sd = ((self.mean - low) * (high - self.mean)) ** 0.5
        x *= 1.0 if sd is None else sd / (np.sqrt(shares @ x**2) or 1.0)
        return self._given([x, x**2 - shares @ x**2, np.where(x > np.median(x), 0.5, -0.5)])

    def require_reachable(self) -> None:
        low, high = self.values.min(), self.values.max()
        for figure, value in (("mean", self.mean), ("median", self.median)):
            if value is not None and not low <= value <= high:
                raise BalanceError(
                    f"The published {figure} of {self.name!r} is {value:g}, outside the data's "
                    f"range of {low:g} to {high:g}, so no weights can reach it. Check its units."
                )
        if self.median is not None and np.mean(self.values == self.median) > _MOST_AT_THE_MEDIAN:
            raise BalanceError(
                f"So many values of {self.name!r} equal its published median, {self.median:g}, "
                "that the median determines no share. Give the shares of its levels instead."
            )

    def _given[Item](self, by_figure: list[Item]) -> list[Item]:
        return list(compress(by_figure, (x is not None for x in (self.mean, self.sd, self.median))))


@dataclass(frozen=True, eq=False)
class _Levels:
    """A category's shares, for each level that occurs in the data."""

    name: str
    codes: Ints
    levels: tuple[str, ...]
    means: list[float]

    @property
    def terms(self) -> list[str]:
        return [f"factor({_quoted(self.name)})"] * len(self.levels)

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels]

    def basis(self) -> list[Floats]:
        return [1.0 * (self.codes == code) for code in range(len(self.levels))]

    def deviations(self, shares: Floats) -> list[Floats]:
        """Scaled so that their covariance is that of the published shares."""
        scale = np.sqrt(np.divide(self.means, np.bincount(self.codes, shares)))[self.codes]
        return [scale * (own - mean) for own, mean in zip(self.basis(), self.means, strict=True)]


class Figures:
    """The margins of those variables that the table has, without missing values."""

    def __init__(self, margins: Margins, table: Table, sample_weight: Floats) -> None:
        self._margins, self._shares = margins, sample_weight / sample_weight.sum()
        found = (_read(margins, name, table) for name in margins.variables)
        self._variables = list(filter(None, found))

    def completion(self, design: Design) -> str:
        """What to add to a formula so that it has every figure of its variables, and no other."""
        names = {name for column in design.columns for name in (column.name, column.complement)}
        changes = []
        for own in (own for own in self._variables if own.name in design.variables):
            if isinstance(own, _Number):
                own.require_reachable()
                changes += [f" - {_quoted(own.name)}"] * (own.mean is None and own.name in names)
            if not names.issuperset(own.columns):
                held = _combinations(design.values, np.array(own.basis()).T)[1]
                changes += [f" + {term}" for term in compress(own.terms, ~held)]
        return "".join(dict.fromkeys(changes))

    def target(self) -> OutsideTarget:
        size = len(self._points)
        frame, weights = self._margins.to_frame(), np.full(size, 1 / size)
        return OutsideTarget(frame, np.arange(size), weights, True, self._margins)

    def on(self, design: Design) -> Design:
        """With the target's rows as `outside`. They are NaN in a column that is not determined."""
        names = (name for own in self._variables for name in own.columns)
        position, points = {name: j for j, name in enumerate(names)}, self._points
        at = np.array([position.get(column.name, -1) for column in design.columns], dtype=np.intp)
        values = np.full((len(points), len(at)), np.nan, order="F")
        values[:, at >= 0] = points[:, at[at >= 0]]
        if len(rest := np.flatnonzero(at < 0)) and self._variables:
            basis = np.array([column for own in self._variables for column in own.basis()]).T
            coefficients, exact = _combinations(basis, design.values[:, rest])
            values[:, rest[exact]] = (coefficients[0] + points @ coefficients[1:])[:, exact]
        return replace(design, outside=Design(values, design.columns, (), design.variables))

    @cached_property
    def _points(self) -> Floats:
        """One row of the figures; or with a sample size, pairs of rows around that one.

        The mean of those rows, taken as a sample, has the figures' sampling covariance. So every
        standard error that allows for a target's rows allows for the sample size.
        """
        means = np.array([[mean for own in self._variables for mean in own.means]])
        if (n := self._margins.n) is None or not means.size:
            return means
        spread = np.array([x for own in self._variables for x in own.deviations(self._shares)])
        covariance = (spread * self._shares) @ spread.T
        sds = np.sqrt(covariance.diagonal())
        values, axes = np.linalg.eigh(covariance / np.outer(*[np.where(sds > 0, sds, 1.0)] * 2))
        steps = (axes * np.sqrt(values.clip(0))).T * sds * len(sds) * np.sqrt(2 / n)
        return np.asarray(means + np.vstack([steps, -steps]))


def require_usable(
    factors: Factors, by: str | None, counts: Mapping[Expression, int] | None = None
) -> None:
    if by is not None:
        raise BalanceError(
            f"Margins describe one population, and by={by!r} needs figures for each stratum. Give "
            "target= a frame with one row of means for each, or balance each stratum on its own."
        )
    if factors.missing:
        raise BalanceError(
            f"The margins have no share for missing values: {missing_counts(factors, counts)}. "
            'Pass missing="impute", or missing="drop" to weight the complete rows alone.'
        )


def unused_margins(margins: Margins, design: Design) -> list[str]:
    unused = [name for name in margins.variables if name not in design.variables]
    return [f"The margins of {listing(unused)} are not used by the formula."] * bool(unused)


def require_determined(design: Design) -> None:
    assert design.outside is not None
    unknowns = compress(design.columns, np.isnan(design.outside.values[0]))
    if sources := dict.fromkeys(column.source for column in unknowns):
        raise BalanceError(
            f"The margins do not determine the mean of {listing(sources)}. They need a mean or "
            "shares for each variable, and an SD for its square; a median m gives only I(x > m). "
            "For any other term, make it a column of the data, and give that its own figure."
        )


def _read(margins: Margins, name: str, table: Table) -> _Number | _Levels | None:
    if name not in table.data.names:
        return None
    given = margins.values.get(name)
    values = table.column(name)
    if isinstance(given, dict) and not isinstance(values, Category):
        values = table.category(name)
    if is_missing(values).any():
        return None
    if not isinstance(values, Category):
        return _Number(name, values, given, margins.sd.get(name), margins.median.get(name))
    values = values.used()
    if not isinstance(given, dict):
        raise BalanceError(
            f"{name!r} has the levels {listing(values.levels)}. Give the share of each, as in "
            f"{{{name!r}: {{{values.levels[0]!r}: 0.4, ...}}}}."
        )
    shares = {label(level): share for level, share in given.items()}
    for level, share in shares.items():
        if share and level not in values.levels:
            error = unknown(f"level of {name!r} in the margins:", level, values.levels)
            raise BalanceError(f"{error} If no row has it, merge it with another level.")
    if lacking := [level for level in values.levels if level not in shares]:
        raise BalanceError(
            f"The margins give no share for {name!r} = {listing(lacking)}. Give it one, which may "
            "be 0, or merge it with another level."
        )
    return _Levels(name, values.codes, values.levels, [shares[level] for level in values.levels])


def _combinations(basis: Floats, columns: Floats) -> tuple[Floats, Bools]:
    """Each column's intercept and slopes on the basis, and whether those give it exactly."""
    center, level = basis.mean(axis=0), columns.mean(axis=0)
    basis, spread = basis - center, np.ptp(basis, axis=0)
    basis /= (scale := np.where(spread > 0, spread, 1.0))
    axes = whitening(basis, 1e-13)
    slopes = axes @ (axes.T @ (basis.T @ (columns - level)))
    worst = np.max(
        [
            abs(columns[rows] - level - basis[rows] @ slopes).max(axis=0)
            for rows in row_blocks(basis)
        ],
        axis=0,
    )
    slopes /= scale[:, None]
    exact = worst <= _EXACT * np.ptp(columns, axis=0) + 1e-12 * np.abs(level)
    return np.vstack([level - center @ slopes, slopes]), exact


def _quoted(name: str) -> str:
    return name if name.isidentifier() else "`" + name.replace("`", "\\`") + "`"
