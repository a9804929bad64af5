"""`Weights.survival`: curves, risks by a given time, and the marginal hazard ratio."""

from collections.abc import Sequence
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from balancekit.arrays import Floats
from balancekit.effects import contrasts
from balancekit.effects.bootstrap import Measure
from balancekit.effects.contrasts import Pair
from balancekit.effects.estimation import effects_of
from balancekit.effects.hazards import FollowUp, LogHazards, Risks
from balancekit.effects.means import Means, observed
from balancekit.effects.reading import Names, leaks, read_outcome
from balancekit.effects.results import Effect, Effects, Survival
from balancekit.effects.variance import Estimates, Inference, estimate
from balancekit.errors import BalanceError
from balancekit.fitting import Fit
from balancekit.study import Outcome

# An exact error at one time costs a pass over the rows, so large studies get fewer times.
_CELLS = 2_000_000
_FEWEST_TIMES = 50
_TIMES_AT_ONCE = 64
_RARE = 0.15


def survival(
    fit: Fit, time: str, event: str, contrast: object, inference: Inference, names: Names
) -> Survival:
    if inference.se == "neyman":
        raise BalanceError('se="neyman" is for means. For a time to event, use se="auto".')
    pairs = contrasts.read_pairs(fit, contrast)
    times, events = read_outcome(fit, time, names), read_outcome(fit, event, names)
    if count := np.count_nonzero(observed(fit, times) < 0):
        raise BalanceError(f"The time {times.name!r} is negative for {count:,} rows.")
    if not np.isin(observed(fit, events), (0, 1)).all():
        raise BalanceError(
            f"{events.name!r} must be 1 or yes for the event and 0 or no for censoring. For other "
            f'codes, pass a comparison such as "{events.name} == 2".'
        )
    notes = leaks(fit, events)
    follow_up = FollowUp(times.values, events.values)
    grid = _grid(fit, follow_up)
    width = int(np.clip(_CELLS // len(fit.weights), 1, _TIMES_AT_ONCE))
    blocks = [
        Risks(times.values, events.values, grid[j : j + width]) for j in range(0, len(grid), width)
    ]
    measures: list[Measure] = [LogHazards(times.values, events.values), Means(events), *blocks]
    hazards, seen, *risks = estimate(fit, measures, inference)
    ratios = [_hazard_ratio(fit, inference, hazards, seen, pair, events, notes) for pair in pairs]
    return Survival(
        time=times.name,
        event=events.name,
        hazard_ratio=_one_or_all(ratios),
        curves=_curves(fit, follow_up, grid, risks, inference.level),
        _risks=partial(_risks_by, fit, follow_up, events, pairs, inference),
    )


def _one_or_all(effects: Sequence[Effect]) -> Effect | Effects:
    return effects[0] if len(effects) == 1 else Effects(tuple(effects))


def _hazard_ratio(
    fit: Fit,
    inference: Inference,
    hazards: Estimates,
    seen: Estimates,
    pair: Pair,
    event: Outcome,
    notes: Sequence[str],
) -> Effect:
    difference = np.subtract(*np.eye(len(hazards.values))[list(pair)])
    variance = difference @ hazards.covariance.sum(axis=(0, 2)) @ difference
    value, scale = hazards.values[0] @ difference, "hazard_ratio"
    result = contrasts.interval(value, variance, scale, inference.level, hazards.df)
    ratios = np.clip([result.estimate, result.ci_low, result.ci_high], 1e-12, 1e12)
    if seen.values[list(pair)].max() > _RARE:  # VanderWeele's conversion to a risk ratio
        ratios = (1 - 0.5 ** np.sqrt(ratios)) / (1 - 0.5 ** np.sqrt(1 / ratios))
    return contrasts.record(
        fit, inference, seen, 0, pair, scale, event, result, ratios.tolist(), notes
    )


def _ends(fit: Fit, follow_up: FollowUp) -> list[float]:
    """Each arm's last time under observation."""
    return [follow_up.time[rows[fit.weights[rows] > 0]].max() for rows in fit.problem.arm_rows]


def _grid(fit: Fit, follow_up: FollowUp) -> Floats:
    times = np.unique(follow_up.time[(fit.weights > 0) & (follow_up.event == 1)])
    most = max(_CELLS // len(fit.weights), _FEWEST_TIMES)
    if len(times) > most:
        times = times[np.linspace(0, len(times) - 1, most).round().astype(np.intp)]
    return np.unique(np.r_[0.0, times, _ends(fit, follow_up)])


def _curves(
    fit: Fit, follow_up: FollowUp, grid: Floats, risks: Sequence[Estimates], level: float
) -> pd.DataFrame:
    alive = 1 - np.hstack([block.values for block in risks])
    se = np.sqrt(np.hstack([np.einsum("amam->am", block.covariance) for block in risks]))
    # The interval is that of log(−log S), so that it stays between 0 and 1.
    inner = np.where((alive > 0) & (alive < 1), alive, 0.5)
    reach = contrasts.critical_value(level, risks[0].df) * se / (inner * -np.log(inner))
    power = np.exp(np.minimum(reach, 50))
    curves = []
    for code, (rows, end) in enumerate(
        zip(fit.problem.arm_rows, _ends(fit, follow_up), strict=True)
    ):
        rows = rows[fit.weights[rows] > 0]
        last_seen = np.searchsorted(grid, follow_up.time[rows], "right") - 1
        columns = {
            "arm": [fit.study.arms[code]] * len(grid),
            "time": grid,
            "survival": alive[code],
            "se": se[code],
            "ci_low": alive[code] ** power[code],
            "ci_high": alive[code] ** (1 / power[code]),
            "at_risk": np.bincount(last_seen, fit.weights[rows], len(grid))[::-1].cumsum()[::-1],
        }
        curves.append(pd.DataFrame(columns)[grid <= end])
    return pd.concat(curves, ignore_index=True)


def _risks_by(
    fit: Fit,
    follow_up: FollowUp,
    event: Outcome,
    pairs: Sequence[Pair],
    inference: Inference,
    time: float,
    scale: str,
) -> Effect | Effects:
    scale = contrasts.read_scale(scale)
    if not isinstance(time, Real) or not time >= 0:
        raise BalanceError(f"at() takes one time that is not negative, not {time!r}.")
    risks = Risks(follow_up.time, follow_up.event, np.array([time], dtype=np.float64))
    [found] = estimate(fit, [risks], inference)
    for code, end in enumerate(_ends(fit, follow_up)):
        if time > end and found.values[code, 0] < 1 and any(code in pair for pair in pairs):
            raise BalanceError(
                f"Arm {fit.study.arms[code]!r} is followed only until {end:g}, so its risk by "
                f"{time:g} is unknown."
            )
    named = Means(Outcome(f"By {time:g}, {event.name}", event.values, event.event))
    return _one_or_all([effects_of(fit, inference, found, pair, scale, named)[0] for pair in pairs])
