"""An outcome, an event or a time of a study's data, over its rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from balancekit.data.columns import Covariate, Outcome
from balancekit.data.study import Study
from balancekit.design.callers import Caller
from balancekit.design.categories import Category, Variable, folded
from balancekit.design.columns import interpret, numbers_in
from balancekit.design.dates import count_dates
from balancekit.design.evaluation import Scope
from balancekit.design.lookups import find_expression
from balancekit.design.suspects import value_warnings
from balancekit.design.syntax import Expression
from balancekit.design.table import Source, Table
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import listing

CENSORED = ("0", "no", "false", "none", "no event", "censored", "censor", "alive")
"""The values of an event that mean censoring."""
_NO_AND_YES = (("no", "yes"), ("false", "true"), ("n", "y"))


def _outcome_values(found: Expression, scope: Scope) -> Variable:
    """Text stays as it is spelt, since yes and no may come in any case."""
    scope.check_names(found)
    table = scope.table
    if found.column is None or table.data.series(found.column).dtype.kind in "biufmM":
        return scope.evaluate(found)
    return table.labels(found.column).used().take(table.rows)


def read_codes(study: Study, expression: str, caller: Caller) -> Covariate:
    """An outcome's distinct values, as levels. Missing ones are -1."""
    table = Table.of(study.frame, study.rows)
    found = find_expression(expression, table.data)
    value = _outcome_values(found, Scope.learning(table, caller))
    if isinstance(value, Category) and (numbers := numbers_in(value.levels)) is not None:
        value = value.spread(numbers)
    if not isinstance(value, Category) and value.ndim > 1:
        raise BalanceError(f"The outcome {found.text!r} must be one column.")
    labels = (value if isinstance(value, Category) else Category.of(value)).used()
    _, first, merged = np.unique(list(map(folded, labels.levels)), True, True)
    codes = np.append(merged, -1)[labels.codes]
    return Covariate(found.text, codes, tuple(labels.levels[code] for code in first))


def is_date(study: Study, expression: str, caller: Caller) -> bool:
    """Whether it is a calendar date, and not a number or the span between two dates."""
    data = Source(study.frame, "data")
    return count_dates(find_expression(expression, data).tree, data, caller) != 0


def read_outcome(study: Study, expression: str, caller: Caller) -> Outcome:
    if expression == study.outcome and study.computed_outcome is not None:
        return study.computed_outcome
    table = Table.of(study.frame, study.rows)
    return outcome_on(table, find_expression(expression, table.data), caller)


def read_indicators(study: Study, expression: str, caller: Caller, most: int) -> list[Outcome]:
    """An outcome; or for a category other than yes and no, whether each row has each level."""
    table = Table.of(study.frame, study.rows)
    found = find_expression(expression, table.data)
    value = _outcome_values(found, Scope.learning(table, caller))
    if isinstance(value, Category) and word_for_yes(value.values) is None:
        value = interpret(value, found.text)
    if not isinstance(value, Category) or word_for_yes(value.values):
        return [read_outcome(study, expression, caller)]
    if len(levels := (value := value.used().check_spelling(found.text)).levels) > most:
        raise BalanceError(f"{found.text!r} has {len(levels):,} levels. Merge them to {most}.")
    indicators = map(value.spread, np.eye(len(levels)))
    return [Outcome(found.text, *each) for each in zip(indicators, levels, strict=True)]


def outcome_on(table: Table, found: Expression, caller: Caller) -> Outcome:
    outcome = outcome_in(scope := Scope.learning(table, caller), found)
    read = scope.read or {outcome.name: outcome.values}
    if message := " ".join(value_warnings(read, scope.recoded)):
        warn(message)
    return outcome


def outcome_in(scope: Scope, found: Expression) -> Outcome:
    table, name = scope.table, found.text
    value = _outcome_values(found, scope)
    kind = found.column and table.data.series(name).dtype.kind
    event = "True" if found.logical or kind == "b" else None
    if isinstance(value, Category):
        value, event = _from_labels(value, name)
    if value.ndim > 1 or np.isinf(value).any():
        raise BalanceError(f"The outcome {name!r} must be one column, without infinite values.")
    if event is None and ((value == 0) | (value == 1) | np.isnan(value)).all():
        event = "1"
    return Outcome(name, np.array(value), event)


def word_for_yes(labels: Iterable[object]) -> str | None:
    """In lower case, if the labels are only yes and no."""
    spelt = set(map(folded, labels))
    return next((yes for no, yes in _NO_AND_YES if spelt and spelt <= {no, yes}), None)


def _from_labels(labels: Category, name: str) -> tuple[Floats, str | None]:
    if yes := word_for_yes(labels.values):
        spelt = list(map(folded, labels.values))
        event = labels.levels[spelt.index(yes)] if yes in spelt else yes
        return labels.spread([word == yes for word in spelt]), event
    value = interpret(replace(labels, declared=False), name)
    if isinstance(value, Category):
        raise BalanceError(
            f"The outcome {name!r} has the labels {listing(labels.levels)}, not numbers or yes and "
            f'no. Say which is the event, as in "I({name} == {labels.levels[-1]!r})", and make any '
            "mark for a missing value NaN."
        )
    return value, None
