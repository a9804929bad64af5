"""The interval for a contrast of means that holds in small arms and for skewed outcomes.

It is Welch's t interval, made longer on one side. A small arm usually misses the outcome's long
tail, and then both its mean and its variance are too low. The skewness comes from both arms.
"""

import math
from dataclasses import dataclass

import numpy as np

from balancekit.effects.estimates import Estimates
from balancekit.support.arrays import Floats

# A sample skewness within this many of its standard errors of 0 is treated as 0.
_NOISE = 2.0


@dataclass(frozen=True)
class Spread:
    """The variance of a contrast, and how fast it grows toward the side of the long tail."""

    variance: float
    df: int
    growth: float = 0.0
    """Per unit of the contrast, with separate variances. Negative if the long tail is below."""
    pooled_growth: float = 0.0
    """The same with a pooled variance, which also covers an arm whose outcome is constant."""
    pooled_variance: float = 0.0

    def margin(self, side: int, z: float, t: float) -> float:
        """The distance to the upper (1) or lower (−1) limit, at these critical values."""
        plain = t * math.sqrt(self.variance)
        # The Cornish–Fisher term of a t statistic (Hall 1992), which here vanishes with z.
        factor = (2 * z * z + min(z * z, 1.0)) / 6
        shift, pooled_shift = (
            max(side * g, 0.0) * factor for g in (self.growth, self.pooled_growth)
        )
        # For rare events, twice the pooled shift is the rule of three: three unseen events.
        unseen = min(math.hypot(2 * pooled_shift, plain), z * math.sqrt(self.pooled_variance))
        return max(shift + math.hypot(shift, plain), unseen)


class TwoMeans:
    """Two arms' means, with the sums that give the `Spread` of any weighted difference of them."""

    def __init__(self, found: Estimates, column: int, pair: list[int]) -> None:
        assert found.influence is not None
        sizes, outside_size = found.sizes, found.influence.outside_size
        self._unit, sums = found.influence.powers(column, pair, len(found.values))
        self._second, self._third = np.split(sums, [3], axis=1)
        self._covariance = found.covariance[:, column, :, column][np.ix_(pair, pair)]
        self._sources = np.add(pair, 1)
        self._inflation = np.append(1.0, found.inflation[:, column])
        self._df = np.append(max(outside_size - 1, 1), sizes.df[:, column])
        shared = sizes.shared_df
        self._most_df = sizes.units[:, column].sum() if shared is None else shared[column]
        self._squares, self._cubes = sizes.squares[pair, column], sizes.cubes[pair, column]

    def spread(self, one: float, other: float) -> Spread:
        """The `Spread` of `one` times the first mean, minus `other` times the second."""
        plain = max(float(np.array([one, -other]) @ self._covariance @ [one, -other]), 0.0)
        p, q = one / (largest := max(one, other)), -other / largest
        second = (self._second @ [p * p, 2 * p * q, q * q]).clip(0)
        third = self._third @ [p**3, 3 * p * p * q, 3 * p * q * q, q**3]
        if not (plain and second.any()):
            return Spread(plain, round(self._most_df))
        # Clusters that hold both arms can make the variance less than the sum of the arms' parts.
        unit = min(math.sqrt(plain / second.sum()), self._unit * largest)
        parts = second * self._inflation
        variance = plain / unit**2 + float((parts - second).sum())
        # The squared-bias term is an estimate too, so it adds no degrees of freedom.
        df = max(round(min(parts.sum() ** 2 / (parts**2 / self._df).sum(), self._most_df)), 1)
        growth, pooled_growth, pooled = self._tail(second[self._sources], third[self._sources])
        return Spread(
            variance * unit**2, df, growth / variance * unit, pooled_growth * unit, pooled * unit**2
        )

    def _tail(self, second: Floats, third: Floats) -> tuple[float, float, float]:
        """The contrast's third cumulant, its pooled cumulant/variance, and its pooled variance."""
        squares, cubes, sign = self._squares, self._cubes, np.array([1.0, -1.0])
        variances, moments = second / squares, sign * third / cubes
        if not (varies := variances > 1e-12 * variances.max()).any():
            return 0.0, 0.0, 0.0
        counts = squares**3 / cubes**2  # each arm's effective size for a third moment
        seen = counts[varies].sum()
        skewness = counts[varies] @ (moments[varies] / variances[varies] ** 1.5) / seen
        noise = _NOISE**2 * 6 / seen
        signal = 1 - noise / max(skewness**2, noise)
        variance, moment = counts @ variances / counts.sum(), counts @ moments / counts.sum()
        return (
            float(signal * skewness * (sign * cubes) @ variances**1.5),
            float(moment / variance * (sign @ cubes) / squares.sum()),
            float(variance * squares.sum()),
        )
