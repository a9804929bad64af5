"""The formula and the roles of `balance`'s columns, checked against the data's names alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from balancekit.data.added_columns import added_columns
from balancekit.data.columns import Design
from balancekit.data.margins import Margins
from balancekit.design.evaluation import Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import Terms, parse_terms, split_formula, split_study_formula
from balancekit.design.lookups import find_expression
from balancekit.design.matrix import constant_terms
from balancekit.design.published import unused_margins
from balancekit.design.syntax import Expression
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing


@dataclass(frozen=True, eq=False)
class Request:
    """What the user asked to be read."""

    formula: str
    left: Expression | None
    right: str
    terms: Terms
    dot: tuple[str, ...]
    """The columns that `.` stands for."""
    outcome: str | None
    follow_up: tuple[str, str] | None
    of_treatment: tuple[str, ...]
    """The columns that the left-hand side reads."""
    set_aside: frozenset[str]
    """Those, and the columns that have any other role."""
    added: tuple[str, ...]
    """The columns that `to_frame()` added, which `.` passes over."""

    @classmethod
    def read(
        cls,
        formula: str,
        scope: Scope,
        *,
        outcome: str | Sequence[str] | None,
        sample_weight: str | None,
        by: str | None = None,
        margins: Margins | None = None,
        censoring: str | None = None,
        reserved: Sequence[str] = (),
        dot: tuple[str, ...] | None = None,
    ) -> Self:
        """`dot` repeats an earlier reading of `.`, whatever columns the data has now."""
        require_text(formula)
        (left, right), (single, follow_up) = split_study_formula(formula), _read_outcomes(outcome)
        data = scope.table.data
        if left is not None:
            scope.check_names(left)
        name, of_treatment = ("", ()) if left is None else (left.text, left.variables(data.names))
        roles = [("outcome", each) for each in follow_up or [single]]
        roles += [("sample_weight", sample_weight), ("by", by)]
        set_aside = {*of_treatment, *reserved, *_role_columns(roles, name, scope)}
        if isinstance(censoring, str):
            set_aside |= {*split_formula(censoring)[0].variables(data.names)}
        added = tuple(name for name in added_columns(data.frame) if name not in set_aside)
        if dot is None:
            swept = margins.variables if margins else data.names
            dot = tuple(name for name in swept if name not in set_aside and name not in added)
            terms = parse_terms(right, dot)
        else:
            terms = parse_terms(right, dot).without_removed()
        columns = tuple(of_treatment), frozenset(set_aside), added
        return cls(formula, left, right, terms, dot, single, follow_up, *columns)

    @property
    def treatment(self) -> str:
        return "" if self.left is None else self.left.text

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.follow_up or ((self.outcome,) if self.outcome else ())

    def completed(self, further: str) -> Self:
        """With more terms, which start with their signs."""
        right = self.right + further
        return replace(
            self, formula=self.formula + further, right=right, terms=parse_terms(right, self.dot)
        )

    def require_treatment_apart(self, factors: Factors) -> None:
        if self.of_treatment and set(self.of_treatment) <= factors.scope.read.keys():
            raise BalanceError(
                f"The treatment {self.treatment!r} is also among the covariates. Leave it out of "
                "the right."
            )

    def remarks(
        self, factors: Factors, design: Design, margins: Margins | None
    ) -> tuple[list[str], list[str]]:
        """Warnings and notes on terms that do nothing."""
        warnings, notes = constant_terms(factors, design)
        if margins is not None:
            warnings += unused_margins(margins, design)
        if self.terms.has_dot and (unused := [k for k in self.added if k not in design.variables]):
            notes.append(f"`.` passes over {listing(unused)}, which to_frame() added.")
        return warnings, notes


def require_text(formula: object) -> None:
    if not isinstance(formula, str):
        raise BalanceError(
            f'The formula comes first, as text like "t ~ x", not a {type(formula).__name__}.'
        )


def constant_notes(constants: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} is not a column: it is your variable, {value!r}."
        for name, value in constants.items()
    ]


def _read_outcomes(outcome: Any) -> tuple[str | None, tuple[str, str] | None]:
    """One outcome, or else a time and an event."""
    if not isinstance(outcome, list | tuple):
        return outcome, None
    if len(outcome) != 2 or not all(isinstance(each, str) for each in outcome):
        raise BalanceError(
            'outcome= takes the name of one column, or a time and an event, as in ("days", "died").'
        )
    return None, (outcome[0], outcome[1])


def _role_columns(roles: Iterable[tuple[str, object]], treatment: str, scope: Scope) -> list[str]:
    """The columns that `outcome=`, `sample_weight=` and `by=` name."""
    data, columns = scope.table.data, list[str]()
    for role, name in roles:
        if name is None:
            continue
        if not isinstance(name, str):
            raise BalanceError(
                f"{role}= takes the name of one column, not a {type(name).__name__}. "
                "Add the values to the data as a column."
            )
        if name == treatment:
            raise BalanceError(f"{role}={name!r} names the treatment. Name another column.")
        if role == "outcome":
            expression = find_expression(name, data)
            scope.check_names(expression)
            columns += expression.variables(data.names)
        elif name in data.names:
            columns.append(name)
        else:
            raise BalanceError(f"{role}= names no column. {data.unknown(name)}")
    return columns
