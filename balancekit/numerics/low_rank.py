"""Nyström's approximation: features whose products stand in for a kernel too large to hold."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import eigh, orth

from balancekit.arrays import Floats, Ints
from balancekit.numerics.pairwise import Pairwise, squared_norms
from balancekit.problem import Problem

_BLOCK = 1024


def nystrom(
    problem: Problem, function: Pairwise, diagonal: Floats, rank: int
) -> tuple[Floats, Floats]:
    """At most `rank` features of the design's rows, and what they miss of the kernel's diagonal.

    Each arm gives an equal share of the landmarks. The first are drawn at random, and the rest
    where those left most unexplained, which finds rare categories and thin tails.
    """
    X = problem.X
    clocks = np.empty(len(X))
    clocks[problem.order] = np.random.default_rng(problem.seed).exponential(size=len(X))
    distinct = problem.order[np.unique(problem.duplicates[problem.order], return_index=True)[1]]
    copies = np.bincount(problem.duplicates)[problem.duplicates]
    share = copies / np.bincount(problem.arm + 1)[problem.arm + 1]

    def draw(rows: Ints, chance: Floats, count: int) -> Ints:
        return rows[np.argsort(clocks[rows] / chance[rows])[:count]]

    with problem.progress("Approximating the kernel", 9 * len(X)) as bar:
        landmarks = draw(distinct, share, max(rank // 2, 1))
        missed = diagonal.copy()
        for rows, block in _project(X, landmarks, function, rank, bar.update):
            missed[rows] -= squared_norms(block)
        unexplained = distinct[missed[distinct] > 1e-9 * diagonal.mean()]
        landmarks = np.union1d(landmarks, draw(unexplained, share * missed, 2 * rank))
        for rows, block in _project(X, landmarks, function, rank, lambda n: bar.update(8 * n)):
            if rows.start == 0:
                features = np.empty((len(X), block.shape[1]))
            features[rows] = block
    return features, np.maximum(diagonal - squared_norms(features), 1e-13 * diagonal.mean())


def _project(
    X: Floats, landmarks: Ints, function: Pairwise, rank: int, done: Callable[[int], object]
) -> Iterator[tuple[slice, Floats]]:
    """The rows' coordinates on `rank` orthonormal functions of the landmarks, by blocks."""
    anchors = X[landmarks]
    values, vectors = eigh(function(anchors, anchors), driver="evd", check_finite=False)
    keep = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
    basis = vectors[:, keep] / np.sqrt(values[keep])
    if len(keep) > rank:
        # The leading eigenvectors alone leave the covariates' means short of balance, so the
        # last few give way to the part of the linear functions that lies in all the others.
        leading = rank - min(X.shape[1], rank // 4)
        linear = orth(basis[:, leading:].T @ anchors, rcond=1e-6)[:, : rank - leading]
        basis = np.hstack([basis[:, :leading], basis[:, leading:] @ linear])
    for start in range(0, len(X), _BLOCK):
        rows = slice(start, start + _BLOCK)
        yield rows, function(X[rows], anchors) @ basis
        done(len(X[rows]))


def diagonal_of(X: Floats, function: Pairwise) -> Floats:
    blocks = (X[start : start + 64] for start in range(0, len(X), 64))
    return np.concatenate([function(block, block).diagonal().copy() for block in blocks])
