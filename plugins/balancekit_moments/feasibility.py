"""The smallest feasible tolerance, and the error for when balance is infeasible."""

import math
from typing import NamedTuple

import numpy as np
lazy import highspy

import balancekit as bk
from balancekit.numerics import Bools, Floats, require_square
from balancekit.numerics.rows import target_of
from balancekit.numerics.tolerances import missing_values_advice
from balancekit.support import listing
from balancekit_moments.absent_levels import absent_levels
from balancekit_moments.calibration import per_tolerance
lazy from balancekit.numerics.highs import solver

_NEGLIGIBLE = 1e-7
_MANY_COLUMNS = 500  # beyond which the search for the smallest tolerance can take minutes


class Shortfall(NamedTuple):
    excess: float
    """The least amount by which the tolerances must rise."""
    arm: int
    blame: Floats
    """Positive for the columns that prevent balance."""


def shortfalls(problem: bk.Problem, tolerances: Floats, rising: Bools) -> list[Shortfall]:
    """For each moving arm, the worst first. Only the tolerances that are `rising` may rise."""
    held, found = np.isfinite(tolerances), []
    X = problem.X[:, held]
    goal, units = target_of(problem) @ X, per_tolerance(problem)[held]
    for arm in problem.moving_arms:
        gaps, blame = (X[problem.arm_rows[arm]] - goal) * units, np.zeros(len(held))
        excess, blame[held] = _least_excess(problem, gaps, tolerances[held], rising[held])
        # The duals show the worst obstacle only. Rank first any column that fails alone.
        beyond = np.maximum(gaps.min(axis=0), -gaps.max(axis=0)) - tolerances[held]
        blame[held] += np.where(beyond > _NEGLIGIBLE, 1 + beyond, 0.0)
        found.append(Shortfall(excess, arm, blame))
    return sorted(found, key=lambda shortfall: -shortfall.excess)


def _least_excess(
    problem: bk.Problem, gaps: Floats, tolerances: Floats, rising: Bools
) -> tuple[float, Floats]:
    """Minimise t, where some mean of the rows of `gaps` is within `tolerances + t * rising` of 0.

    The optimum uses about one row for each column, so rows are added by column generation.
    """
    require_square(width := len(tolerances), 12)
    highs = solver(presolve="off", simplex_strategy=4)  # primal: new columns keep it feasible

    def add(columns: Floats, cost: float, low: Floats, high: Floats) -> None:
        which, row = np.nonzero(columns)
        starts = np.searchsorted(which, np.arange(len(columns))).astype(np.int32)
        entries = (len(row), starts, row.astype(np.int32), columns[which, row])
        highs.addCols(len(columns), np.full(len(columns), cost), low, high, *entries)

    # Rows: mean - gap = 0, gap - t <= tolerance, -gap - t <= tolerance, and the weights sum to 1.
    low = np.concatenate([np.zeros(width), np.full(2 * width, -np.inf), [1.0]])
    high = np.concatenate([np.zeros(width), tolerances, tolerances, [1.0]])
    none = np.zeros(0, dtype=np.int32)
    highs.addRows(len(low), low, high, 0, none, none, np.zeros(0))
    eye, free = np.eye(width), np.full(width, np.inf)
    add(np.hstack([-eye, eye, -eye, np.zeros((width, 1))]), 0.0, -free, free)
    for loosened, cost in ((rising, 1.0), (~rising, 1e6)):  # the costly one keeps it feasible
        column = np.concatenate([np.zeros(width), -1.0 * loosened, -1.0 * loosened, [0.0]])
        add(column[None], cost, np.zeros(1), free[:1])
    duals, absent = -gaps.mean(axis=0), np.ones(len(gaps), dtype=bool)
    entering = np.argsort(-(gaps @ duals))[: width + 10]
    with problem.progress("Finding the smallest tolerance") as bar:
        while count := len(entering):
            absent[entering] = False
            columns = np.hstack([gaps[entering], np.zeros((count, 2 * width)), np.ones((count, 1))])
            add(columns, 0.0, np.zeros(count), np.full(count, np.inf))
            highs.run()
            if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
                raise bk.BalanceError(
                    "Balance was not reached, and the covariates are too extreme to find out why. "
                    "Look for outliers and for terms that are almost collinear."
                )
            solution = highs.getSolution()
            duals, excess = np.array(solution.row_dual[:width]), solution.col_value[width]
            gain = gaps @ duals + solution.row_dual[-1]
            better = np.flatnonzero(absent & (gain > 1e-9))
            entering = better[np.argsort(-gain[better])[: width + 10]]
            bar.update()
    return excess, np.abs(duals) / max(np.abs(duals).sum(), 1.0)


def rounded_up(value: float) -> float:
    """To three digits, and far enough above that weights exist strictly within it."""
    step = 10.0 ** (math.floor(math.log10(value)) - 2)
    return float(f"{math.ceil(value * (1 + 1e-5) / step) * step:.3g}")


def refusal(problem: bk.BlockProblem, method: str, tolerances: Floats) -> bk.BalanceError:
    """Why no weights were found: the covariates at fault, and the tolerance that would do."""
    rows, columns, absent = problem.rows, len(problem.columns), absent_levels(problem, tolerances)
    if columns > max(rows, _MANY_COLUMNS) and not tolerances.any():
        return bk.BalanceError(
            f"Exact balance is impossible: there are {columns:,} columns and only {rows:,} rows. "
            'Drop terms, or use method="kom" or "svm", which balance as closely as the data allow.'
        )
    # The smallest tolerance needs every row at hand, with a column for each level.
    if not isinstance(problem, bk.Problem) or problem.scaling.is_level.any():
        why = absent or " The arms may barely overlap, or a covariate may have extreme outliers."
        return bk.BalanceError(
            f"Method {method!r} found no weights that reach the target.{why} To balance as closely "
            'as the data allow, use method="kom" with kernel="linear".'
        )
    found = shortfalls(problem, tolerances, np.ones(len(tolerances), dtype=bool))
    short = [shortfall for shortfall in found if shortfall.excess > _NEGLIGIBLE]
    if not short:
        return bk.BalanceError(
            f"Method {method!r} did not converge: the arms barely overlap, or a covariate has "
            'extreme outliers. Use method="sbw" with a wider tolerance, such as '
            f"tol={tolerances[np.isfinite(tolerances)].max() + 0.01:.3g}, or fewer terms."
        )
    goal = "the target" if problem.focal is None else f"arm {problem.arm_labels[problem.focal]!r}"
    causes = "; ".join(
        f"no weights bring arm {problem.arm_labels[arm]!r} to {goal} on {_names(problem, blame)}"
        for _, arm, blame in short
    )
    blamed = np.flatnonzero(np.max([shortfall.blame for shortfall in short], axis=0) > 1e-9)
    if np.ptp(np.minimum(tolerances, 1e300)) > 0:
        what = "Balance within these tolerances"
        remedy = (
            f"The smallest rise of every tolerance that would do is {rounded_up(short[0][0]):g}"
        )
    else:
        what = f"Balance within tol={tolerances[0]:g}" if tolerances[0] else "Exact balance"
        least = rounded_up(tolerances[0] + short[0].excess)
        remedy = f'The smallest tolerance that would do is tol={least:g}, with method="sbw"'
    return bk.BalanceError(
        f"{what} is impossible: {causes}. {remedy}. Or merge rare levels, drop terms, or choose "
        f"an estimand on which the arms overlap.{absent}{missing_values_advice(problem, blamed)}"
    )


def _names(problem: bk.Problem, blame: Floats) -> str:
    worst = np.argsort(-blame, kind="stable")[: np.count_nonzero(blame > 1e-9)]
    return listing(problem.columns[j].name for j in worst)
