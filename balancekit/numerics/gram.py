"""A kernel matrix, held whole or as features, behind the few operations that solvers need.

Products go through SciPy's BLAS, like the factorisations. NumPy has a pool of threads of its own,
and two pools that alternate spend half of their time waiting for each other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.blas import dgemv, dsymv, dsyrk
from scipy.linalg.lapack import dposv, dpstrf

from balancekit.numerics.compiled import compiled
from balancekit.numerics.threads import one_pool
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError

__all__ = ["Dense", "Features", "Gram", "one_pool", "quickest"]

WIDE = 100
"""From this many features, products are quicker on all of SciPy's threads than on one."""
_RANK_CUTOFF = 1e-13


@compiled
def _combine_rows(matrix: Floats, rows: Ints, coefficients: Floats) -> Floats:
    total = np.zeros(matrix.shape[1])
    for k in range(len(rows)):
        row, coefficient = matrix[rows[k]], coefficients[k]
        for j in range(len(total)):
            total[j] += coefficient * row[j]
    return total


@compiled
def _gather(matrix: Floats, rows: Ints, columns: Ints, upper: bool, block: Floats) -> None:
    for i in range(len(rows)):
        row, out, wanted = matrix[rows[i]], block[i, i * upper :], columns[i * upper :]
        for j in range(len(wanted)):
            out[j] = row[np.uintp(wanted[j])]


def submatrix(matrix: Floats, rows: Ints, columns: Ints, *, upper: bool = False) -> Floats:
    """A copy of some rows and columns. With `upper`, only the upper triangle is filled in."""
    block = np.empty((len(rows), len(columns)))  # allocated by NumPy, which asks for huge pages
    _gather(matrix, rows, columns, upper, block)
    return block


@compiled
def mirrored(matrix: Floats) -> Floats:
    """Copy the upper triangle onto the lower, in place and by tiles that stay in the cache."""
    for top in range(0, len(matrix), 16):
        for j in range(top, len(matrix)):
            for i in range(top, min(top + 16, j)):
                matrix[j, i] = matrix[i, j]
    return matrix


@compiled
def _centre_rows(matrix: Floats, rows: Ints, mean: Floats, weights: Floats, block: Floats) -> None:
    for i in range(len(rows)):
        row, root = matrix[rows[i]], np.sqrt(weights[i])
        for j in range(len(mean)):
            block[i, j] = root * (row[j] - mean[j])


@compiled
def _combine_all(matrix: Floats, x: Floats) -> Floats:
    total, part = np.zeros(matrix.shape[1]), np.empty(matrix.shape[1])
    for start in range(0, len(x), 512):  # short sums have less rounding error
        part[:] = 0.0
        for i in range(start, min(start + 512, len(x))):
            if x[i] != 0:
                row, coefficient = matrix[i], x[i]
                for j in range(len(part)):
                    part[j] += coefficient * row[j]
        for j in range(len(part)):
            total[j] += part[j]
    return total


def transposed_product(matrix: Floats, x: Floats) -> Floats:
    """`x @ matrix`, skipping the rows where x is zero. BLAS is slow for a narrow matrix."""
    if matrix.shape[1] >= WIDE and 2 * np.count_nonzero(x) > len(x):
        return product(matrix.T, x)
    return _combine_all(matrix, x)


def product(matrix: Floats, x: Floats) -> Floats:
    """`matrix @ x`, for either order in memory."""
    by_row = matrix.flags.c_contiguous
    return np.asarray(dgemv(1.0, matrix.T if by_row else matrix, x, trans=by_row))


def _solve(matrix: Floats, diagonal: Floats | float, sides: Floats) -> Floats:
    """Solve (`matrix` + `diagonal`)·x = `sides`. Reads the upper triangle, and overwrites it."""
    matrix.flat[:: len(matrix) + 1] += diagonal
    _, solution, failed = dposv(matrix.T, sides, lower=1, overwrite_a=1)
    if failed:
        raise BalanceError("The kernel matrix is not positive semi-definite.")
    return np.asarray(solution)


def _free_step(
    block: Floats, ridge: Floats, residual: Floats, moved: Floats, excess: float
) -> tuple[Floats, float]:
    sides = np.array([ridge * residual - moved, np.ones(len(block))])
    plain, response = _solve(block, ridge, sides.T).T
    offset = float((plain.sum() - residual.sum() + excess) / response.sum())
    return plain - offset * response, offset


@dataclass(frozen=True, eq=False)
class Dense:
    """A kernel that is held as its whole matrix K.

    Args:
        matrix: Symmetric, positive semi-definite and row-major.

    Examples:
        >>> from balancekit.numerics.gram import Dense
        >>> gram = Dense(np.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> gram.dot(np.array([1.0, 1.0])).tolist(), round(gram.norm(np.array([1.0, -1.0])), 3)
        ([3.0, 3.0], 1.414)
    """

    matrix: Floats

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of K."""
        return self.matrix.diagonal().copy()

    def dot(self, x: Floats) -> Floats:
        """K·x.

        Args:
            x: One value for each row.
        """
        if 3 * np.count_nonzero(x) > len(x):
            return np.asarray(dsymv(1.0, self.matrix.T, x))  # it reads half of the matrix
        return transposed_product(self.matrix, x)

    def norm(self, x: Floats) -> float:
        """√(xᵀKx): the MMD, if x is the difference of two weight vectors.

        Args:
            x: One value for each row.
        """
        return float(np.sqrt(max(float(x @ self.dot(x)), 0.0)))

    def take(self, rows: Ints) -> Dense:
        """The kernel of some rows, as a copy.

        Args:
            rows: Their positions.
        """
        return Dense(submatrix(self.matrix, rows, rows))

    def toward(self, rows: Ints, target: Floats) -> Dense:
        """The kernel of `rows`, centred on the target: there `norm(w)` is w's MMD from it.

        Args:
            rows: Their positions.
            target: The target's weights over all rows, summing to 1.
        """
        pull = self.dot(target)
        shift = pull[rows] - target @ pull / 2
        block = submatrix(self.matrix, rows, rows)
        block -= shift
        block -= shift[:, None]
        return Dense(block)

    def whitened(self, size: Floats) -> Floats | None:
        """Centred, orthonormal features, or None if the rows are affinely independent.

        Args:
            size: The rows' weights in the mean and the inner product.
        """
        level = self.diagonal.max()
        shifted = self.matrix + level
        factor, pivots, rank, _ = dpstrf(shifted.T, _RANK_CUTOFF * level, lower=1, overwrite_a=1)
        if rank == len(size):
            return None
        features = np.empty((len(size), rank))
        features[pivots - 1] = np.tril(factor[:, :rank])
        return Features(features)._whitened(size)

    def newton(self, free: Ints, ridge: Floats, residual: Floats, excess: float) -> Step:
        """The Newton step d of `solve_box_qp`, with K·d and the change b in the offset.

        Off `free`, d is `residual`. On it, K·d + ridge·(d − residual) + b = 0. And d − residual
        sums to −`excess`.

        Args:
            free: The variables that are strictly within their bounds.
            ridge: The ridge of each of those.
            residual: For every variable, x less its dual coefficient.
            excess: The sum of x less its required total.
        """
        step = residual.copy()
        step[free] = 0.0
        moved, block = self.dot(step), submatrix(self.matrix, free, free, upper=True)
        step[free], offset = _free_step(block, ridge, residual[free], moved[free], excess)
        return step, moved + _combine_rows(self.matrix, free, step[free]), offset


@dataclass(frozen=True, eq=False)
class Features:
    """A kernel that is held as features. Its matrix, K = `matrix @ matrix.T`, is never formed.

    Args:
        matrix: Rows by features, row-major.

    Examples:
        >>> from balancekit.numerics.gram import Features
        >>> gram = Features(np.array([[3.0, 0.0], [0.0, 4.0]]))
        >>> gram.diagonal.tolist(), gram.norm(np.array([1.0, -1.0]))
        ([9.0, 16.0], 5.0)
    """

    matrix: Floats

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of K."""
        diagonal: Floats = np.einsum("ij,ij->i", self.matrix, self.matrix)
        return diagonal

    def dot(self, x: Floats) -> Floats:
        """K·x.

        Args:
            x: One value for each row.
        """
        return product(self.matrix, transposed_product(self.matrix, x))

    def norm(self, x: Floats) -> float:
        """√(xᵀKx): the MMD, if x is the difference of two weight vectors.

        Args:
            x: One value for each row.
        """
        return float(np.linalg.norm(transposed_product(self.matrix, x)))

    def take(self, rows: Ints) -> Features:
        """The kernel of some rows, as a copy.

        Args:
            rows: Their positions.
        """
        return Features(self.matrix.take(rows, axis=0))

    def toward(self, rows: Ints, target: Floats) -> Features:
        """The kernel of `rows`, centred on the target: there `norm(w)` is w's MMD from it.

        Args:
            rows: Their positions.
            target: The target's weights over all rows, summing to 1.
        """
        block, mean = (
            np.empty((len(rows), self.matrix.shape[1])),
            transposed_product(self.matrix, target),
        )
        _centre_rows(self.matrix, rows, mean, np.ones(len(rows)), block)
        return Features(block)

    def whitened(self, size: Floats) -> Floats | None:
        """Centred, orthonormal features, or None if the rows are affinely independent.

        Args:
            size: The rows' weights in the mean and the inner product.
        """
        if len(size) <= self.matrix.shape[1]:
            return _dense(self.matrix).whitened(size)
        return self._whitened(size)

    def _whitened(self, size: Floats) -> Floats | None:
        mean, scatter = self._scatter(np.arange(len(size)), size)
        values, vectors = eigh(scatter, lower=False, driver="evd", check_finite=False)
        keep = values > _RANK_CUTOFF * (self.diagonal @ size)
        if keep.sum() >= len(size) - 1:
            return None
        if not keep.any():
            return np.zeros((len(size), 1))
        whitening = vectors[:, keep] / np.sqrt(values[keep])
        basis: Floats = self.matrix @ whitening
        basis -= mean @ whitening
        return basis

    def _scatter(self, rows: Ints, weights: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of some rows, and the upper triangle of their scatter matrix."""
        mean = _combine_rows(self.matrix, rows, weights) / weights.sum()
        scatter, step = np.zeros((len(mean), len(mean))), 2048
        for start in range(0, len(rows), step):
            some = slice(start, start + step)
            block = np.empty((len(rows[some]), len(mean)))
            _centre_rows(self.matrix, rows[some], mean, weights[some], block)
            # A narrow product is quicker on one thread, which `one_pool` gives NumPy.
            scatter += block.T @ block if len(mean) < WIDE else dsyrk(1.0, block.T, lower=1).T
        return mean, scatter

    def newton(self, free: Ints, ridge: Floats, residual: Floats, excess: float) -> Step:
        """The Newton step of `solve_box_qp`, as in `Dense.newton`.

        Args:
            free: The variables that are strictly within their bounds.
            ridge: The ridge of each of those.
            residual: For every variable, x less its dual coefficient.
            excess: The sum of x less its required total.
        """
        if len(free) < 0.7 * self.matrix.shape[1]:
            step, own = residual.copy(), self.matrix.take(free, axis=0)
            step[free] = 0.0
            change = transposed_product(self.matrix, step)
            block, moved = dsyrk(1.0, own.T, trans=1, lower=1).T, product(own, change)
            step[free], offset = _free_step(block, ridge, residual[free], moved, excess)
            return step, product(self.matrix, change + product(own.T, step[free])), offset
        # Solved for the change in the features' sum, which is the smaller system.
        give = 1 / ridge
        mean, system = self._scatter(free, give)
        change = _solve(system, 1.0, transposed_product(self.matrix, residual) - excess * mean)
        moved = product(self.matrix, change)
        offset = float(excess / give.sum() - mean @ change)
        step = residual.copy()
        step[free] -= give * (moved[free] + offset)
        return step, moved, offset


Gram = Dense | Features
"""A kernel in either form. Both have the same methods."""
Step = tuple[Floats, Floats, float]


def quickest(gram: Gram) -> Gram:
    """The same kernel, as `Dense` if it has so many features that solvers are then quicker.

    Args:
        gram: A kernel in either form.

    Examples:
        >>> from balancekit.numerics.gram import Features, quickest
        >>> [type(quickest(Features(np.ones((400, width))))).__name__ for width in (10, 300)]
        ['Features', 'Dense']
    """
    rows, width = gram.matrix.shape
    if not isinstance(gram, Features) or width <= 250 or rows > min(8_000, 10 * width):
        return gram
    return _dense(gram.matrix)


def _dense(features: Floats) -> Dense:
    return Dense(mirrored(dsyrk(1.0, features.T, trans=1, lower=1).T))
