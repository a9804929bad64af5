"""Cardinality and profile matching."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

import balancekit as bk
from balancekit.numerics import Floats
from balancekit.numerics.tolerances import REST, Tolerance, check_tolerance, column_tolerances
from balancekit.support import GAP, SECONDS, Range
from balancekit_cardinality import description
lazy from balancekit_cardinality.matching import Match, Unmatched
lazy from balancekit_cardinality.pairing import matched_sets, require_pairable
lazy from balancekit_cardinality.refusal import refusal
lazy from balancekit_cardinality.sample import Sample
lazy from balancekit_cardinality.search import Effort
lazy from balancekit_cardinality.tolerance import LOOSEST, tightest_cheap_match

_FRONTIER = (0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.035, 0.02, 0.01, 0.005)
_RATIO = Range("a positive number of controls, or None", at_least=1e-3, below=1e6)
_UNITS_TO_RESAMPLE = 10  # for each stratum, in the smallest arm
_SMALL_STRATA = (
    "The strata of exact= or fine= hold few units each, so resampling changes how many can be "
    "matched."
)


@dataclass(frozen=True, kw_only=True)
class Cardinality:
    """The largest subset in which every covariate is balanced within a tolerance.

    Args:
        tol: The largest |SMD| between arms: one number, or a mapping from covariates, terms or
            rows of the balance table. The rest get the entry `"."`, or else 0.05. `"auto"` is the
            tightest that keeps most units: one that shrinks with the study's size, at most 0.05.
        ratio: Controls for each treated unit, or `None` to leave it free. `"auto"` is 1 for the
            subset estimand, and free for the others where `exact`, `fine` and `pair` allow.
        exact: Categories whose every combination gets the same share of each arm.
        fine: Categories each of whose levels gets the same share of each arm.
        pair: Whether to pair the chosen units optimally, within the exact strata.
        gap: Search on until the size is proven within this fraction of the best; 0 for optimality.
        time_limit: Search on for up to this many seconds; with `gap`, 120 by default.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "cardinality", tol=0.1)
        >>> bool(fit.balance_table()["smd"].abs().max() <= 0.1), sorted(set(fit.weights))
        (True, [0.0, 1.0])
    """

    name = "cardinality"
    estimands = ("subset", "ATE", "ATT", "ATC")
    supports = ("multi_arm", "target", "margins", "one_sample")
    balances_means = True
    citation = description.ZUBIZARRETA

    tol: Tolerance | Literal["auto"] = "auto"
    ratio: Annotated[float | Literal["auto"] | None, _RATIO] = "auto"
    exact: str | Sequence[str] = ()
    fine: str | Sequence[str] = ()
    pair: bool = False
    gap: Annotated[float | None, GAP] = None
    time_limit: Annotated[float | None, SECONDS] = None

    def __post_init__(self) -> None:
        if self.tol != "auto":
            check_tolerance(self.tol)
        if self.ratio is not None and self.ratio != "auto":
            given = float(self.ratio or 1)  # a ratio of 0 is left for `_RATIO` to refuse
            if not math.isclose(ratio := _fraction(given), given, rel_tol=2e-3):
                raise bk.BalanceError(
                    f"ratio= takes a simple fraction such as 2, 1.5 or 1/3, not {self.ratio!r}."
                )
            if self.pair and 1 not in ratio.as_integer_ratio():
                raise bk.BalanceError(
                    f"pair=True needs a whole ratio=, or one over a whole number, not {ratio}."
                )

    def solve(self, problem: bk.Problem) -> bk.Solution:
        tol = column_tolerances(problem, LOOSEST if self.tol == "auto" else self.tol, LOOSEST)
        ratio = self._ratio(problem.estimand)
        if not (held := np.isfinite(tol)).any():
            raise bk.BalanceError("tol= leaves every column free. Give at least one a finite SMD.")
        sample = Sample.read(problem, _names(self.exact), _names(self.fine), held)
        if self.pair:
            require_pairable(sample)
        with problem.progress("Matching") as bar:
            effort = Effort(bar.update, self.gap, self.time_limit)
            quick, match = Effort(bar.update, thorough=False), None

            def attempt(each: float) -> Match:
                return Match(sample, np.where(held, each, tol), ratio, self.pair, quick)

            if self.tol == "auto" and (match := tightest_cheap_match(problem, attempt)):
                tol = match.tol
            try:
                if match is None or math.isfinite(effort.seconds):
                    match = Match(sample, tol, ratio, self.pair, effort)
            except Unmatched as failure:
                raise refusal(sample, tol, failure, attempt) from None
        if (match.smds() > tol + np.where(tol < 1e-6, 1e-6, 0)).any():
            raise RuntimeError("Cardinality matching chose a subset that breaks a tolerance.")
        info = {"tol": float(tol[held].max()), **match.info()}
        strata = max((int((s.tally(match.kept) > 0).sum()) for s in sample.strata), default=0)
        too_few = min(match.sizes()) < _UNITS_TO_RESAMPLE * strata
        points = sorted({*_FRONTIER, info["tol"]}, reverse=True)
        return bk.Solution(
            match.weights(),
            info=info,
            notes=[_note(info, problem.target is None and ratio is None)],
            frontier=bk.Frontier("tol", points, partial(self._at, problem, tol), continuous=False),
            pairs=matched_sets(sample, match.kept) if self.pair else None,
            no_bootstrap=_SMALL_STRATA if too_few else None,
        )

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        tol = None if isinstance(self.tol, str) else self.tol
        tol = {REST: LOOSEST, **tol} if isinstance(tol, Mapping) else tol
        return [
            *description.of_subset(fitted, self._ratio(fitted.estimand), tol),
            *description.of_structure(_names(self.exact), _names(self.fine), self.pair),
        ]

    def _at(self, problem: bk.Problem, own: Floats, tol: float) -> bk.Solution:
        """A point of the frontier. Tolerances by covariate keep their proportions."""
        top = own[np.isfinite(own)].max()
        scaled = [t if t == math.inf else tol if t == top else t / top * tol for t in own.tolist()]
        by_name = {column.name: t for column, t in zip(problem.columns, scaled, strict=True)}
        return replace(self, tol=by_name).solve(problem)

    def _ratio(self, estimand: str) -> Fraction | None:
        if self.ratio == "auto":
            tied = estimand not in ("ATT", "ATC") and bool(self.exact or self.fine or self.pair)
            return Fraction(1) if estimand == "subset" or tied else None
        return None if self.ratio is None else _fraction(self.ratio)


def _fraction(ratio: float) -> Fraction:
    return Fraction(ratio).limit_denominator(20) if ratio >= 1 else 1 / _fraction(1 / ratio)


def _names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _note(info: Mapping[str, Any], two_steps: bool) -> str:
    status, gap = info["status"], info["gap"]
    how = "as large as" if status == "optimal" else f"within {100 * gap:.2g}% of the largest that"
    what = "A 1:1 match was extended with more units. Each step" if two_steps else "The subset"
    stop = " The search reached its time limit." if status == "time_limit" else ""
    return f"{what} is proven to be {how} the constraints allow, at tol={info['tol']:g}.{stop}"


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [Cardinality]
