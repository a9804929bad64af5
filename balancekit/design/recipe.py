"""A formula as learned from the fitted rows, which codes any other frame in the same way."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from balancekit.data.columns import Column, Covariate, Design
from balancekit.design.categories import Category
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.factors import Factors, filled, median_of
from balancekit.design.formula import Terms
from balancekit.design.matrix import build_matrix
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.support.arrays import Floats
from balancekit.support.coded import dense_part


@dataclass(frozen=True, eq=False)
class Recipe:
    """The terms, with their knots, levels and the medians that fill in missing values."""

    terms: Terms
    learned: Learned
    factors: tuple[Expression, ...]
    levels: dict[Expression, tuple[str, ...]]
    """The levels of each categorical factor."""
    medians: dict[Expression, Floats]
    """For each numeric factor that had missing values, and each column behind one."""
    indicators: dict[str, Expression]
    """The columns that mark missing values, each with its factor."""
    columns: tuple[Column, ...] = ()

    @classmethod
    def learn(cls, factors: Factors) -> tuple[Self, Design]:
        """The recipe, and the design of the rows that it was learned from."""
        categories = {
            factor: value.covariate(factor.text)
            for factor, value in factors.values.items()
            if isinstance(value, Category)
        }
        read = {Expression.of_column(name): value for name, value in factors.scope.read.items()}
        incomplete = {factor: factors.values[factor] for factor in factors.missing}
        medians = {
            factor: median_of(value)
            for factor, value in ((read if incomplete else {}) | incomplete).items()
            if not isinstance(value, Category) and np.isnan(value).any()
        }
        levels = {factor: category.levels or () for factor, category in categories.items()}
        learned, indicators = factors.scope.learned, factors.indicators()
        recipe = cls(factors.terms, learned, tuple(factors.values), levels, medians, indicators)
        design = recipe._build(factors, categories)
        return replace(recipe, columns=design.columns), design

    def evaluate(self, table: Table, *, is_target: bool = False) -> Factors:
        """The factors on the rows of another frame."""
        scope = Scope(table, self.learned, table if is_target else None)
        return Factors.follow(self.terms, self.factors, scope)

    def apply(self, factors: Factors) -> Design:
        """The design of these factors. A level or missing value that is new is an error."""
        table, categories = factors.scope.table, {}
        for factor, value in factors.values.items():
            if isinstance(value, Category):
                categories[factor] = table.code_levels(value, self.levels[factor], factor.text)
            elif factor in factors.missing and factor not in self.medians:
                table.require_complete(factors.missing[factor], factor.text)
        return replace(self._build(factors, categories), columns=self.columns)

    def _build(self, factors: Factors, categories: dict[Expression, Covariate]) -> Design:
        complete: dict[Expression, Floats | Covariate] = dict(categories)
        for factor, value in factors.values.items():
            if not isinstance(value, Category):
                gaps = factor in factors.missing
                complete[factor] = filled(value, self.medians[factor]) if gaps else value
        rows = len(factors.scope.table.rows)
        marks = {
            name: (factor.text, factors.missing.get(factor, np.zeros(rows, dtype=bool)))
            for name, factor in self.indicators.items()
        }
        values, columns, alone = build_matrix(self.terms, complete, marks, rows)
        covariates = []
        for name, value in factors.scope.read.items():
            own = alone.get(name, value)
            if isinstance(own, np.ndarray):
                median = self.medians.get(Expression.of_column(name)) if self.medians else None
                own = Covariate(name, filled(own, median))
            covariates.append(own.covariate(name) if isinstance(own, Category) else own)
        dense = dense_part(values).T
        covariates += map(Covariate, marks, dense[len(dense) - len(marks) :], strict=True)
        return Design(values, columns, tuple(covariates), frozenset(factors.scope.read))
