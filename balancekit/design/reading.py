"""`read_study`: which rows take part, with their arms, sampling weights and design."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from balancekit.data.margins import Margins
from balancekit.data.population import OutsideTarget, Population, Restriction
from balancekit.data.study import Borrowed, Study
from balancekit.design.callers import Caller
from balancekit.design.categories import is_missing
from balancekit.design.evaluation import Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import Terms
from balancekit.design.frames import collected, lazy_names, snapshot
from balancekit.design.lookups import columns_read, find_expression
from balancekit.design.matrix import require_linear
from balancekit.design.missing import (
    check_policy,
    incomplete_rows,
    require_negligible,
    require_some_complete,
)
from balancekit.design.outcomes import read_outcome
from balancekit.design.published import Figures, require_determined, require_usable
from balancekit.design.recipe import Recipe
from balancekit.design.request import Request, constant_notes, require_text
from balancekit.design.sampling import averaging_one, read_sampling_weights
from balancekit.design.steps import with_censoring
from balancekit.design.suspects import value_warnings, warn_if_shifted
from balancekit.design.table import Table
from balancekit.design.treatment import exposure_of, read_treatment
from balancekit.support.arrays import Bools, Floats
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import tally

INCOMPLETE = "missing covariates"


def read_study(
    formula: str,
    data: Any,
    *,
    treated: object = None,
    outcome: str | Sequence[str] | None = None,
    sample_weight: str | None = None,
    by: str | None = None,
    target: Any = None,
    missing: str = "auto",
    estimand: str = "ATE",
    caller: Caller,
    reserved: Sequence[str] = (),
    describe_only: bool = False,
    dot: tuple[str, ...] | None = None,
    restrictions: Sequence[Iterable[Any]] = (),
    censoring: str | None = None,
    censoring_estimand: str = "ATT",
) -> Study:
    """Read the arguments of `balance`.

    With `describe_only`, no weights are fitted to the design, so missing values are always filled.
    `dot` repeats an earlier reading of the formula's `.`, whatever columns the data has now.
    """
    require_text(formula)
    check_policy(missing)
    margins, target = (target, None) if isinstance(target, Margins) else (None, target)

    def requested(scope: Scope) -> Request:
        roles: dict[str, Any] = {"outcome": outcome, "sample_weight": sample_weight, "by": by}
        roles |= {"margins": margins, "censoring": censoring, "reserved": reserved, "dot": dot}
        return Request.read(formula, scope, **roles)

    if (names := lazy_names(data)) is not None:
        asked = requested(Scope.learning(Table.of(names), caller))
        read_now = {name for each in asked.terms.factors for name in each.names}
        data = collected(data, {*read_now, *asked.set_aside})
    frame = snapshot(data, "data=")
    warn_if_shifted(frame)
    table = Table.of(frame)
    outside = None if target is None else _Side.of_target(table, target, sample_weight)
    request = requested(left_scope := Scope.learning(table, caller))
    name, left = request.treatment, request.left
    treatment = None if left is None else read_treatment(left, left_scope)
    has_treatment = table.rows >= 0 if treatment is None else ~is_missing(treatment)
    if not has_treatment.any():
        raise BalanceError(f"The treatment {name!r} is missing in every row.")
    own = _Side.of(table, sample_weight, has_treatment)
    restricted = tuple(map(Restriction._make, restrictions))
    for restriction in restricted:
        own.leave_out(np.isin(own.table.rows, restriction.rows), restriction.reason)

    factors = _complete_factors(request.terms, caller, own, outside, missing)
    request.require_treatment_apart(factors)
    arms = exposure_of(treatment, own.table.rows, name, treated)
    recipe, design = Recipe.learn(factors)
    on_target = recipe.evaluate(outside.table, is_target=True) if outside else None
    population = Population.of(estimand, arms, _target(own, outside, by) if outside else None)
    design = replace(design, outside=recipe.apply(on_target) if on_target else None)
    if margins is not None:
        require_usable(factors, by)
        figures = Figures(margins, own.table, own.sample_weight)
        if further := figures.completion(design):
            request = request.completed(further)
            factors = Factors.learn(request.terms, Scope.learning(own.table, caller))
            design = Recipe.learn(factors)[1]
        require_determined(design := figures.on(design))
        population = Population.of(estimand, arms, figures.target())
    elif population.is_means:
        require_linear(design)
    if missing == "auto" and not describe_only:
        require_negligible(factors, arms, None if population.is_means else on_target, by)

    scope = factors.scope
    read, recoded = columns_read(factors, on_target), left_scope.recoded | scope.recoded
    typed, notes = request.remarks(factors, design, margins)
    warnings = [*request.terms.warnings, *value_warnings(left_scope.read | read, recoded), *typed]
    if outside and (lost := outside.left_out.get(INCOMPLETE)):
        warnings.append(f"{lost:,} rows of the target are left out for missing covariates.")
    if message := " ".join([*left_out_warning(own.left_out, len(frame)), *warnings]):
        warn(message)
    constants = left_scope.learned.constants | scope.learned.constants
    notes += [*factors.notes(), *constant_notes(constants)]
    for_outcome = left_scope.borrowed(
        find_expression(each, table.data) for each in request.outcomes
    )
    functions = scope.borrowed([*filter(None, [left]), *factors.values]).functions
    study = Study(
        formula=request.formula,
        frame=frame,
        rows=own.table.rows,
        design=design,
        arms=arms,
        population=population,
        sample_weight=own.sample_weight,
        sample_weight_name=sample_weight,
        outcome=request.outcome,
        follow_up=request.follow_up,
        missing=missing,
        dot=request.dot if request.terms.has_dot else (),
        borrowed=Borrowed(constants, {**functions, **for_outcome.functions}),
        left_out=own.left_out,
        notes=(*warnings, *notes),
        restrictions=restricted,
    )
    if request.outcome is not None and (for_outcome.constants or for_outcome.functions):
        study = replace(study, computed_outcome=read_outcome(study, request.outcome, caller))
    return (
        study if censoring is None else with_censoring(study, censoring, censoring_estimand, caller)
    )


@dataclass(eq=False)
class _Side:
    """The rows of the data, or of an outside target, that still take part."""

    table: Table
    weights: Floats | None
    """The sampling weight of every row of the frame, if there are any."""
    left_out: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, sample_weight: str | None, has_treatment: Bools) -> Self:
        weights = read_sampling_weights(table.data, sample_weight, has_treatment)
        side = cls(table, None if sample_weight is None else weights)
        side.leave_out(~has_treatment, "missing treatment")
        if sample_weight is not None:
            side.leave_out(weights[side.table.rows] == 0, "zero sampling weight")
        return side

    @classmethod
    def of_target(cls, data: Table, target: Any, sample_weight: str | None) -> Self:
        table = Table.following(data.coding, snapshot(target, "target="), "target")
        weighted = isinstance(sample_weight, str) and sample_weight in table.data.names
        return cls.of(table, sample_weight if weighted else None, table.rows >= 0)

    def leave_out(self, rows: Bools, reason: str) -> None:
        if count := int(np.count_nonzero(rows)):
            self.table = self.table.take(~rows)
            self.left_out[reason] = self.left_out.get(reason, 0) + count

    @property
    def sample_weight(self) -> Floats:
        rows = self.table.rows
        return np.ones(len(rows)) if self.weights is None else averaging_one(self.weights[rows])


def _complete_factors(
    terms: Terms, caller: Caller, own: _Side, outside: _Side | None, missing: str
) -> Factors:
    """The factors on the fitted rows, once each side has lost the rows that `missing` rules out."""

    def learn() -> Factors:
        return Factors.learn(
            terms, Scope.learning(own.table, caller, outside.table if outside else None)
        )

    factors = learn()
    if missing not in ("drop", "raise"):
        return factors
    sides = {own: factors}
    if outside is not None:
        scope = Scope(outside.table, factors.scope.learned, outside.table)
        sides[outside] = Factors.follow(terms, factors.values, scope)
    for side, found in sides.items():
        require_some_complete(found, incomplete := incomplete_rows(found, missing))
        side.leave_out(incomplete, INCOMPLETE)
    return learn() if any(found.missing for found in sides.values()) else factors


def _target(own: _Side, outside: _Side, by: str | None) -> OutsideTarget:
    """The outside target. A single row, or one in each stratum, is taken as published means."""
    table = outside.table
    is_means = len(table.data.frame) == 1
    if by is not None:
        levels = own.table.category(by).covariate(by).levels or ()
        strata = table.code_levels(table.category(by), levels, by)
        is_means |= len(np.unique(strata.values)) == len(table.data.frame)
    return OutsideTarget(table.data.frame, table.rows, outside.sample_weight, is_means)


def left_out_warning(left_out: Mapping[str, int], rows: int) -> list[str]:
    """A sampling weight of zero is the user's own way to leave a row out, and needs no warning."""
    lost = {reason: count for reason, count in left_out.items() if reason.startswith("missing")}
    total = sum(lost.values())
    return [f"Left out with weight 0: {total:,} of {rows:,} rows, for {tally(lost)}."] * bool(lost)
