"""The entry points: from a formula and a frame to `Weights`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

from numpy.typing import ArrayLike

from balancekit.api.arguments import (
    check_labels,
    check_steps,
    check_support,
    for_censoring,
    read_estimand,
    read_procedure,
)
from balancekit.api.imputing import fit_frames, read_imputing
from balancekit.api.weights import Weights, warned
from balancekit.contract.balancer import Balancer
from balancekit.contract.registry import configure
from balancekit.data.labels import Labels
from balancekit.data.population import Population
from balancekit.data.study import Study
from balancekit.design import Caller, read_sequence, read_study
from balancekit.design.frames import is_partitioned
from balancekit.fitting.crude import unweighted_fit
from balancekit.fitting.fit import fit
from balancekit.fitting.procedure import Procedure, method_of
from balancekit.fitting.products import fit_study
from balancekit.fitting.supplied import Unweighted, read_supplied
from balancekit.support.errors import BalanceError
from balancekit.support.progress import Show
lazy from balancekit.api.partitioned import balance_partitions

EstimandName = Literal["ATE", "ATT", "ATC", "ATO", "subset"]
Missing = Literal["auto", "indicator", "drop", "raise"]


def balance(
    formula: str,
    data: Any,
    method: str | Balancer | type[Any] = "svm",
    *,
    estimand: EstimandName | None = None,
    treated: object = None,
    outcome: str | tuple[str, str] | None = None,
    sample_weight: str | None = None,
    by: str | None = None,
    target: Any = None,
    censoring: str | None = None,
    censoring_method: str | Balancer | type[Any] | None = None,
    censoring_options: Mapping[str, Any] | None = None,
    missing: Missing | Literal["impute"] = "auto",
    imputations: int | None = None,
    auxiliary: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    seed: int = 0,
    progress: Show = "auto",
    select: str | Mapping[str, float] | None = None,
    **options: Any,
) -> Weights:
    """Weight the arms of a study so that their covariates agree.

    A treatment with more than 10 distinct numbers is a dose, which is made independent of them.
    Without a treatment, as in `"~ age + sex"`, one sample is weighted to its `target`.

    Args:
        formula: In R's notation, such as `"treat ~ age + poly(educ, 2) + race"`.
        data: A pandas, polars, Arrow or Dask frame, or a list of imputed ones. It is never changed.
        method: A name from `methods()`, or a balancer instance.
        estimand: `"ATE"`, `"ATT"`, `"ATC"`, `"ATO"` or `"subset"`; by default the method's first.
        treated: The treated level; with more than two arms, the focal one.
        outcome: Kept out of `.`, the default for `effect()`, and seen only by methods that
            declare that they tune on it. For `survival()`, a time and an event.
        sample_weight: The column of sampling weights.
        by: The column of strata to balance within.
        target: A frame of an outside population to weight toward, one row of its means, or its
            `Margins`.
        censoring: A formula for loss to follow-up, such as `"lost ~ age + treat"`. Those who stayed
            are weighted back to everyone, and the outcome may be missing for the others.
        censoring_method: The method for that; by default `method`, with its options.
        censoring_options: The options of that method.
        missing: For missing covariates: `"indicator"` fills them in, `"drop"` leaves their rows
            out and `"raise"` refuses them. `"auto"` fills them in where that can leave no bias to
            speak of, and otherwise refuses. `"impute"` is multiple imputation, which needs
            `outcome=` for any effect.
        imputations: How many to make; 20 by default.
        auxiliary: Further columns for the imputation model, such as other outcomes.
        labels: What tables and figures call the variables and their levels, as in
            `{"age": "Age, years", "sex[F]": "Female"}`.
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
    population = read_estimand(balancer, estimand, target is not None)
    procedure = read_procedure(balancer, seed, progress, select, labels, by)
    procedure, toward = for_censoring(procedure, censoring, censoring_method, censoring_options)
    imputing, caller = read_imputing(missing, imputations, auxiliary), Caller.capture()
    roles: dict[str, Any] = {"treated": treated, "outcome": outcome, "sample_weight": sample_weight}
    if is_partitioned(data):
        given = {
            "by=": by,
            "censoring=": censoring,
            "select=": select,
            'missing="impute"': imputing,
        }
        refused = {name: value is not None for name, value in given.items()}
        roles |= {"missing": missing, "caller": caller}
        return balance_partitions(formula, data, procedure, population, target, refused, **roles)
    roles |= {"by": by, "caller": caller}

    def read(frame: Any, dot: tuple[str, ...] | None = None) -> Study:
        study = read_study(
            formula,
            frame,
            **roles,
            target=target,
            missing="auto" if imputing else missing,
            estimand=population,
            dot=dot,
            censoring=censoring,
            censoring_estimand=toward,
        )
        if study.arms.dose is not None and estimand is None and target is None:
            study = replace(study, population=Population("ATE"))
        check_support(balancer, study)
        check_steps(procedure, study)
        if study.arms.dose is not None and by is not None:
            raise BalanceError(
                f"Weights within each level of {by!r} would leave the dose related to {by!r}. "
                f'Cross it with the covariates, as in "{study.arms.name} ~ {by} * (age + sex)".'
            )
        return study

    if imputing is not None:
        fitted = imputing.fit(formula, data, target, censoring, roles, read, procedure)
    elif isinstance(data, list | tuple):
        fitted = fit_frames(data, read, procedure)
    else:
        fitted = fit_study(read(data), procedure)
    for tradeoff in (part.tradeoff for part in fitted.parts if select and part.tradeoff):
        if isinstance(options.get(parameter := tradeoff.frontier.parameter), Real):
            raise BalanceError(f"select= and {parameter}= each choose a point. Leave one out.")
    check_labels(procedure.labels, fitted.study)
    return warned(fitted)


def balance_sequence(
    formulas: str | Sequence[str],
    data: Any,
    method: str | Balancer | type[Any] | None = None,
    *,
    id: str | None = None,
    time: str | None = None,
    stabilize: bool = True,
    censoring: str | Sequence[str | None] | None = None,
    censoring_method: str | Balancer | type[Any] | None = None,
    censoring_options: Mapping[str, Any] | None = None,
    treated: object = None,
    outcome: str | None = None,
    sample_weight: str | None = None,
    missing: Literal["auto", "indicator", "raise"] = "auto",
    labels: Mapping[str, str] | None = None,
    seed: int = 0,
    progress: Show = "auto",
    select: str | Mapping[str, float] | None = None,
    **options: Any,
) -> Weights:
    """Weight treatments over time, so that each is independent of the covariates before it.

    Args:
        formulas: For one row a unit, a formula for each time, in order. For one row a period, one
            formula, which may use `lag(x)`, `lag(x, 2)` and `cumsum(x)`. It is fitted in each
            period; or, if it uses the time, to all periods at once.
        data: As in `balance`. Its rows may come in any order.
        method: Fits each step. By default `"ipw"` with `model="glm"`, which is logistic, or for
            doses normal.
        id: For one row a period, the column that names the units.
        time: With `id`, the column of the periods.
        stabilize: Whether to multiply by each treatment's probability given the earlier ones.
        censoring: A formula for the loss to follow-up after each treatment. For one row a unit, a
            list with a formula or `None` for each time, or one formula for the last.
        censoring_method: As in `balance`.
        censoring_options: As in `balance`.
        treated: As in `balance`.
        outcome: Kept out of `.`, and the default for `effect()`.
        sample_weight: The column of sampling weights, one for each unit.
        missing: As in `balance`, but no row can be dropped.
        labels: As in `balance`.
        seed: As in `balance`.
        progress: As in `balance`.
        select: As in `balance`, for each treatment's step.
        **options: The method's own.

    Examples:
        >>> formulas = ["a1 ~ b + x1", "a2 ~ b + x2 + a1", "a3 ~ b + x3 + a2"]
        >>> fitted = bk.balance_sequence(formulas, bk.datasets.visits())
        >>> fitted.effect("y", contrast=((1, 1, 1), (0, 0, 0))).estimate < 0
        True
    """
    for name in options.keys() & {"estimand", "target", "by"}:
        raise BalanceError(
            f"A sequence's weights are for the whole sample, so {name}= does not apply. Put a "
            "grouping in the formulas, and compare its levels with subgroup= or regress()."
        )
    if not isinstance(stabilize, bool):
        raise BalanceError(f"stabilize= takes True or False, not {stabilize!r}.")
    if options.keys() & {"stabilise", "stabilised", "stabilized"}:
        raise BalanceError("That option is spelt stabilize=.")
    balancer = configure(method or "ipw", options if method else {"model": "glm"} | options)
    read_estimand(balancer, "ATE", False)
    procedure = read_procedure(balancer, seed, progress, select, labels)
    procedure, toward = for_censoring(procedure, censoring, censoring_method, censoring_options)
    study = read_sequence(
        formulas,
        data,
        id=id,
        time=time,
        censoring=censoring,
        stabilize=stabilize,
        treated=treated,
        outcome=outcome,
        sample_weight=sample_weight,
        missing=missing,
        censoring_estimand=toward,
        stratify=not getattr(balancer, "models_propensity", False),
        caller=Caller.capture(),
    )
    check_steps(procedure, study)
    check_labels(procedure.labels, study)
    return warned(fit_study(study, procedure))


def from_weights(
    formula: str,
    data: Any,
    weights: str | ArrayLike | None = None,
    *,
    sets: str | ArrayLike | None = None,
    estimand: EstimandName | None = None,
    treated: object = None,
    outcome: str | tuple[str, str] | None = None,
    sample_weight: str | None = None,
    target: Any = None,
    missing: Missing = "auto",
    labels: Mapping[str, str] | None = None,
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
        labels: As in `balance`.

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
        "unspecified" if unspecified else read_estimand(Unweighted(), estimand, target is not None)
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
    check_support(Unweighted(), study)
    check_labels(named := Labels.read(labels), study)
    if weights is None and sets is None:
        return Weights(unweighted_fit(study, named))
    supplied = read_supplied(study, weights, sets)
    return warned(fit(study, Procedure(supplied, method_of(supplied, "supplied"), labels=named)))
