"""Balance in the steps of a product of weights: at each time, and after censoring."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Design, Rows
from balancekit.data.periods import FEWEST_UNITS, runs_of
from balancekit.data.population import Population
from balancekit.data.sample import Factor, Product, Stratum, WeightedSample
from balancekit.data.schedule import STAYED
from balancekit.data.study import Study
from balancekit.diagnostics.doses import correlations
from balancekit.diagnostics.moments import arm_means, effective_sizes
from balancekit.diagnostics.thresholds import BEYOND_CHANCE, LARGE_CORRELATION, LARGE_SMD
from balancekit.support.arrays import Floats, Ints
from balancekit.support.messages import counted, joined, kind_of

Extend = Callable[[Study], Design]
"""From a study to the columns that its table is to show."""
_GROUPS_OF_DOSES = 3


class AtOneTime(NamedTuple):
    """The rows of a step that lie in one period, or in a few that are too small to judge alone."""

    label: str
    periods: range
    factor: Factor
    rows: slice
    weights: Floats


def at_each_time(product: Product, *, censoring: bool = False) -> list[AtOneTime]:
    """The steps for treatment, or those for censoring, in order of time.

    A treatment is judged under all the weights so far. It may still depend on earlier treatments,
    so its own numerator is taken out, and arms are compared within the arms of the period before.
    Censoring is judged under its own step's weights alone.
    """
    periods, weights, found = product.schedule.periods, product.weights.copy(), []
    codes = np.concatenate([np.empty(0, np.intp), *(a.codes for a in product.schedule.treatments)])
    for numerator in product.numerators:
        weights[numerator.records] /= numerator.values
    period, before = periods.period, np.append(codes, -1)[periods.previous] + 1
    for factor in (each for each in product.factors if each.step.is_censoring == censoring):
        step, arms = factor.step, factor.step.study.arms
        for rows in runs_of(period[step.records], arms.codes, FEWEST_UNITS):
            records, arm = step.records[rows], arms.codes[rows]
            first, last = period[records[[0, -1]]]
            own = (
                factor.values[rows] * step.study.sample_weight[rows]
                if censoring
                else weights[records]
            )
            if not censoring and arms.dose is None and last:
                past = before[records]
                own = _within((period[records] - first) * (past.max() + 1) + past, arm, own)
            if censoring or np.bincount(arm, own)[np.bincount(arm) > 0].all():
                label = periods.label(first, last) + step.given
                found.append(AtOneTime(label, range(first, last + 1), factor, rows, own))
    return sorted(found, key=lambda time: time.periods.start)


def _within(before: Ints, arm: Ints, weights: Floats) -> Floats:
    """Scaled so that, among those with one history `before`, all arms have the same total."""
    cell = before * (width := arm.max() + 1) + arm
    size = (before.max() + 1) * width
    totals, counts = (np.bincount(cell, own, size) for own in (weights, weights > 0))
    inverse = np.divide(1, counts, out=np.zeros(size), where=counts > 0).reshape(-1, width)
    scale = (np.repeat(inverse.sum(axis=1), width) * totals)[cell]
    return np.asarray(np.divide(weights, scale, out=np.zeros(len(cell)), where=scale > 0))


def study_at(time: AtOneTime) -> Study:
    study = time.factor.step.study
    own = study.take(Rows(np.arange(len(study.rows))[time.rows]))
    # Who the weights stand for changes with time, so there is no target to compare with.
    return replace(own, arms=own.arms.present(), population=Population("unspecified"))


def sample_at(time: AtOneTime) -> WeightedSample:
    study = study_at(time)
    strata = (Stratum(None, Rows(np.arange(len(study.rows))), study),)
    return replace(
        time.factor.sample,
        study=study,
        weights=time.weights,
        population=study.population,
        strata=strata,
        matched_sets=None,
        scores={},
    )


def in_arms(sample: WeightedSample) -> WeightedSample:
    """For what compares arms: a sequence's first treatment, and a dose in thirds."""
    if sample.study.is_sequence and sample.product is not None:
        sample = sample_at(at_each_time(sample.product)[0])
    if sample.arms.dose is None:
        return sample
    return replace(sample, study=replace(sample.study, arms=sample.arms.grouped(_GROUPS_OF_DOSES)))


def censoring_smds(factor: Factor) -> Floats:
    """How far the weighted units that stayed lie from everyone, in each varying column."""
    study = factor.step.study
    weights = factor.values * study.sample_weight
    return np.asarray(weights @ study.standardised.X / weights.sum())


def censoring_columns(time: AtOneTime, extend: Extend) -> tuple[dict[str, Floats], Design]:
    """The censoring table of one period, by column of its design."""
    study = study_at(time)
    design, sampled = extend(study), study.sample_weight
    stayed = sampled * (time.factor.step.study.arms.codes[time.rows] == STAYED)
    shares = np.array([own / own.sum() for own in (sampled, stayed, time.weights)])
    everyone, before, after = shares @ design.matrix
    sds = np.sqrt(design.variances(shares[:1])[0])
    sds[sds == 0] = 1.0
    table = {"mean_everyone": everyone, "mean_stayed_before": before, "mean_stayed": after}
    return table | {
        "smd_before": (before - everyone) / sds,
        "smd": (after - everyone) / sds,
    }, design


def step_concerns(product: Product) -> list[str]:
    """The methods' own warnings, and losses that the weights have not made up for."""
    alike: dict[str, list[str]] = {}
    for each in product.factors:
        for concern in each.sample.strata[0].concerns:
            alike.setdefault(kind_of(concern), []).append(f"For {each.step.label}: {concern}")
    found = [
        first + f" Likewise in {counted(len(rest), 'other step')}." * bool(rest)
        for first, *rest in alike.values()
    ]
    unmet = []
    for each in (each for each in product.factors if each.step.is_censoring):
        if (smds := np.abs(censoring_smds(each))).max(initial=0) > LARGE_SMD:
            name = each.step.study.standardised.columns[int(smds.argmax())].name
            unmet.append(f"{name!r} ({smds.max():.2f}, for {each.step.label})")
    lead = "Those who stayed still differ from everyone, by a large |SMD| in"
    return found + [f"{lead} {joined(unmet, 3)}."] * bool(unmet)


def unmodelled_history(product: Product) -> list[str]:
    """Treatments that still follow the one before under their own step's weights."""
    schedule, found = product.schedule, []
    codes = np.concatenate([*(arms.codes for arms in schedule.treatments), [-1]])
    for factor in (each for each in product.factors if not each.step.is_censoring):
        step, arms = factor.step, factor.step.study.arms
        before = codes[schedule.periods.previous[step.records]]
        if len(arms) > 1 and (spread := before.std()):
            weights = factor.values * step.study.sample_weight
            gap = np.ptp(arm_means(before[:, None] / spread, arms.rows, weights))
            found += [step.label] * bool(gap > max(LARGE_SMD, _chance(arms, weights)))
    advice = 'Add that to its formula, as with "+ a1" or "+ lag(a)".'
    return [f"The treatment before still predicts {joined(found, 2, '; ')}. {advice}"] * bool(found)


def _chance(arms: Arms, weights: Floats) -> float:
    """The SMD or correlation beyond which chance is no explanation."""
    return float(BEYOND_CHANCE * np.sqrt(np.reciprocal(effective_sizes(arms.rows, weights)).sum()))


def imbalance_over_time(product: Product) -> list[str]:
    """Imbalance that is large, and larger than chance explains, since there are many times."""
    found = []
    for label, _, factor, rows, weights in at_each_time(product):
        study = factor.step.study
        X, arms = (
            study.standardised.X[rows],
            study.arms.take(np.arange(len(study.rows))[rows]).present(),
        )
        if not X.shape[1]:
            continue
        if arms.dose is None:
            gaps, large, kind = np.ptp(arm_means(X, arms.rows, weights), axis=0), LARGE_SMD, "SMD"
        else:
            gaps = np.abs(correlations(X, study.standardised.dose[0][rows], weights))
            large, kind = LARGE_CORRELATION, "correlation"
        if gaps.max() > max(large, _chance(arms, weights)):
            name = study.standardised.columns[int(gaps.argmax())].name
            found.append(f"{label} (|{kind}| {gaps.max():.2f} for {name!r})")
    return [f"Large imbalance remains at {joined(found, 3)}."] * bool(found)
