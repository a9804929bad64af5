"""Stable balancing weights at one tolerance, and the tolerances of their frontier."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

import balancekit as bk
from balancekit.diagnostics import arm_shares, correlations
from balancekit.numerics import Floats
from balancekit.numerics.rows import target_of
from balancekit.numerics.tilting import UNBOUNDED
from balancekit.numerics.tolerances import REST, Tolerance, column_tolerances
from balancekit_moments.calibration import Bounds, calibrate, per_tolerance
from balancekit_moments.doses import correlation_scale
from balancekit_moments.feasibility import rounded_up, shortfalls
from balancekit_moments.solving import solved

_POINTS = 21


def _solve(problem: bk.Problem, bounds: Bounds, tol: Tolerance) -> bk.Solution:
    solution = solved(problem, "sbw", "linear", column_tolerances(problem, tol, 0.0), bounds)
    return replace(solution, info={"tol": tol, **solution.info})


def frontier(problem: bk.Problem, tol: Tolerance, bounds: Bounds) -> bk.Frontier:
    """The frontier varies the tolerance of the columns not named in `tol`, or else of all."""
    default = partial(_solve, problem, bounds, tol)
    if isinstance(tol, Mapping) and (_tolerances(problem, tol, -1.0) >= 0).all():
        tol = 0.0
    points, solve = partial(_points, problem, tol), partial(_point, problem, bounds, tol)
    return bk.Frontier("tol", points, solve, default=default)


def _with_rest(tol: Tolerance, value: float) -> Tolerance:
    return {**tol, REST: value} if isinstance(tol, Mapping) else value


def _tolerances(problem: bk.Problem, tol: Tolerance, rest: float) -> Floats:
    return column_tolerances(problem, _with_rest(tol, rest), rest)


def _point(problem: bk.Problem, bounds: Bounds, tol: Tolerance, value: float) -> bk.Solution:
    """One point. Its imbalance is the largest gap among the columns whose tolerance varies."""
    solution = _solve(problem, bounds, _with_rest(tol, value))
    rising = _tolerances(problem, tol, -1.0) < 0
    if problem.dose is None:
        shares = arm_shares(problem.arm_rows, solution.weights) - target_of(problem)
        gaps = (problem.scaling.sums(problem.block.values, shares) * per_tolerance(problem))[
            :, rising
        ]
    else:
        gaps = correlations(problem.X, problem.dose, solution.weights) / correlation_scale(problem)
        gaps = gaps[rising]
    return replace(solution, info={**solution.info, "imbalance": float(np.abs(gaps).max())})


def _points(problem: bk.Problem, tol: Tolerance) -> dict[str, Floats]:
    """Tolerances from the largest that binds to the least feasible, denser near the least."""
    rising, strictest = _tolerances(problem, tol, -1.0) < 0, _tolerances(problem, tol, 0.0)
    least = 0.0
    if problem.dose is None and calibrate(problem, "linear", strictest) is None:
        least = rounded_up(max(shortfalls(problem, strictest, rising)[0].excess, 1e-6))
    span = max(_point(problem, UNBOUNDED, tol, np.inf).info["imbalance"] - least, 0.0)
    return {"tol": np.unique(least + span * np.linspace(0, 1, _POINTS) ** 2)[::-1]}
