"""Calibration of arms or of a dose, or the error that says why there are no such weights."""

from functools import partial

import numpy as np

import balancekit as bk
from balancekit.numerics import Floats, extremes, wider
from balancekit.numerics.tilting import UNBOUNDED, Link
from balancekit_moments.calibration import Bounds, calibrate
from balancekit_moments.doses import decorrelate
from balancekit_moments.feasibility import refusal


def solved(
    problem: bk.Problem, method: str, link: Link, tolerances: Floats, bounds: Bounds
) -> bk.Solution:
    if problem.dose is None:
        return solved_arms(problem, method, link, tolerances, bounds).on(problem.block)
    if bounds != UNBOUNDED:
        raise bk.BalanceError("bounds= does not apply to a dose. Use trim() on the result.")
    return decorrelate(problem, link, tolerances)


def solved_arms(
    problem: bk.BlockProblem, method: str, link: Link, tolerances: Floats, bounds: Bounds
) -> bk.BlockSolution:
    if solution := calibrate(problem, link, tolerances, bounds):
        return solution
    if bounds == UNBOUNDED or not (free := calibrate(problem, link, tolerances)):
        raise refusal(problem, method, tolerances)
    factors = partial(_factors, free, problem.moving_arms, problem.arm_sizes)
    [low], [high] = problem.blocks.reduce(factors, wider)
    raise bk.BalanceError(
        f"No weights within bounds=({bounds[0]:g}, {bounds[1]:g}) reach the target. Without bounds "
        f"they run from {low:.3g} to {high:.3g}. Widen them, or allow some imbalance with "
        'method="sbw" and tol=.'
    )


def _factors(free: bk.BlockSolution, arms: list[int], sizes: Floats, block: bk.Block) -> Floats:
    """The least and the greatest factor by which a sampling weight is multiplied."""
    factors = free.on(block).weights / block.sample_weight * sizes[block.arm]
    return extremes(factors[np.isin(block.arm, arms), None])
