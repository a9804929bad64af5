"""The sandwich standard error that treats the weights as fixed."""

from balancekit.data.sample import WeightedSample
from balancekit.effects.statistic import Measure, Statistic, by_arm
from balancekit.effects.variances.interface import InfluenceVariance, RowInfluence
from balancekit.effects.variances.matched import from_matches, why_not_matched


class Robust(InfluenceVariance):
    name = "robust"

    def influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        own = by_arm(sample.arms, sample.shares[:, None] * statistic.slopes)
        return RowInfluence.direct(sample, statistic, own)


class CrossFitted(Robust):
    """The default for doubly robust means, whose residuals are already out of sample."""

    name = "cross-fitted"
    leaves_one_out = True

    def influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        total, residuals = super().influence(sample, measure, statistic), statistic.slopes
        if not why_not_matched(sample):
            # What the units of a set share belongs to the population, and moves every arm alike.
            shared = residuals - from_matches(sample, self.cluster, residuals)
            total.own[:] += (sample.members[:, None] * shared)[:, None]
            total.own[:] -= by_arm(sample.arms, sample.shares[:, None] * shared)
        return total
