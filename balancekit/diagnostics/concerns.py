"""Warnings about a set of weights: imbalance, small effective sizes and lack of overlap."""

from collections.abc import Callable, Sequence

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Column
from balancekit.data.sample import Product, WeightedSample
from balancekit.diagnostics.doses import correlations, curved_dependence
from balancekit.diagnostics.moments import effective_sizes, kish_ess
from balancekit.diagnostics.outliers import dominant_outliers
from balancekit.diagnostics.overlap import no_overlap
from balancekit.diagnostics.shapes import unequal_shapes
from balancekit.diagnostics.steps import imbalance_over_time, step_concerns, unmodelled_history
from balancekit.diagnostics.thresholds import BEYOND_CHANCE, LARGE_CORRELATION, LARGE_SMD
from balancekit.support.arrays import Floats
from balancekit.support.messages import joined, kind_of

TINY_ESS = 10
TINY_ESS_SHARE = 0.1
_MOST_ROWS = 30_000  # curved dependence is sought in a subsample of more


def concerns(sample: WeightedSample) -> list[str]:
    """Sentences for the top of the summary, and for the `BalanceWarning`."""
    if sample.imputations:
        alike: dict[str, list[str]] = {}
        for each in map(concerns, sample.imputations):
            for kind, concern in {kind_of(concern): concern for concern in each}.items():
                alike.setdefault(kind, []).append(concern)
        count = len(sample.imputations)
        return [f"In {len(own)} of {count} imputations: {own[0]}" for own in alike.values()]
    own = [
        concern if stratum.label is None else f"In stratum {stratum.label!r}: {concern}"
        for stratum in sample.strata
        for concern in stratum.concerns
    ]
    if sample.product is not None:
        own += step_concerns(sample.product)
        if sample.study.is_sequence:
            over_time = unmodelled_history, imbalance_over_time, _uneven_periods
            return [*(concern for check in over_time for concern in check(sample.product)), *own]
    checks = [
        _other_population,
        _imbalance,
        unequal_shapes,
        dominant_outliers,
        _tiny_arms,
        no_overlap,
    ]
    if sample.arms.dose is not None:
        checks = [_other_population, _dependence, _imbalance, _tiny_arms]
    elif sample.arms.is_one_sample:
        checks = [_other_population, _imbalance, _tiny_arms]
    return [*(concern for check in checks for concern in check(sample)), *own]


def _dependence(sample: WeightedSample) -> list[str]:
    standardised, weights = sample.study.standardised, sample.weights
    X, dose = standardised.X, standardised.dose[0]
    some = slice(None, None, 1 + len(dose) // _MOST_ROWS)
    by_chance = BEYOND_CHANCE / np.sqrt(kish_ess(weights[some]))
    measures = {
        "is still correlated with": (np.abs(correlations(X, dose, weights)), 0.0),
        "still has a curved dependence on": (
            curved_dependence(X[some], dose[some], weights[some]),
            by_chance,
        ),
    }
    found = []
    for fault, (values, noise) in measures.items():
        large = [j for j in np.argsort(-values) if values[j] > max(LARGE_CORRELATION, noise)]
        named = joined((f"{standardised.columns[j].name!r} ({values[j]:.2f})" for j in large), 3)
        found += [f"The dose {fault} {named}."] * bool(large)
    return found


def _uneven_periods(product: Product) -> list[str]:
    periods = product.schedule.periods
    for label, span in zip(periods.labels, periods.spans, strict=True):
        weights = product.weights[span]
        if (count := np.count_nonzero(weights)) and (
            ess := kish_ess(weights)
        ) < TINY_ESS_SHARE * count:
            return [
                f"By {label} the effective sample size is only {ess:,.1f}, from {count:,} units."
            ]
    return []


def _other_population(sample: WeightedSample) -> list[str]:
    if sample.estimand != "reweighted":
        return []
    if (focal := sample.study.population.focal) is None:
        what = "Trimming has dropped members of the target population"
    else:
        rows = sample.arms.rows[focal]
        dropped = np.count_nonzero(sample.weights[rows] == 0)
        verb = f"drop {dropped:,} of" if dropped else "are not the sampling weights for"
        what = f"The weights {verb} the {len(rows):,} units of arm {sample.arms.labels[focal]!r}"
        what += ", which is the target"
    return [f"{what}. An effect is therefore that among the units as weighted."]


def _imbalance(sample: WeightedSample) -> list[str]:
    study, standardised = sample.study, sample.study.standardised
    means, goal = standardised.sums(sample.arms.shares(sample.weights)), None
    if study.target is not None and sample.population.focal is None:
        goal = np.zeros(means.shape[1])  # the columns are centred on the whole sample
        if study.population.estimand != "ATE":
            goal = standardised.sums(study.target, outside=study.population.outside is not None)
    return imbalance_concerns(standardised.columns, means, goal, lambda: study.smd_scale)


def imbalance_concerns(
    columns: Sequence[Column], means: Floats, goal: Floats | None, sds: Callable[[], Floats]
) -> list[str]:
    """From the arms' standardised means, and the target's unless that is an arm."""
    gaps = {"between the arms": np.ptp(means, axis=0)}
    if goal is not None:
        gaps["from the target population"] = np.abs(means - goal).max(axis=0)
    found = []
    for where, gap in gaps.items():
        smd = gap / sds() if gap.max() > 1e-9 else gap
        if (count := np.count_nonzero(smd > LARGE_SMD)) > 0:
            others = f", and {count - 1} more are above {LARGE_SMD}" if count > 1 else ""
            name = columns[int(smd.argmax())].name
            found.append(
                f"Large imbalance remains {where}: |SMD| is {smd.max():.2f} for {name!r}{others}."
            )
    return found


def _tiny_arms(sample: WeightedSample) -> list[str]:
    arms = sample.arms
    before = effective_sizes(arms.rows, sample.study.sample_weight)
    after = effective_sizes(arms.rows, sample.weights)
    return size_concerns(arms, list(map(len, arms.rows)), before, after)


def size_concerns(arms: Arms, units: Sequence[int], before: Floats, after: Floats) -> list[str]:
    """The threshold scales with the smallest arm, since few treated units need few controls."""
    floor = max(TINY_ESS_SHARE * before.min(), min(TINY_ESS, before.min() / 2))
    names = [f"Arm {label!r}" for label in arms.labels] if len(arms) > 1 else ["The study"]
    return [
        f"{name} has an effective sample size of only {ess:.1f}, from {count:,} units."
        for name, ess, count in zip(names, after, units, strict=True)
        if ess < floor
    ]
