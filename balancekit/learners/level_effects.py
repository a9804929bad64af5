"""What a category with many levels adds to a model of the outcome: a shrunken effect for each."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy import sparse

from balancekit.numerics.products import Square, plus_diagonal, solve
from balancekit.support.arrays import Floats

_PRIOR_ROWS = 1.0  # each level is taken to have this many more rows, with a residual of 0


class LevelSums(NamedTuple):
    """Over one arm's rows. They add up over blocks."""

    gram: Square
    cross: Floats
    """Levels by outcomes."""
    weight: float
    rows: int

    @classmethod
    def of(cls, levels: Any, weights: Floats, residuals: Floats) -> Self:
        """`levels` is the sparse part of a design, and `residuals` is rows by outcomes."""
        weighted = (sparse.diags_array(weights) @ levels).T
        return cls(weighted @ levels, weighted @ residuals, float(weights.sum()), len(weights))


@dataclass(frozen=True, eq=False)
class LevelEffects:
    effects: Floats
    """Levels by outcomes."""
    masses: Floats
    """Each level's weight, with that of its prior."""

    @classmethod
    def of(cls, sums: LevelSums) -> Self:
        prior = np.full(len(sums.cross), _PRIOR_ROWS * sums.weight / sums.rows)
        return cls(solve(plus_diagonal(sums.gram, prior), sums.cross), sums.gram.diagonal() + prior)

    def __call__(self, levels: Any) -> Floats:
        return np.asarray(levels @ self.effects)

    def left_out(self, levels: Any, weights: Floats, residuals: Floats) -> Floats:
        """What to add to the fitted rows' `residuals - self(levels)`, to leave each row out."""
        rarest = (levels @ sparse.diags_array(1 / self.masses)).max(axis=1).toarray()
        leverage = np.minimum(weights * rarest, 0.99)[:, None]
        return np.asarray((residuals - self(levels)) * leverage / (1 - leverage))
