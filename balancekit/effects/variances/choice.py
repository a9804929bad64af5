"""Choosing the variance method for a weighted sample."""

from collections.abc import Iterator, Sequence

from balancekit.data.sample import WeightedSample
from balancekit.diagnostics.moments import effective_sizes
from balancekit.effects.clusters import fewest_in_an_arm, read_clusters
from balancekit.effects.doubly_robust import DoublyRobust
from balancekit.effects.estimates import Estimates
from balancekit.effects.inference import Inference
from balancekit.effects.statistic import Measure
from balancekit.effects.variances.bootstrap import Bootstrap
from balancekit.effects.variances.calibration import Calibration, is_calibrated
from balancekit.effects.variances.interface import UNITS_PER_COLUMN, Variance, coefficient_count
from balancekit.effects.variances.linearized import Linearized
from balancekit.effects.variances.matched import Matched, why_not_matched
from balancekit.effects.variances.neyman import Neyman
from balancekit.effects.variances.robust import CrossFitted, Robust
from balancekit.effects.variances.stacked import Stacked, why_not_stacked
from balancekit.effects.variances.steps import Steps, why_not_all_stacked
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError

VARIANCES: tuple[type[Variance], ...] = (
    Stacked,
    Linearized,
    Matched,
    Calibration,
    Robust,
    Neyman,
    Bootstrap,
    CrossFitted,
)

# Below these counts in an arm, the stacked interval covers about 90% of the time, or less.
CLUSTERS_FOR_STACKED = 15
UNITS_FOR_STACKED = 30


class Estimator:
    """Estimates with the standard error that the user asked for, under any weights of one study."""

    def __init__(self, sample: WeightedSample, inference: Inference) -> None:
        self._asked, name = inference.se, inference.cluster
        self.cluster = None if name is None else read_clusters(sample, name)
        steps = Steps(inference.se)
        self._methods = {kind.name: kind(inference, self.cluster, steps) for kind in VARIANCES}

    def __call__(self, sample: WeightedSample, measures: Sequence[Measure]) -> Iterator[Estimates]:
        return self.variance(sample, measures).estimates(sample, measures)

    def variance(self, sample: WeightedSample, measures: Sequence[Measure]) -> Variance:
        name = self._asked
        has_arms = sample.arms.dose is None and not sample.study.is_sequence
        if name in (Matched.name, Neyman.name) and not has_arms:
            raise BalanceError(
                f'se="{name}" does not apply to a dose or a sequence. Use se="auto".'
            )
        if name == "auto" and isinstance(measures[0], DoublyRobust):
            name = Robust.name if sample.study.is_sequence else CrossFitted.name
        elif name == "auto":
            name = self._default(sample.uncensored or sample, max(m.width for m in measures))
        return self._methods[name]

    def _default(self, sample: WeightedSample, width: int) -> str:
        if sample.product is not None:
            fitted = Linearized.name if why_not_all_stacked(sample.product) else Stacked.name
            return Robust.name if sample.trimmed else fitted
        if (sets := sample.matched_sets) and not why_not_matched(sample):
            if sets.after_balancing and sets.kind == "pairs":
                return Linearized.name
            return Matched.name
        if _too_few_units(sample, width):
            return Linearized.name
        if sample.unweighted:  # nothing was estimated, so the weights are fixed
            return Robust.name
        if sample.provenance.method.origin == "fitted" and is_calibrated(sample):
            return Calibration.name
        cluster = self.cluster
        few = cluster is not None and fewest_in_an_arm(sample, cluster) < CLUSTERS_FOR_STACKED
        return Linearized.name if few or why_not_stacked(sample) else Stacked.name


def _too_few_units(sample: WeightedSample, width: int) -> bool:
    """Whether an arm has too few units per coefficient for a large-sample standard error."""
    if not (count := coefficient_count(sample, width)):
        return False
    moving = sample.study.population.moving_arms(sample.arms)
    return too_few_for(count, effective_sizes(sample.arms.rows, sample.weights)[moving])


def too_few_for(count: int, sizes: Floats) -> bool:
    return bool(sizes.min() < max(UNITS_PER_COLUMN * count, UNITS_FOR_STACKED))
