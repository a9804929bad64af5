"""Kernels and solvers that methods share. This package and its modules are public, for plugins."""

from balancekit.arrays import Bools, Floats, Ints, require_memory, row_blocks

__all__ = ["Bools", "Floats", "Ints", "require_memory", "row_blocks"]
