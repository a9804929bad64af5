"""The columns that a solver works with, as combinations of the design's that are never built."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy import sparse

from balancekit.data.moments import Moments
from balancekit.support.arrays import Bools, Floats, Ints, read_only, row_blocks
from balancekit.support.coded import Coded, Matrix, some_columns, some_rows

# Sums over the design's own columns lose this factor in precision, at most. Beyond it, as for a
# column far from 0 or two that are nearly collinear, the new columns are computed row by row.
_MOST_CANCELLATION = 1e3


@dataclass(frozen=True, eq=False)
class Combined:
    """`[1, values] @ transform`. As an array does, it takes `@` on either side and `[rows]`."""

    values: Matrix
    transform: Any
    """An array; or for `Coded` values, a sparse one."""

    __array_ufunc__ = None  # so that `array @ combined` comes here

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.transform.shape[1]

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, Coded)

    @property
    def T(self) -> Floats:
        return np.asarray(self).T

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Ints) -> Self:
        values = self.values[rows] if isinstance(rows, slice) else some_rows(self.values, rows)
        return type(self)(values, self.transform)

    def __matmul__(self, coefficients: Floats) -> Floats:
        own = self.transform @ coefficients
        index: Floats = self.values @ own[1:]
        index += own[0]
        return index

    def __rmatmul__(self, weights: Floats) -> Floats:
        sums = weights.sum(axis=-1, keepdims=True), weights @ self.values
        return np.asarray(np.concatenate(sums, axis=-1) @ self.transform)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        transform = self.transform.toarray() if self.is_sparse else self.transform
        return _built(np.asarray(self.values), 0.0, transform)


Regressors = Floats | Combined
"""A solver's columns in either form. The first is the intercept."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """The means and SDs that standardise the varying columns.

    Examples:
        >>> halved = problem.scaling.scaled(np.full(10, 0.5))
        >>> np.allclose(np.asarray(halved.on(problem.block.values))[:, 1:], problem.X / 2)
        True
    """

    center: Floats
    """Each column's mean."""
    scale: Floats
    """Its SD."""
    is_level: Bools
    """The columns that are kept sparse."""

    @classmethod
    def of(cls, moments: Moments, varying: Bools, is_level: Bools) -> Self:
        """That of some sets of rows together. balancekit constructs it.

        Args:
            moments: Of each set, for all columns.
            varying: The columns to keep.
            is_level: For each of those.
        """
        whole = moments.pooled()
        scale = np.sqrt(whole.spread[0, varying] / whole.totals)
        return cls(read_only(whole.means[0, varying]), read_only(scale), is_level)

    def apply(self, values: Matrix) -> Floats:
        """Some rows at mean 0 and SD 1, row-major, with a column for every level.

        Args:
            values: A block's.
        """
        values, X = np.asarray(values), np.empty(values.shape)
        for rows in row_blocks(values):
            X[rows] = (values[rows] - self.center) / self.scale
        return X

    def sums(self, values: Matrix, weights: Floats) -> Floats:
        """`weights @ apply(values)`, without that matrix.

        Args:
            values: A block's.
            weights: One for each row, or several sets of them.
        """
        far = ~self.is_level & (np.abs(self.center) > _MOST_CANCELLATION * self.scale)
        sums: Floats = weights @ values - np.multiply.outer(weights.sum(axis=-1), self.center)
        if far.any():
            sums[..., far] = weights @ (np.asarray(some_columns(values, far)) - self.center[far])
        return sums / self.scale

    def basis(self, axes: Floats, factors: Floats) -> Basis:
        """The ordinary standardised columns times `axes`, then the sparse ones times `factors`.

        Args:
            axes: Ordinary columns by new ones.
            factors: One for each sparse column, which is not centred. With 0 it is left out.
        """
        dense, levels = np.flatnonzero(~self.is_level), np.flatnonzero(self.is_level)
        ordinary = np.zeros((1 + len(dense), 1 + axes.shape[1]))
        ordinary[0, 0], ordinary[1:, 1:] = 1.0, axes / self.scale[dense, None]
        if not len(levels):
            return Basis(self, ordinary)
        heights = sparse.diags_array(factors / self.scale[levels]).tocsc()[:, factors != 0]
        both = sparse.block_diag([sparse.coo_array(ordinary), heights], format="csr")
        return Basis(self, both[np.argsort(np.concatenate([[-1], dense, levels]))])

    def scaled(self, factors: Floats) -> Basis:
        """Each standardised column times a factor, with the sparse ones last.

        Args:
            factors: One for each column. With 0 it is left out.
        """
        dense = factors[~self.is_level]
        return self.basis(np.diag(dense)[:, dense != 0], factors[self.is_level])

    def arranged(self, by_column: Floats, kept: Bools) -> Floats:
        """Numbers in the order that `scaled` gives their columns.

        Args:
            by_column: One for each column.
            kept: The columns that are not left out.
        """
        return np.append(by_column[kept & ~self.is_level], by_column[kept & self.is_level])

    def ordinary(self) -> Self:
        """That of the columns that are not kept sparse."""
        kept = ~self.is_level
        return type(self)(self.center[kept], self.scale[kept], self.is_level[kept])

    def extended(self, count: int) -> Self:
        """With further ordinary columns at the end, which stay as they are.

        Args:
            count: Their number.
        """
        scale = np.append(self.scale, np.ones(count))
        return type(self)(np.pad(self.center, (0, count)), scale, np.pad(self.is_level, (0, count)))


@dataclass(frozen=True, eq=False)
class Basis:
    """An intercept and linear combinations of the columns, which any block of rows can be given.

    Examples:
        >>> basis = problem.regression
        >>> problem.blocks.reduce(lambda block: basis.on(block.values).shape)
        (500, 11)
    """

    _scaling: Scaling
    _matrix: Any
    """The new columns are `[1, values - _origin] @ _matrix`."""

    @property
    def width(self) -> int:
        """The number of new columns, with the intercept."""
        return int(self._matrix.shape[1])

    def on(self, values: Matrix) -> Regressors:
        """The new columns. They take `@` and `[rows]`, and `np.asarray` builds them.

        Args:
            values: A block's.
        """
        if not isinstance(values, Coded):
            if self._cancels or 2 * values.shape[1] > len(values):
                return _built(values, self._origin, self._matrix)
        elif self._cancels:
            centred = values.dense - self._origin[~values.is_level]
            return Combined(replace(values, dense=centred), self._matrix)
        return Combined(values, self._uncentred)

    def on_columns(self, coefficients: Floats) -> Floats:
        """An intercept and the slopes of `Problem.X` that give the same linear predictors.

        Args:
            coefficients: The new columns by any number of predictors.
        """
        own, scaling = self._matrix @ coefficients, self._scaling
        intercepts = own[0] + (scaling.center - self._origin) @ own[1:]
        return np.vstack([intercepts, own[1:] * scaling.scale[:, None]])

    def centred(self, means: Floats) -> Self:
        """With each new column less its mean, but for the intercept and the sparse ones.

        Args:
            means: One for each new column.
        """
        shifts = np.append(0.0, means[1:])
        shifts[abs(self._matrix[1:][self._scaling.is_level]).sum(axis=0) > 0] = 0.0
        return replace(self, _matrix=_less_in_first_row(self._matrix, shifts))

    def of_means(self, means: Floats) -> Floats:
        """The means of the new columns.

        Args:
            means: Those of a block's `values`.
        """
        return np.asarray(np.append(1.0, means - self._origin) @ self._matrix)

    @cached_property
    def _origin(self) -> Floats:
        return np.where(self._scaling.is_level, 0.0, self._scaling.center)

    @cached_property
    def _cancels(self) -> bool:
        sizes = np.append(0.0, np.abs(self._origin) + self._scaling.scale)
        return bool((sizes @ abs(self._matrix)).max() > _MOST_CANCELLATION)

    @cached_property
    def _uncentred(self) -> Any:
        return _less_in_first_row(self._matrix, np.append(0.0, self._origin) @ self._matrix)


def _less_in_first_row(matrix: Any, shifts: Floats) -> Any:
    if isinstance(matrix, np.ndarray):
        return np.vstack([matrix[0] - shifts, matrix[1:]])
    return sparse.vstack(
        [sparse.csr_array(matrix[:1].toarray() - shifts), matrix[1:]], format="csr"
    )


def _built(values: Floats, origin: Floats | float, matrix: Floats) -> Floats:
    built = np.empty((len(values), matrix.shape[1]))
    for rows in row_blocks(values):
        np.matmul(values[rows] - origin, matrix[1:], out=built[rows])
        built[rows] += matrix[0]
    return built
