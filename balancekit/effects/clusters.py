"""Clusters and matched pairs: the independent units behind a variance, and the sums over them."""

from dataclasses import replace
from typing import Any

import numpy as np

from balancekit.data.columns import MISSING_LEVEL
from balancekit.data.sample import WeightedSample
from balancekit.design import read_category
from balancekit.effects.statistic import sum_by
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError, warn

FEW_CLUSTERS = 10


def independent_units(sample: WeightedSample, cluster: Ints | None) -> Ints | None:
    """Each row's cluster, or else its pair, if there are any."""
    return _pairs(sample) if cluster is None else cluster


def _pairs(sample: WeightedSample) -> Ints | None:
    """Subclasses and reused sets are no independent units: their rows are."""
    if (sets := sample.paired) is None:
        return None
    return np.where(sets < 0, sets.max() + 1 + np.arange(len(sets)), sets)


def correction(count: Any) -> Any:
    """G/(G − 1), for one count of clusters or for many."""
    return count / np.maximum(count - 1, 1)


def sandwich(
    sample: WeightedSample, influence: Floats, outside: Floats, cluster: Ints | None
) -> Floats:
    """The covariance from the rows' influence. Each row of an `outside` target is independent."""
    from_target = outside.T @ outside

    def within(codes: Ints) -> Floats:
        sums, units = sum_by(codes, influence), count_weighted(codes, sample.weights)
        return np.asarray((sums.T @ sums + from_target) * correction(units))

    if (pairs := _pairs(sample)) is None:
        return influence.T @ influence + from_target if cluster is None else within(cluster)
    if cluster is None:
        return within(pairs)
    # Pairs may cross clusters: two-way clustering, unless that gives a negative variance.
    both = np.unique(pairs * (cluster.max() + 1) + cluster, return_inverse=True)[1]
    two_way = within(cluster) + within(pairs) - within(both)
    return two_way if np.linalg.eigvalsh(two_way)[0] >= 0 else within(cluster)


def count_weighted(codes: Ints, weights: Floats) -> int:
    return int(np.count_nonzero(np.bincount(codes, weights)))


def fewest_in_an_arm(sample: WeightedSample, cluster: Ints) -> int:
    """The least number of clusters in which an arm has weight."""
    return min(count_weighted(cluster[rows], sample.weights[rows]) for rows in sample.arms.rows)


def read_clusters(sample: WeightedSample, name: str) -> Ints:
    """Codes 0, 1, 2, … by row, if there are enough clusters for a variance."""
    study, schedule = sample.study, sample.study.schedule
    if schedule is not None and schedule.is_long:
        by_record = read_category(replace(study, rows=schedule.periods.source), name).values
        if (by_record != by_record[schedule.periods.unit]).any():
            raise BalanceError(
                f"cluster={name!r} changes over a unit's periods. A cluster must hold whole units."
            )
    found = read_category(study, name)
    codes, levels = found.values.astype(np.intp), found.levels or ()
    if MISSING_LEVEL in levels:
        raise missing_clusters(name, int(np.count_nonzero(codes == levels.index(MISSING_LEVEL))))
    return enough_clusters(sample, codes, name)


def missing_clusters(name: str, count: int) -> BalanceError:
    return BalanceError(
        f"cluster={name!r} is missing for {count:,} rows. Give each of them its cluster, or a new "
        "one of its own."
    )


def enough_clusters(sample: WeightedSample, codes: Ints, name: str) -> Ints:
    if (fewest := fewest_in_an_arm(sample, codes)) < 2:
        raise BalanceError(
            f"An arm lies within one cluster of {name!r}, so its variance cannot be "
            "estimated. Cluster on a finer column."
        )
    if fewest < FEW_CLUSTERS:
        warn(f"An arm has only {fewest} clusters of {name!r}: the interval is rough.")
    return codes
