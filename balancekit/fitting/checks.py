"""Running a balancer, and holding what it returns to the contract."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from balancekit.contract.balancer import Balancer, Frontier, Solution
from balancekit.contract.problem import Problem
from balancekit.data.arms import Arms
from balancekit.data.sets import Memberships
from balancekit.data.standardised import NO_ARM
from balancekit.support.arrays import Floats, read_only
from balancekit.support.errors import PluginError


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
    for title, values in solution.coefficients.items():
        if np.shape(values) != (1 + len(problem.columns),):
            raise fault(f"coefficients {title!r} that are not an intercept and one for each column")
    weights = np.where(problem.arm == NO_ARM, 0.0, weights.astype(np.float64, copy=False))
    if count := np.count_nonzero(~np.isfinite(weights)):
        raise fault(f"{count:,} weights that are NaN or infinite")
    if count := np.count_nonzero(weights < 0):
        raise fault(f"{count:,} negative weights")
    for label, rows in zip(problem.arm_labels, problem.arm_rows, strict=True):
        if not weights[rows].any():
            raise fault(f"an empty arm: every weight of arm {label!r} is zero")
    if what := _fault_in_sets(solution, problem, weights):
        raise fault(what)
    return replace(solution, weights=read_only(weights))


def _fault_in_sets(solution: Solution, problem: Problem, weights: Floats) -> str | None:
    pairs, memberships, n = solution.pairs, solution.memberships, len(weights)
    if solution.focal not in (None, *range(len(problem.arm_labels))):
        return f"focal={solution.focal!r}, which is the code of no arm"
    if pairs is not None and memberships is not None:
        return "both pairs and memberships"
    if pairs is None and memberships is None:
        return None
    given = np.asarray(memberships if pairs is None else pairs)
    if given.dtype.kind not in "iu":
        return f"matched sets of type {given.dtype}, where whole numbers are due"
    if pairs is not None and given.min() < -1:
        return "matched sets below -1"
    if pairs is None:
        if given.ndim != 2 or given.shape[1] != 2 or not len(given):
            return f"memberships of shape {given.shape}, where lines of a row and a set are due"
        if given.min() < 0 or given[:, 0].max() >= n:
            return "memberships with a negative number, or a row that does not exist"
        if pd.DataFrame(given).duplicated().any():
            return "memberships that repeat"
    own = int(np.count_nonzero(problem.arm != NO_ARM))
    members = Memberships.of(pairs, memberships, own)
    arms = Arms("", problem.arm_labels, problem.arm[:own], None)
    return members.fault(arms, weights[:own]) if members else None
