"""A block of a problem's rows: all of them, or one partition's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import Matrix, some_rows


@dataclass(frozen=True, eq=False)
class Block:
    """Some of a problem's rows. Its weights are on the scale of the whole problem.

    Examples:
        >>> problem.blocks.reduce(lambda block: block.sample_weight.sum().item())
        500.0
    """

    values: Matrix
    """The columns of `Problem.X` in the data's own units, for `Basis.on`."""
    arm: Ints
    """As in `Problem.arm`."""
    sample_weight: Floats
    """As in `Problem.sample_weight`."""
    target: Floats | None
    """As in `Problem.target`. Over all blocks it sums to 1."""

    def standing_for(self, rows: Ints, totals: Floats) -> Self:
        """Some of its rows, with each arm's sampling weights scaled to a total.

        Args:
            rows: Their positions.
            totals: By arm, and last that of an outside target's rows if there are any.
        """
        group = self.arm[rows] % len(totals)
        factors = (totals / np.bincount(group, self.sample_weight[rows], len(totals)))[group]
        target = None if self.target is None else self.target[rows] * factors
        weights = self.sample_weight[rows] * factors
        return type(self)(some_rows(self.values, rows), self.arm[rows], weights, target)
