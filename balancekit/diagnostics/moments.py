"""Weighted means and effective sample sizes, as cobalt defines them."""

from collections.abc import Sequence

import numpy as np

from balancekit.support.arrays import Floats, Ints, arm_shares, row_blocks


def kish_ess(weights: Floats) -> float:
    """Kish's effective sample size, (Σw)² / Σw².

    Args:
        weights: The weights of one group.

    Examples:
        >>> from balancekit.diagnostics import kish_ess
        >>> kish_ess(np.array([1.0, 3.0]))
        1.6
    """
    return float(weights.sum() ** 2 / (weights @ weights))


def effective_sizes(arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Kish's effective sample size of each arm.

    Args:
        arm_rows: The positions of each arm's rows.
        weights: One for each row.

    Examples:
        >>> from balancekit.diagnostics import effective_sizes
        >>> np.allclose(effective_sizes(problem.arm_rows, w.weights.to_numpy()), w.ess)
        True
    """
    return np.array([kish_ess(weights[rows]) for rows in arm_rows])


def arm_means(values: Floats, arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Arms by columns: the weighted means.

    Args:
        values: Rows by columns.
        arm_rows: The positions of each arm's rows.
        weights: One for each row.

    Examples:
        >>> from balancekit.diagnostics import arm_means
        >>> values = np.array([[0.0], [4.0], [5.0]])
        >>> arm_means(values, [np.array([0, 1]), np.array([2])], np.array([1, 3, 1])).tolist()
        [[3.0], [5.0]]
    """
    shares = arm_shares(arm_rows, weights)
    means: Floats = np.sum([shares[:, rows] @ values[rows] for rows in row_blocks(values)], axis=0)
    return means


def mean_gaps(values: Floats, arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """For each column, the largest distance between two arms' weighted means.

    Args:
        values: Rows by columns.
        arm_rows: The positions of each arm's rows.
        weights: One for each row.

    Examples:
        >>> from balancekit.diagnostics import mean_gaps
        >>> values = np.array([[0.0], [4.0], [5.0]])
        >>> mean_gaps(values, [np.array([0, 1]), np.array([2])], np.array([1, 3, 1])).tolist()
        [2.0]
    """
    gaps: Floats = np.ptp(arm_means(values, arm_rows, weights), axis=0)
    return gaps
