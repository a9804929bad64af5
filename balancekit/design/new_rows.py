"""Reading a frame of new rows in the way that a study's own were read."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from balancekit.data.study import Study
from balancekit.design.callers import Caller
from balancekit.design.categories import Category
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import parse_terms, split_study_formula
from balancekit.design.frames import snapshot
from balancekit.design.missing import incomplete_rows
from balancekit.design.reading import left_out_warning
from balancekit.design.recipe import Recipe
from balancekit.design.sampling import read_sampling_weights
from balancekit.design.table import Table
from balancekit.design.treatment import match_arms, read_doses
from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import Matrix, dense_part
from balancekit.support.errors import BalanceError, warn

_TITLE = "new data"


class CodedRows(NamedTuple):
    """The rows of a new frame that get a weight."""

    labels: "pd.Index[Any]"
    """The index of the whole frame."""
    rows: Ints
    values: Matrix
    """Their design, with the study's columns."""
    arm: Ints
    sample_weight: Floats
    """On the scale of the study's sampling weights."""
    stratum: tuple[Ints, tuple[str, ...]] | None
    """Each row's level of `by=`, and the levels."""
    dose: Floats | None


@dataclass(frozen=True, eq=False)
class RowCoder:
    """A study's recipe, with what else decides a row's weight: its arm, stratum and sampling."""

    study: Study
    recipe: Recipe
    treatment: Learned
    by: str | None
    strata: tuple[str, ...]
    weight_unit: float
    """The sampling weight, as the user gave it, that counts as 1 in the study."""

    @classmethod
    def of(cls, study: Study, by: str | None, caller: Caller) -> Self:
        """Learn the formula again, this time making sure that its functions work row by row."""
        (left, right), caller = split_study_formula(study.formula), caller.lending(study.borrowed)
        table, target = Table.of_study(study)
        treatment = Scope.learning(Table.of(study.frame), caller, for_new_rows=True)
        if left is not None and (left.column is None or study.arms.dose is not None):
            treatment.evaluate(left)
        scope = Scope.learning(table, caller, target, for_new_rows=True)
        terms = parse_terms(right, study.dot).without_removed()
        recipe, design = Recipe.learn(Factors.learn(terms, scope))
        columns = zip(*(dense_part(own.matrix).T for own in (design, study.design)), strict=False)
        if design.matrix.shape != study.design.matrix.shape or not all(
            np.allclose(now, then, rtol=0, atol=1e-9 * np.ptp(then)) for now, then in columns
        ):
            raise BalanceError(
                f"The formula {study.formula!r} no longer gives the values that were fitted, as "
                "when one of your functions has changed. Restore it, or balance again."
            )
        strata = () if by is None else table.category(by).covariate(by).levels or ()
        taking_part = study.on_frame(study.sample_weight, 0.0) > 0
        given = read_sampling_weights(table.data, study.sample_weight_name, taking_part)
        unit = float(given[study.rows].max() / study.sample_weight.max())
        return cls(study, recipe, treatment.learned, by, strata, unit)

    def __call__(self, new: Any) -> CodedRows:
        """Rows that `balance` would leave out are left out here too."""
        study, frame = self.study, snapshot(new, "predict()")
        left = Scope(Table.following(self.treatment.coding, frame, _TITLE), self.treatment)
        treatment, dose = split_study_formula(study.formula)[0], None
        if treatment is None:
            arm = np.zeros(len(frame), dtype=np.intp)
        elif study.arms.dose is None:
            arm = match_arms(treatment, left, study.arms)
        else:
            dose = read_doses(treatment, left)
            arm = -np.isnan(dose).astype(np.intp)
        if (arm < 0).all():
            raise BalanceError(f"The treatment {study.arms.name!r} is missing in every new row.")
        table = Table.following(self.recipe.learned.coding, frame, _TITLE)
        weights = read_sampling_weights(table.data, study.sample_weight_name, arm >= 0)
        table, left_out = table.take((arm >= 0) & (weights > 0)), {}
        left_out["missing treatment"] = int(np.count_nonzero(arm < 0))
        factors = self.recipe.evaluate(table)
        if factors.missing and study.missing in ("drop", "raise"):
            incomplete = incomplete_rows(factors, study.missing)
            left_out["missing covariates"] = int(np.count_nonzero(incomplete))
            table = table.take(~incomplete)
            factors = factors if incomplete.all() else self.recipe.evaluate(table)
        for message in left_out_warning({k: n for k, n in left_out.items() if n}, len(frame)):
            warn(message)
        values: Matrix = np.empty((0, len(study.design.columns)))
        rows, stratum = table.rows, None
        if len(rows):
            values = self.recipe.apply(factors).matrix
            self._require_known_levels(factors)
        if self.by is not None:
            codes = table.code_levels(table.category(self.by), self.strata, self.by).values
            stratum = codes.astype(np.intp), self.strata
        weights = weights[rows] / self.weight_unit
        dose = None if dose is None else dose[rows]
        return CodedRows(frame.index, rows, values, arm[rows], weights, stratum, dose)

    def _require_known_levels(self, factors: Factors) -> None:
        """Check columns that are only compared with a level too, or a typo would go unnoticed."""
        for covariate in self.study.design.covariates:
            value = factors.scope.read.get(covariate.name)
            if isinstance(value, Category) and covariate.levels is not None:
                factors.scope.table.code_levels(value, covariate.levels, covariate.name)
