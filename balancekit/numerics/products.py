"""Weighted products of a design with itself, and solving with them, whether dense or sparse."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
lazy from scipy import sparse

from balancekit.data.basis import Combined
from balancekit.numerics.threads import one_pool
from balancekit.support.arrays import Floats, blocks_with_room
from balancekit.support.coded import Coded, Matrix
from balancekit.support.memory import require_square

__all__ = ["Square", "assembled", "plus_diagonal", "solve", "weighted_gram"]

type Square = Any
"""A square matrix: an array, or for a design with many levels, a SciPy sparse array."""

_FEWEST_FOR_THREADS = 100  # columns
_FEWEST_SPARSE = 200  # with fewer unknowns, a dense solve is quicker


def weighted_gram(design: Matrix | Combined, weights: Floats) -> Square:
    """Σ w·xxᵀ over the rows x, without a copy of the design.

    Args:
        design: Rows by columns.
        weights: One for each row, of either sign.

    Examples:
        >>> from balancekit.numerics.products import weighted_gram
        >>> weighted_gram(np.array([[1.0, 0.0], [1.0, 2.0]]), np.array([4.0, 1.0])).tolist()
        [[5.0, 2.0], [2.0, 4.0]]
    """
    if isinstance(design, Combined):
        sums, inner = (weights @ design.values)[None], weighted_gram(design.values, weights)
        whole = assembled([[np.full((1, 1), weights.sum()), sums], [sums.T, inner]])
        return design.transform.T @ whole @ design.transform
    if isinstance(design, Coded):
        weighted = (sparse.diags_array(weights) @ design.levels).T
        mixed = np.array([weighted @ column for column in design.dense.T]).reshape(
            -1, weighted.shape[0]
        )
        parts = [[weighted_gram(design.dense, weights), mixed], [mixed.T, weighted @ design.levels]]
        order = np.argsort(np.argsort(design.is_level, kind="stable"))
        return assembled(parts)[order][:, order]
    require_square(design.shape[1])
    gram, signed = np.zeros((design.shape[1],) * 2), bool((weights < 0).any())
    # Threads slow a narrow product down, and greatly so if other processes are busy.
    with one_pool() if design.shape[1] < _FEWEST_FOR_THREADS else nullcontext():
        for rows, block in blocks_with_room(design) if weights.any() else ():
            own = weights[rows, None] if signed else np.sqrt(weights[rows, None])
            np.multiply(design[rows], own, out=block)
            gram += block.T @ (design[rows] if signed else block)
    return gram


def assembled(parts: Sequence[Sequence[Square]]) -> Square:
    """One matrix from rows of parts. It is sparse if any of them is.

    Args:
        parts: As for `np.block`.

    Examples:
        >>> from balancekit.numerics.products import assembled
        >>> assembled([[np.eye(1), np.zeros((1, 2))]]).tolist()
        [[1.0, 0.0, 0.0]]
    """
    if all(isinstance(part, np.ndarray) for row in parts for part in row):
        return np.concatenate([np.concatenate(row, axis=1) for row in parts])
    return sparse.block_array([list(map(sparse.coo_array, row)) for row in parts], format="csr")


def plus_diagonal(matrix: Square, diagonal: Floats) -> Square:
    """A new matrix, with more on its diagonal.

    Args:
        matrix: Dense or sparse.
        diagonal: What to add to each entry there.

    Examples:
        >>> from balancekit.numerics.products import plus_diagonal
        >>> plus_diagonal(np.ones((2, 2)), np.array([1.0, 2.0])).tolist()
        [[2.0, 1.0], [1.0, 3.0]]
    """
    return matrix + (np.diag if isinstance(matrix, np.ndarray) else sparse.diags_array)(diagonal)


def solve(matrix: Square, sides: Floats) -> Floats:
    """The x for which `matrix @ x` is `sides`.

    No row is in two levels of one category, so their part of a sparse matrix is diagonal. They are
    eliminated first, which takes time in proportion to their number.

    Args:
        matrix: Not singular. A sparse one has no zero on its diagonal.
        sides: One column, or several.

    Examples:
        >>> from balancekit.numerics.products import solve
        >>> solve(np.diag([2.0, 4.0]), np.ones(2)).tolist()
        [0.5, 0.25]
    """
    if isinstance(matrix, np.ndarray):
        return np.asarray(np.linalg.solve(matrix, sides))
    matrix, size = sparse.csr_array(matrix), len(sides)
    # Take each unknown that has fewer neighbours than any of its neighbours has.
    links = sparse.csr_array(abs(matrix) + abs(matrix.T))
    rank = np.argsort(np.argsort(np.diff(links.indptr), kind="stable"))
    first = np.minimum.reduceat(rank[links.indices], links.indptr[:-1]) == rank
    if size < _FEWEST_SPARSE or 20 * np.count_nonzero(first) < size:
        require_square(size, 3)
        return solve(matrix.toarray(), sides)
    inverse = sparse.diags_array(1 / matrix.diagonal()[first])
    upper, lower = inverse @ matrix[first][:, ~first], matrix[~first][:, first]
    found, alone = np.empty(sides.shape), inverse @ sides[first]
    if not first.all():
        found[~first] = solve(
            matrix[~first][:, ~first] - lower @ upper, sides[~first] - lower @ alone
        )
    found[first] = alone - upper @ found[~first]
    return found
