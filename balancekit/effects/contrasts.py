"""From the arms' means and their covariance to effects, intervals and tests."""

import math
from itertools import combinations
from statistics import NormalDist

import numpy as np

from balancekit.arrays import Floats
from balancekit.effects.variance import Estimates, Inference
from balancekit.errors import BalanceError, unknown
from balancekit.fitting import Fit
from balancekit.study import Outcome

SCALES = ("difference", "ratio", "odds_ratio")

Pair = tuple[int, int]


def read_pairs(fit: Fit, contrast: object) -> list[Pair]:
    """Arm codes: the pair asked for, or every pair, with a focal arm first in its own."""
    arms = fit.study.arms
    if contrast is None:
        pairs = combinations(range(len(arms)), 2)
        return [(a, b) if a == fit.study.treated else (b, a) for a, b in pairs]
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


def degrees_of_freedom(found: Estimates) -> int | None:
    return found.clusters - 1 if found.clusters else None


def critical_value(level: float, df: int | None) -> float:
    if df is None:
        return NormalDist().inv_cdf((1 + level) / 2)
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def interval(
    value: float, variance: float, scale: str, level: float, df: int | None
) -> tuple[float, float, tuple[float, float], float]:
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
    return estimate, se, (low, high), p_value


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


def describe(fit: Fit, found: Estimates, inference: Inference) -> str:
    """The variance method, in a sentence."""
    parts = [found.method]
    if found.replicates:
        parts.append(f"{found.replicates:,} replicates, of which {found.failed:,} failed")
    if found.clusters:
        parts.append(f"{found.clusters:,} clusters of {inference.cluster}")
    if fit.pairs is not None and found.method not in ("neyman", "bootstrap"):
        parts.append("clustered on matched sets")
    return f"Weights: {fit.procedure.balancer.name}. Standard error: {', '.join(parts)}."
