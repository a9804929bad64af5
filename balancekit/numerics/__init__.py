"""Kernels and solvers that methods share. This package and its modules are public, for plugins."""

from balancekit.data.sets import weights_of_sets
from balancekit.support.arrays import Bools, Floats, Ints, row_blocks
from balancekit.support.linalg import principal_axes, row_space, whitening
from balancekit.support.memory import require_memory, require_square

__all__ = [
    "Bools",
    "Floats",
    "Ints",
    "principal_axes",
    "require_memory",
    "require_square",
    "row_blocks",
    "row_space",
    "weights_of_sets",
    "whitening",
]
