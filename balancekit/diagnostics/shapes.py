"""What balanced means can hide: unequal shapes."""

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Design
from balancekit.data.sample import WeightedSample
from balancekit.diagnostics.distributions import dense_ranks, ks_distance
from balancekit.support.arrays import Floats
from balancekit.support.coded import dense_part, level_columns
from balancekit.support.messages import joined

LARGE_KS = 0.1
LARGE_VARIANCE_RATIO = 2.0
# The probability of a false warning from all columns and pairs together, in a randomised study.
_FALSE_ALARM = 0.002
_BINS = 1_000
_MOST_ROWS = 10_000  # of an arm; shapes are compared on a subsample of larger ones


def unequal_shapes(sample: WeightedSample) -> list[str]:
    """KS statistics and variance ratios that are large, and larger than chance explains."""
    return shape_concerns(sample.study.design, sample.arms, sample.weights)


def shape_concerns(design: Design, arms: Arms, weights: Floats) -> list[str]:
    shaped, pairs = design.continuous & design.varying, arms.pairs
    if not len(columns := np.flatnonzero(shaped)):
        return []
    kept = [rows[weights[rows] > 0] for rows in arms.rows]
    kept = [rows[:: 1 + len(rows) // _MOST_ROWS] for rows in kept]
    shares = [weights[rows] / weights[rows].sum() for rows in kept]
    # Both tests' tail probabilities are below 2·exp(−z²/2), for these z.
    z = np.sqrt(2 * np.log(4 * len(columns) * len(pairs) / _FALSE_ALARM))
    dense = dense_part(design.matrix).T
    among = np.flatnonzero(shaped[~level_columns(design.matrix)])
    values = [np.array([dense[j].take(rows) for j in among]) for rows in kept]
    unit = np.maximum(np.ptp(np.hstack(values), axis=1, keepdims=True), 1e-300)
    values = [own / unit for own in values]
    squares = [np.square(x - (x @ w)[:, None]) for x, w in zip(values, shares, strict=True)]
    variances = [np.maximum(own @ w, 1e-24) for own, w in zip(squares, shares, strict=True)]
    found: dict[str, tuple[float, str]] = {}
    for a, b in pairs:
        difference = np.append(shares[a], -shares[b])
        least_ks = max(LARGE_KS, z / 2 * float(np.linalg.norm(difference)))
        # By chance, two variances differ as two means of the pooled squared deviations do.
        errors = np.hstack([squares[a], squares[b]]).std(axis=1) * np.linalg.norm(difference)
        ratios, real = variances[a] / variances[b], np.abs(variances[a] - variances[b]) > z * errors
        for k, j in enumerate(columns):
            name = design.columns[j].name
            both = np.append(values[a][k], values[b][k])
            sort = _most_ks(both, difference) > least_ks
            ks = ks_distance(dense_ranks(both), difference) if sort else 0.0
            if ks > least_ks:
                found[name] = max(found.get(name, (0, "")), (ks, f"KS {ks:.2f}"))
            elif real[k] and max(ratios[k], 1 / ratios[k]) > LARGE_VARIANCE_RATIO:
                found.setdefault(name, (0, f"variance ratio {ratios[k]:.2g}"))
    worst = sorted(found, key=lambda name: -found[name][0])
    named = joined((f"{name!r} ({found[name][1]})" for name in worst), 3)
    return [f"The arms' distributions still differ in {named}."] if found else []


def _most_ks(values: Floats, difference: Floats) -> float:
    """A bound from equal bins, which needs no sort. The values span at most 1."""
    bins = ((values - values.min()) * _BINS).astype(np.intp)
    return ks_distance(bins, difference) + float(np.bincount(bins, np.abs(difference)).max())
