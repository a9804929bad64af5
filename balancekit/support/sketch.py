"""A summary of weighted values that merges with others, for quantiles and KS statistics."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from balancekit.support.arrays import Floats

POINTS = 20_000
"""A sketch is exact up to this many distinct values. Beyond, see `Sketch.thinned`."""


@dataclass(frozen=True, eq=False)
class Sketch:
    """Distinct values, and the weight at each under one or more sets of weights."""

    values: Floats
    """Rising."""
    weights: Floats
    """Sets by values."""

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> Self:
        """The exact one. `weights` is sets by rows; by default each row counts once."""
        if weights is None:
            distinct, counts = np.unique(values, return_counts=True)
            return cls(distinct, counts[None].astype(np.float64))
        order = np.argsort(values)
        ordered = values[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
        weights = weights.take(order, axis=1)
        tied = len(starts) < len(values)
        return cls(ordered[starts], np.add.reduceat(weights, starts, axis=1) if tied else weights)

    def __add__(self, other: Sketch) -> Self:
        values = np.append(self.values, other.values)
        return self.of(values, np.hstack([self.weights, other.weights])).thinned()

    def thinned(self) -> Self:
        """With at most `POINTS` + 2 values, the least and the greatest among them.

        A value that is left out gives its weight to the next that is kept. So each set's
        distribution function falls nowhere by more than the number of sets over `POINTS`.
        """
        if len(self.values) <= POINTS:
            return self
        totals = self.weights.sum(axis=1)
        shares = np.cumsum(
            np.divide(1.0, totals, np.zeros(len(totals)), where=totals > 0) @ self.weights
        )
        wanted = np.searchsorted(shares, shares[-1] * np.arange(POINTS) / POINTS)
        kept = np.unique(np.append(wanted, len(shares) - 1))
        starts = np.append(0, kept[:-1] + 1)
        return type(self)(self.values[kept], np.add.reduceat(self.weights, starts, axis=1))

    def between(self, low: float, high: float) -> Self:
        inside = (low <= self.values) & (self.values <= high)
        return type(self)(self.values[inside], self.weights[:, inside])

    def quantile(self, probabilities: Floats | float) -> Floats:
        """As `np.quantile` interpolates, if the first set of weights counts the rows."""
        if not np.all((probabilities >= 0) & (np.asarray(probabilities) <= 1)):
            raise ValueError("Probabilities must lie between 0 and 1.")
        ends = self.weights[0].cumsum()
        position = np.asarray(probabilities) * (ends[-1] - 1)
        low, high = (
            self.values[np.searchsorted(ends, rank, side="right")]
            for rank in (np.floor(position), np.ceil(position))
        )
        share = position % 1
        gap = high - low
        return np.asarray(np.where(share < 0.5, low + share * gap, high - (1 - share) * gap))

    def cumulative(self) -> Floats:
        """Sets by values: the share of each set's weight at or below the value."""
        sums = self.weights.cumsum(axis=1)
        return np.asarray(sums / sums[:, -1:])
