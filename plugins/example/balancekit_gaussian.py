from dataclasses import dataclass

import numpy as np

import balancekit as bk


@dataclass(frozen=True, kw_only=True)
class Gaussian:
    """Weight each arm by the ratio of two normal densities: the target's over its own."""

    name = "gaussian"
    estimands = ("ATE", "ATT", "ATC")
    supports = ("sample_weight", "multi_arm", "target")

    ridge: float = 0.01

    def __post_init__(self) -> None:
        if not self.ridge > 0:
            raise bk.BalanceError(f"ridge= must be positive, not {self.ridge}.")

    def solve(self, problem: bk.Problem) -> bk.Solution:
        weights = problem.sample_weight.copy()
        for rows in problem.arm_rows:
            share = weights[rows] / weights[rows].sum()
            mean = share @ problem.X[rows]
            X = problem.X[rows] - mean
            covariance = (X.T * share) @ X + self.ridge * np.eye(X.shape[1])
            log_ratio = X @ np.linalg.solve(covariance, problem.target @ problem.X - mean)
            weights[rows] *= np.exp(log_ratio - log_ratio.max())
        return bk.Solution(weights)


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [Gaussian]
