"""From the estimates of means, rates or quantiles to the records of their contrasts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from balancekit.data.arms import Pair
from balancekit.data.columns import Outcome
from balancekit.data.sample import WeightedSample
from balancekit.effects import contrasts, wording
from balancekit.effects.collection import Contrasts
from balancekit.effects.doubly_robust import DoublyRobust
from balancekit.effects.estimates import Estimates
from balancekit.effects.inference import Inference
from balancekit.effects.intervals import Interval
from balancekit.effects.means import Means
from balancekit.effects.quantiles import Quantiles
from balancekit.effects.rates import as_rates, counts_events
from balancekit.effects.statistic import weighted_cells
from balancekit.support.arrays import Floats, Ints


class Asked(NamedTuple):
    """One outcome's means or rates, or else one of its quantiles."""

    means: Means
    quantiles: Quantiles | None = None

    @property
    def measure(self) -> Means:
        """What a variance is estimated for."""
        return self.quantiles.below if self.quantiles else self.means


class Tallies(NamedTuple):
    """K × m: what the record of an effect says of the rows that have weight."""

    rows: Ints
    events: Ints | None
    person_time: Floats | None
    plain: Floats | None
    """The weighted means, if the estimates are doubly robust."""
    variance: Callable[[int], float]
    """From an arm to its outcome's weighted variance, in the units of the statistic."""

    @classmethod
    def of(cls, sample: WeightedSample, means: Means, is_rate: bool) -> Self:
        cells, counted = weighted_cells(sample, means.subgroup), means.outcome.event or is_rate
        return cls(
            np.array([list(map(len, own)) for own in cells]),
            _totals(cells, means.outcome).astype(np.intp) if counted else None,
            None if means.per is None else _totals(cells, means.per),
            means.unadjusted()(sample).values if isinstance(means, DoublyRobust) else None,
            partial(_variance, sample, means),
        )


def effects_of(
    sample: WeightedSample,
    inference: Inference,
    asked: Asked,
    found: Estimates,
    pairs: Sequence[Pair],
    scale: str,
    notes: Sequence[str] = (),
    tallies: Tallies | None = None,
) -> Contrasts:
    """Each pair's contrast in each subgroup. `found` is for `asked.measure`.

    With `tallies`, the sample needs no rows.
    """
    (means, quantiles), groups = asked, asked.means.subgroup
    outcome, is_rate = means.outcome, counts_events(sample, means)
    fields: dict[str, Any] = {"estimator": wording.of_means(sample, means, quantiles is not None)}
    rows, events, person_time, plain, variance = tallies or Tallies.of(sample, means, is_rate)
    if means.per is not None:
        outcome = replace(outcome, event=None)  # its interval is no risk's
        fields |= {"measure": "rate" if is_rate else "ratio_of_means", "per": means.per.name}
    if is_rate:
        found = as_rates(found, means.unadjusted().parts[1](sample).values)
    if quantiles:
        found, outcome = quantiles.estimates(found), Outcome(outcome.name, np.empty(0))
        fields |= {"measure": "quantile", "quantile": quantiles.probability}
    notes = [*means.warnings, *notes, *_adjustment_notes(sample, means, rows)]
    adjusted = means.terms is not None or plain is not None
    recorder = contrasts.Recorder.of(sample, inference, adjusted=adjusted)
    natural, effects = "ratio" if outcome.event or is_rate else "difference", []
    for pair in pairs:
        results = {
            each: contrasts.intervals(recorder.arms, found, pair, each, outcome, inference.level)
            for each in dict.fromkeys([scale, natural])
        }
        sd = None if natural == "ratio" else float(np.sqrt(sum(map(variance, pair)) / 2))
        for j, result in enumerate(results[scale]):
            made = recorder.record(
                found,
                j,
                pair,
                scale,
                outcome,
                result,
                risk_ratios=_risk_ratios(results[natural][j], sd),
                events=None if events is None else events[:, j],
                notes=notes,
                subgroup=(groups.name, groups.levels[j]) if groups else None,
                unadjusted=None if plain is None else plain[:, j],
                **fields,
            )
            made = replace(made, rows=pd.Series(rows[[pair[1], pair[0]], j], made.means.index))
            if person_time is not None:
                totals = pd.Series(person_time[[pair[1], pair[0]], j], made.means.index)
                made = replace(made, event=means.outcome.event, person_time=totals)
            effects.append(made)
    return Contrasts.of_arms(effects, found, pairs, scale)


def _totals(cells: Sequence[Sequence[Ints]], outcome: Outcome) -> Floats:
    """K × m: the plain sum over the rows of each arm and subgroup."""
    return np.array([[outcome.values[rows].sum() for rows in own] for own in cells])


def _adjustment_notes(sample: WeightedSample, means: Means, rows: Ints) -> list[str]:
    if not isinstance(means, DoublyRobust):
        model = wording.regression_of(sample, means)
        return [f"{means.outcome.name} is adjusted by {model}."] if model else []
    model = wording.outcome_model(sample, means.estimator)
    notes = [f"Doubly robust: the weights are applied to the residuals of {model}."]
    if means.conditional and (focal := sample.population.focal) is not None:
        notes.append(
            f"The interval is for the average effect on these {rows[focal].sum():,} "
            f'units of arm {sample.arms.labels[focal]}. For their population, pass se="robust".'
        )
    return notes


def _variance(sample: WeightedSample, means: Means, code: int) -> float:
    rows = sample.arms.rows[code]
    rows = rows[sample.weights[rows] > 0]
    y, weights = means.outcome.values[rows], sample.weights[rows]
    unit = np.average(means.per.values[rows], weights=weights) if means.per else 1.0
    return float(np.cov(y / unit, aweights=weights, ddof=0))


def _risk_ratios(result: Interval, sd: float | None) -> list[float]:
    """For E-values: a ratio and its interval, or for a difference the approximation exp(0.91 d)."""
    points = np.array([result.estimate, result.ci_low, result.ci_high])
    if sd is not None:
        points = np.exp(np.clip(0.91 * points / (sd or np.nan), -300, 300))
    return list(points.tolist())
