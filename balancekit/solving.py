"""One balancer on one problem: running it, checking what it returns, and walking its frontier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from balancekit.arrays import Floats, read_only
from balancekit.contract import Balancer, Frontier, Solution
from balancekit.diagnostics import effective_sizes, mean_gaps
from balancekit.errors import BalanceError, PluginError
from balancekit.problem import Problem
from balancekit.study import OUTSIDE


def run(balancer: Balancer, problem: Problem) -> Solution | Frontier:
    """Solve with a new generator, so that a refit repeats exactly."""
    vars(problem).pop("rng", None)
    result = balancer.solve(problem)
    return result if isinstance(result, Frontier) else checked(result, balancer, problem)


def checked(solution: object, balancer: Balancer, problem: Problem) -> Solution:
    """The solution with its own copy of the weights, or an error that blames the plugin."""

    def fault(what: str) -> PluginError:
        owner = f"{type(balancer).__module__}.{type(balancer).__qualname__}"
        return PluginError(
            f"Method {balancer.name!r} ({owner}) returned {what}. This is a fault in that "
            "plugin, not in your data."
        )

    if not isinstance(solution, Solution):
        raise fault(f"{type(solution).__name__} where a bk.Solution is due")
    weights, shape = np.array(solution.weights), problem.arm.shape
    if weights.dtype.kind not in "biuf":
        raise fault(f"weights of type {weights.dtype}")
    by_row: dict[str, Any] = {"weights": weights, "pairs": solution.pairs, **solution.columns}
    for name, values in by_row.items():
        if values is not None and np.shape(values) != shape:
            raise fault(f"{name} of the wrong length: shape {np.shape(values)} for {shape[0]} rows")
    weights = np.where(problem.arm == OUTSIDE, 0.0, weights.astype(np.float64, copy=False))
    if count := np.count_nonzero(~np.isfinite(weights)):
        raise fault(f"{count:,} weights that are NaN or infinite")
    if count := np.count_nonzero(weights < 0):
        raise fault(f"{count:,} negative weights")
    for label, rows in zip(problem.arm_labels, problem.arm_rows, strict=True):
        if not weights[rows].any():
            raise fault(f"an empty arm: every weight of arm {label!r} is zero")
    return replace(solution, weights=read_only(weights))


def point_statistics(problem: Problem, solution: Solution) -> dict[str, float]:
    """A solution's row of the frontier."""
    gaps = mean_gaps(problem.X, problem.arm_rows, solution.weights)
    return {
        "ess": float(effective_sizes(problem.arm_rows, solution.weights).sum()),
        "imbalance": float(solution.info.get("imbalance", np.linalg.norm(gaps))),
        "max_smd": float((gaps / problem.smd_scale).max()),
    }


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """A balancer's frontier, with the core's checks and statistics added."""

    balancer: Balancer
    problem: Problem
    frontier: Frontier

    def at(self, value: float) -> Solution:
        """The solution at one value of the parameter."""
        if self.frontier.solve is not None:
            return checked(self.frontier.solve(value), self.balancer, self.problem)
        options: Any = self.balancer
        result = run(replace(options, **{self.frontier.parameter: value}), self.problem)
        return checked(result, self.balancer, self.problem)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each point, from the largest sample to the best balance."""
        parameter, points = self.frontier.parameter, self.frontier.points
        table = pd.DataFrame(dict(points()) if callable(points) else {parameter: points})
        if not {"ess", "imbalance", "max_smd"} <= set(table.columns):
            solved = self.walk(table[parameter].to_numpy(), point_statistics)
            statistics = pd.DataFrame(solved.values(), index=list(solved))
            table = table.join(statistics.drop(columns=table.columns, errors="ignore"), how="inner")
        return table.reset_index(drop=True)

    def walk(self, values: Floats, measure: Callable[[Problem, Solution], Any]) -> dict[int, Any]:
        """Measure the points, by position. One that has no solution is not on the frontier."""
        measured, refusal = {}, BalanceError(f"Method {self.balancer.name!r} gave no points.")
        with self.problem.progress("Frontier", len(values)) as bar:
            for position, value in enumerate(values):
                try:
                    measured[position] = measure(self.problem, self.at(float(value)))
                except PluginError:
                    raise
                except BalanceError as error:
                    refusal = error
                bar.update()
        if not measured:
            raise refusal
        return measured
