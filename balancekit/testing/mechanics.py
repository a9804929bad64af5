"""Checks that a balancer keeps the contract, however well it balances."""

import inspect
import pickle
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from balancekit.api.balancing import balance
from balancekit.api.weights import Weights, fit_of
from balancekit.contract.problem import Problem
from balancekit.contract.registry import options_of, supports
from balancekit.data.equations import Equations
from balancekit.design import Caller, read_study
from balancekit.fitting.checks import run
from balancekit.testing.subject import FORMULA, Subject, require, study, unwarned

# Weights average 1. This leaves room for an iterative solver's stopping rule.
_SAME = 1e-3


def declarations(subject: Subject) -> None:
    cls: Any = type(subject.balancer)
    require(cls.__dataclass_params__.frozen, "Declare it with @dataclass(frozen=True).")
    require(
        cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("),
        "Give it a docstring: bk.methods() shows its first line.",
    )
    taken = options_of(subject.balancer).keys() & inspect.signature(balance).parameters
    require(not taken, f"balance() keeps {sorted(taken)} for itself. Rename these options.")


def valid_weights(subject: Subject, estimand: str) -> None:
    """The core checks what is returned, here also with a constant and a collinear column."""
    subject.shared(estimand)
    data = study().assign(one=1.0, both=lambda data: data["x1"] + data["x2"])
    subject.fit(data, f"{FORMULA} + one + both", estimand=estimand)


def repeatable(subject: Subject) -> None:
    advice = "Draw from problem.rng only, and keep no state between fits."
    again = subject.fit(study()).weights
    _require_same(subject.shared().weights, again, 1e-10, "A second fit", advice)


def input_untouched(subject: Subject) -> None:
    data = study()
    options = deepcopy(options_of(subject.balancer))
    problem = Problem(
        read_study(FORMULA, data, estimand=subject.balancer.estimands[0], caller=Caller())
    )
    before = deepcopy(_arrays(problem))
    run(subject.balancer, problem)
    for name, values in _arrays(problem).items():
        require(np.array_equal(values, before[name]), f"It changed problem.{name}. Copy it first.")
    for name, value in options_of(subject.balancer).items():
        kept = _state(value) == _state(options[name])
        require(kept, f"It changed its own option {name}. Copy it first.")


def _state(option: object) -> str:
    """A text that changes if the option does, as when an estimator is fitted in place."""
    return repr(sorted(vars(option)) if hasattr(option, "__dict__") else option)


def _arrays(problem: Problem) -> dict[str, Any]:
    views = ("X", "full_rank", "arm", "target", "sample_weight", "smd_scale", "center", "scale")
    covariates = {f"covariates[{j}]": c.values for j, c in enumerate(problem.covariates)}
    return {name: getattr(problem, name) for name in views} | covariates


def row_order(subject: Subject, estimand: str) -> None:
    resorted = _resorted(subject, estimand).weights.sort_index()
    advice = "Break ties, split and subsample in problem.order."
    _require_same(subject.shared(estimand).weights, resorted, _SAME, "Sorting the rows", advice)


def _resorted(subject: Subject, estimand: str) -> Weights:
    return subject.fit(study().sort_values("y"), estimand=estimand)


def column_order_and_scale(subject: Subject) -> None:
    data = study().assign(x1=lambda data: 1000 * data["x1"] + 50)
    changed = subject.fit(data, "treat ~ group + flag + x3 + x2 + x1").weights
    what, advice = "Reordering and rescaling the terms", "Treat the columns of problem.X alike."
    _require_same(subject.shared().weights, changed, _SAME, what, advice)


def identical_rows(subject: Subject) -> str | None:
    data = study(200)
    fitted = subject.fit(pd.concat([data, data]))
    weights = fitted.weights.to_numpy()
    if np.isin(weights, (0.0, 1.0)).all() or fit_of(fitted).sample.paired is not None:
        return "it selects units, and may draw among identical ones"
    what, advice = "Taking a row's identical twin", "problem.duplicates marks such rows."
    _require_same(weights[:200], weights[200:], _SAME, what, advice)
    return None


def picklable(subject: Subject, estimand: str) -> None:
    fitted = subject.shared(estimand)
    try:
        restored: Weights = pickle.loads(pickle.dumps(fitted))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise AssertionError(
            f"The result does not pickle: {error}. Use functools.partial or bound methods in place "
            "of closures, and define the class at the top level."
        ) from error
    _require_same(fitted.weights, restored.weights, 0.0, "Pickling", "")


def frontier(subject: Subject) -> str | None:
    """The frontier runs from the largest sample to the best balance, also after pickling."""
    fitted = subject.shared()
    if (table := fitted.frontier) is None:
        return "it has no frontier"
    first, last = table.iloc[0], table.iloc[-1]
    require(
        last["imbalance"] <= first["imbalance"] + 1e-9,
        "List the frontier's points from the largest sample to the best balance.",
    )
    with unwarned():
        largest = pickle.loads(pickle.dumps(fitted)).select("largest")
    require(
        np.isclose(largest.ess.sum(), first["ess"], rtol=_SAME),
        f"The table's first point has an ESS of {first['ess']:.1f}, and its weights of "
        f"{largest.ess.sum():.1f}.",
    )
    return None


def equations(subject: Subject, estimand: str) -> str | None:
    """The equations hold, determine the coefficients and give the weights, in every setting."""
    if not fit_of(subject.shared(estimand)).parts[0].outline.parameters:
        return "it gives no estimating equations"
    for setting in _settings(subject, estimand):
        [part] = fit_of(subject.shared(estimand, setting)).parts
        if (given := part.solution.equations) is None:
            continue
        _require_solved(given, setting)
        implied = given.weights(given.design @ given.coefficients)
        for rows in part.study.arms.rows:
            one, other = implied[rows], part.solution.weights[rows]
            what = f"Computing the weights from the equations ({setting})"
            _require_same(one / one.mean(), other / other.mean(), 1e-6, what, "")
    return None


def rule(subject: Subject, estimand: str) -> str | None:
    """The rule reproduces the weights of some fitted rows, in every supported setting."""
    if fit_of(subject.shared(estimand)).parts[0].solution.rule is None:
        return "it gives no rule for new rows"
    for setting in _settings(subject, estimand):
        fitted = subject.shared(estimand, setting)
        if fit_of(fitted).parts[0].solution.rule is not None:
            some = fit_of(fitted).study.frame.iloc[::-3]
            what, advice = f"Predicting ({setting})", "Weight each row by its own values alone."
            _require_same(fitted.predict(some), fitted.weights.iloc[::-3], 1e-6, what, advice)
    return None


def matched_sets(subject: Subject, estimand: str) -> str | None:
    """The weights follow the sets, and the order of the rows does not decide who is with whom.

    The core itself checks that each set holds every arm, and that just the weighted rows have one.
    """
    fitted = subject.shared(estimand)
    if (sets := fit_of(fitted).sample.matched_sets) is None:
        return "it gives no matched sets"
    if sets.kind != "reused":
        totals = sets.members.totals(sets.arms, fit_of(fitted).sample.shares)
        require(
            np.allclose(totals, totals[:, :1], rtol=_SAME),
            "A set must have the same share of each arm's weight, as from weights_of_sets().",
        )
    resorted = _resorted(subject, estimand)
    require(
        _members(fitted) == _members(resorted),
        "Sorting the rows changed who is matched with whom. Break ties in problem.order.",
    )
    return None


def _members(fitted: Weights) -> set[frozenset[object]]:
    """Each set, as the index labels of its rows."""
    sets = fitted.to_frame()["pair"].explode().dropna()
    return {frozenset(labels) for labels in sets.groupby(sets).groups.values()}


def _settings(subject: Subject, estimand: str) -> list[str]:
    applies = {
        "sample_weight": True,
        "multi_arm": estimand != "ATC",
        "target": estimand == subject.balancer.estimands[0],
        "dose": estimand == subject.balancer.estimands[0],
    }
    declared = [setting for setting in supports(subject.balancer) if applies.get(setting)]
    if "multi_arm" in declared and subject.refuses_many_arms(estimand):
        declared.remove("multi_arm")
    return ["plain", *declared]


def _require_solved(given: Equations, setting: str) -> None:
    design, index = np.asarray(given.design), given.design @ given.coefficients
    residuals = given.residuals(index)
    require(residuals.shape == index.shape, "The residuals must have the shape of the index.")
    q, m = given.coefficients.shape
    used = np.arange(q)[:, None] < np.array(given.widths or [q] * m)
    totals, sizes = design.T @ residuals * used, np.abs(design).T @ np.abs(residuals)
    if given.goals is not None:
        totals[: given.goals.shape[1], 0] -= given.goals.sum(axis=0)
    require(
        (np.abs(totals) <= 1e-5 * sizes).all(),
        f"The coefficients do not solve the equations ({setting}): design.T @ residuals reaches "
        f"{np.abs(totals).max():.2g}.",
    )
    moved = index.copy()
    moved[::2] += 0.01
    for function in (given.residuals, given.weights):
        require(
            np.allclose(function(moved)[1::2], function(index)[1::2], rtol=1e-9, atol=0),
            "Row i of the residuals and of the weights must depend on row i of the index alone.",
        )
    rates = [
        (
            design.T
            @ (given.residuals(index + 1e-6 * np.outer(design[:, j], np.eye(m)[k])) - residuals)
        )[used]
        for j, k in zip(*used.nonzero(), strict=True)
    ]
    require(
        np.linalg.matrix_rank(np.array(rates), rtol=1e-5) == len(rates),
        f"The equations ({setting}) do not determine the coefficients: their Jacobian is singular.",
    )


def _require_same(one: ArrayLike, other: ArrayLike, within: float, what: str, advice: str) -> None:
    change = np.abs(np.asarray(one) - np.asarray(other)).max()
    require(change <= within, f"{what} changed a weight by {change:.2g}. {advice}".strip())
