"""The entry points: from a formula and a frame to `Weights`."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Literal

from numpy.typing import ArrayLike

from balancekit.api.weights import Weights, warned
from balancekit.contract.balancer import CAPABILITIES, ESTIMANDS, Balancer
from balancekit.contract.registry import configure, installed, supports
from balancekit.data.study import Study
from balancekit.design import Caller, read_study
from balancekit.fitting.fit import fit
from balancekit.fitting.procedure import Procedure, method_of
from balancekit.fitting.selection import Choice
from balancekit.fitting.supplied import Unweighted, read_supplied
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing, unknown
from balancekit.support.progress import Show

EstimandName = Literal["ATE", "ATT", "ATC", "ATO", "subset"]
Missing = Literal["auto", "indicator", "drop", "raise"]

_MOST_METHODS = 20  # in a message


def balance(
    formula: str,
    data: Any,
    method: str | Balancer | type[Any] = "svm",
    *,
    estimand: EstimandName | None = None,
    treated: object = None,
    outcome: str | None = None,
    sample_weight: str | None = None,
    by: str | None = None,
    target: Any = None,
    missing: Missing = "auto",
    seed: int = 0,
    progress: Show = "auto",
    select: str | Mapping[str, float] | None = None,
    **options: Any,
) -> Weights:
    """Weight the arms of a study so that their covariates agree.

    Args:
        formula: In R's notation, such as `"treat ~ age + poly(educ, 2) + race"`.
        data: A pandas, polars or Arrow frame. It is never changed.
        method: A name from `methods()`, or a balancer instance.
        estimand: `"ATE"`, `"ATT"`, `"ATC"`, `"ATO"` or `"subset"`; by default the method's first.
        treated: The treated level; with more than two arms, the focal one.
        outcome: Kept out of `.`, the default for `effect()`, and seen only by methods that
            declare that they tune on it.
        sample_weight: The column of sampling weights.
        by: The column of strata to balance within.
        target: A frame of an outside population to weight toward, or one row of its means.
        missing: For missing covariates: `"indicator"` fills them in, `"drop"` leaves their rows
            out and `"raise"` refuses them. `"auto"` fills them in where that can leave no bias to
            speak of, and otherwise refuses.
        seed: For methods that draw at random.
        progress: Whether long fits show a bar; by default in a terminal or notebook.
        select: A point of the frontier: a rule, or a mapping such as `{"max_smd": 0.05}`.
        **options: The method's own.

    Examples:
        >>> fitted = bk.balance("treat ~ x1 + poly(x2, 2)", data, "entropy", estimand="ATT")
        >>> fitted.estimand
        'ATT'
    """
    balancer = configure(method, options)
    population = _estimand(balancer, estimand, target is not None)
    if not isinstance(seed, Integral) or seed < 0:
        raise BalanceError(f"seed= takes a whole number that is not negative, not {seed!r}.")
    if progress not in (True, False, "auto"):
        raise unknown("progress setting", progress, (True, False, "auto"))
    choice = None
    if select is not None:
        choice = (
            Choice.read(None, select) if isinstance(select, Mapping) else Choice.read(select, {})
        )
    study = read_study(
        formula,
        data,
        treated=treated,
        outcome=outcome,
        sample_weight=sample_weight,
        by=by,
        target=target,
        missing=missing,
        estimand=population,
        caller=Caller.capture(),
    )
    _check_support(balancer, study)
    fitted = fit(study, Procedure(balancer, method_of(balancer), int(seed), progress, by, choice))
    for tradeoff in (part.tradeoff for part in fitted.parts if choice and part.tradeoff):
        if isinstance(options.get(parameter := tradeoff.frontier.parameter), Real):
            raise BalanceError(f"select= and {parameter}= each choose a point. Leave one out.")
    return warned(fitted)


def from_weights(
    formula: str,
    data: Any,
    weights: str | ArrayLike | None = None,
    *,
    sets: str | ArrayLike | None = None,
    estimand: EstimandName | None = None,
    treated: object = None,
    outcome: str | None = None,
    sample_weight: str | None = None,
    target: Any = None,
    missing: Missing = "auto",
) -> Weights:
    """Tables, effects and figures for weights made elsewhere, or without any, for the raw data.

    Args:
        formula: As in `balance`.
        data: As in `balance`.
        weights: A column's name, or one number for each row. They are final, like
            `Weights.weights`: sampling weights are included.
        sets: Likewise each row's matched set, under any labels, and missing where the weight is 0.
            A unit in several sets has a list of them. Without `weights`, the sets give them.
        estimand: The population that they were made for. Without it they name none.
        treated: As in `balance`.
        outcome: As in `balance`.
        sample_weight: As in `balance`.
        target: As in `balance`.
        missing: As in `balance`.

    Examples:
        >>> bk.from_weights("treat ~ . - y", data).estimand
        'crude'
        >>> bk.from_weights("treat ~ . - y", data, w.weights, estimand="ATT").method
        'supplied'
    """
    if weights is None and sets is not None and target is None:
        estimand = estimand or "subset"
    unspecified = weights is not None and estimand is None and target is None
    population = (
        "unspecified" if unspecified else _estimand(Unweighted(), estimand, target is not None)
    )
    study = read_study(
        formula,
        data,
        treated=treated,
        outcome=outcome,
        sample_weight=sample_weight,
        target=target,
        missing=missing,
        estimand=population,
        caller=Caller.capture(),
        reserved=[name for name in (weights, sets) if isinstance(name, str)],
        describe_only=True,
    )
    _check_support(Unweighted(), study)
    if weights is None and sets is None:
        return Weights(fit(study, Procedure(Unweighted(), method_of(Unweighted(), "unweighted"))))
    supplied = read_supplied(study, weights, sets)
    return warned(fit(study, Procedure(supplied, method_of(supplied, "supplied"))))


def _estimand(balancer: Balancer, asked: str | None, outside: bool) -> str:
    if outside:
        if asked is not None and str(asked).upper() not in ("ATE", "TARGET"):
            raise BalanceError(
                f"target= and estimand={asked!r} name two populations. Leave one of them out."
            )
        return "target"
    if asked is None:
        return balancer.estimands[0]
    estimand = {name.upper(): name for name in ESTIMANDS}.get(str(asked).upper())
    if estimand is None:
        raise unknown("estimand", asked, ESTIMANDS)
    if estimand not in balancer.estimands:
        able = [m.name for m in installed() if m.balancer and estimand in m.balancer.estimands]
        raise BalanceError(
            f"Method {balancer.name!r} cannot target the estimand {estimand!r}, only "
            f"{listing(balancer.estimands)}. Methods that can: {_names(able)}."
        )
    return estimand


def _names(methods: list[str]) -> str:
    return listing(sorted(methods), _MOST_METHODS)


def _check_support(balancer: Balancer, study: Study) -> None:
    estimand, arms = study.population.estimand, study.arms
    needs = {
        "sample_weight": study.sample_weight_name is not None,
        "multi_arm": len(arms) > 2,
        "target": estimand == "target",
        "margins": study.population.is_means,
    }
    for capability, needed in needs.items():
        if needed and capability not in supports(balancer):
            able = [m.name for m in installed() if capability in supports(m.balancer)]
            raise BalanceError(
                f"Method {balancer.name!r} does not support {CAPABILITIES[capability]} "
                f"({capability}). Methods that do: {_names(able)}."
            )
    if needs["multi_arm"] and (estimand == "ATC" or (estimand == "ATT" and arms.treated is None)):
        raise BalanceError(
            f"{arms.name!r} has the arms {listing(arms.labels)}. To weight toward one of "
            'them, pass estimand="ATT" and name it with treated=.'
        )
