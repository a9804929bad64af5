"""Capping or dropping the largest weights."""

from dataclasses import dataclass

import numpy as np

from balancekit.arrays import Floats
from balancekit.errors import BalanceError
from balancekit.problem import Problem


@dataclass(frozen=True)
class Trim:
    """One request to `Weights.trim`, kept so that a refit can repeat it."""

    cap: float | None
    quantile: float | None
    drop: bool

    def __post_init__(self) -> None:
        if (self.cap is None) == (self.quantile is None):
            raise BalanceError("Give trim() either cap= or quantile=, as in trim(quantile=0.99).")
        if self.cap is not None and not self.cap >= 1:
            raise BalanceError(
                f"cap={self.cap!r} is below the average weight, which is 1. For a percentile of "
                f"the weights, write trim(quantile={self.cap!r})."
            )
        if self.quantile is not None and not 0.5 <= self.quantile <= 1:
            raise BalanceError(f"quantile= lies between 0.5 and 1, not {self.quantile!r}.")

    def apply(self, problem: Problem, weights: Floats) -> tuple[Floats, int]:
        """The trimmed weights and how many changed. The arm that is the target stays whole."""
        trimmed = weights.copy()
        for rows in (problem.arm_rows[code] for code in problem.moving_arms):
            own = weights[rows]
            limit = self.cap or np.quantile(own[own > 0], self.quantile or 1.0)
            # The margin keeps rounding from splitting weights that are equal.
            trimmed[rows[own > limit * (1 + 1e-12)]] = 0.0 if self.drop else limit
        return trimmed, int(np.count_nonzero(trimmed != weights))

    def __str__(self) -> str:
        limit = f"{self.cap:g}" if self.cap else f"their arm's {self.quantile:g} quantile"
        return f"above {limit} were {'dropped' if self.drop else 'capped'}"
