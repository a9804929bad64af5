"""Sums and groupings over the rows of a problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from balancekit.contract.balancer import NewRows
from balancekit.contract.problem import Problem
from balancekit.data.block import Block
from balancekit.support.arrays import Floats, Ints, arm_shares, row_blocks

__all__ = [
    "Merged",
    "canonical_columns",
    "crossed",
    "dose_design",
    "fitted_positions",
    "max_smd",
    "one_of_each",
    "propensity_columns",
    "rank_within",
    "target_of",
]

_SAME_DIGITS = 9  # standardised values that agree this far differ only by rounding


def target_of(problem: Problem | Block) -> Floats:
    """`problem.target`, typed as never None, for a method all of whose estimands have one.

    Args:
        problem: A problem whose estimand is neither `"ATO"` nor `"subset"`, or a block of one.

    Examples:
        >>> from balancekit.numerics.rows import target_of
        >>> (target_of(problem) @ problem.X).shape  # the target's means
        (10,)
    """
    assert problem.target is not None
    return problem.target


def max_smd(problem: Problem, weights: Floats) -> float:
    """The largest |SMD| between two arms; or for one sample, between it and its target.

    Args:
        problem: The problem.
        weights: One for each of its rows.

    Examples:
        >>> from balancekit.numerics.rows import max_smd
        >>> round(max_smd(problem, w.weights.to_numpy()), 6)
        0.0
    """
    groups = list(problem.arm_rows)
    if len(groups) == 1:
        groups.append(np.flatnonzero(problem.arm < 0))
        weights = np.where(problem.arm < 0, target_of(problem), weights)
    means = problem.scaling.sums(problem.block.values, arm_shares(groups, weights))
    return float((np.ptp(means, axis=0) / problem.smd_scale).max())


def dose_design(X: Floats, dose: Floats) -> Floats:
    """A column of ones, `X`, the dose, and the dose times each column of `X`.

    Weights under which all but the first have mean 0 keep the means, and leave no correlation.

    Args:
        X: Rows by centred columns.
        dose: Centred too.

    Examples:
        >>> from balancekit.numerics.rows import dose_design
        >>> dose_design(np.array([[2.0], [-2.0]]), np.array([3.0, -3.0])).tolist()
        [[1.0, 2.0, 3.0, 6.0], [1.0, -2.0, -3.0, 6.0]]
    """
    half = X.shape[1] + 1
    design = np.empty((len(X), 2 * half))
    for rows in row_blocks(design):
        block = design[rows]
        block[:, 0], block[:, 1:half] = 1.0, X[rows]
        np.multiply(block[:, :half], dose[rows, None], out=block[:, half:])
    return design


def rank_within(groups: Ints) -> Ints:
    """For each entry, how many earlier ones belong to its group.

    Args:
        groups: Each entry's group code, from 0 up.

    Examples:
        >>> from balancekit.numerics.rows import rank_within
        >>> rank_within(np.array([1, 0, 1, 1, 0])).tolist()
        [0, 0, 1, 2, 1]
    """
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    ranks = np.empty_like(groups)
    ranks[order] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def crossed(codes: Iterable[Ints]) -> Ints:
    """Codes 0, 1, 2, … for the combinations that occur, in order of appearance.

    Args:
        codes: One or more arrays of codes from 0 up, by row.

    Examples:
        >>> from balancekit.numerics.rows import crossed
        >>> crossed([np.array([5, 5, 2, 5]), np.array([0, 1, 0, 0])]).tolist()
        [0, 1, 2, 0]
    """
    joint, size = np.zeros(1, dtype=np.intp), 1
    for own in codes:
        if size * (width := int(own.max()) + 1) > np.iinfo(np.intp).max:
            joint, seen = pd.factorize(joint)
            size = len(seen)
        joint, size = joint * width + own, size * width
    return np.asarray(pd.factorize(joint)[0], dtype=np.intp)


def one_of_each(groups: Ints) -> Ints:
    """The position of a member of each of the groups 0, 1, 2, …

    Args:
        groups: Each entry's group code. No code up to the largest may be absent.

    Examples:
        >>> from balancekit.numerics.rows import one_of_each
        >>> groups = np.array([1, 0, 1, 2])
        >>> groups[one_of_each(groups)].tolist()
        [0, 1, 2]
    """
    member = np.empty(groups.max() + 1, dtype=np.intp)
    member[groups] = np.arange(len(groups))
    return member


def canonical_columns(X: Floats, order: Ints) -> tuple[Ints, Floats]:
    """An order of the columns and a sign for each, which depend only on the columns' values.

    A method that breaks ties by position then gives one result for any order of the terms.

    Args:
        X: Rows by columns.
        order: A canonical order of the rows, such as `problem.order`.

    Examples:
        >>> from balancekit.numerics.rows import canonical_columns
        >>> def canonical(X):
        ...     columns, signs = canonical_columns(X, problem.order)
        ...     return (X * signs)[:, columns]
        >>> np.array_equal(canonical(problem.X), canonical(-problem.X[:, ::-1]))
        True
    """
    probe = np.empty(len(X))
    probe[order] = np.random.default_rng(0).normal(size=len(X))
    keys = probe @ X
    return np.argsort(np.abs(keys), kind="stable"), np.where(keys < 0, -1.0, 1.0)


def fitted_positions(problem: Problem, rows: NewRows) -> Ints:
    """For each of `rows`, a row of the problem with the same arm and design, or else -1.

    Args:
        problem: The problem that was solved.
        rows: The rows that a rule is asked to weight.

    Examples:
        >>> from balancekit.numerics.rows import fitted_positions
        >>> rows = bk.NewRows(problem.X[[7, 7]] + [[0.0], [0.5]], problem.arm[[7, 7]], np.ones(2))
        >>> fitted_positions(problem, rows).tolist()
        [7, -1]
    """

    def hashes(X: Floats, arm: Ints) -> "pd.Index[int]":
        frame = pd.DataFrame(X.round(_SAME_DIGITS) + 0.0).assign(arm=arm)  # -0.0 becomes 0.0
        return pd.Index(pd.util.hash_pandas_object(frame, index=False))

    fitted = hashes(problem.X, problem.arm)
    distinct = np.flatnonzero(~fitted.duplicated())
    return np.append(distinct, -1)[fitted[distinct].get_indexer(hashes(rows.X, rows.arm))]


def propensity_columns(labels: Sequence[object], logits: Floats) -> dict[str, Floats]:
    """For `Solution.columns`: the probability of treatment, or with many arms that of each.

    Args:
        labels: The problem's `arm_labels`.
        logits: Arms by rows: the log probabilities, up to a constant in each row.

    Examples:
        >>> from balancekit.numerics.rows import propensity_columns
        >>> propensity_columns(problem.arm_labels, np.zeros((2, 500)))["propensity"][:2].tolist()
        [0.5, 0.5]
    """
    if len(logits) == 1:  # one sample has no treatment
        return {}
    probabilities = np.exp(logits - logits.max(axis=0))
    probabilities /= probabilities.sum(axis=0)
    if len(probabilities) == 2:
        return {"propensity": probabilities[1]}
    return {f"propensity_{label}": p for label, p in zip(labels, probabilities, strict=True)}


@dataclass(frozen=True, eq=False)
class Merged:
    """Identical rows of an arm, merged into one variable whose weight they share.

    Examples:
        >>> from balancekit.numerics.rows import Merged
        >>> merged = Merged.of(problem, problem.arm_rows[0])
        >>> np.allclose(merged.spread(merged.size), problem.sample_weight[merged.rows])
        True
    """

    rows: Ints
    """The rows that were merged, as positions in the problem."""
    members: Ints
    """The variable of each of `rows`."""
    first: Ints
    """One row for each variable."""
    size: Floats
    """Each variable's sampling weight."""
    share: Floats
    """Each row's share of its variable's weight."""

    @classmethod
    def of(cls, problem: Problem, rows: Ints) -> Self:
        """Merge the rows that `problem.duplicates` marks as identical.

        Args:
            problem: The problem.
            rows: The positions of the rows to merge.
        """
        codes, weights = problem.duplicates[rows], problem.sample_weight[rows]
        members = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
        size = np.bincount(members, weights).astype(np.float64, copy=False)
        return cls(rows, members, rows[one_of_each(members)], size, weights / size[members])

    def spread(self, x: Floats) -> Floats:
        """From the variables' weights to those of `rows`, in proportion to the sampling weights.

        Args:
            x: One weight for each variable.
        """
        return x[self.members] * self.share
