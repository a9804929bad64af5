"""What is read from the excerpt: the arms, the design's columns, any margins, and the remarks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Design, Rows
from balancekit.data.margins import Margins
from balancekit.data.population import OutsideTarget
from balancekit.design.evaluation import Scope
from balancekit.design.factors import Factors
from balancekit.design.missing import missing_counts, not_allowed
from balancekit.design.published import Figures, require_determined, require_usable
from balancekit.design.recipe import Recipe
from balancekit.design.request import Request
from balancekit.design.suspects import value_warnings
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.design.treatment import arm_codes, exposure_of, read_treatment
from balancekit.partitions.excerpts import Census, Excerpt, Excerpter
from balancekit.partitions.rows import not_for_a_dose
from balancekit.support.arrays import Ints


class Outline(NamedTuple):
    """A study's description. It holds no row of the data."""

    arms: Arms
    units: Ints
    """The number of rows in each arm."""
    recipe: Recipe
    design: Design
    outside: OutsideTarget | None
    further: str
    """Terms that the margins add to the formula. With any, the study is read again."""
    subjects: Mapping[Expression, str]
    """For each factor with missing values, the variable that is missing."""
    warnings: list[str]
    notes: list[str]


def outline(
    request: Request,
    excerpter: Excerpter,
    treated: object,
    margins: Margins | None,
    missing: str,
    found: tuple[Census, Excerpt],
) -> Outline:
    census, excerpt = found
    rows, left = excerpter.selector(excerpt.partition), request.left
    scope = Scope(rows.table, excerpter.selector.learned)
    treatment = None if left is None else read_treatment(left, scope)
    arms = exposure_of(treatment, rows.table.rows, request.treatment, treated)
    if arms.dose is not None:
        raise not_for_a_dose(arms.name)
    counted = census.treatment
    codes = arm_codes(counted.sample(), arms, "data")
    units = np.bincount(codes, counted.counts[counted.counts > 0]).astype(np.intp)

    factors = Factors.learn(excerpter.terms, Scope(rows.table, excerpter.learned))
    counts = {factor: census.missing[factor] for factor in factors.missing}
    if missing == "raise" and counts:
        raise not_allowed(missing_counts(factors, counts))
    request.require_treatment_apart(factors)
    (recipe, design), outside, further = Recipe.learn(factors), None, ""
    if margins is not None:
        require_usable(factors, None, counts)
        # A row that was not drawn at random stands for itself alone.
        stands_for = (units / np.bincount(arms.codes, excerpt.sampled))[arms.codes]
        weights = rows.sample_weight * np.where(excerpt.sampled, stands_for, 1.0)
        figures = Figures(margins, Table.of(excerpt.frame), weights)
        if not (further := figures.completion(design)):
            require_determined(design := figures.on(design))
            outside = figures.target()
    typed, notes = request.remarks(factors, design, margins)
    recoded = scope.recoded | factors.scope.recoded
    warnings = [*value_warnings(scope.read | factors.scope.read, recoded), *typed]
    none = np.empty(0, dtype=np.intp)
    return Outline(
        arms.take(none),
        units,
        recipe,
        replace(replace(design, outside=None).take(Rows(none)), outside=design.outside),
        outside,
        further,
        {factor: factors.subject(factor) for factor in factors.missing},
        [*request.terms.warnings, *warnings],
        [*notes, *factors.notes(counts)],
    )
