"""From a formula and some records to the balancing problems of a schedule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Column, Covariate, Design, Rows
from balancekit.data.periods import FEWEST_UNITS, PERIOD, Periods, runs_of, tabulate
from balancekit.data.population import Population
from balancekit.data.schedule import LOST, STAYED, Schedule, Step
from balancekit.data.study import Study
from balancekit.design.callers import Caller
from balancekit.design.evaluation import Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import parse_terms, split_formula
from balancekit.design.missing import incomplete_rows, missing_counts, require_negligible
from balancekit.design.outcomes import outcome_on
from balancekit.design.recipe import Recipe
from balancekit.design.suspects import value_warnings
from balancekit.design.table import Table
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.coded import with_columns
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import counted

_PER_COLUMN = 3  # units in each arm, for a period to be fitted on its own


@dataclass(frozen=True, eq=False)
class StepReader:
    """What all the formulas of one schedule are read with."""

    table: Table
    dot: tuple[str, ...]
    missing: str
    caller: Caller

    def lost(self, formula: object, rows: Ints) -> Floats:
        """A censoring formula's left-hand side: 1 for lost, 0 for stayed, and NaN if missing."""
        if not isinstance(formula, str):
            raise BalanceError(
                f'censoring= takes a formula, such as "lost ~ age + treat", not {formula!r}.'
            )
        left = split_formula(formula)[0]
        found = outcome_on(replace(self.table, rows=rows), left, self.caller)
        if found.event is None:
            raise BalanceError(
                f"In censoring=, {left.text!r} must be 1 or yes for a unit that was lost, and 0 or "
                'no for one that stayed. For a missing outcome y, write "is.na(y) ~ ...".'
            )
        return found.values

    def study(
        self,
        formula: str,
        rows: Ints,
        arms: Arms,
        sample_weight: Floats,
        estimand: str,
        period: Ints | None = None,
    ) -> Study:
        """The study of these rows of the frame. In long data, `period` is each one's."""
        left, right = split_formula(formula)
        table = replace(self.table, rows=rows)
        own = left.variables(table.data.names)
        terms = parse_terms(right, tuple(name for name in self.dot if name not in own))
        factors = Factors.learn(terms, scope := Scope.learning(table, self.caller))
        if set(own) <= scope.read.keys():
            raise BalanceError(
                f"{left.text!r} is on both sides of {formula!r}. Take it off the right."
            )
        self._judge_missing(formula, factors, arms, period)
        design = Recipe.learn(factors)[1]
        if warnings := [*terms.warnings, *value_warnings(scope.read, scope.recoded)]:
            warn(" ".join(warnings))
        scope.check_names(left)
        return Study(
            formula=formula,
            frame=table.data.frame,
            rows=rows,
            design=design,
            arms=arms,
            population=Population(estimand, LOST if estimand == "ATT" else None),
            sample_weight=sample_weight / sample_weight.mean(),
            missing=self.missing,
            borrowed=scope.borrowed([left, *factors.values]),
            notes=(*warnings, *factors.notes()),
        )

    def _judge_missing(
        self, formula: str, factors: Factors, arms: Arms, period: Ints | None
    ) -> None:
        """A value that a whole period lacks, as the first lacks a lag, hides no imbalance."""
        if period is not None:
            gaps = {f: gap & ~whole_periods(gap, period) for f, gap in factors.missing.items()}
            factors = replace(factors, missing={f: gap for f, gap in gaps.items() if gap.any()})
        if self.missing == "auto":
            require_negligible(factors, arms, None)
        elif self.missing != "indicator" and incomplete_rows(factors, self.missing).any():
            raise BalanceError(
                f"The covariates of {formula!r} have missing values: {missing_counts(factors)}. "
                "To drop those rows would be one more loss to follow-up. Fill them in, mark the "
                'units as lost, or pass missing="indicator".'
            )


def whole_periods(mask: Bools, period: Ints) -> Bools:
    """The rows of those periods in which the mask holds for every row."""
    return np.asarray(np.bincount(period, ~mask) == 0)[period]


def loss_arms(formula: str, lost: Bools) -> Arms:
    name = split_formula(formula)[0].text
    return Arms(name, ("stayed", "lost"), np.where(lost, LOST, STAYED), LOST)


def with_censoring(study: Study, formula: str, estimand: str, caller: Caller) -> Study:
    """The study of one treatment, with a step for its loss to follow-up."""
    table, name = Table.of(study.frame), study.arms.name
    dot = (*sorted(study.design.variables), *([name] if name in table.data.names else []))
    reader, units = StepReader(table, dot, study.missing, caller), np.arange(len(study.rows))
    marks = reader.lost(formula, study.rows)
    arms = loss_arms(formula, lost := marks == 1)
    if count := np.count_nonzero(np.isnan(marks)):
        raise BalanceError(
            f"In censoring=, {arms.name!r} is missing for {counted(count, 'row')}. Mark each as "
            "lost or not."
        )
    if arms.name in study.design.variables:
        raise BalanceError(
            f"{arms.name!r} is among the covariates of {study.formula!r}, but units are lost after "
            "their treatment. Take it out."
        )
    for label, rows in zip(study.arms.labels, study.arms.rows, strict=True):
        if lost[rows].all():
            raise BalanceError(
                f"Every unit of arm {label!r} is lost. {arms.name!r} must be 1 or yes for those "
                "that were lost, and not for those that stayed."
            )
    own = reader.study(formula, study.rows, arms, study.sample_weight, estimand)
    steps = (Step(arms.name, own, units, is_censoring=True),) if lost.any() else ()
    arguments = {"censoring": formula, "censoring_estimand": estimand}
    periods = Periods(("",), np.array([len(units)]), units, study.rows)
    return replace(
        study,
        schedule=Schedule(periods, steps, lost, arguments),
        borrowed=study.borrowed | own.borrowed,
        notes=tuple(dict.fromkeys((*study.notes, *own.notes))),
    )


def steps_by_period(
    study: Study,
    rows: Ints,
    records: Ints,
    periods: Periods,
    *,
    pooled: bool = False,
    before: Arms | None = None,
    stratify: bool = False,
    is_censoring: bool = False,
    codes: Ints | None = None,
) -> Iterator[Step[Study]]:
    """One step for each period; or if `pooled`, one for all.

    The study's `rows` stand for the `records`. Their arms are `codes`, by default the study's own.
    Records whose arm follows from their period, or from that and their arm `before`, need no
    weights and are left out. Periods too small to fit share a model with their neighbours. With
    `stratify`, each arm `before` has steps of its own, if all are large enough.
    """
    arms, period = study.arms, periods.period[records]
    codes = arms.codes[rows] if codes is None else codes
    past = np.zeros_like(period) if before is None else before.codes + 1
    kept, fewest = np.arange(len(rows)), max(FEWEST_UNITS, _PER_COLUMN * len(study.design.columns))
    if arms.dose is None:
        cell = past if pooled else period * (past.max() + 1) + past
        kept = np.flatnonzero((np.count_nonzero(tabulate(cell, codes), axis=1) > 1)[cell])
    if not len(kept):
        return
    strata, counts = {"": kept}, tabulate(past[kept], codes[kept])
    if (
        stratify
        and before
        and len(before) > 1
        and arms.dose is None
        and counts[counts > 0].min() >= fewest
    ):
        titles = ["", *(f", after {before.name} = {label}" for label in before.labels)]
        strata = {titles[k]: kept[past[kept] == k] for k in np.flatnonzero(counts.any(axis=1))}
    for given, members in strata.items():
        runs = [slice(None)] if pooled else runs_of(period[members], codes[members], fewest)
        for at in (members[run] for run in runs):
            own, (first, last) = study.take(Rows(rows[at])), period[at[[0, -1]]]
            own = replace(own, arms=replace(own.arms, codes=codes[at]).present())
            if last > first and not pooled:
                own = replace(own, design=_with_periods(own.design, period[at], periods))
            when = "" if (when := periods.label(first, last)) == arms.name else f" at {when}"
            yield Step(f"{arms.name}{when}{given}", own, records[at], is_censoring, given)


def _with_periods(design: Design, period: Ints, periods: Periods) -> Design:
    """With an intercept for each period."""
    found, codes = np.unique(period, return_inverse=True)
    levels = tuple(periods.labels[code] for code in found)
    columns = tuple(Column(f"{PERIOD}[{level}]", PERIOD, "level") for level in levels)
    return replace(
        design,
        matrix=with_columns(design.matrix, period[:, None] == found),
        columns=(*design.columns, *columns),
        covariates=(*design.covariates, Covariate(PERIOD, codes, levels)),
    )
