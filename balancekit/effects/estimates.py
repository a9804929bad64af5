"""A statistic's values with their covariance: all that an interval is made from."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from balancekit.data.sample import WeightedSample
from balancekit.effects.clusters import correction, count_weighted, independent_units
from balancekit.effects.limits import Limits
from balancekit.effects.sizes import Sizes
from balancekit.effects.statistic import Statistic
from balancekit.support.arrays import Floats, Ints

MATCHED = "matched"
"""The name of the variance that counts the chance imbalance of matching."""


class Influence(NamedTuple):
    """Each independent unit's influence on a statistic. A cluster counts once in each arm."""

    values: Floats
    """Units × K × m."""
    arm: Ints
    outside: Floats
    """The same for the rows of an outside target, if there is one."""
    outside_size: float
    """The size of the sample that those rows stand for."""

    def powers(self, column: int, pair: list[int], arms: int) -> tuple[float, Floats]:
        """A unit in which cubes cannot overflow, and in it each source's sums of products.

        The sources are an outside target and then each arm. With x and y for the influence on the
        two arms' values, the products are xx, xy, yy, xxx, xxy, xyy and yyy.
        """
        a, b = (self.values[:, code, column] for code in pair)
        by_arm = (np.flatnonzero(self.arm == code) for code in range(arms))
        sources = [(self.outside[:, pair[0], column], self.outside[:, pair[1], column])]
        sources += [(a[rows], b[rows]) for rows in by_arm]
        unit = float(max(np.abs(x).max(initial=0.0) for both in sources for x in both)) or 1.0
        sums = []
        for first, second in sources:
            x, y = first / unit, second / unit
            xx, yy = x * x, y * y
            sums.append([x @ x, x @ y, y @ y, xx @ x, xx @ y, yy @ x, yy @ y])
        return unit, np.array(sums)


class SummedInfluence(NamedTuple):
    """In place of `Influence`, for one column of rows that are not at hand."""

    second: Floats
    """Sources × K × K: the sums of products."""
    third: Floats
    """Sources × K × K × K."""
    unit: float
    outside_size: float

    def powers(self, column: int, pair: list[int], arms: int) -> tuple[float, Floats]:
        (a, b), second, third = pair, self.second.T, self.third.T
        squares = second[a, a], second[a, b], second[b, b]
        cubes = third[a, a, a], third[a, a, b], third[a, b, b], third[b, b, b]
        return self.unit, np.column_stack([*squares, *cubes])


class ArmLimits(Protocol):
    """How a rate or a quantile gets each arm's own limits, from which a contrast's follow."""

    @property
    def name(self) -> str: ...

    def __call__(
        self, found: Estimates, code: int, column: int, factor: float, tail: float
    ) -> Limits:
        """The variance is multiplied by `factor`. `tail` is the probability beyond each limit."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """A statistic's values (K × m) and their covariance (K × m × K × m)."""

    values: Floats
    covariance: Floats
    method: str
    sizes: Sizes
    inflation: Floats
    """K × m: the factor by which a small sample's variance exceeds what `covariance` shows."""
    small_sample: bool = False
    """Whether intervals allow for few units, few events and skew, or are the textbook ones."""
    clustered: bool = False
    influence: Influence | SummedInfluence | None = None
    replicates: int | None = None
    failed: int = 0
    adjusted: Estimates | None = None
    """The same after an outcome model's correction. An interval must then hold its interval too."""
    given_imbalance: Estimates | None = None
    """If `covariance` counts chance imbalance: the same without it, for use beside `adjusted`."""
    limits: ArmLimits | None = None
    deviations: tuple[Floats, ...] | None = None
    """What `covariance` sums the products of, each × K × m, for that with other statistics.

    They are the influence of the study's rows and of a target's, or the bootstrap's replicates.
    """

    @classmethod
    def textbook(
        cls,
        sample: WeightedSample,
        statistic: Statistic,
        covariance: Floats,
        method: str,
        cluster: Ints | None,
    ) -> Self:
        """Estimates without small-sample allowances.

        `covariance` includes the whole sample's G/(G − 1), which is replaced by each subgroup's.
        """
        values = statistic.values
        unit = independent_units(sample, cluster)
        sizes = Sizes.of(sample, unit, statistic.groups, values.shape[1])
        if unit is not None and statistic.groups is not None:
            factor = np.sqrt(
                correction(sizes.shared_units) / correction(count_weighted(unit, sample.weights))
            )
            covariance = covariance * factor[:, None, None] * factor
        ones = np.ones(values.shape)
        return cls(values, covariance, method, sizes, ones, clustered=cluster is not None)

    def allowing_for(self, bias: Floats, uncertainty: float) -> Self:
        """With `adjusted` values less a `bias`, whose standard error is that share of it."""
        covariance = self.covariance + uncertainty**2 * np.multiply.outer(bias, bias)
        return replace(
            self, adjusted=replace(self, values=self.values - bias, covariance=covariance)
        )

    def of_columns(self, columns: slice) -> Self:
        """Those of some columns, without rows."""
        return replace(
            self.without_rows(),
            values=self.values[:, columns],
            covariance=self.covariance[:, columns, :, columns],
            sizes=self.sizes.of_columns(columns),
            inflation=self.inflation[:, columns],
        )

    def without_rows(self) -> Self:
        """Without what is as large as the data."""
        return replace(self, influence=None, deviations=None, adjusted=None, given_imbalance=None)

    @property
    def binomial_inflation(self) -> Floats:
        """`inflation` without its n/(n − 1), which a binomial variance does not need."""
        return np.maximum(self.inflation * (1 - 1 / self.sizes.units), 1.0)

    def textbook_df(self, column: int) -> int | None:
        """With clusters, one less than their number."""
        counts = self.sizes.shared_units
        return int(counts[column]) - 1 if self.clustered and counts is not None else None


def with_errors(covariance: Floats, se: Floats) -> Floats:
    """The same correlations, with these standard errors. One that is not finite has none."""
    plain = np.sqrt(covariance.diagonal().clip(0))
    factor = np.divide(se, plain, out=np.zeros(len(se)), where=plain > 0)
    factor[~np.isfinite(se)] = np.nan
    scaled: Floats = covariance * np.outer(factor, factor)
    np.fill_diagonal(scaled, se**2)
    return scaled
