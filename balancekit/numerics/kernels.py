"""From a problem and a user's choice of kernel to its matrix: exact, or of low rank when large."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.linalg.blas import dgemm

from balancekit.contract.problem import Problem
from balancekit.numerics import pairwise
from balancekit.numerics.additive import FeatureMap, additive_ridge
from balancekit.numerics.gram import Dense, Features, Gram
from balancekit.numerics.low_rank import diagonal_of, nystrom
from balancekit.numerics.polynomial import Polynomial, Quadratic
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.support.linalg import row_space
from balancekit.support.memory import require_memory
from balancekit.support.messages import unknown
from balancekit.support.ranges import POSITIVE, Range

__all__ = ["DENSE_ROWS", "KERNELS", "Kernel", "build_kernel", "check_kernel"]

KERNELS = ("additive", "additive+rbf", "linear", "poly", "rbf", "distance")
"""The names of the built-in kernels."""
DENSE_ROWS = 8_000
"""Up to this many rows, a kernel is exact."""

_RANK, _LEAST_RANK, _FEATURE_FLOATS = 1_000, 100, 200_000_000
_SAMPLE_ROWS = 3_000
_RBF_WEIGHT = 4.0  # in a sum, the RBF kernel counts as much as about this many columns
_DEGREES = Range("a whole number from 1 to 10", at_least=1, at_most=10)
_RANKS = Range("a whole number of at least 2", at_least=2)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel over all the rows of a problem.

    Examples:
        >>> from balancekit.numerics.kernels import build_kernel
        >>> kernel = build_kernel(problem, "rbf", rank=50)
        >>> kernel.gram.matrix.shape, sorted(kernel.info)
        ((500, 50), ['approximation_error', 'gamma', 'rank'])
    """

    gram: Gram
    """The kernel matrix, whole or as features."""
    info: dict[str, Any] = field(default_factory=dict)
    """As they apply: `gamma`, `degree`, `features`, `steps`, `rank` and `approximation_error`."""
    notes: tuple[str, ...] = ()
    """Sentences for `Solution.notes`."""
    missed: Floats | None = None
    """For a low-rank approximation, the kernel's diagonal less the approximation's."""
    ridge: float | None = None
    """For an additive kernel, the r for which MMD² + r·Σw² estimates an effect's squared error."""


def build_kernel(
    problem: Problem,
    kernel: str | Callable[..., Any],
    *,
    gamma: float | None = None,
    degree: int | None = None,
    rank: int | None = None,
    sparse: bool = False,
) -> Kernel:
    """The kernel on the standardised design.

    Args:
        problem: The problem whose rows it covers.
        kernel: One of `KERNELS`, or a function from two matrices of rows to their kernel matrix.
        gamma: For `"rbf"`. By default 1 over the median squared distance between rows.
        degree: For `"poly"`. By default 2.
        rank: The most features of a low-rank approximation. From the number of rows up, the kernel
            is exact. By default it is exact up to `DENSE_ROWS`.
        sparse: Whether an additive kernel may keep many levels sparse. Its `gram` then serves only
            a `BoxQP` with a ridge, and its `matrix` is no array.

    Examples:
        >>> from balancekit.numerics.kernels import build_kernel
        >>> build_kernel(problem, "rbf", gamma=0.1).gram.matrix.shape
        (500, 500)
    """
    check_kernel(kernel, gamma, degree, rank)
    # Published means have no shape to balance.
    if kernel == "linear" or (kernel == "additive" and problem.target_is_means):
        return Kernel(Features(np.ascontiguousarray(row_space(problem.X))))
    if problem.target_is_means:
        raise BalanceError(
            "This kernel balances whole distributions, and the target is published means. "
            'Use kernel="linear" or method="entropy", or give the target\'s own rows.'
        )
    if kernel == "additive":
        return _additive(problem, sparse and bool(problem.scaling.is_level.any()))
    if kernel == "additive+rbf":
        return _sum(_additive(problem, False), _rbf(problem, gamma, rank))
    if kernel == "rbf":
        return _rbf(problem, gamma, rank)
    if kernel == "distance":
        return _from_function(problem, pairwise.distance, rank)
    X = problem.X
    if callable(kernel):
        supplied = pairwise.Supplied(kernel)
        sample = X if len(X) <= _SAMPLE_ROWS else X[problem.order[:_SAMPLE_ROWS]]
        supplied.check(supplied(sample, sample))
        return _from_function(problem, supplied, rank)
    polynomial = Polynomial.of(problem, degree or 2)
    count = len(polynomial.factors)
    if count <= min(rank or _default_rank(len(X)), len(X) // 2):
        _require_features(len(X), count)
        built = Kernel(Features(polynomial.features(X)))
    else:
        near = None if _is_dense(len(X), rank) else Quadratic.near(polynomial)
        built = _from_function(problem, near or polynomial, rank)
    return replace(built, info={"degree": degree or 2, "features": count, **built.info})


def _additive(problem: Problem, sparse: bool) -> Kernel:
    features = FeatureMap.of(problem, steps=True)
    if sparse:
        gram = cast(Gram, features.coded(problem.block.values))
    else:
        gram = Features(np.ascontiguousarray(row_space(features.beside(problem.X))))
    return Kernel(gram, dict(features.info), ridge=additive_ridge(problem))


def _sum(additive: Kernel, rbf: Kernel) -> Kernel:
    """The RBF kernel adds interactions. Its matrix is overwritten."""
    own, matrix, gram = additive.gram.matrix, rbf.gram.matrix, rbf.gram
    if isinstance(gram, Dense):
        dgemm(1.0, own.T, own.T, _RBF_WEIGHT, matrix.T, trans_a=True, overwrite_c=True)
    else:
        matrix *= np.sqrt(_RBF_WEIGHT)
        gram = Features(np.hstack([own, matrix]))
    missed = None if rbf.missed is None else _RBF_WEIGHT * rbf.missed
    return Kernel(gram, additive.info | rbf.info, rbf.notes, missed, additive.ridge)


def _rbf(problem: Problem, gamma: float | None, rank: int | None) -> Kernel:
    X, dense = problem.X, _is_dense(len(problem.X), rank)
    # Up to DENSE_ROWS the median distance uses all rows, so that `rank` does not change gamma.
    rows = slice(None) if len(X) <= DENSE_ROWS else problem.order[:_SAMPLE_ROWS]
    squares = pairwise.squared_distances(X[rows], X[rows])
    gamma = gamma or 1 / pairwise.median_square(squares, problem.sample_weight[rows])
    if gamma * X.shape[1] < 1e-8:
        raise BalanceError(f"With gamma={gamma:g} the kernel cannot tell rows apart. Raise it.")
    if dense and len(squares) == len(X):
        return Kernel(Dense(pairwise.gaussian(squares, gamma)), {"gamma": gamma})
    del squares
    built = _from_function(problem, partial(pairwise.rbf, gamma=gamma), rank)
    return replace(built, info={"gamma": gamma, **built.info})


def _from_function(problem: Problem, function: pairwise.Pairwise, rank: int | None) -> Kernel:
    X = problem.X
    if _is_dense(len(X), rank):
        return Kernel(Dense(function(X, X)))
    rank = rank or _default_rank(len(X))
    _require_features(len(X), rank)
    diagonal = diagonal_of(X, function)
    features, missed = nystrom(problem, function, diagonal, rank)
    variance = diagonal.mean() - np.square(features.mean(axis=0)).sum()
    error = float(min(missed.mean() / variance, 1.0)) if variance > 0 else 0.0
    note = (
        f"The kernel of {len(X):,} rows was replaced by a low-rank approximation "
        f"(rank {features.shape[1]:,}), which misses {error:.1%} of its variance."
    )
    info = {"rank": features.shape[1], "approximation_error": error}
    return Kernel(Features(features), info, (note,), missed)


def check_kernel(kernel: object, gamma: float | None, degree: int | None, rank: int | None) -> None:
    """Refuse options that are out of range or do not apply. For a balancer's `__post_init__`.

    Args:
        kernel: As for `build_kernel`.
        gamma: A positive number for `"rbf"`, or None.
        degree: From 1 to 10 for `"poly"`, or None.
        rank: At least 2 for any kernel but `"linear"` and `"additive"`, or None.

    Examples:
        >>> from balancekit.numerics.kernels import check_kernel
        >>> try:
        ...     check_kernel("linear", gamma=0.5, degree=None, rank=None)
        ... except bk.BalanceError as error:
        ...     print(error)
        gamma= applies only to kernel="rbf". Leave it out.
    """
    if not callable(kernel) and kernel not in KERNELS:
        raise unknown("kernel", kernel, KERNELS)
    for name, value, owner in (("gamma", gamma, "rbf"), ("degree", degree, "poly")):
        if value is not None and owner not in str(kernel).split("+"):
            raise BalanceError(f'{name}= applies only to kernel="{owner}". Leave it out.')
    if rank is not None and kernel in ("linear", "additive"):
        raise BalanceError(f'rank= does not apply to kernel="{kernel}", which is always exact.')
    for name, value, allowed in (
        ("gamma", gamma, POSITIVE),
        ("degree", degree, _DEGREES),
        ("rank", rank, _RANKS),
    ):
        if value is not None:
            allowed.check(name, value)


def _default_rank(rows: int) -> int:
    return min(_RANK, max(_LEAST_RANK, _FEATURE_FLOATS // rows))


def _is_dense(rows: int, rank: int | None) -> bool:
    if rows > (rank or DENSE_ROWS):
        return False
    advice = "Pass rank=1000 for a low-rank approximation."
    require_memory(2.5 * rows**2, f"An exact kernel of {rows:,} rows", advice)
    return True


def _require_features(rows: int, rank: int) -> None:
    what = f"A kernel of rank {rank:,} on {rows:,} rows"
    require_memory(2.5 * rows * rank + 25 * rank**2, what, 'Lower rank=, or use kernel="linear".')
