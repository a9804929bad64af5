"""Deliberately broken balancers: each check of the kit can fail."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pytest

import balancekit as bk
from balancekit.data.population import Population
from balancekit.numerics import weights_of_sets
from balancekit.testing import checks, conformance
from balancekit_moments import SBW, Entropy


@dataclass(frozen=True, kw_only=True)
class Broken:
    """Entropy balancing, with a fault."""

    name = "broken"
    estimands = ("ATE", "ATT", "ATC")
    supports = ("sample_weight", "multi_arm", "target", "outcome")

    fault: object
    memory: list = field(default_factory=list)

    def solve(self, problem):
        result = self.fault(problem, Entropy().solve(problem))
        if self.fault is remembers:
            self.memory.append(1)
        return result if isinstance(result, bk.Solution) else bk.Solution(result)


def sound(problem, solution):
    return solution


def remembers(problem, solution):
    return solution


def overwrites(problem, solution):
    problem.covariates[0].values[0] = 0.0
    return solution


def retargeted(problem, estimand):
    study = problem._study
    if study.population.outside:  # the target's rows stay, but are not aimed at
        problem = bk.Problem(study)
        vars(problem)["target"] = (problem.arm >= 0) / (problem.arm >= 0).sum()
        return problem
    return bk.Problem(replace(study, population=Population.of(estimand, study.arms, None)))


def aims_at(estimand, problem, solution):
    return Entropy().solve(retargeted(problem, estimand))


def two_arms_only(problem, solution):
    return np.where(problem.arm == 2, 1.0, solution.weights)


def with_equations(**changes):
    def fault(problem, solution):
        given = solution.equations
        changed = replace(given, **{name: change(given) for name, change in changes.items()})
        return replace(solution, equations=changed)

    return fault


def backward_frontier(problem, solution):
    solve = partial(sbw_at, problem)
    return replace(solution, frontier=bk.Frontier("tol", [0.0, 0.2], solve))


def sbw_at(problem, tol):
    return SBW(tol=tol).solve(problem).default()


def by_position(problem, solution):
    return solution.weights * np.linspace(1, 1.1, len(problem.X))


def sets_by_position(problem, solution):
    sets = np.arange(len(problem.X)) % 2
    return bk.Solution(weights_of_sets(sets, problem.arm, problem.sample_weight, None), pairs=sets)


FAULTS = [
    ("valid_weights-ATE", lambda p, s: s.weights - 1, "negative"),
    ("valid_weights-ATT", lambda p, s: s.weights * (p.arm == 0), "empty arm"),
    ("repeatable", lambda p, s: s.weights + np.random.default_rng().random(len(p.X)), "second fit"),
    ("input_untouched", overwrites, r"problem.covariates\[0\]"),
    ("input_untouched", remembers, "option memory"),
    ("row_order-ATE", by_position, "Sorting"),
    ("identical_rows", by_position, "twin"),
    ("column_order_and_scale", lambda p, s: s.weights + p.X[:, 0] ** 2, "Reordering"),
    ("balance_improved-ATE", lambda p, s: np.ones(len(p.X)), "must fall"),
    ("estimand_targeted-ATT", partial(aims_at, "ATE"), "nearer to the population of 'ATE'"),
    ("estimand_targeted-ATE", partial(aims_at, "ATC"), "nearer to the population of 'ATC'"),
    ("estimand_targeted-ATT", lambda p, s: s.weights * (9 + p.X[:, 2]), "itself the target"),
    ("sample_weight-ATE", lambda p, s: s.weights / p.sample_weight, "multiply by"),
    ("multi_arm-ATE", two_arms_only, "must fall"),
    ("multi_arm-ATE", partial(aims_at, "ATC"), "nearer to the population of 'arm 0'"),
    ("outside_target", partial(aims_at, "ATE"), "than to that of 'target'"),
    ("outcome", lambda p, s: s.weights * (20 + np.tanh(p.outcome)), "outcome's units"),
    ("equations-ATE", with_equations(coefficients=lambda e: 1.01 * e.coefficients), "not solve"),
    ("equations-ATE", with_equations(residuals=lambda e: np.zeros_like), "singular"),
    ("equations-ATE", with_equations(weights=lambda e: lambda i: e.weights(i) + 1), "from the eq"),
    (
        "equations-ATE",
        with_equations(weights=lambda e: lambda i: e.weights(i) / e.weights(i).sum()),
        "Row i",
    ),
    ("picklable-ATE", with_equations(weights=lambda e: lambda i: e.weights(i)), "not pickle"),
    ("rule-ATE", lambda p, s: replace(s, rule=lambda rows: rows.sample_weight), "does not give"),
    ("matched_sets-ATT", lambda p, s: replace(s, pairs=1 * (p.X[:, 0] > 0)), "same share"),
    ("matched_sets-ATE", sets_by_position, "Sorting the rows"),
    ("frontier", backward_frontier, "from the largest sample"),
]


@pytest.mark.parametrize(("check", "fault", "message"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_fault_fails_its_check(check, fault, message):
    checks(Broken(fault=sound))[check]()
    with pytest.raises((AssertionError, bk.PluginError), match=message):
        checks(Broken(fault=fault))[check]()


def test_every_check_has_a_fault():
    names = {name.partition("-")[0] for name in checks(Broken(fault=sound))}
    assert names == {"declarations", *(check.partition("-")[0] for check, _, _ in FAULTS)}


@dataclass(frozen=True, kw_only=True)
class Overlap(Entropy):
    """Overlap weights under the name of the ATE."""

    def solve(self, problem):
        from balancekit_ipw import IPW

        return IPW(model="glm").solve(retargeted(problem, "ATO"))


def test_overlap_weights_do_not_pass_for_the_ate():
    with pytest.raises(AssertionError, match="nearer to the population of 'ATO'"):
        checks(Overlap())["estimand_targeted-ATE"]()


@dataclass(frozen=True, kw_only=True)
class Uniform:
    """Leave every unit's weight as it is."""

    name = "uniform"
    estimands = ("ATE",)

    def solve(self, problem: bk.Problem) -> bk.Solution:
        return bk.Solution(np.ones(len(problem.X)))


test_uniform = conformance(
    Uniform(),
    expected_failures={"balance_improved": "it does nothing", "estimand_targeted-ATE": "nor this"},
)


def test_declarations_choose_the_checks():
    names = set(checks(Uniform()))
    assert {"row_order-ATE", "repeatable"} <= names
    assert not {"row_order-ATT", "sample_weight-ATE", "multi_arm-ATE", "outside_target"} & names


def test_poor_declarations_fail():
    @dataclass(frozen=True, kw_only=True)
    class Seeded(Uniform):
        """Its option could never be set through balance()."""

        seed: int = 0

    @dataclass(frozen=True, kw_only=True)
    class Undocumented(Uniform):
        pass

    for cls, message in ((Seeded, "seed"), (Undocumented, "docstring")):
        with pytest.raises(AssertionError, match=message):
            checks(cls)["declarations"]()


def test_a_misspelt_expected_failure_is_refused():
    with pytest.raises(bk.BalanceError, match="Did you mean 'row_order'"):
        conformance(Uniform(), expected_failures={"roworder": "no reason"})
