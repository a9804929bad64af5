"""Kernel functions: from two matrices of rows to the matrix of their similarities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from balancekit.numerics.compiled import compiled
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError

__all__ = ["Pairwise", "distance", "rbf", "squared_distances"]

Pairwise = Callable[[Floats, Floats], Floats]
"""A kernel function: from two matrices of rows to their kernel matrix."""


@compiled
def _complete_squares(products: Floats, left: Floats, right: Floats, rounding: float) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            norms = left[i] + right[j]
            square = norms - products[i, j] - products[i, j]
            # Equal rows must get exactly zero, despite rounding error.
            products[i, j] = square if square > rounding * norms else 0.0


def squared_norms(rows: Floats) -> Floats:
    norms: Floats = np.einsum("ij,ij->i", rows, rows)
    return norms


def squared_distances(a: Floats, b: Floats) -> Floats:
    """The squared Euclidean distance from each row of `a` to each of `b`.

    Args:
        a: Rows by columns.
        b: Rows by the same columns.

    Examples:
        >>> from balancekit.numerics.pairwise import squared_distances
        >>> X = np.array([[0.0, 0.0], [3.0, 4.0]])
        >>> squared_distances(X, X).tolist()
        [[0.0, 25.0], [25.0, 0.0]]
    """
    squares = a @ b.T.copy()  # the copy avoids numpy's slow mirroring of a symmetric product
    rounding = squares.dtype.type(1e-13 if squares.dtype == np.float64 else 1e-6)
    _complete_squares(squares, squared_norms(a), squared_norms(b), rounding)
    return squares


def gaussian(squares: Floats, gamma: float) -> Floats:
    """Turn squared distances into the RBF kernel, in place."""
    squares *= -float(gamma)
    # Denormal numbers, and products that become so, slow every later step a hundredfold.
    np.maximum(squares, -100.0 if squares.dtype == np.float64 else -40.0, out=squares)
    return np.exp(squares, out=squares)


def rbf(a: Floats, b: Floats, gamma: float) -> Floats:
    """The Gaussian kernel, exp(−γ‖a − b‖²).

    Args:
        a: Rows by columns.
        b: Rows by the same columns.
        gamma: γ.

    Examples:
        >>> from balancekit.numerics.pairwise import rbf
        >>> rbf(np.array([[0.0]]), np.array([[0.0], [1.0]]), gamma=1.0).round(3).tolist()
        [[1.0, 0.368]]
    """
    return gaussian(squared_distances(a, b), gamma)


def distance(a: Floats, b: Floats) -> Floats:
    """‖a‖ + ‖b‖ − ‖a − b‖, whose squared MMD is the energy distance.

    Args:
        a: Rows by columns.
        b: Rows by the same columns.

    Examples:
        >>> from balancekit.numerics.pairwise import distance
        >>> distance(np.array([[3.0, 0.0]]), np.array([[0.0, 4.0]])).tolist()
        [[2.0]]
    """
    matrix = squared_distances(a, b)
    np.sqrt(matrix, out=matrix)
    np.subtract(np.sqrt(squared_norms(b)), matrix, out=matrix)
    matrix += np.sqrt(squared_norms(a))[:, None]
    return matrix


@compiled
def _histogram(squares: Floats, weights: Floats, low: float, high: float) -> Floats:
    """For equal bins of [low, high]: the weight of their pairs, and their least and most value."""
    bins = np.zeros((4096, 3))
    bins[:, 1] = high
    per_unit = (len(bins) - 1) / (high - low)
    for i in range(len(weights)):
        for j in range(i):
            value = squares[i, j]
            if low <= value <= high and value > 0:
                k = int((value - low) * per_unit)
                bins[k, 0] += weights[i] * weights[j]
                bins[k, 1] = min(bins[k, 1], value)
                bins[k, 2] = max(bins[k, 2], value)
    return bins


def median_square(squares: Floats, weights: Floats) -> float:
    """The weighted median squared distance between distinct rows, without copying the matrix."""
    weights = np.array(weights)
    histogram = cache(partial(_histogram, squares, weights))  # both quantiles mostly share bins

    def quantile(bins: Floats, below: float) -> float:
        mass = np.cumsum(bins[:, 0])
        k = int(np.searchsorted(mass, min(below, mass[-1])))
        own, low, high = bins[k]
        if high - low <= 1e-12 * high:
            return float(high)
        return quantile(histogram(low, high), below - (mass[k] - own))

    # No distance exceeds twice the largest from any one row.
    reach = 4.01 * squares[0].max()
    if reach == 0:
        return 1.0
    bins = histogram(0.0, reach)
    half = bins[:, 0].sum() / 2
    return (quantile(bins, half * (1 - 1e-10)) + quantile(bins, half * (1 + 1e-10))) / 2


@dataclass(frozen=True)
class Supplied:
    """A user's kernel function, with checks on what it returns."""

    function: Callable[[Floats, Floats], object]

    def __call__(self, a: Floats, b: Floats) -> Floats:
        try:
            matrix = np.asarray(self.function(a.copy(), b.copy()))
        except (TypeError, ValueError) as error:
            raise _unfit(f"raised {error!r}") from error
        if matrix.shape != (len(a), len(b)) or matrix.dtype.kind not in "biuf":
            raise _unfit(
                f"returned {matrix.dtype} values of shape {matrix.shape} for matrices of "
                f"{len(a)} and {len(b)} rows"
            )
        matrix = np.array(matrix, dtype=np.float64, order="C")
        if not np.isfinite(matrix).all():
            raise _unfit("returned values that are NaN or infinite")
        return matrix

    def check(self, matrix: Floats) -> None:
        """Refuse a matrix of rows against themselves that no kernel could give."""
        if np.abs(matrix - matrix.T).max() > 1e-9 * np.abs(matrix).max():
            raise _unfit("is not symmetric")
        if np.ptp(matrix) == 0:
            raise _unfit("is constant, so it cannot tell rows apart")
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] += 1e-10 * abs(matrix.trace())
        try:
            np.linalg.cholesky(shifted)
        except np.linalg.LinAlgError:
            raise _unfit("is not positive semi-definite in double precision") from None


def _unfit(fault: str) -> BalanceError:
    return BalanceError(
        f"The function given as kernel= {fault}. It must take two matrices of rows and return "
        "their kernel matrix, as sklearn.metrics.pairwise.laplacian_kernel does."
    )
