"""Nyström's approximation: features whose inner products approximate a large kernel matrix."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh, orth

from balancekit.contract.problem import Problem
from balancekit.numerics.pairwise import Pairwise, Supplied, squared_norms
from balancekit.numerics.polynomial import Polynomial, Quadratic
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats, Ints

__all__ = ["diagonal_of", "nystrom"]

_BLOCK = 1024
_LEAST_SINGLE_WORK = 1e10  # multiplications
_MOST_ROUNDING = 5e-5  # of the length of a row's features


def nystrom(
    problem: Problem, function: Pairwise, diagonal: Floats, rank: int
) -> tuple[Floats, Floats]:
    """Features of the design's rows, and the kernel's diagonal less that of their products.

    Each arm gives an equal share of the landmarks. The first are drawn at random, and the rest
    in proportion to the residual variance, which finds rare categories and thin tails.

    Args:
        problem: The problem whose rows are approximated.
        function: The kernel function.
        diagonal: The kernel's diagonal, from `diagonal_of`.
        rank: The most features.

    Examples:
        >>> from balancekit.numerics.low_rank import diagonal_of, nystrom
        >>> from balancekit.numerics.pairwise import distance
        >>> features, missed = nystrom(problem, distance, diagonal_of(problem.X, distance), 20)
        >>> features.shape, missed.shape
        ((500, 20), (500,))
    """
    X = problem.X
    exponentials = np.empty(len(X))
    exponentials[problem.order] = np.random.default_rng(problem.seed).exponential(size=len(X))
    distinct = problem.order[np.unique(problem.duplicates[problem.order], return_index=True)[1]]
    copies = np.bincount(problem.duplicates)[problem.duplicates]
    share = copies / np.bincount(problem.arm + 1)[problem.arm + 1]

    waits = exponentials / share
    with problem.progress("Approximating the kernel", len(X)) as bar:
        landmarks = distinct[np.argsort(waits[distinct])[: max(rank // 2, 1)]]
        more = _unexplained(X, function, diagonal, X[landmarks], distinct, waits, 2 * rank)
        basis = _basis(anchors := X[np.union1d(landmarks, more)], function, rank)
        single = _single_suffices(basis, diagonal)
        features = _project(
            X, anchors, basis.astype(np.float32) if single else basis, function, bar.update
        )
    least = (1e-6 if single else 1e-13) * diagonal.mean()  # within rounding error
    missed = np.maximum(diagonal - squared_norms(features), least)
    return features, missed


def _unexplained(
    X: Floats,
    function: Pairwise,
    diagonal: Floats,
    anchors: Floats,
    rows: Ints,
    waits: Floats,
    count: int,
) -> Ints:
    """The `count` of `rows` with the least wait for each unit of variance that `anchors` miss."""
    basis, least = _basis(anchors, function, len(anchors)), 1e-9 * diagonal.mean()
    rows = rows[diagonal[rows] > least]
    # A row misses at most its whole variance, so most rows can be ruled out unseen.
    rows = rows[np.argsort(waits[rows] / diagonal[rows])]
    best, keys = rows[:0], np.empty(0)
    for start in range(0, len(rows), _BLOCK):
        some = rows[start : start + _BLOCK]
        if len(best) == count and waits[some[0]] / diagonal[some[0]] > keys[-1]:
            break
        missed = diagonal[some] - squared_norms(function(X[some], anchors) @ basis)
        some, missed = some[missed > least], missed[missed > least]
        best, keys = np.append(best, some), np.append(keys, waits[some] / missed)
        order = np.argsort(keys)[:count]
        best, keys = best[order], keys[order]
    return best


def _single_suffices(basis: Floats, diagonal: Floats) -> bool:
    """Whether single precision saves time, and its rounding is lost among what the basis misses."""
    rounding = np.finfo(np.float32).eps * np.linalg.norm(basis) * np.sqrt(diagonal.mean())
    return bool(len(diagonal) * basis.size >= _LEAST_SINGLE_WORK and rounding <= _MOST_ROUNDING)


def _basis(anchors: Floats, function: Pairwise, rank: int) -> Floats:
    """At most `rank` orthonormal functions of the landmarks."""
    values, vectors = eigh(function(anchors, anchors), driver="evd", check_finite=False)
    keep = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
    basis = vectors[:, keep] / np.sqrt(values[keep])
    if len(keep) > rank:
        # The leading eigenvectors alone do not balance the covariates' means, so the last few
        # are replaced by the projection of the linear functions on all the remaining ones.
        leading = rank - min(anchors.shape[1], rank // 4)
        linear = orth(basis[:, leading:].T @ anchors, rcond=1e-6)[:, : rank - leading]
        basis = np.hstack([basis[:, :leading], basis[:, leading:] @ linear])
    return np.asarray(basis)


def _project(
    X: Floats, anchors: Floats, basis: Floats, function: Pairwise, done: Callable[[int], object]
) -> Floats:
    """The rows' coordinates on the basis, computed in its precision."""
    features = np.empty((len(X), basis.shape[1]))
    # The others need double precision, and may not be safe on threads.
    if plain := not isinstance(function, Supplied | Polynomial | Quadratic):
        X, anchors = X.astype(basis.dtype, copy=False), anchors.astype(basis.dtype, copy=False)

    def project(start: int) -> int:
        block = function(X[start : start + _BLOCK], anchors)
        features[start : start + _BLOCK] = block.astype(basis.dtype, copy=False) @ basis
        return len(block)

    starts = range(0, len(X), _BLOCK)
    for count in in_threads(project, starts, worthwhile=plain and len(starts) > 1):
        done(count)
    return features


def diagonal_of(X: Floats, function: Pairwise) -> Floats:
    """The diagonal of a kernel matrix, without forming the matrix.

    Args:
        X: Rows by columns.
        function: The kernel function.

    Examples:
        >>> from balancekit.numerics.low_rank import diagonal_of
        >>> diagonal_of(np.array([[1.0, 2.0], [3.0, 4.0]]), lambda a, b: a @ b.T).tolist()
        [5.0, 25.0]
    """
    blocks = (X[start : start + 64] for start in range(0, len(X), 64))
    return np.concatenate([function(block, block).diagonal().copy() for block in blocks])
