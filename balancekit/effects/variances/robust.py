"""The sandwich standard error that treats the weights as fixed."""

from balancekit.data.sample import WeightedSample
from balancekit.effects.statistic import Measure, Statistic, by_arm
from balancekit.effects.variances.interface import InfluenceVariance, RowInfluence
from balancekit.effects.variances.matched import set_effects, why_not_matched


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
        total = super().influence(sample, measure, statistic)
        if not why_not_matched(sample):
            moved = sample.members[:, None, None] - by_arm(sample.arms, sample.shares[:, None])
            total.own[:] += moved * set_effects(sample, self.cluster, statistic.slopes)
        return total
