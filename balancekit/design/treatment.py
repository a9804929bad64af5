"""The left-hand side: who is in which arm and which arm is treated, or each row's dose."""

from dataclasses import replace

import numpy as np

from balancekit.data.arms import Arms
from balancekit.design.categories import Category, Variable, folded, plain
from balancekit.design.columns import MISSING_WORD, interpret, numbers_in
from balancekit.design.evaluation import Scope
from balancekit.design.syntax import Expression
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing, unknown

MOST_NUMERIC_ARMS = 10
_CONTROL_AND_TREATED = (
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("false", "true"),
    ("control", "treated"),
)
_YES_AND_NO = {"0", "1", "n", "y", "no", "yes", "f", "t", "false", "true"}


def read_treatment(expression: Expression, scope: Scope) -> Variable:
    """The treatment of every row of the data, which may be missing. A dose stays a number."""
    name = expression.text
    if expression.column is None:
        value = scope.evaluate(expression)
    else:
        scope.check_names(expression)
        if scope.table.data.series(name).dtype.kind in "iuf":
            value = scope.evaluate(expression)
        else:
            value = scope.table.labels(name).used()
            if (merged := _merged_spellings(value)) is not None:
                return merged
            value = interpret(value, name)
    if isinstance(value, Category):
        return value.check_spelling(name)
    if value.ndim > 1:
        raise BalanceError(f"The treatment {name!r} must be a single column.")
    if len(np.unique(value[:1000])) > MOST_NUMERIC_ARMS + 1:
        return value
    arms = Category.of(value)
    if len(arms.values) > MOST_NUMERIC_ARMS:
        return value
    return replace(arms, values=tuple(map(bool, arms.values))) if expression.logical else arms


def exposure_of(treatment: Variable | None, rows: Ints, name: str, treated: object) -> Arms:
    """The arms or the dose of the rows that take part. None of them may lack it."""
    if treatment is None and treated is not None:
        raise BalanceError("The formula has no treatment, so treated= does not apply.")
    if treatment is None:
        return Arms.of_one_sample(len(rows))
    if isinstance(treatment, Category):
        levels, focal = _settle_arms(treatment.take(rows), name, treated)
        return Arms(name, levels.values, levels.codes, focal)
    if treated is not None:
        raise BalanceError(
            f"{name!r} has more than {MOST_NUMERIC_ARMS} numbers, so it is a dose, and treated= "
            f"does not apply. Leave it out; or for arms, write {_as_arms(name)}."
        )
    if np.ptp(dose := treatment[rows]) == 0:
        raise BalanceError(f"The dose {name!r} is {dose[0]:g} in every row that takes part.")
    return Arms.single(name, len(rows), dose)


def _settle_arms(treatment: Category, name: str, treated: object) -> tuple[Category, int | None]:
    """The arms of the rows that take part, in their final order, and the treated one's code."""
    arms = treatment.used()
    arms = replace(arms, values=tuple(map(plain, arms.values)))
    _check_arms(arms, name)
    if treated is not None:
        focal = _code_of(treated, arms, name)
    elif len(arms.values) > 2:
        return arms, None
    else:
        spelt = list(map(folded, arms.values))
        known = next((pair for pair in _CONTROL_AND_TREATED if set(pair) == set(spelt)), None)
        if known is None:
            raise BalanceError(
                f"The treatment {name!r} has the values {listing(arms.values)}. Say which is the "
                f"treated one: treated={arms.values[0]!r} or treated={arms.values[1]!r}."
            )
        focal = spelt.index(known[1])
    return (arms.keep([1 - focal, focal]), 1) if len(arms.values) == 2 else (arms, focal)


def _merged_spellings(arms: Category) -> Category | None:
    """Yes and no in any case or padding, each under its commonest spelling."""
    spelt, counts = list(map(folded, arms.values)), arms.counts
    for pair in _CONTROL_AND_TREATED[2:]:
        if set(spelt) == set(pair):
            usual = [np.argmax(counts * (np.array(spelt) == word)) for word in pair]
            return arms.recode(map(pair.index, spelt), (arms.values[code] for code in usual))
    return None


def _check_arms(arms: Category, name: str) -> None:
    values, counts = arms.values, arms.counts
    if len(values) < 2:
        raise BalanceError(
            f"The treatment {name!r} has only one arm, {values[0]!r}, among the {counts[0]:,} rows "
            "that take part. Balancing needs at least two."
        )
    if len(values) > 2 and not arms.declared:
        fractional = any(isinstance(value, float) for value in values)
        numeric = all(isinstance(value, int | float) for value in values)
        if numeric and fractional and counts.min() < 2:
            raise BalanceError(
                f"The treatment {name!r} looks continuous, but has only {len(values)} values, and "
                f"a dose needs more than {MOST_NUMERIC_ARMS}. For arms, write {_as_arms(name)}."
            )
        if marks := [value for value in values if MISSING_WORD.fullmatch(folded(value))]:
            raise BalanceError(
                f"The treatment {name!r} has the value {listing(marks)}, which looks like a mark "
                f"for a missing one. Make it NaN; or, if it is an arm, write factor({name})."
            )
        if set(map(folded, values)) <= _YES_AND_NO:
            raise BalanceError(
                f"The treatment {name!r} spells yes and no in several ways: {listing(values)}. "
                "Use one pair."
            )
    if lone := [value for value, count in zip(values, counts, strict=True) if count < 2]:
        raise BalanceError(
            f"The treatment {name!r} has only one unit in the arm {listing(lone, 4)}, and an arm "
            "needs at least two. Correct the value, or leave the row out."
        )


def _code_of(treated: object, arms: Category, name: str) -> int:
    if np.ndim(treated):  # type: ignore[arg-type]
        raise BalanceError(
            f"treated= takes one value of {name!r}. To pool several, write {name} %in% c(...) "
            "on the left of the formula."
        )
    for code, value in enumerate(arms.values):
        if folded(value) == folded(treated) or (
            isinstance(treated, int | np.number | np.bool_) and value == treated
        ):
            return code
    error = unknown("treated= value", treated, arms.values)
    raise BalanceError(f"{error} The arms of {name!r} are {listing(arms.values)}.")


def _as_arms(name: str) -> str:
    return f"I({name} > 0), cut({name}, 3) or factor({name})"


def read_doses(expression: Expression, scope: Scope) -> Floats:
    """Each new row's dose, or NaN where it is missing."""
    _require_treatment(expression, scope)
    dose = scope.evaluate(expression)
    if isinstance(dose, Category):
        raise BalanceError(f"The dose {expression.text!r} is not a number in the new data.")
    return dose


def _require_treatment(expression: Expression, scope: Scope) -> None:
    table = scope.table
    if absent := [n for n in expression.variables(table.coding.names) if n not in table.data.names]:
        raise BalanceError(
            f"A row's weight depends on its arm or dose, so the {table.data.title} needs the "
            f"treatment. {table.data.unknown(absent[0])}"
        )


def match_arms(expression: Expression, scope: Scope, arms: Arms) -> Ints:
    """The code of each new row's arm among the fitted `arms`, or -1 where it is missing."""
    table = scope.table
    _require_treatment(expression, scope)
    value = scope.evaluate(expression) if expression.column is None else table.labels(arms.name)
    return arm_codes(
        value if isinstance(value, Category) else Category.of(value), arms, table.data.title
    )


def arm_codes(labels: Category, arms: Arms, title: str) -> Ints:
    """`match_arms`, for the treatment's values in the frame that `title` names."""
    found = labels.used()
    known = {folded(label): code for code, label in enumerate(arms.labels)}
    known |= {str(int(own)): code for code, own in enumerate(arms.labels) if isinstance(own, bool)}
    codes = []
    for level in found.levels:
        number = numbers_in((level,))
        spelt = folded(level if folded(level) in known or number is None else number[0])
        if spelt not in known:
            raise BalanceError(
                f"The {title} has {arms.name} = {level!r}, which is not among the "
                f"fitted arms, {listing(arms.labels)}."
            )
        codes.append(known[spelt])
    return found.recode(codes, arms.labels).codes
