"""A balancer's frontier on one problem: solving its points, and their table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from balancekit.contract.balancer import Balancer, Frontier, Solution
from balancekit.contract.problem import Problem
from balancekit.data.study import Study
from balancekit.diagnostics import correlations, effective_sizes
from balancekit.fitting.checks import checked, run
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError, PluginError


def point_statistics(study: Study, solution: Solution) -> dict[str, float]:
    """A solution's row of the frontier."""
    weights, arm_rows = solution.weights[: len(study.rows)], study.arms.rows
    if study.arms.is_one_sample and study.target is not None:
        sums = study.standardised.sums
        gaps = np.abs(sums(weights / weights.sum()) - sums(study.target, outside=True))
        smds = gaps / study.smd_scale
    elif study.arms.dose is None:
        gaps = np.ptp(study.standardised.sums(study.arms.shares(weights)), axis=0)
        smds = gaps / study.smd_scale
    else:  # correlations stand in for SMDs
        gaps = smds = np.abs(
            correlations(study.standardised.X, study.standardised.dose[0], weights)
        )
    return {
        "ess": float(effective_sizes(arm_rows, weights).sum()),
        "imbalance": float(solution.info.get("imbalance", np.linalg.norm(gaps))),
        "max_smd": float(smds.max()),
    }


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """A balancer's frontier, with the core's checks and statistics added."""

    balancer: Balancer
    study: Study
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
            solved = self._statistics(table[parameter].to_numpy())
            statistics = pd.DataFrame(solved.values(), index=list(solved))
            table = table.join(statistics.drop(columns=table.columns, errors="ignore"), how="inner")
        return table.reset_index(drop=True)

    def _statistics(self, values: Floats) -> dict[int, dict[str, float]]:
        """Measure the points, by position. One that has no solution is not on the frontier."""
        measured, refusal = {}, BalanceError(f"Method {self.balancer.name!r} gave no points.")
        with self.problem.progress("Frontier", len(values)) as bar:
            for position, value in enumerate(values):
                try:
                    measured[position] = point_statistics(self.study, self.at(float(value)))
                except PluginError:
                    raise
                except BalanceError as error:
                    refusal = error
                bar.update()
        if not measured:
            raise refusal
        return measured
