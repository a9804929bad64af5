"""What an effect by subgroup adds: the balance within each, and the test that they agree."""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from balancekit.data.sample import WeightedSample
from balancekit.diagnostics.thresholds import LARGE_SMD
from balancekit.effects.estimates import with_errors
from balancekit.effects.intervals import critical_value
from balancekit.effects.results import Effect
from balancekit.effects.statistic import Subgroups
from balancekit.support.arrays import Floats
from balancekit.support.errors import warn


def balance_note(sample: WeightedSample, groups: Subgroups) -> str:
    """A note on the largest SMD within a subgroup, which overall balance does not limit."""
    standardised, shape = sample.study.standardised, (len(sample.arms), len(groups.levels))
    cell = np.ravel_multi_index((sample.arms.codes, groups.codes), shape)
    shares = sample.weights / np.bincount(cell, sample.weights).clip(1e-300)[cell]
    cells = (standardised.sums(shares * (cell == k)) for k in range(np.prod(shape)))
    means, worst = np.reshape(list(cells), (*shape, -1)), []
    for level, smd in zip(
        groups.levels, np.ptp(means, axis=0) / sample.study.smd_scale, strict=True
    ):
        worst.append((smd.max(), standardised.columns[int(smd.argmax())].name, level))
    largest, column, level = max(worst)
    note = (
        f"Within subgroups the largest |SMD| is {largest:.2f}, for {column!r} where "
        f"{groups.name} = {level}."
    )
    if largest > LARGE_SMD and sample.provenance.by != groups.name and not sample.unweighted:
        warn(f"{note} To balance each subgroup, pass by={groups.name!r} to balance().")
    return note


def equality_test(
    effects: Sequence[Effect], covariance: Floats, cluster_df: Sequence[int | None]
) -> dict[str, object]:
    """Wald's test that the subgroups share one effect; with clusters, Hotelling's form of it.

    Each standard error is the one that its interval implies, on the side of the common effect, so
    the test has the same small-sample corrections. A subgroup with no finite interval is left out.
    """
    first, tail = effects[0], (1 - effects[0].level) / 2
    named = {"outcome": first.outcome, **first.details()}
    named |= {"arm": first.contrast[0], "versus": first.contrast[1]}
    with np.errstate(divide="ignore", invalid="ignore"):
        points = np.array([(effect.estimate, *effect.ci) for effect in effects])
        points = points if first.scale == "difference" else np.log(points)
    used = np.flatnonzero(np.isfinite(points).all(axis=1))
    rank, df = (
        max(len(used) - 1, 0),
        max((cluster_df[j] or 0 for j in used.tolist()), default=0) or None,
    )
    if not rank or (df is not None and df < rank):
        return named | {"statistic": math.nan, "df": rank, "p_value": math.nan}
    (values, low, high), covariance = points[used].T, covariance[np.ix_(used, used)]
    widths = high - low
    common = np.average(values, weights=(widths.min() / widths) ** 2 if widths.all() else None)
    se = np.where(values < common, high - values, values - low) / critical_value(tail, df)
    covariance = with_errors(covariance, se)

    steps = np.diff(np.eye(len(used)), axis=0)
    gaps = steps @ values
    statistic = float(gaps @ np.linalg.pinv(steps @ covariance @ steps.T, hermitian=True) @ gaps)
    if df is None:
        p_value = chdtrc(rank, statistic)
    else:
        p_value = fdtrc(rank, df - rank + 1, statistic * (df - rank + 1) / (df * rank))
    return named | {"statistic": statistic, "df": rank, "p_value": float(p_value)}
