"""`Weights.survival`: curves, risks by a given time, and the marginal hazard ratio."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from balancekit.data.sample import WeightedSample
from balancekit.design import Caller
from balancekit.effects import contrasts, subgroups, wording
from balancekit.effects.clusters import independent_units
from balancekit.effects.cohorts import Cohort, Request, read_cohort
from balancekit.effects.curve_errors import CurveErrors
from balancekit.effects.curves import Curve, Risks, WeightedRows, curves_of
from balancekit.effects.estimates import Estimates
from balancekit.effects.extrapolation import CURVE_ERROR
from balancekit.effects.hazard_ratios import hazard_ratios
from balancekit.effects.hazards import LogHazards, event_sizes
from balancekit.effects.inference import Inference
from balancekit.effects.protection import Prognosis, Together, excess_events
from balancekit.effects.risks import RiskTable
from balancekit.effects.statistic import Measure
from balancekit.effects.survival_results import Survival
from balancekit.effects.timelines import OverTime
from balancekit.effects.variances.choice import Estimator
from balancekit.numerics.threads import one_pool
from balancekit.support.arrays import Floats
from balancekit.support.errors import warn

# Each exact standard error costs a pass over the rows of each subgroup, so large studies get them
# at fewer times. These are the most passes times rows, for the knots and for all further times.
_KNOT_CELLS, _CELLS = 4_000_000, 2_000_000
_CLUSTERED_KNOT_CELLS = 16_000_000  # a variance from few clusters is less smooth over time
_FEWEST_KNOTS = 4
_MOST_KNOTS = 256  # over all curves, as their covariance grows with the square
_FEWEST_FURTHER = 32  # fewer would add little to the knots
_TIMES_AT_ONCE = 64


class _Times(NamedTuple):
    events: Floats
    """0, and each time at which any curve has the event."""
    blocks: list[Floats]
    """The knots, and then the further times that get an exact standard error."""


def survival(
    sample: WeightedSample, request: Request, inference: Inference, caller: Caller
) -> Survival:
    cohort = read_cohort(sample, request, caller)
    sample, follow_up = cohort.sample, cohort.follow_up
    estimator = Estimator(sample, inference)
    if not inference.small_sample or sample.unweighted or follow_up is None:
        return _survival(cohort, request, inference, estimator, None)
    # The outcome model is fitted while the curves are.
    with one_pool(), ThreadPoolExecutor(1) as pool:
        prognosis = pool.submit(
            Prognosis, sample, excess_events(follow_up), cohort.groups, estimator.cluster
        )
        return _survival(cohort, request, inference, estimator, prognosis)


def _survival(
    cohort: Cohort,
    request: Request,
    inference: Inference,
    estimator: Estimator,
    prognosis: Future[Prognosis] | None,
) -> Survival:
    sample, timeline, groups = cohort.sample, cohort.timeline, cohort.groups
    rows: WeightedRows = sample
    if timeline is None:
        assert cohort.follow_up is not None
        follow_up, size = cohort.follow_up, len(sample.weights)
        curves = curves_of(sample, follow_up)
    else:
        rows = episodes = timeline.episodes(sample)
        follow_up, curves, size = episodes.follow_up, episodes.curves, len(episodes.product.weights)
    # A life table's own variance is the robust one of independent rows, at every time.
    plain = inference.se == "robust" and independent_units(sample, estimator.cluster) is None
    budget = _KNOT_CELLS if estimator.cluster is None else _CLUSTERED_KNOT_CELLS
    times = _times(curves, size * len(curves[0]), budget, knots_only=plain and timeline is None)
    events = event_sizes(rows, follow_up)
    references = np.array([[c.table.events[-1] for c in arm] for arm in curves]).argmax(axis=0)
    measures: list[Measure] = [LogHazards(follow_up, references)]
    measures += [Risks(follow_up, block, curves) for block in times.blocks]
    if timeline is not None:
        measures = [OverTime(timeline, groups, references=references)]
        measures += [OverTime(timeline, groups, at=block) for block in times.blocks]
    (hazards, *blocks), biases = _estimates(sample, measures, estimator, prognosis)
    order, notes = np.concatenate(times.blocks).argsort(), cohort.notes
    if groups is not None and not sample.study.is_sequence:
        notes += (subgroups.balance_note(sample, groups),)
    kinds = {"competing": request.cause is not None, "late": request.entry is not None}
    risks = RiskTable(
        contrasts.Recorder.of(sample, inference),
        cohort.pairs,
        [(groups.name, level) for level in groups.levels] if groups else [None],
        cohort.event,
        request.cause is not None,
        wording.of_curves(sample, **kinds),
        notes,
        _errors(curves, times, blocks),
        None if biases is None else _by_curve(np.hstack(biases), len(references))[:, order],
        blocks[0].of_columns(slice(len(references))),
    )
    if request.entry is not None and (doubts := risks.early_doubts()[:1]):
        warn(doubts[0])
        risks = replace(risks, notes=(*notes, *doubts))
    cox = wording.of_hazards(sample, **kinds)
    ratios, trends = hazard_ratios(risks, hazards, references, events, cox)
    return Survival(
        treatment=sample.arms.name,
        time=cohort.time,
        event=cohort.event.name,
        cause=request.cause,
        hazard_ratio=ratios,
        proportional_hazards=trends,
        description=risks.estimator._replace(text=f"Risks over time came {risks.estimator.text}."),
        _source=risks,
    )


def _times(
    curves: Sequence[Sequence[Curve]], cells: int, budget: int, *, knots_only: bool
) -> _Times:
    """`cells` is the cost of one time, and `budget` the most that the knots may cost."""
    tables = [curve.table for arm in curves for curve in arm]
    by_curve = [table.time[1:][np.diff(table.events) > 0] for table in tables]
    seen = np.unique(np.concatenate(by_curve))
    knots = seen if len(seen) else np.zeros(1)
    if len(seen) > (count := max(min(budget // cells, _MOST_KNOTS // len(tables)), _FEWEST_KNOTS)):
        # They are closest at the ends, where the factor of `CurveErrors` changes fastest.
        shares = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
        knots = np.unique(seen[(shares * len(seen)).astype(np.intp)])
    further, most = seen, 0 if knots_only else _CELLS // cells
    if len(seen) > most:
        even = seen[np.linspace(0, len(seen) - 1, most).round().astype(np.intp)]
        ends = [part for own in by_curve for part in (own[:1], own[-2:])]
        further = np.concatenate([even, *ends]) if most > _FEWEST_FURTHER else knots
    further, width = (
        np.setdiff1d(further, knots),
        max(min(most, _TIMES_AT_ONCE // len(curves[0])), 1),
    )
    blocks = [further[start : start + width] for start in range(0, len(further), width)]
    return _Times(np.union1d(0.0, seen), [knots, *blocks])


def _estimates(
    sample: WeightedSample,
    measures: Sequence[Measure],
    estimator: Estimator,
    prognosis: Future[Prognosis] | None,
) -> tuple[list[Estimates], list[Floats] | None]:
    """The hazards, which allow for any bias, and the risks; and the risks' biases."""
    if prognosis is None:
        return [found.without_rows() for found in estimator(sample, measures)], None
    each, biases = list[Estimates](), []
    for some in (measures[:2], *([own] for own in measures[2:])):
        [found] = estimator(sample, [together := Together(some)])
        bias = prognosis.result().bias(together.slopes)
        each += map(found.of_columns, together.columns)
        biases += [bias[:, columns] for columns in together.columns]
    total = np.zeros(each[0].values.shape)
    total[0] = biases[0].sum(axis=0)  # every arm's rows move the one row of log hazards
    return [each[0].allowing_for(total, CURVE_ERROR), *each[1:]], biases[1:]


def _errors(
    curves: Sequence[Sequence[Curve]], times: _Times, blocks: Sequence[Estimates]
) -> CurveErrors:
    every, arms, levels = [own for arm in curves for own in arm], len(curves), len(curves[0])
    full = [
        block.covariance.reshape((arms, len(own), levels) * 2)
        .transpose(0, 2, 1, 3, 5, 4)
        .reshape((len(every), len(own)) * 2)
        for block, own in zip(blocks, times.blocks, strict=True)
    ]
    grid, knots = np.concatenate(times.blocks), times.blocks[0]
    covariances = np.concatenate([np.einsum("atbt->abt", own) for own in full], axis=2)
    return CurveErrors(
        [curve.table for curve in every],
        times.events,
        np.sort(grid),
        covariances[:, :, grid.argsort()],
        knots,
        full[0],
        np.array([curve.covariance(knots) for curve in every]),
    )


def _by_curve(values: Floats, levels: int) -> Floats:
    """From the K × m of `Risks` to curves × times."""
    return values.reshape(len(values), -1, levels).swapaxes(1, 2).reshape(len(values) * levels, -1)
