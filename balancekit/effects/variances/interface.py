"""What every variance method provides, and the shared work of those built on influence."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
import pandas as pd

from balancekit.data.sample import WeightedSample
from balancekit.diagnostics.moments import effective_sizes
from balancekit.effects.clusters import correction, independent_units, sandwich
from balancekit.effects.estimates import Estimates, Influence
from balancekit.effects.inference import Inference
from balancekit.effects.sizes import Sizes
from balancekit.effects.statistic import Measure, Statistic, Subgroups, sum_by
from balancekit.support.arrays import Floats, Ints

UNITS_PER_COLUMN = 5
"""The fewest effective units for each coefficient, for a large-sample result to hold."""
# Underestimating a variance by this share lowers coverage by under 1 percentage point.
_NEGLIGIBLE_SHRINKAGE = 0.05


@dataclass(eq=False)
class Variance(ABC):
    """A variance method. An instance lasts one user call, and may cache work across weightings."""

    name: ClassVar[str]
    """What `se=` takes."""
    inference: Inference
    cluster: Ints | None
    steps: ThroughSteps

    @abstractmethod
    def estimates(self, sample: WeightedSample, measures: Sequence[Measure]) -> Iterator[Estimates]:
        """Each measure's values under the sample's weights, with their covariance."""


class RowInfluence(NamedTuple):
    """How much each row moves a statistic's K × m values."""

    own: Floats
    """n × K × m, for the study's rows."""
    outside: Floats
    """The same for the rows of an outside target that is the population."""

    @classmethod
    def direct(cls, sample: WeightedSample, statistic: Statistic, own: Floats) -> RowInfluence:
        """`own`, plus each population member's influence through the statistic's own model."""
        shape, target = statistic.values.shape, sample.population.outside
        outside = np.zeros((len(target.rows) if target else 0, *shape), order="F")
        influence = cls(own, outside)
        if statistic.through_target is not None:
            influence.of_members[:] += statistic.through_target
        return influence

    @property
    def of_members(self) -> Floats:
        """The array that runs over the members of the population."""
        return self.outside if len(self.outside) else self.own


class ThroughSteps(Protocol):
    """Extends a variance's influence to weights that are a product of steps."""

    def __call__(
        self,
        variance: InfluenceVariance,
        sample: WeightedSample,
        measure: Measure,
        statistic: Statistic,
    ) -> RowInfluence: ...


class InfluenceVariance(Variance):
    """A sandwich of each row's influence, with the allowance that a small sample needs."""

    leaves_one_out: ClassVar[bool] = False
    """Whether its residuals already allow for the coefficients that were fitted to them."""

    @abstractmethod
    def influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        """Under the weights of a single fit."""

    def total_influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        """Under any weights."""
        if sample.product is None and statistic.by_record is None:
            own, outside = self.influence(sample, measure, statistic)
        else:
            own, outside = self.steps(self, sample, measure, statistic)
        return RowInfluence(own, outside[:0] if sample.population.is_exact else outside)

    def estimates(self, sample: WeightedSample, measures: Sequence[Measure]) -> Iterator[Estimates]:
        width = max(measure.width for measure in measures)
        return (self._estimate(sample, measure, width) for measure in measures)

    def _estimate(self, sample: WeightedSample, measure: Measure, width: int) -> Estimates:
        statistic, arms = measure(sample), len(sample.arms)
        own, outside = self.total_influence(sample, measure, statistic)
        shape, size = statistic.values.shape, statistic.values.size
        flat, flat_outside = (x.reshape(len(x), size, order="F") for x in (own, outside))
        covariance = sandwich(sample, flat, flat_outside, self.cluster)
        if self.inference.small_sample and statistic.model_variance is not None:
            covariance = covariance + np.diag(statistic.model_variance.ravel(order="F"))
        covariance = covariance.reshape(shape * 2, order="F")
        found = Estimates.textbook(sample, statistic, covariance, self.name, self.cluster)
        found = replace(found, deviations=(own, outside))
        if not self.inference.small_sample:
            return found
        arm, margins = sample.arms.codes, sample.population.margins
        if (unit := independent_units(sample, self.cluster)) is not None:
            position, cells = pd.factorize(unit * arms + arm)
            own, arm = sum_by(position, flat).reshape((-1, *shape), order="F"), cells % arms
        factors = self._inflation(sample, found.sizes, width, statistic.groups)
        influence = Influence(own, arm, outside, (margins and margins.n) or len(outside))
        return replace(found, inflation=factors, small_sample=True, influence=influence)

    def _inflation(
        self, sample: WeightedSample, sizes: Sizes, width: int, groups: Subgroups | None
    ) -> Floats:
        count, rows = (
            0 if self.leaves_one_out else coefficient_count(sample, width),
            sizes.effective,
        )
        if groups and (width or len(sample.strata) > 1):  # each has coefficients of its own
            rows = rows * len(groups.levels)
        elif groups and count:
            rows = effective_sizes(sample.arms.rows, sample.weights)[:, None]
        return inflation(sizes, sample.study.population.focal, count / rows)


def inflation(sizes: Sizes, focal: int | None, fitted: Floats) -> Floats:
    """Residuals are too small, as the arm's mean and any coefficients were fitted to them.

    `fitted` is the number of those for each effective row.
    """
    shrinkage = sizes.shrinkage
    if sizes.shared_units is not None:
        shrinkage = shrinkage * correction(sizes.shared_units)
    left = 1 - (np.arange(len(shrinkage)) != focal)[:, None] * fitted + _NEGLIGIBLE_SHRINKAGE
    return np.asarray(np.maximum(1 / (shrinkage * left.clip(_NEGLIGIBLE_SHRINKAGE, 1.0)), 1.0))


def coefficient_count(sample: WeightedSample, width: int) -> int:
    """The number of coefficients in the weighting model or the regression, whichever is larger."""
    return max(sum(stratum.parameters for stratum in sample.strata), width)
