"""The regression behind the linearized standard error. It never changes an estimate.

A straight line extrapolates badly on a skewed covariate. So the weighted leave-one-out error
chooses between the design, bounded curves of it and, in a large sample, both.
It also chooses a ridge, so that residuals do not vanish in a wide design.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from balancekit.data.study import Study
from balancekit.effects.statistic import sum_by
from balancekit.learners.level_effects import LevelEffects, LevelSums
from balancekit.numerics.compiled import compiled_when_called
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.coded import Coded
from balancekit.support.linalg import row_space

_RIDGES = np.array([1e-7, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 1e6])
_MOST_CURVED = 50
_UNITS_PER_FEATURE = 100  # with fewer, a line and its bounded copy cannot be told apart
_NEGLIGIBLE_LEVERAGE = 0.005
# A tiny ridge on the intercept gives a lone unit the leave-one-out prediction 0, its arm's mean.
_INTERCEPT = 1 / (1 + 1e-7)
_BLOCK = 2000


class Products(NamedTuple):
    """Sums over rows whose weights add up to 1."""

    center: Floats
    gram: Floats
    cross: Floats
    mean: Floats
    """That of each outcome, which is about 0."""
    squares: float
    """Of the weights."""


class Regression(NamedTuple):
    intercepts: Floats
    coefficients: Floats
    left_out: Floats
    """Heavy units by outcomes: what to add to a residual to leave its unit out of the fit."""


@dataclass(frozen=True, eq=False)
class Features:
    """The design, then a bounded copy of each continuous column, then that copy's square.

    The copy is like a normal score, without the sort: each side of the median has its own scale.
    """

    X: Floats
    curved: Ints
    sides: Floats

    @classmethod
    def of(cls, X: Floats, continuous: Bools) -> Self:
        """Only the `continuous` columns get curves, and none do if they are too many."""
        curved = continuous & (continuous.sum() <= _MOST_CURVED)
        return cls(
            X,
            np.flatnonzero(curved),
            np.reshape([_sides(X[:, j]) for j in np.flatnonzero(curved)], (-1, 3)),
        )

    def narrowed(self) -> Self:
        """For more columns than rows. Ridge regression is invariant to rotating them."""
        if self.X.shape[1] <= len(self.X):
            return self
        X = np.hstack([self.X[:, self.curved], row_space(np.delete(self.X, self.curved, axis=1))])
        return replace(self, X=X, curved=np.arange(len(self.curved)))

    @property
    def size(self) -> int:
        return int(self.X.shape[1]) + 2 * len(self.curved)

    def is_heavy(self, masses: Floats) -> Bools:
        """Only heavy units have leverage, so the search for a ridge does not grow with the rows."""
        return np.asarray(masses * (self.size + 1) > _NEGLIGIBLE_LEVERAGE)

    def sums(
        self, rows: Ints, weights: Floats, y: Floats, unit: Ints, units: int
    ) -> tuple[Products, Floats]:
        """Also, for each heavy unit: its weight, and its weighted sums of the features and of `y`.

        `unit` numbers the heavy units from 1, and is 0 for other rows.
        """
        size, roots = self.size, np.sqrt(weights)
        center, gram, cross = np.zeros(size), np.zeros((size, size)), np.zeros((size, y.shape[1]))
        sums = np.zeros((units + 1, size))
        for span, block in self.blocks(rows):
            block *= roots[span]
            center += block @ roots[span]
            gram += block @ block.T
            cross += block @ (y[span] * roots[span, None])
            counted = np.flatnonzero(unit[span])
            np.add.at(sums, unit[span][counted], (block[:, counted] * roots[span][counted]).T)
        by_unit = (
            np.bincount(unit, weights, units + 1),
            sums,
            sum_by(unit, weights[:, None] * y, units + 1),
        )
        products = Products(center, gram, cross, weights @ y, float(weights @ weights))
        return products, np.column_stack(by_unit)[1:]

    def fit(self, products: Products, by_unit: Floats) -> Regression:
        center, size, masses = products.center, self.size, by_unit[:, 0]
        gram = products.gram - np.outer(center, center)
        cross = products.cross - np.outer(center, products.mean)
        unit_x, unit_y = np.hsplit(by_unit[:, 1:] / masses[:, None], [size])
        every = np.arange(size)
        candidates = [every[: self.X.shape[1]]]
        if len(self.curved):
            ample = 1 / products.squares > _UNITS_PER_FEATURE * size
            candidates += [np.delete(every, self.curved), *[every] * ample]
        least, coefficients = np.full(cross.shape[1], np.inf), np.zeros(cross.shape)
        left_out = np.zeros(unit_y.shape)
        for columns in candidates:
            spread, axes = np.linalg.eigh(gram[np.ix_(columns, columns)])
            spread, along = np.maximum(spread, 0.0), axes.T @ cross[columns]
            x = (unit_x - center)[:, columns] @ axes
            loss, ridge, extra = _best_ridge(spread, along, x, unit_y, masses)
            own = np.zeros(coefficients.shape)
            own[columns] = axes @ (along / (spread[:, None] + ridge))
            better = loss < least
            least, coefficients = np.minimum(loss, least), np.where(better, own, coefficients)
            left_out[:, better] = extra[:, better]
        return Regression(-center @ coefficients, coefficients, left_out)

    def fitted(self, regression: Regression, rows: Ints) -> Floats:
        found = np.empty((len(rows), len(regression.intercepts)), order="F")
        for span, block in self.blocks(rows):
            found[span] = (regression.coefficients.T @ block).T
        found += regression.intercepts
        return found

    def blocks(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """Features by rows, a few rows at a time so that they stay in the cache."""
        for start in range(0, len(rows), _BLOCK):
            span = slice(start, start + _BLOCK)
            yield span, _features(self.X, rows[span], self.curved, self.sides)


@compiled_when_called
def _features(X: Floats, rows: Ints, curved: Ints, sides: Floats) -> Floats:
    linear = X.shape[1]
    block = np.empty((linear + 2 * len(curved), len(rows)))
    for j in range(linear):
        for i in range(len(rows)):
            block[j, i] = X[rows[i], j]
    for k in range(len(curved)):
        column, (median, below, above) = block[curved[k]], sides[k]
        bounded, square = block[linear + k], block[linear + len(curved) + k]
        for i in range(len(rows)):
            x = column[i] - median
            x *= below if x < 0 else above
            bounded[i] = x / np.sqrt(1 + 0.25 * x * x)
        for i in range(len(rows)):
            square[i] = 0.5 * bounded[i] ** 2
    return block


def _sides(column: Floats) -> tuple[float, float, float]:
    """The median, and factors that scale each side of it to a standard normal's spread."""
    middle = [(len(column) - 1) // 2, len(column) // 2]
    split = np.partition(column, middle[1])
    median = (split[: middle[0] + 1].max() + split[middle[1]]) / 2
    below, above = median - split[: middle[1]].mean(), split[middle[0] + 1 :].mean() - median
    return median, 0.8 / max(below, 1e-3), 0.8 / max(above, 1e-3)


# Every arm, outcome and point of a frontier shares its study's features.
_known: WeakKeyDictionary[Study, dict[bool, Features]] = WeakKeyDictionary()


def predict(
    study: Study,
    wanted: Ints,
    rows: Ints,
    weights: Floats,
    y: Floats,
    cluster: Ints | None,
    curves: bool,
) -> tuple[Floats, Floats]:
    """Fit each column of `y` on `rows`, and predict it on `wanted`. Without `curves` it is linear.

    Returns the predictions, and what to add to each residual to leave its row, or its cluster, out
    of the fit.
    """
    if (features := _known.setdefault(study, {}).get(curves)) is None:
        ordinary = study.without_levels.standardised
        # Published means say nothing of a curve's mean in the target.
        continuous = ordinary.continuous & (curves and not study.population.is_means)
        features = _known[study][curves] = Features.of(ordinary.X, continuous).narrowed()
    weights = weights / weights.sum()
    mean = _INTERCEPT * (weights @ y)
    unit = np.arange(len(rows)) if cluster is None else cluster
    heavy = features.is_heavy(np.bincount(unit, weights) + 0.0)
    unit = np.where(heavy, heavy.cumsum(), 0)[unit]
    regression = features.fit(*features.sums(rows, weights, y - mean, unit, int(heavy.sum())))
    fitted = features.fitted(regression._replace(intercepts=regression.intercepts + mean), wanted)
    left_out = np.pad(regression.left_out, ((1, 0), (0, 0)))[unit]
    if isinstance(values := study.standardised.values, Coded):
        own = values.levels[rows], weights, y - fitted[np.searchsorted(wanted, rows)]
        effects = LevelEffects.of(LevelSums.of(*own))
        fitted += effects(values.levels[wanted])
        left_out += effects.left_out(*own)
    return fitted, left_out


def _best_ridge(
    spread: Floats, cross: Floats, x: Floats, y: Floats, masses: Floats
) -> tuple[Floats, Floats, Floats]:
    """On principal axes: each outcome's least loss, its ridge, and the residuals' corrections."""
    shrink = 1 / (spread + _RIDGES[:, None])
    slopes = shrink[:, :, None] * cross
    leverage = masses * (_INTERCEPT + shrink @ (x * x).T)
    residuals = y - x @ slopes
    extra = residuals * (leverage / np.maximum(1 - leverage, 1e-9))[:, :, None]
    # The residual sum of squares, less a constant, and what leaving units out adds to it.
    loss = (slopes * (spread[:, None] * slopes - 2 * cross)).sum(axis=1)
    loss += masses @ (extra * (extra + 2 * residuals))
    best, outcomes = loss.argmin(axis=0), np.arange(y.shape[1])
    return loss[best, outcomes], _RIDGES[best], extra[best, :, outcomes].T
