"""The classical methods that balance means: entropy balancing, CBPS and stable weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

import balancekit as bk
from balancekit.numerics.tilting import UNBOUNDED
from balancekit.numerics.tolerances import Tolerance, check_tolerance, column_tolerances
from balancekit_moments import description
from balancekit_moments.calibration import read_bounds
from balancekit_moments.feasibility import refusal
from balancekit_moments.propensity import fit_logit, with_propensity
from balancekit_moments.solving import solved, solved_arms
from balancekit_moments.stable import frontier

_ESTIMANDS = ("ATE", "ATT", "ATC")
_SUPPORTS = ("sample_weight", "multi_arm", "target", "margins", "one_sample", "partitions")


@dataclass(frozen=True, kw_only=True)
class Entropy:
    """Entropy balancing: the weights nearest to uniform that give each arm the target's means.

    For one sample, that is raking.

    Args:
        bounds: The least and the greatest factor of a weight, where a unit's sampling weight, or
            else the average weight, is 1.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "entropy")
        >>> float(fit.balance_table()["smd_target"].max().round(6))
        0.0
    """

    name = "entropy"
    estimands = _ESTIMANDS
    supports = (*_SUPPORTS, "dose")
    citation = description.HAINMUELLER

    bounds: Sequence[float | None] | None = None

    def __post_init__(self) -> None:
        read_bounds(self.bounds)

    def solve(self, problem: bk.Problem) -> bk.Solution:
        exact = np.zeros(len(problem.columns))
        return solved(problem, self.name, "exponential", exact, read_bounds(self.bounds))

    def solve_blocks(self, problem: bk.BlockProblem) -> bk.BlockSolution:
        exact = np.zeros(len(problem.columns))
        return solved_arms(problem, self.name, "exponential", exact, read_bounds(self.bounds))

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_entropy(fitted, read_bounds(self.bounds))


@dataclass(frozen=True, kw_only=True)
class CBPS:
    """The covariate balancing propensity score: a logit fitted so that the arms' means agree.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "cbps")
        >>> float(fit.balance_table()["smd"].abs().max().round(6))
        0.0
    """

    name = "cbps"
    estimands = _ESTIMANDS
    supports = _SUPPORTS
    models_propensity = True
    citation = description.IMAI_RATKOVIC

    def solve(self, problem: bk.Problem) -> bk.Solution:
        return self.solve_blocks(problem).on(problem.block)

    def solve_blocks(self, problem: bk.BlockProblem) -> bk.BlockSolution:
        exact = np.zeros(len(problem.columns))
        if problem.estimand != "ATE":
            # Toward one arm or an outside target, the weights are those of entropy balancing.
            found = solved_arms(problem, self.name, "exponential", exact, UNBOUNDED)
            return with_propensity(problem, found)
        if (solution := fit_logit(problem)) is None:
            raise refusal(problem, self.name, exact)
        return solution

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_cbps(fitted)


@dataclass(frozen=True, kw_only=True)
class SBW:
    """Stable balancing weights: the least variable ones that keep every |SMD| within `tol`.

    Args:
        tol: One number, or a mapping from covariates, terms or rows of the balance table. The rest
            get the entry `"."`, or else 0. For a dose, it bounds each |correlation|.
        bounds: The least and the greatest factor of a weight, where a unit's sampling weight, or
            else the average weight, is 1.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "sbw", estimand="ATT", tol=0.05)
        >>> float(fit.balance_table()["smd"].abs().max().round(6))
        0.05
    """

    name = "sbw"
    estimands = _ESTIMANDS
    supports = (*_SUPPORTS, "dose")
    citation = description.ZUBIZARRETA

    tol: Tolerance = 0.0
    bounds: Sequence[float | None] | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.tol)
        read_bounds(self.bounds)

    def solve(self, problem: bk.Problem) -> bk.Frontier:
        return frontier(problem, self.tol, read_bounds(self.bounds))

    def solve_blocks(self, problem: bk.BlockProblem) -> bk.BlockSolution:
        tolerances = column_tolerances(problem, self.tol, 0.0)
        found = solved_arms(problem, self.name, "linear", tolerances, read_bounds(self.bounds))
        return replace(found, info={"tol": self.tol, **found.info})

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_sbw(fitted, fitted.info["tol"], read_bounds(self.bounds))


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [Entropy, CBPS, SBW]
