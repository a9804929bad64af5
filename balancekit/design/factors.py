"""The factors of a formula's terms, computed on a frame's rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from balancekit.data.columns import MISSING_LEVEL
from balancekit.design.categories import Category, Variable, is_complete, is_missing
from balancekit.design.evaluation import Scope
from balancekit.design.formula import Terms
from balancekit.design.suspects import identifier_faults
from balancekit.design.syntax import Expression
from balancekit.support.arrays import Bools, Floats, row_blocks
from balancekit.support.errors import BalanceError
from balancekit.support.messages import tally
from balancekit.support.sketch import Sketch

ON_MISSING = "Missing values"
"""How a note on them begins."""


@dataclass(eq=False)
class Factors:
    terms: Terms
    scope: Scope
    values: dict[Expression, Variable] = field(default_factory=dict)
    missing: dict[Expression, Bools] = field(default_factory=dict)
    """For each factor that has missing values, a mask of them."""
    empty: list[str] = field(default_factory=list)
    """Columns without a single value, which `.` passed over."""

    @classmethod
    def learn(cls, terms: Terms, scope: Scope) -> Factors:
        """Compute the factors on the fitted rows, checking for empty columns and IDs."""
        self, named = cls(terms, scope), set(terms.mentioned)
        for expression in terms.mentioned:
            self.scope.check_names(expression)
        identifiers: list[str] = []
        for factor in terms.factors:
            value = self.scope.evaluate(factor)
            missing = is_missing(value)
            if missing.all():
                if factor in named:
                    raise BalanceError(f"{factor.text!r} is missing in every row. Leave it out.")
                self.empty.append(factor.text)
                del self.scope.read[factor.text]
                continue
            if factor.column is not None:
                identifiers += identifier_faults(factor.column, value, swept=factor not in named)
            self.values[factor] = value
            if missing.any():
                self.missing[factor] = missing
        if identifiers:
            raise BalanceError(" ".join(identifiers[:5]))
        kept = tuple(term for term in terms.products if all(f in self.values for f in term))
        self.terms = replace(terms, products=kept)
        return self

    @classmethod
    def follow(cls, terms: Terms, factors: Iterable[Expression], scope: Scope) -> Factors:
        """Compute the factors on another frame, with what was learned from the fitted rows."""
        values = {factor: scope.evaluate(factor) for factor in factors}
        gaps = (
            (factor, is_missing(value))
            for factor, value in values.items()
            if not is_complete(value)
        )
        return cls(terms, scope, values, {factor: rows for factor, rows in gaps if rows.any()})

    def subject(self, factor: Expression) -> str:
        """The variable that is missing: `x` for `log(x)`, so that both share one indicator."""
        read = self.scope.read
        same = (
            n for n in factor.variables(read) if (is_missing(read[n]) == self.missing[factor]).all()
        )
        return next(same, factor.text)

    def indicators(self) -> dict[str, Expression]:
        """By column name, the first numeric factor with each pattern of missing values."""
        found: dict[str, Expression] = {}
        for factor in self.missing:
            if not isinstance(self.values[factor], Category):
                found.setdefault(f"{self.subject(factor)}[{MISSING_LEVEL}]", factor)
        return found

    @property
    def counts(self) -> dict[Expression, int]:
        """The number of each factor's missing values."""
        return {factor: int(missing.sum()) for factor, missing in self.missing.items()}

    def notes(self, counts: Mapping[Expression, int] | None = None) -> list[str]:
        """`counts` stands in for its own, if these are only some of the rows."""
        kinds: dict[str, dict[str, int]] = {}
        for factor, count in (counts or self.counts).items():
            category = isinstance(self.values[factor], Category)
            how = (
                "formed a level of their own"
                if category
                else "were given the median and an indicator"
            )
            kinds.setdefault(how, {})[self.subject(factor)] = count
        notes = [f"{ON_MISSING} {how}: {tally(own)}." for how, own in kinds.items()]
        if self.empty:
            notes.append(f"Left out for having no values: {', '.join(self.empty)}.")
        return notes


def median_of(values: Floats) -> Floats:
    """The median that fills in missing values, for one column or for each column of a basis."""
    if values.ndim == 2:
        return np.array(list(map(median_of, values.T)))
    finite = np.isfinite(values)
    return filling_median(Sketch.of(values[finite] if finite.any() else np.zeros(1)))


def filling_median(seen: Sketch) -> Floats:
    if len(seen.values) > 2:
        return seen.quantile(0.5)
    return np.asarray(seen.values[seen.weights[0].argmax()])  # a two-valued column stays so


def filled(values: Floats, median: Floats | None = None) -> Floats:
    """Missing values replaced by `median`, by default their own."""
    if is_complete(values) or (finite := np.isfinite(values)).all():
        return values
    values = np.where(np.isnan(values), median_of(values) if median is None else median, values)
    if np.isinf(values).any():  # a column may be infinite where no term is, as under pmin(x, 10)
        seen = values[finite] if finite.any() else np.zeros(1)
        return np.nan_to_num(values, posinf=seen.max(), neginf=seen.min())
    return values


def two_valued(values: Floats) -> bool:
    if len(set(values[:16].tolist())) > 2:
        return False
    first = other = values[0]
    for rows in row_blocks(values[:, None]):
        differs = (some := values[rows]) != first
        other = some[differs.argmax()] if other == first else other
        if (differs & (some != other)).any():
            return False
    return True
