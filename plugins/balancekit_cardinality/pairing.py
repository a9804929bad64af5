"""Optimal pairing within a chosen subset."""

import numpy as np
from scipy.spatial.distance import cdist

import balancekit as bk
from balancekit.numerics import Bools, Ints
from balancekit.numerics.assignment import assign
from balancekit_cardinality.sample import Sample

LIMIT = 10_000
"""The most units of an arm in one stratum, since the assignment holds all their distances."""


def require_pairable(sample: Sample) -> None:
    """Refuse before the search, if even the smallest arm is too large."""
    strata, arms = _strata(sample), sample.arms
    sizes = [np.bincount(strata[sample.units(arm)], minlength=strata.max() + 1) for arm in arms]
    _require_within_limit(int(np.min(sizes, axis=0).max()))


def matched_sets(sample: Sample, kept: Bools) -> Ints:
    """Each row's set, or -1. Sets have the least total Mahalanobis distance in each exact stratum.

    A set is one unit of the smallest arm, and its share of every other arm.
    """
    problem, units = sample.problem, np.flatnonzero(kept)
    strata = _strata(sample)[units]
    by_stratum = sample.rows[units[np.argsort(strata, kind="stable")]]
    anchor = int(np.bincount(problem.arm[by_stratum]).argmin())
    sets, count = np.full(len(kept), -1, dtype=np.intp), 0
    for rows in np.split(by_stratum, np.unique(strata, return_counts=True)[1].cumsum()[:-1]):
        heads = rows[problem.arm[rows] == anchor]
        sets[heads] = count + np.arange(len(heads))
        count += len(heads)
        for arm in set(sample.arms) - {anchor}:
            others = rows[problem.arm[rows] == arm]
            _require_within_limit(len(others))
            seats = heads.repeat(len(others) // len(heads))
            distances = cdist(problem.full_rank[seats], problem.full_rank[others])
            # Rounded, so that ties fall the same way in any order of the terms.
            sets[others[assign(distances.round(6, out=distances))[1]]] = sets[seats]
    return sets


def _strata(sample: Sample) -> Ints:
    return sample.exact.codes if sample.exact else np.zeros(len(sample.rows), dtype=np.intp)


def _require_within_limit(size: int) -> None:
    if size > LIMIT:
        raise bk.BalanceError(
            f"pair=True pairs at most {LIMIT:,} units of an arm at a time, not {size:,}. Split "
            "them with exact= or by=, or leave pair= out: the subset does not need it."
        )
