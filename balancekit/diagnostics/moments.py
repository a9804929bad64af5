"""Weighted means, variances and effective sample sizes, as cobalt defines them."""

from collections.abc import Sequence

import numpy as np

from balancekit.arrays import Floats, Ints, row_blocks
from balancekit.study import Design


def kish_ess(weights: Floats) -> float:
    """Kish's effective sample size, (Σw)² / Σw²."""
    return float(weights.sum() ** 2 / (weights @ weights))


def effective_sizes(arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Kish's effective sample size of each arm."""
    return np.array([kish_ess(weights[rows]) for rows in arm_rows])


def arm_shares(arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Arms by rows: each arm's weights scaled to sum to 1, and zero outside it."""
    shares = np.zeros((len(arm_rows), len(weights)))
    for share, rows in zip(shares, arm_rows, strict=True):
        own = weights[rows]
        share[rows] = own / own.sum()
    return shares


def arm_means(values: Floats, arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Arms by columns: the weighted means."""
    shares = arm_shares(arm_rows, weights)
    means: Floats = np.sum([shares[:, rows] @ values[rows] for rows in row_blocks(values)], axis=0)
    return means


def mean_gaps(values: Floats, arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """For each column, the largest distance between two arms' weighted means."""
    gaps: Floats = np.ptp(arm_means(values, arm_rows, weights), axis=0)
    return gaps


def variances(design: Design, shares: Floats) -> Floats:
    """Each column's variance under each row of `shares`: p(1 − p) for a binary one."""
    means, spread = shares @ design.values, np.empty((len(shares), len(design.columns)))
    squares = np.empty(shares.shape[1])
    for j, column in enumerate(design.values.T):
        for k, share in enumerate(shares):
            np.square(np.subtract(column, means[k, j], out=squares), out=squares)
            spread[k, j] = share @ squares
    # A constant leaves only the rounding error of its mean.
    spread[spread <= np.square(1e-12 * means)] = 0.0
    continuous = np.array([column.kind == "continuous" for column in design.columns])
    freedom = 1 - np.einsum("ki,ki->k", shares, shares)
    spread[:, continuous] /= np.maximum(freedom, 1e-300)[:, None]
    return spread


def smd_scale(design: Design, arm: Ints, sample_weight: Floats, focal: int | None) -> Floats:
    """The SD that standardises differences: the focal arm's, or else the arms' pooled one.

    Where that is zero the whole sample's serves, and for a constant column, 1.
    """
    codes = range(arm.max() + 1) if focal is None else [focal]
    shares = arm_shares([np.flatnonzero(arm == code) for code in codes], sample_weight)
    pooled: Floats = variances(design, shares).mean(axis=0)
    if not pooled.all():
        whole = variances(design, sample_weight[None, :] / sample_weight.sum())[0]
        pooled = np.where(pooled > 0, pooled, np.where(whole > 0, whole, 1.0))
    return np.sqrt(pooled)
