"""A matrix in which the indicators of a category with many levels are kept sparse."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from balancekit.support.memory import require_memory

type _Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Coded:
    """Rows by columns. As an array does, it takes `@` on either side and `[rows]`."""

    dense: _Floats
    """The ordinary columns."""
    levels: Any
    """The other columns, as a SciPy CSR array."""
    is_level: NDArray[np.bool_]
    """For each column, whether it is among `levels`."""

    __array_ufunc__ = None  # so that `array @ coded` comes here
    is_sparse = True

    @classmethod
    def of_codes(
        cls, dense: _Floats, columns: NDArray[np.intp], is_level: NDArray[np.bool_]
    ) -> Self:
        """`columns` is rows by terms: the one of `levels` in which the row has its 1."""
        starts = np.arange(0, columns.size + 1, columns.shape[1])
        shape = len(dense), np.count_nonzero(is_level)
        ones = sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape)
        return cls(dense, ones, is_level)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), len(self.is_level)

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return type(self)(self.dense[rows], self.levels[rows], self.is_level)

    def __matmul__(self, other: _Floats) -> _Floats:
        return np.asarray(self.dense @ other[~self.is_level] + self.levels @ other[self.is_level])

    def __rmatmul__(self, other: _Floats) -> _Floats:
        return self.joined(other @ self.dense, other @ self.levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _Floats:
        rows, width = self.shape
        require_memory(
            6.0 * rows * width,
            f"A column for each of {self.levels.shape[1]:,} levels on {rows:,} rows",
            'Merge rare levels with lump(), or use a method that keeps them as codes: "entropy", '
            '"cbps", "sbw", "ipw" with model="glm", or the default "svm".',
        )
        values = np.empty(self.shape, order="F")
        values[:, ~self.is_level] = self.dense
        values[:, self.is_level] = self.levels.toarray(order="F")
        return values

    def joined(self, of_dense: NDArray[Any], of_levels: NDArray[Any]) -> NDArray[Any]:
        """Values for each kind of column, along the last axis, in the order of all columns."""
        both = np.empty((*of_dense.shape[:-1], self.shape[1]), of_dense.dtype)
        both[..., ~self.is_level], both[..., self.is_level] = of_dense, of_levels
        return both

    def columns(self, kept: NDArray[np.bool_]) -> Self:
        dense, levels = kept[~self.is_level], np.flatnonzero(kept[self.is_level])
        return type(self)(self.dense[:, dense], self.levels[:, levels], self.is_level[kept])

    def above(self, other: Coded | _Floats) -> Self:
        """With the rows of `other` below."""
        if isinstance(other, Coded) and np.array_equal(other.is_level, self.is_level):
            dense, levels = other.dense, other.levels
        else:
            other = np.asarray(other)
            dense, levels = other[:, ~self.is_level], sparse.csr_array(other[:, self.is_level])
        stacked = sparse.vstack([self.levels, levels], format="csr")
        return type(self)(np.hstack([self.dense.T, dense.T]).T, stacked, self.is_level)


Matrix = NDArray[np.float64] | Coded
"""A design in either form."""


def dense_part(matrix: Matrix) -> _Floats:
    """The columns that are not kept sparse."""
    return matrix.dense if isinstance(matrix, Coded) else matrix


def level_columns(matrix: Matrix) -> NDArray[np.bool_]:
    """Which columns are kept sparse."""
    return matrix.is_level if isinstance(matrix, Coded) else np.zeros(matrix.shape[1], bool)


def some_columns(matrix: Matrix, kept: NDArray[np.bool_]) -> Matrix:
    """Some columns of a block's values, which stay sparse if they were.

    Args:
        matrix: Such as `block.values`.
        kept: One for each column.

    Examples:
        >>> from balancekit.numerics import some_columns
        >>> some_columns(problem.block.values, np.arange(10) < 3).shape
        (500, 3)
    """
    if kept.all():
        return matrix
    if isinstance(matrix, Coded) and matrix.is_level[kept].any():
        return matrix.columns(kept)
    return dense_part(matrix)[:, kept[~level_columns(matrix)]]


def some_rows(matrix: Matrix, rows: NDArray[np.intp]) -> Matrix:
    """A copy that is column-major, as a design is."""
    dense = dense_part(matrix).T.take(rows, axis=1).T
    return (
        Coded(dense, matrix.levels[rows], matrix.is_level) if isinstance(matrix, Coded) else dense
    )


def stacked(first: Matrix, second: Matrix) -> Matrix:
    if isinstance(first, Coded):
        return first.above(second)
    return np.hstack([first.T, np.asarray(second).T]).T


def with_columns(matrix: Matrix, further: _Floats) -> Matrix:
    """With `further` ordinary columns at the end."""
    return with_dense(matrix, np.vstack([dense_part(matrix).T, further.T]).T)


def with_dense(matrix: Matrix, dense: _Floats) -> Matrix:
    """With other ordinary columns in place of its own. Any that are new come at the end."""
    if not isinstance(matrix, Coded):
        return dense
    new = dense.shape[1] - matrix.dense.shape[1]
    return Coded(dense, matrix.levels, np.pad(matrix.is_level, (0, new)))


def extremes(matrix: Matrix) -> _Floats:
    """2 × columns: the least and the greatest values. Without rows they are infinite.

    Args:
        matrix: Such as `block.values`.

    Examples:
        >>> from balancekit.numerics import extremes
        >>> extremes(np.array([[3.0], [1.0], [2.0]])).tolist()
        [[1.0], [3.0]]
    """
    if not len(matrix):
        return np.repeat([[np.inf], [-np.inf]], matrix.shape[1], axis=1)
    dense = dense_part(matrix)
    found = np.array([dense.min(axis=0), dense.max(axis=0)])
    if not isinstance(matrix, Coded):
        return found
    levels = matrix.levels.tocsc()
    return matrix.joined(
        found, np.array([own(axis=0).toarray() for own in (levels.min, levels.max)])
    )


def wider(first: _Floats, second: _Floats) -> _Floats:
    """The `extremes` of two sets of rows together, for `Blocks.reduce`.

    Args:
        first: Those of one set, or a stack of them.
        second: Those of the other.

    Examples:
        >>> from balancekit.numerics import wider
        >>> wider(np.array([[1.0], [3.0]]), np.array([[2.0], [5.0]])).tolist()
        [[1.0], [5.0]]
    """
    low, high = np.minimum(first, second)[..., 0, :], np.maximum(first, second)[..., 1, :]
    return np.stack([low, high], axis=-2)
