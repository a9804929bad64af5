"""The conformance kit. In a test file, `test_mine = conformance(Mine())` runs it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

lazy import pytest

from balancekit.contract.balancer import Balancer
from balancekit.contract.registry import configure, describes, supports
from balancekit.support.errors import BalanceError, UnmatchedError
from balancekit.support.messages import unknown
from balancekit.testing import behaviour, mechanics
from balancekit.testing.description import description
from balancekit.testing.subject import Subject

__all__ = ["checks", "conformance"]

Check = Callable[[], str | None]
"""It raises if it fails. It returns a reason if it found nothing to check."""

Method = str | Balancer | type[Any]

_BY_CAPABILITY: dict[str, Callable[[Subject], str | None]] = {
    "target": behaviour.outside_target,
    "margins": behaviour.margins,
    "one_sample": behaviour.one_sample,
    "outcome": behaviour.outcome,
    "dose": behaviour.dose,
}


def checks(method: Method) -> dict[str, Check]:
    """The checks that follow from what a balancer declares, by name, to be run without pytest.

    A check raises an `AssertionError` if it fails, and returns a reason if it does not apply.

    Args:
        method: A balancer instance, class or registered name.

    Examples:
        >>> from balancekit.testing import checks
        >>> found = checks("entropy")
        >>> found["balance_improved-ATT"]()
        >>> found["frontier"]()
        'it has no frontier'
    """
    subject = Subject(configure(method, {}))
    declared, estimands = supports(subject.balancer), subject.balancer.estimands
    once: list[Callable[[Subject], str | None]] = [
        mechanics.declarations,
        mechanics.repeatable,
        mechanics.input_untouched,
        mechanics.column_order_and_scale,
        mechanics.identical_rows,
        mechanics.frontier,
    ]
    once += [check for capability, check in _BY_CAPABILITY.items() if capability in declared]
    once += [description] if describes(subject.balancer) else []
    cases: list[tuple[Callable[[Subject, str], str | None], tuple[str, ...]]] = [
        (mechanics.valid_weights, ()),
        (mechanics.row_order, ()),
        (mechanics.picklable, ()),
        (mechanics.equations, ()),
        (mechanics.rule, ()),
        (mechanics.matched_sets, ()),
        (behaviour.balance_improved, ()),
        (behaviour.estimand_targeted, ("subset",)),
    ]
    cases += [(behaviour.sample_weight, ())] if "sample_weight" in declared else []
    cases += [(behaviour.multi_arm, ("ATC",))] if "multi_arm" in declared else []
    found: dict[str, Check] = {check.__name__: partial(check, subject) for check in once}
    for check, undefined in cases:
        for estimand in (estimand for estimand in estimands if estimand not in undefined):
            found[f"{check.__name__}-{estimand}"] = partial(
                _unless_unmatched, check, subject, estimand
            )
    return found


def _unless_unmatched(
    check: Callable[[Subject, str], str | None], subject: Subject, estimand: str
) -> str | None:
    """A method that drops units may refuse a fixed population, if it offers the subset instead."""
    try:
        return check(subject, estimand)
    except UnmatchedError:
        if estimand == "subset" or "subset" not in subject.balancer.estimands:
            raise
        return f"it cannot match every unit of the {estimand}, and says so"


def conformance(
    *methods: Method, expected_failures: Mapping[str, str] | None = None
) -> Callable[[Check], None]:
    """A pytest function with one case for each check of each method. Give it a `test_` name.

    Args:
        *methods: Balancer instances, classes or registered names.
        expected_failures: The reason why a check must fail, by its name, with or without the
            estimand: `{"row_order": "..."}` or `{"row_order-ATT": "..."}`.

    Examples:
        >>> from balancekit.testing import conformance
        >>> test_conformance = conformance("entropy")
    """
    if not methods:
        raise BalanceError("conformance() needs a balancer, as in conformance(Mine()).")
    reasons, cases, known = dict(expected_failures or {}), [], set()
    for method in methods:
        label = configure(method, {}).name
        for name, check in checks(method).items():
            names = {name, name.partition("-")[0]}
            marks = [pytest.mark.xfail(reason=reasons[n], strict=True) for n in names & {*reasons}]
            cases.append(pytest.param(check, id=f"{label}-{name}", marks=marks))
            known |= names
    for name in reasons.keys() - known:
        raise unknown("check", name, sorted(known))

    @pytest.mark.parametrize("check", cases)
    def test(check: Check) -> None:
        if reason := check():
            pytest.skip(reason)

    return test
