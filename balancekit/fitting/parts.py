"""One balancer on one stratum: its solution, and what it takes a solver to give."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from balancekit.contract.balancer import Frontier, NewRows, Solution
from balancekit.contract.problem import Problem
from balancekit.contract.registry import supports
from balancekit.data.columns import Rows
from balancekit.data.equations import Equations
from balancekit.data.sample import Stratum
from balancekit.data.study import Study
from balancekit.design import Caller, read_outcome
from balancekit.fitting.checks import checked, run
from balancekit.fitting.frontier import Tradeoff
from balancekit.fitting.procedure import Procedure
from balancekit.fitting.selection import Choice, choose
from balancekit.support.arrays import Floats, read_only
from balancekit.support.errors import BalanceError

# A refit has reproduced stored weights if none is further off than this share of their mean.
_REPRODUCED = 1e-6


class Outline(NamedTuple):
    """What a solution comes with. It is stored, so that no refit is needed to find out."""

    parameter: str | None = None
    """That of the frontier, if there is one."""
    searched_points: int = 0
    """The size of the frontier, if a rule went through it to choose these weights."""
    parameters: int = 0
    """The number of coefficients in each index of the estimating equations, if there are any."""


@dataclass(frozen=True, eq=False)
class Solved:
    """A solution with its equations and its rule, and the frontier that it lies on."""

    solution: Solution
    tradeoff: Tradeoff | None = None

    def outline(self, choice: Choice | None) -> Outline:
        equations, tradeoff = self.solution.equations, self.tradeoff
        parameters = equations.design.shape[1] if equations else 0
        if tradeoff is None:
            return Outline(parameters=parameters)
        parameter = tradeoff.frontier.parameter
        by_default = self.solution.frontier is None and tradeoff.frontier.default is None
        searched = by_default if choice is None else choice.key != parameter
        return Outline(parameter, len(tradeoff.table) if searched else 0, parameters)


@dataclass(frozen=True, eq=False)
class Deferred:
    """In place of `Solved`, for weights that were read from a file: it fits again on demand."""

    study: Study
    procedure: Procedure
    stored: Floats

    @cached_property
    def _solved(self) -> Solved:
        return solve(self.study, self.procedure)

    @property
    def tradeoff(self) -> Tradeoff | None:
        return self._solved.tradeoff

    @cached_property
    def solution(self) -> Solution:
        """Its equations and its rule are of use only if it has the stored weights."""
        solution, arm = self._solved.solution, self.study.standardised.arm
        # Each arm's scale is free, and need not be the same in every release.
        own = slice(len(self.study.rows))
        factors = np.bincount(arm[own], self.stored[own]) / np.bincount(
            arm[own], solution.weights[own]
        )
        rule = solution.rule and partial(_rescaled, solution.rule, factors)
        solution = replace(solution, weights=solution.weights * factors[arm], rule=rule)
        if np.abs(solution.weights - self.stored).max() > _REPRODUCED * self.stored.mean():
            raise BalanceError(
                f"This needs the fitted model, and fitting {self.procedure.method.name!r} again "
                "does not give the stored weights, as when the method or a library has changed. "
                'The weights still hold: use se="linearized" for effects, or balance again.'
            )
        return solution


@dataclass(frozen=True, eq=False)
class Part:
    """One stratum's solution. A fit without strata has a single part, of all rows."""

    label: str | None
    rows: Rows
    study: Study
    """Of these rows alone."""
    solution: Solution
    """Its weights and facts. Equations, a rule and coefficients are read from `source`."""
    outline: Outline
    source: Solved | Deferred

    @classmethod
    def of(
        cls, label: str | None, rows: Rows, study: Study, solved: Solved, choice: Choice | None
    ) -> Self:
        return cls(label, rows, study, solved.solution, solved.outline(choice), solved)

    @property
    def weights(self) -> Floats:
        """On the solver's scale, over the stratum's own rows."""
        return self.solution.weights[: len(self.rows.own)]

    @property
    def tradeoff(self) -> Tradeoff | None:
        return self.source.tradeoff if self.outline.parameter else None

    def select(self, choice: Choice) -> Self:
        """At another point of its frontier, if it has one."""
        if (tradeoff := self.tradeoff) is None:
            return self
        solved = Solved(choose(tradeoff, choice), tradeoff)
        return replace(
            self, solution=solved.solution, outline=solved.outline(choice), source=solved
        )

    def stratum(self) -> Stratum:
        own, parameters = self.solution, self.outline.parameters
        equations = self.equations if parameters else None
        facts = own.info, own.notes, own.concerns
        return Stratum(self.label, self.rows, self.study, *facts, parameters, equations)

    def equations(self) -> Equations:
        equations = self.source.solution.equations
        assert equations is not None
        return equations


def tuning_outcome(study: Study, procedure: Procedure) -> Study:
    """The study with its outcome read, if the method tunes on it, so that strata read it alike."""
    if study.outcome is None or "outcome" not in supports(procedure.balancer):
        return study
    return replace(study, computed_outcome=read_outcome(study, study.outcome, Caller()))


def problem_of(study: Study, procedure: Procedure) -> Problem:
    outcome = None
    if study.outcome is not None and "outcome" in supports(procedure.balancer):
        values, target = (
            read_outcome(study, study.outcome, Caller()).values,
            study.population.outside,
        )
        outcome = read_only(np.append(values, np.full(len(target.rows) if target else 0, np.nan)))
    return Problem(study, procedure.seed, outcome, procedure.progress)


def solve(study: Study, procedure: Procedure) -> Solved:
    """Run the balancer, and take the point of its frontier that the procedure asks for."""
    if not study.standardised.columns:
        return Solved(_uniform(study))
    balancer, choice, problem = procedure.balancer, procedure.choice, problem_of(study, procedure)
    result = run(balancer, problem)
    frontier = result if isinstance(result, Frontier) else result.frontier
    tradeoff = Tradeoff(balancer, study, problem, frontier) if frontier else None
    if choice is None and isinstance(result, Solution):
        return Solved(result, tradeoff)
    if tradeoff is None:
        raise procedure.no_frontier()
    if choice is None and tradeoff.frontier.default:
        return Solved(checked(tradeoff.frontier.default(), balancer, problem), tradeoff)
    return Solved(choose(tradeoff, choice or Choice("elbow")), tradeoff)


def _uniform(study: Study) -> Solution:
    """For a stratum in which no covariate varies, on the scale of overlap weights."""
    codes, standardised = study.arms.codes, study.standardised
    sizes = np.bincount(codes, study.sample_weight)
    by_arm = 1 / (sizes * np.reciprocal(sizes).sum())
    weights = np.zeros(len(standardised.arm))
    weights[: len(codes)] = study.sample_weight * by_arm[codes]
    note = "No covariate varies, so every unit was kept without running the method."
    return Solution(weights, notes=[note], rule=partial(_by_arm, by_arm))


def _by_arm(factors: Floats, rows: NewRows) -> Floats:
    return np.asarray(rows.sample_weight * factors[rows.arm])


def _rescaled(rule: Callable[[NewRows], Floats], factors: Floats, rows: NewRows) -> Floats:
    return np.asarray(rule(rows) * factors[rows.arm])
