"""Kernels and solvers that methods share. This package and its modules are public, for plugins."""

from balancekit.data.basis import Basis, Regressors, Scaling
from balancekit.data.sets import weights_of_sets
from balancekit.support.arrays import Bools, Floats, Ints, row_blocks
from balancekit.support.blocks import Blocks
from balancekit.support.coded import extremes, some_columns, wider
from balancekit.support.linalg import principal_axes, row_space, whitening
from balancekit.support.memory import require_memory, require_square

__all__ = [
    "Basis",
    "Blocks",
    "Bools",
    "Floats",
    "Ints",
    "Regressors",
    "Scaling",
    "extremes",
    "principal_axes",
    "require_memory",
    "require_square",
    "row_blocks",
    "row_space",
    "some_columns",
    "weights_of_sets",
    "whitening",
    "wider",
]
