"""A kernel matrix, held whole or as features, behind the few operations that solvers need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.lapack import dpstrf

from balancekit.arrays import Floats, Ints
from balancekit.numerics.compiled import compiled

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
def submatrix(matrix: Floats, rows: Ints, columns: Ints) -> Floats:
    block = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            block[i, j] = row[columns[j]]
    return block


def _transposed_product(matrix: Floats, x: Floats) -> Floats:
    """`x @ matrix`, reading only the rows that count."""
    rows = np.flatnonzero(x != 0)
    return x @ matrix if 2 * len(rows) > len(x) else _combine_rows(matrix, rows, x[rows])


@dataclass(frozen=True, eq=False)
class Dense:
    """A symmetric, positive semi-definite matrix, row-major."""

    matrix: Floats

    @cached_property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal().copy()

    def dot(self, x: Floats) -> Floats:
        return _transposed_product(self.matrix, x)

    def norm(self, x: Floats) -> float:
        """√(xᵀKx): the MMD, if x is the difference of two weight vectors."""
        return float(np.sqrt(max(x @ self.dot(x), 0.0)))

    def take(self, rows: Ints) -> "Dense":
        return Dense(submatrix(self.matrix, rows, rows))

    def toward(self, rows: Ints, target: Floats) -> "Dense":
        """The kernel of `rows`, centred on the target: there `norm(w)` is w's MMD from it."""
        pull = self.dot(target)
        shift = pull[rows] - target @ pull / 2
        block = submatrix(self.matrix, rows, rows)
        block -= shift
        block -= shift[:, None]
        return Dense(block)

    def whitened(self, size: Floats) -> Floats | None:
        """Centred features, orthonormal under `size`; None if the units are affinely independent."""
        level = self.diagonal.max()
        shifted = self.matrix + level
        factor, pivots, rank, _ = dpstrf(shifted.T, _RANK_CUTOFF * level, lower=1, overwrite_a=1)
        if rank == len(size):
            return None
        features = np.empty((len(size), rank))
        features[pivots - 1] = np.tril(factor[:, :rank])
        return Features(features).whitened(size)

    def newton(self, free: Ints, ridge: Floats, residual: Floats, excess: float) -> "Step":
        """The step d with d = `residual` off `free`, (K d + ridge·(d − residual) + b) = 0 on it,
        and Σ(d − residual) = −`excess`. Returns d, K d and b."""
        step = residual.copy()
        step[free] = 0.0
        moved = self.dot(step)
        block = submatrix(self.matrix, free, free)
        block.flat[:: len(free) + 1] += ridge
        factor = cho_factor(block.T, lower=True, overwrite_a=True, check_finite=False)
        sides = np.array([ridge * residual[free] - moved[free], np.ones(len(free))])
        plain, response = cho_solve(factor, sides.T, check_finite=False).T
        offset = (plain.sum() - residual[free].sum() + excess) / response.sum()
        step[free] = plain - offset * response
        return step, moved + _combine_rows(self.matrix, free, step[free]), offset


@dataclass(frozen=True, eq=False)
class Features:
    """The kernel `matrix @ matrix.T`, which is never formed. `matrix` is row-major."""

    matrix: Floats

    @cached_property
    def diagonal(self) -> Floats:
        diagonal: Floats = np.einsum("ij,ij->i", self.matrix, self.matrix)
        return diagonal

    def dot(self, x: Floats) -> Floats:
        return self.matrix @ _transposed_product(self.matrix, x)

    def norm(self, x: Floats) -> float:
        return float(np.linalg.norm(_transposed_product(self.matrix, x)))

    def take(self, rows: Ints) -> "Features":
        return Features(self.matrix.take(rows, axis=0))

    def toward(self, rows: Ints, target: Floats) -> "Features":
        block = self.matrix.take(rows, axis=0)
        block -= target @ self.matrix
        return Features(block)

    def whitened(self, size: Floats) -> Floats | None:
        centred = self.matrix - size @ self.matrix / size.sum()
        scaled = centred * np.sqrt(size)[:, None]
        values, vectors = np.linalg.eigh(scaled.T @ scaled)
        keep = values > _RANK_CUTOFF * (self.diagonal @ size)
        if keep.sum() >= len(size) - 1:
            return None
        basis: Floats = centred @ (vectors[:, keep] / np.sqrt(values[keep]))
        return basis

    def newton(self, free: Ints, ridge: Floats, residual: Floats, excess: float) -> "Step":
        # Solved for the change in the features' sum, which is small and well conditioned.
        give = 1 / ridge
        block = self.matrix.take(free, axis=0)
        mean = give @ block / give.sum()
        block -= mean
        block *= np.sqrt(give)[:, None]
        system = block.T @ block
        system.flat[:: len(system) + 1] += 1.0
        factor = cho_factor(system.T, lower=True, overwrite_a=True, check_finite=False)
        side = _transposed_product(self.matrix, residual) - excess * mean
        change = cho_solve(factor, side, check_finite=False)
        moved = self.matrix @ change
        offset = excess / give.sum() - mean @ change
        step = residual.copy()
        step[free] -= give * (moved[free] + offset)
        return step, moved, offset


Gram = Dense | Features
Step = tuple[Floats, Floats, float]
