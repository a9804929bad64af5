"""From the arms' means and their covariance to effects, intervals and tests."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancekit.arrays import Floats
from balancekit.diagnostics.tables import arm_pairs
from balancekit.effects.results import Effect
from balancekit.effects.variance import Estimates, Inference
from balancekit.errors import BalanceError, unknown
from balancekit.fitting import Fit
from balancekit.study import Outcome

SCALES = ("difference", "ratio", "odds_ratio")

Pair = tuple[int, int]


class Interval(NamedTuple):
    estimate: float
    se: float
    ci_low: float
    ci_high: float
    p_value: float


def read_scale(scale: str) -> str:
    if scale not in SCALES:
        raise unknown("scale", scale, SCALES)
    return scale


def read_pairs(fit: Fit, contrast: object) -> list[Pair]:
    """Arm codes: the pair asked for, or every pair, with a focal arm first in its own."""
    arms = fit.study.arms
    if contrast is None:
        return arm_pairs(fit.study)
    if not isinstance(contrast, tuple | list) or len(contrast) != 2 or contrast[0] == contrast[1]:
        raise BalanceError(f"contrast= takes two different arms, such as {(arms[1], arms[0])!r}.")
    for label in contrast:
        if label not in arms:
            raise unknown("arm", label, arms)
    return [(arms.index(contrast[0]), arms.index(contrast[1]))]


def compare(
    fit: Fit, found: Estimates, pair: Pair, scale: str, outcome: Outcome
) -> tuple[Floats, Floats]:
    """The m contrasts of two arms, as logarithms if they are ratios, and their covariance."""
    means = found.values[list(pair)]
    if scale == "difference":
        linked, rates = means, np.ones(means.shape)
    else:
        odds = scale == "odds_ratio"
        if odds and outcome.event is None:
            raise BalanceError(
                f"An odds ratio needs a yes/no outcome, and {outcome.name!r} is not one. "
                'Use scale="ratio" or "difference".'
            )
        for code, own in zip(pair, means, strict=True):
            if len(bad := own[(own <= 0) | (odds & (own >= 1))]):
                raise BalanceError(
                    f"The mean of {outcome.name!r} is {bad[0]:.4g} in arm {fit.study.arms[code]!r}"
                    f', so scale={scale!r} is not defined. Use scale="difference".'
                )
        rest = 1 - means if odds else 1.0
        linked, rates = np.log(means / rest), 1 / (means * rest)
    gradient = rates * [[1], [-1]]
    covariance = found.covariance[list(pair)][:, :, list(pair)]
    return linked[0] - linked[1], np.einsum("ai,aibj,bj->ij", gradient, covariance, gradient)


def critical_value(level: float, df: int | None) -> float:
    if df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def interval(value: float, variance: float, scale: str, level: float, df: int | None) -> Interval:
    """The estimate, standard error, interval and p-value of a contrast from `compare`."""
    se = math.sqrt(max(variance, 0.0))
    z = abs(value) / se if se else math.inf if value else 0.0
    if df is None:
        p_value = math.erfc(z / math.sqrt(2))
    else:
        from scipy.special import stdtr

        p_value = 2 * float(stdtr(df, -z))
    points = value + critical_value(level, df) * se * np.array([0, -1, 1])
    with np.errstate(over="ignore"):
        estimate, low, high = (points if scale == "difference" else np.exp(points)).tolist()
    return Interval(estimate, se, low, high, p_value)


def intervals(
    fit: Fit, found: Estimates, pair: Pair, scale: str, outcome: Outcome, level: float
) -> list[Interval]:
    values, covariance = compare(fit, found, pair, scale, outcome)
    return [interval(v, covariance[j, j], scale, level, found.df) for j, v in enumerate(values)]


def equality_test(values: Floats, covariance: Floats, df: int | None) -> dict[str, float]:
    """Wald's test that all of `values` are equal; with clusters, Hotelling's form of it."""
    from scipy.special import chdtrc, fdtrc

    steps = np.diff(np.eye(len(values)), axis=0)
    gaps, rank = steps @ values, len(steps)
    statistic = float(gaps @ np.linalg.pinv(steps @ covariance @ steps.T, hermitian=True) @ gaps)
    if df is None:
        p_value = chdtrc(rank, statistic)
    else:
        p_value = fdtrc(rank, df - rank + 1, statistic * (df - rank + 1) / (df * rank))
    return {"statistic": statistic, "df": rank, "p_value": float(p_value)}


def e_values(risk_ratios: Sequence[float]) -> tuple[float, float]:
    """VanderWeele and Ding's, from a risk ratio and its interval."""
    with np.errstate(divide="ignore"):
        estimate, low, high = np.log(risk_ratios)
    ratios = np.exp(np.minimum([abs(estimate), np.maximum(np.maximum(low, -high), 0.0)], 300))
    point, nearer = ratios + np.sqrt(ratios * (ratios - 1))
    return float(point), float(nearer)


def record(
    fit: Fit,
    inference: Inference,
    found: Estimates,
    column: int,
    pair: Pair,
    scale: str,
    outcome: Outcome,
    result: Interval,
    risk_ratios: Sequence[float],
    notes: Sequence[str] = (),
    subgroup: tuple[str, str] | None = None,
) -> Effect:
    """One contrast with its labels. `found` holds the arms' means, in `column`."""
    study, codes = fit.study, [pair[1], pair[0]]
    arms = pd.Index([study.arms[code] for code in codes], name=study.treatment)
    variances = found.covariance[codes, column, codes, column]
    e_value, e_value_ci = e_values(risk_ratios)
    return Effect(
        outcome=outcome.name,
        estimand=fit.procedure.estimand,
        scale=scale,
        contrast=(study.arms[pair[0]], study.arms[pair[1]]),
        estimate=result.estimate,
        se=result.se,
        ci=(result.ci_low, result.ci_high),
        p_value=result.p_value,
        level=inference.level,
        se_method=found.method,
        means=pd.Series(found.values[codes, column], arms, name="mean"),
        mean_se=pd.Series(np.sqrt(variances), arms, name="se"),
        e_value=e_value,
        e_value_ci=e_value_ci,
        event=outcome.event,
        subgroup=subgroup,
        df=found.df,
        replicates=found.replicates,
        failed=found.failed,
        notes=(_describe(fit, found, inference), *notes),
    )


def _describe(fit: Fit, found: Estimates, inference: Inference) -> str:
    """The variance method, in a sentence."""
    parts = [found.method]
    if found.replicates:
        parts.append(f"{found.replicates:,} replicates, of which {found.failed:,} failed")
    if found.clusters:
        parts.append(f"{found.clusters:,} clusters of {inference.cluster}")
    if fit.pairs is not None and found.method not in ("neyman", "bootstrap"):
        parts.append("clustered on matched sets")
    return f"Weights: {fit.procedure.balancer.name}. Standard error: {', '.join(parts)}."
