"""`Weights.effect`: outcomes, subgroups and pairs of arms, each with its interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from balancekit.arrays import Floats
from balancekit.diagnostics.concerns import LARGE_SMD
from balancekit.effects import contrasts
from balancekit.effects.contrasts import Pair
from balancekit.effects.means import Means
from balancekit.effects.neyman import unit_variances
from balancekit.effects.reading import Names, read_means, read_subgroup
from balancekit.effects.results import Effect, Effects
from balancekit.effects.statistic import by_arm, unit_shares
from balancekit.effects.variance import Estimates, Inference, estimate
from balancekit.errors import BalanceError, warn
from balancekit.fitting import Fit
from balancekit.study import Covariate, Outcome


def effect(
    fit: Fit,
    outcome: str | Sequence[str] | None,
    scale: str,
    contrast: object,
    subgroup: str | None,
    inference: Inference,
    names: Names,
) -> Effect | Effects:
    scale, pairs = contrasts.read_scale(scale), contrasts.read_pairs(fit, contrast)
    groups = None if subgroup is None else read_subgroup(fit, subgroup)
    several = isinstance(outcome, list | tuple | pd.Index)
    texts: Any = outcome if several else [outcome]
    measures = [read_means(fit, text, groups, names) for text in list(texts) or [None]]
    if inference.se == "neyman":
        estimates = [neyman(fit, means, neyman_variances(fit, means)) for means in measures]
    else:
        estimates = estimate(fit, measures, inference, max(means.width for means in measures))
    notes = [] if groups is None else [_subgroup_balance(fit, groups)]
    effects, tests = [], []
    for means, found in zip(measures, estimates, strict=True):
        for pair in pairs:
            effects += effects_of(fit, inference, found, pair, scale, means, notes)
            if groups is not None:
                last = effects[-1]
                values, covariance = contrasts.compare(fit, found, pair, scale, means.outcome)
                named = {"outcome": last.outcome, "arm": last.contrast[0]}
                test = contrasts.equality_test(values, covariance, last.df)
                tests.append(named | {"versus": last.contrast[1]} | test)
    if len(effects) == 1 and not several:
        return effects[0]
    return Effects(tuple(effects), pd.DataFrame(tests) if tests else None)


def _subgroup_balance(fit: Fit, groups: Covariate) -> str:
    """Weights that balance the whole need not balance its subgroups."""
    problem, worst = fit.problem, []
    for code, level in enumerate(groups.levels or ()):
        arm_rows = [rows[groups.values[rows] == code] for rows in problem.arm_rows]
        means = [fit.weights[rows] @ problem.X[rows] / fit.weights[rows].sum() for rows in arm_rows]
        smd = np.ptp(means, axis=0) / problem.smd_scale
        worst.append((smd.max(), problem.columns[int(smd.argmax())].name, level))
    largest, column, level = max(worst)
    note = (
        f"Within subgroups the largest |SMD| is {largest:.2f}, for {column!r} where "
        f"{groups.name} = {level}."
    )
    if largest > LARGE_SMD and fit.procedure.by != groups.name:
        warn(f"{note} To balance each subgroup, pass by={groups.name!r} to balance().")
    return note


def neyman_variances(fit: Fit, means: Means) -> Floats:
    if means.terms is not None:
        raise BalanceError('se="neyman" is for plain weighted means. With terms, use se="auto".')
    means(fit)  # any fault in the outcome shows before the long search
    return unit_variances(fit.problem, means.outcome.values)


def neyman(fit: Fit, means: Means, variances: Floats) -> Estimates:
    values = means(fit).values
    group = 0 if means.subgroup is None else means.subgroup.values[:, None]
    weights = by_arm(fit.problem, unit_shares(fit)[:, None] * (group == np.arange(values.shape[1])))
    spread = np.einsum("i,iam->am", variances, (weights / weights.sum(axis=0)) ** 2)
    return Estimates(values, np.diag(spread.ravel()).reshape(values.shape * 2), "neyman")


def effects_of(
    fit: Fit,
    inference: Inference,
    found: Estimates,
    pair: Pair,
    scale: str,
    means: Means,
    notes: Sequence[str] = (),
) -> list[Effect]:
    """One pair's contrast in each subgroup."""
    outcome, groups, notes = means.outcome, means.subgroup, [*means.cautions, *notes]
    if means.terms is not None:
        model = "logistic" if outcome.event else "linear"
        terms = list(dict.fromkeys(column.source for column in means.terms.columns))
        named = ", ".join(terms) if len(terms) <= 8 else f"{len(terms):,} terms"
        notes.append(f"{outcome.name} is adjusted by a {model} model in each arm, on {named}.")
    results = contrasts.intervals(fit, found, pair, scale, outcome, inference.level)
    risk_ratios = _risk_ratios(fit, found, pair, outcome, inference.level)
    effects = []
    for j, (result, ratios) in enumerate(zip(results, risk_ratios, strict=True)):
        level = (groups.name, groups.levels[j]) if groups and groups.levels else None
        effects.append(
            contrasts.record(
                fit, inference, found, j, pair, scale, outcome, result, ratios, notes, level
            )
        )
    return effects


def _risk_ratios(
    fit: Fit, found: Estimates, pair: Pair, outcome: Outcome, level: float
) -> list[list[float]]:
    """For E-values: the risk ratio and its interval, or the usual stand-in exp(0.91 d)."""
    means, scale = found.values[list(pair)], "ratio" if outcome.event else "difference"
    if outcome.event and means.min() <= 0:
        return [[np.nan] * 3] * means.shape[1]
    results = contrasts.intervals(fit, found, pair, scale, outcome, level)
    points = np.array([(each.estimate, each.ci_low, each.ci_high) for each in results])
    if not outcome.event:
        variance = 0.0
        for code in pair:
            rows = fit.problem.arm_rows[code]
            rows = rows[fit.weights[rows] > 0]
            variance += float(np.cov(outcome.values[rows], aweights=fit.weights[rows], ddof=0)) / 2
        points = np.exp(np.clip(0.91 * points / (np.sqrt(variance) or np.nan), -300, 300))
    return list(points.tolist())
