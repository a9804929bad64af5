"""The integer programme behind every kind of match, and its constraints at one size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array, csr_array

from balancekit.numerics import Bools, Floats, Ints

_EPSILON = 1e-9


def group_means(groups: Ints, values: Floats) -> Floats:
    """The mean row of `values` in each of the groups 0, 1, 2, …"""
    shares = 1 / np.bincount(groups)[groups]
    means: Floats = csc_array((shares, groups, np.arange(len(groups) + 1))) @ values
    return means


@dataclass(frozen=True, eq=False)
class Counts:
    """Constraints on the units kept by cell: `matrix @ counts` is `size * rate ± tolerance`."""

    matrix: csr_array
    rate: Floats
    tolerance: Floats

    def limits(self, size: int) -> tuple[Floats, Floats]:
        middle, tolerance = size * self.rate, self.tolerance + _EPSILON
        return np.ceil(middle - tolerance), np.floor(middle + tolerance)

    def hold(self, counts: Floats | Ints, size: int) -> bool:
        low, high = self.limits(size)
        totals = self.matrix @ counts
        return bool(((low <= totals) & (totals <= high)).all())


@dataclass(frozen=True, eq=False)
class Model:
    """Find the largest `size` at which arm a can give `size * quota[a]` units within all limits.

    There is a balance row for each contrast and column. It holds that contrast of the arms' sums
    to `size * (center ± width)`.
    """

    values: Floats
    """Units by columns, in SMD units, sorted by arm."""
    step: Floats
    """A column's values are whole multiples of this; 0 if they are not."""
    arm: Ints
    cell: Ints
    """Units of one arm that are alike in all exact and fine categories share a cell."""
    kind: Ints
    """Codes 0, 1, 2, … that are equal for identical units of one cell."""
    quota: Ints
    contrasts: Floats
    """Contrasts by arms, in whole numbers."""
    center: Floats
    width: Floats
    counts: Counts
    most: int
    """The largest size that the arms' counts allow."""

    @cached_property
    def arms(self) -> list[slice]:
        ends = np.searchsorted(self.arm, np.arange(len(self.quota) + 1))
        return [slice(ends[a], ends[a + 1]) for a in range(len(self.quota))]

    @cached_property
    def cell_sizes(self) -> Ints:
        return np.bincount(self.cell)

    @cached_property
    def row_steps(self) -> Floats:
        """`step`, by balance row."""
        return np.tile(self.step, len(self.contrasts))

    def limits(self, size: int) -> tuple[Floats, Floats]:
        """Each balance row's range, tightened to the values that its sum can take."""
        low, high = size * (self.center - self.width), size * (self.center + self.width)
        step, on = self.row_steps, self.row_steps > 0
        low[on] = np.ceil(low[on] / step[on] - _EPSILON) * step[on]
        high[on] = np.floor(high[on] / step[on] + _EPSILON) * step[on]
        return low, high

    def sums(self, x: Floats | Bools) -> Floats:
        """The balance rows' values."""
        by_arm = np.array([x[arm] @ self.values[arm] for arm in self.arms])
        return (self.contrasts @ by_arm).ravel()

    def prices(self, duals: Floats) -> Floats:
        """The transpose of `sums`: each unit's rows, weighted by `duals`."""
        by_arm = self.contrasts.T @ duals.reshape(len(self.contrasts), -1)
        return np.concatenate([self.values[arm] @ by_arm[a] for a, arm in enumerate(self.arms)])

    def block(self, values: Floats, arm: Ints, rows: Ints) -> Floats:
        """What some units, or sums of units of one arm, add to some balance rows."""
        contrast, column = np.divmod(rows, self.values.shape[1])
        block: Floats = values.take(column, axis=1) * self.contrasts[contrast].T[arm]
        return block

    def size(self, kept: Bools | None) -> int:
        return 0 if kept is None else int(np.count_nonzero(kept) // self.quota.sum())

    def tally(self, kept: Bools) -> Ints:
        return np.bincount(self.cell[kept], minlength=len(self.cell_sizes))

    def admits(self, kept: Bools, size: int) -> bool:
        """Whether a subset meets every constraint."""
        low, high = self.limits(size)
        sums = self.sums(kept)
        within = (low - _EPSILON <= sums) & (sums <= high + _EPSILON)
        return bool(within.all()) and self.counts.hold(self.tally(kept), size)
