"""Weighted means and variances of a design's columns, which merge over blocks of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from balancekit.support.arrays import Bools, Floats
from balancekit.support.coded import Coded, Matrix, dense_part

_ROWS_AT_ONCE = 16_384  # of one column, which then stay in the cache


@dataclass(frozen=True, eq=False)
class Moments:
    """Under each of several sets of weights, such as the arms' own."""

    totals: Floats
    """Each set's sum."""
    squares: Floats
    """The sum of its squared weights."""
    means: Floats
    """Sets by columns. They are 0 in a set without weight."""
    spread: Floats
    """Sets by columns: the weighted sums of the squared deviations from the means."""

    @classmethod
    def of(cls, matrix: Matrix, weights: Floats) -> Self:
        """`weights` is sets by rows."""
        totals, sums = weights.sum(axis=1), weights @ matrix
        means = sums / np.where(totals > 0, totals, 1.0)[:, None]
        if isinstance(matrix, Coded):
            at = matrix.is_level
            squares = weights @ matrix.levels.power(2)
            levels = squares - sums[:, at] * means[:, at]
            levels[levels <= 1e-13 * squares] = 0.0
            spread = matrix.joined(_spread(matrix.dense, weights, means[:, ~at]), levels)
        else:
            spread = _spread(dense_part(matrix), weights, means)
        return cls(totals, np.einsum("ki,ki->k", weights, weights), means, spread)

    def __add__(self, other: Moments) -> Self:
        totals, gap = self.totals + other.totals, other.means - self.means
        theirs = (other.totals / np.where(totals > 0, totals, 1.0))[:, None]
        spread = self.spread + other.spread + gap**2 * theirs * self.totals[:, None]
        return type(self)(totals, self.squares + other.squares, self.means + gap * theirs, spread)

    def __getitem__(self, sets: slice | list[int]) -> Self:
        return type(self)(
            self.totals[sets], self.squares[sets], self.means[sets], self.spread[sets]
        )

    def pooled(self) -> Moments:
        """Those of the sets together, if no row is in two."""
        return sum((self[[k]] for k in range(1, len(self.totals))), self[[0]])

    @property
    def effective_sizes(self) -> Floats:
        return np.asarray(self.totals**2 / self.squares)

    def variances(self, continuous: Bools) -> Floats:
        """As in cobalt: unbiased for the `continuous` columns, and p(1 − p) for the others."""
        totals = np.where(self.totals > 0, self.totals, 1.0)
        found: Floats = self.spread / totals[:, None]
        # A constant leaves only the rounding error of its mean.
        found[found <= np.square(1e-12 * self.means)] = 0.0
        found[:, continuous] /= np.maximum(1 - self.squares / totals**2, 1e-300)[:, None]
        return found


def _spread(values: Floats, weights: Floats, means: Floats) -> Floats:
    spread, (rows, width) = np.zeros(means.shape), values.shape
    step = max(4 * _ROWS_AT_ONCE // max(rows, 1), 1) if rows < _ROWS_AT_ONCE else 4
    for start in range(0, rows, _ROWS_AT_ONCE):
        span = slice(start, start + _ROWS_AT_ONCE)
        for first in range(0, width, step):
            some = slice(first, first + step)
            for own, mean, total in zip(weights, means, spread, strict=True):
                deviations = values[span, some] - mean[some]
                total[some] += own[span] @ np.square(deviations, out=deviations)
    return spread
