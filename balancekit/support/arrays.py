"""Array types, and small helpers on rows."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
"""An array of float64."""
Ints = NDArray[np.intp]
"""An array of positions or codes."""
Bools = NDArray[np.bool_]
"""A boolean array."""


PILOT_ROWS_PER_COLUMN = 200
"""The fewest in a subsample that gives a solver a useful start."""
_PILOT_ROWS = 16_000
_SPARSE_ROWS = 2**18  # slices of a sparse matrix are copies, so they are few


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


def read_only[Array: NDArray[Any]](array: Array) -> Array:
    """A view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def row_blocks(design: Shaped) -> list[slice]:
    """Slices of consecutive rows, each small enough to stay in the CPU's cache.

    Args:
        design: A matrix, of which only the shape is read.

    Examples:
        >>> from balancekit.numerics import row_blocks
        >>> X = np.ones((3000, 100))
        >>> [len(X[rows]) for rows in row_blocks(X)]
        [1024, 1024, 952]
    """
    size = max(2**16 // max(design.shape[1], 1), 1024)
    if getattr(design, "is_sparse", False):
        size = _SPARSE_ROWS
    return [slice(first, first + size) for first in range(0, design.shape[0], size)]


def blocks_with_room(design: Floats) -> Iterator[tuple[slice, Floats]]:
    """`row_blocks`, each with the same scratch array, since fresh memory is slow to touch."""
    spans = row_blocks(design)
    room = np.empty_like(design[spans[0]] if spans else design, np.float64)
    return ((rows, room[: len(design[rows])]) for rows in spans)


def pilot_stride(rows: int, unknowns: int) -> int:
    """The step between the rows of a subsample on which a solver finds its start; or else 1."""
    stride = rows // max(_PILOT_ROWS, PILOT_ROWS_PER_COLUMN * unknowns)
    return stride if stride >= 3 else 1


def split_by_arm(codes: Ints, values: Floats, arms: int) -> Floats:
    """Arms by rows: each row's value under its own arm, and 0 under the others."""
    return np.asarray(values * (codes == np.arange(arms)[:, None]))


def arm_shares(arm_rows: Sequence[Ints], weights: Floats) -> Floats:
    """Arms by rows: each arm's weights scaled to sum to 1, and zero outside it.

    Args:
        arm_rows: The positions of each arm's rows.
        weights: One for each row.

    Examples:
        >>> from balancekit.diagnostics import arm_shares
        >>> arm_shares([np.array([0, 1]), np.array([2])], np.array([1.0, 3.0, 5.0])).tolist()
        [[0.25, 0.75, 0.0], [0.0, 0.0, 1.0]]
    """
    shares = np.zeros((len(arm_rows), len(weights)))
    for share, rows in zip(shares, arm_rows, strict=True):
        own = weights[rows]
        share[rows] = own / own.sum()
    return shares
