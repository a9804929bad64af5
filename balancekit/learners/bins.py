"""Columns cut at their quantiles. Trees need only the values' order, and fit codes faster."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from balancekit.contract.problem import Problem
from balancekit.numerics.compiled import compiled_when_called
from balancekit.numerics.rows import canonical_columns
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats, Ints, row_blocks

Codes = NDArray[np.uint8]

_EVEN_LEVELS = np.arange(1, 128) / 128
_RUN = 2048  # values that stay in the cache together
_ROWS_FOR_THREADS = 50_000
_TIED_SHARE = 50  # a value that more than one row in this many has keeps a bin to itself


def quantile_cuts(column: Floats, levels: Floats = _EVEN_LEVELS) -> Floats:
    """The bins' borders. They lie halfway between values, so rounding error changes no bin."""
    values, counts = np.unique(column, return_counts=True)
    last = np.arange(len(values))
    if len(values) > len(levels) + 1:
        at = np.searchsorted(counts.cumsum(), levels * len(column))
        last = np.union1d(at, np.flatnonzero(counts[1:] > len(column) / _TIED_SHARE))
    last = last[last < len(values) - 1]
    below, above = values[last], values[last + 1]
    return np.minimum(below / 2 + above / 2, np.nextafter(above, -np.inf))


def bin_codes(cuts: Floats, column: Floats) -> Codes:
    """The number of cuts below each value, for at most 255 cuts."""
    return _count_below(cuts, np.ascontiguousarray(column), np.zeros(len(column), np.uint8))


def quantile_codes(values: Floats | Ints, bins: int) -> Ints:
    """Each value's bin, for bins that hold about equally many. Equal values share a bin.

    Args:
        values: Numbers, none of them missing.
        bins: About how many bins to make. With no more distinct values, each has its own.

    Examples:
        >>> from balancekit.learners import quantile_codes
        >>> quantile_codes(np.array([7.0, 1.0, 7.0, 4.0]), 10).tolist()
        [2, 0, 2, 1]
    """
    column = np.ascontiguousarray(values, dtype=np.float64)
    cuts = quantile_cuts(column, np.arange(1, bins) / bins)
    return _count_below(cuts, column, np.zeros(len(column), np.intp))


@compiled_when_called
def _count_below[Count: np.integer](
    cuts: Floats, values: Floats, counts: NDArray[Count]
) -> NDArray[Count]:
    """`np.searchsorted`, ten times as fast: a run of values is bisected in step, with no branch."""
    size = 1
    while size <= len(cuts):
        size *= 2
    padded = np.full(size, np.inf)
    padded[: len(cuts)] = cuts
    for start in range(0, len(values), _RUN):
        own, some, step = counts[start : start + _RUN], values[start : start + _RUN], size
        while step := step // 2:
            for i in range(len(own)):
                own[i] += step * (padded[np.uintp(own[i] + step - 1)] < some[i])
    return counts


@dataclass(frozen=True, eq=False)
class Bins:
    """Trees break ties by position, so the columns are also put in their canonical order."""

    columns: Ints
    signs: Floats
    cuts: tuple[Floats, ...]

    @classmethod
    def of(cls, problem: Problem) -> Self:
        columns, signs = canonical_columns(problem.X, problem.order)
        cuts = in_threads(
            lambda j: quantile_cuts(signs[j] * problem.X[:, j]),
            columns,
            worthwhile=len(problem.X) >= _ROWS_FOR_THREADS,
        )
        return cls(columns, signs, tuple(cuts))

    def __call__(self, X: Floats) -> Codes:
        """Columns by rows."""
        codes = np.empty((len(self.columns), len(X)), np.uint8)

        def fill(rows: slice) -> None:
            for own, j, cuts in zip(codes, self.columns, self.cuts, strict=True):
                own[rows] = bin_codes(cuts, self.signs[j] * X[rows, j])

        list(in_threads(fill, row_blocks(X), worthwhile=len(X) >= _ROWS_FOR_THREADS))
        return codes
