"""Weighted means and variances of a design's columns, which merge over blocks of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from balancekit.support.arrays import Bools, Floats, blocks_with_room
from balancekit.support.coded import Coded, Matrix, dense_part

# Squares are summed about a common pivot. If a set's own are under this share of that sum, as for a
# constant, too few digits are left, and they are summed again about its mean.
_LEAST_LEFT = 1e-3
_PIVOT_ROWS = 256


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
        totals = weights.sum(axis=1)
        means, spread = _of_dense(dense_part(matrix), weights, totals)
        if isinstance(matrix, Coded):
            sums, squares = weights @ matrix.levels, weights @ matrix.levels.power(2)
            shares = sums / np.where(totals > 0, totals, 1.0)[:, None]
            levels = squares - sums * shares
            levels[levels <= 1e-13 * squares] = 0.0
            means, spread = matrix.joined(means, shares), matrix.joined(spread, levels)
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

    def beside(self, other: Moments) -> Self:
        """With the sets of `other` after its own."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(np.concatenate([mine, theirs]) for mine, theirs in pairs))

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


def _of_dense(values: Floats, weights: Floats, totals: Floats) -> tuple[Floats, Floats]:
    sums, squares = np.zeros((2, len(weights), values.shape[1]))
    pivot, divisors = values[:_PIVOT_ROWS].sum(axis=0), np.where(totals > 0, totals, 1.0)[:, None]
    pivot /= max(len(values[:_PIVOT_ROWS]), 1)
    for rows, deviations in blocks_with_room(values):
        np.subtract(values[rows], pivot, out=deviations)
        sums += weights[:, rows] @ deviations
        squares += weights[:, rows] @ np.square(deviations, out=deviations)
    means, spread = (pivot + sums / divisors) * (totals > 0)[:, None], squares - sums**2 / divisors
    for k, j in zip(*np.nonzero(spread < _LEAST_LEFT * squares), strict=True):
        # The mean is taken from a row of the set, so that a constant's is exact.
        deviations = values[:, j] - (origin := values[weights[k].argmax(), j])
        shift = weights[k] @ deviations / totals[k]
        means[k, j], spread[k, j] = origin + shift, weights[k] @ np.square(deviations - shift)
    return means, spread
