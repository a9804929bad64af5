"""Coarsened exact matching, which includes exact matching."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

import balancekit as bk
from balancekit.numerics import Floats, Ints, weights_of_sets
from balancekit.numerics.rows import crossed
from balancekit.support import joined, unknown
from balancekit_matching import description
from balancekit_matching.space import exact_strata

_OTHERS = "."
_QUANTILES = re.compile(r"q([1-9]\d*)")
_ON_THE_CUT = 1e-9  # in SDs: a value this far below a cut point is on it, and in the higher bin
_MOST_BINS = 10**9
_UNITS_TO_RESAMPLE = 10  # for each stratum, in the smallest arm
_SMALL_STRATA = "the strata hold few units each, so resampling changes who has a match"


@dataclass(frozen=True, kw_only=True)
class CoarsenedExact:
    """Coarsened exact matching: units are compared with those in the same bin of every covariate.

    Categories and two-valued columns are matched exactly.

    Args:
        cutpoints: For every number: `"sturges"` for log₂(n) + 1 bins of equal width; a number of
            such bins, where 0 is exact matching; or `"q5"` for, say, 5 bins of equal size. Or a
            mapping from terms to one of those, or to a list of cut points. The rest get the entry
            `"."`, or else `"sturges"`.
        exact: Further columns, in or outside the formula, that are matched exactly.

    Examples:
        >>> fit = bk.balance("treat ~ x1 + x2 + x4", data, "cem", cutpoints={"x2": [0], ".": "q3"})
        >>> fit.info["strata"]
        12
    """

    name = "cem"
    estimands = ("subset", "ATT", "ATC", "ATE")
    supports = ("sample_weight", "multi_arm")
    citation = description.COARSENED

    cutpoints: int | str | Mapping[str, Any] = "sturges"
    exact: str | Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, rule in self._rules.items():
            if not _is_rule(rule):
                raise bk.BalanceError(
                    f'cutpoints= takes "sturges", a whole number of bins (0 for exact matching), '
                    f'quantiles such as "q5", or for one term a list of numbers, not {rule!r}'
                    + f" for {name!r}" * (name != _OTHERS)
                    + "."
                )

    @property
    def _rules(self) -> dict[str, Any]:
        given = self.cutpoints
        return {_OTHERS: "sturges", **given} if isinstance(given, Mapping) else {_OTHERS: given}

    def solve(self, problem: bk.Problem) -> bk.Solution:
        by_name = {name: c for c in problem.all_columns for name in (c.name, c.source)}
        for name in self._rules.keys() - {_OTHERS}:
            if name not in by_name:
                raise unknown("term in cutpoints=:", name, by_name)
            if by_name[name].kind == "level":
                raise bk.BalanceError(
                    f"{name!r} is a category, which is matched exactly. To merge its levels, write "
                    "a term such as I(race %in% c('a', 'b')) in the formula."
                )
        found = self._match(problem)
        if not any(c.kind == "continuous" and self._key(c) == _OTHERS for c in problem.columns):
            return found
        rule = self._rules[_OTHERS]
        finest = max(_sturges(len(problem.arm)), rule if isinstance(rule, int) else 0)
        points = np.unique(np.geomspace(2, finest, 30).round()).tolist()
        frontier = bk.Frontier("cutpoints", points, partial(self._at, problem), continuous=False)
        return replace(found, frontier=frontier)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        rules = self._rules | {_OTHERS: fitted.info.get("cutpoints", self._rules[_OTHERS])}
        cut = {c.name: rules[self._key(c)] for c in fitted.columns if self._is_cut(c)}
        found = description.of_coarsened(cut, len(cut) < len(fitted.columns), len(rules) == 1)
        return found + description.of_exact(self.exact)

    def _at(self, problem: bk.Problem, bins: float) -> bk.Solution:
        """With this many bins of equal width for the terms that have no rule of their own."""
        rule = int(bins) if bins == int(bins) else bins
        found = replace(self, cutpoints=self._rules | {_OTHERS: rule})._match(problem)
        return replace(found, info={**found.info, "cutpoints": rule})

    def _key(self, column: bk.Column) -> str:
        return next((name for name in (column.name, column.source) if name in self._rules), _OTHERS)

    def _is_cut(self, column: bk.Column) -> bool:
        return column.kind == "continuous" or self._key(column) != _OTHERS

    def _codes(self, problem: bk.Problem) -> Iterator[Ints]:
        yield exact_strata(problem, self.exact)
        as_given = {c.name: c.values for c in problem.covariates if c.levels is None}
        for j, column in enumerate(problem.columns):
            if not self._is_cut(column):
                yield (problem.X[:, j] > 0).astype(np.intp)
                continue
            values = as_given.get(column.name)
            if values is None:
                values = problem.X[:, j] * problem.scale[j] + problem.center[j]
            rule, slack = self._rules[self._key(column)], _ON_THE_CUT * problem.scale[j]
            yield _bins(np.asarray(values, dtype=np.float64), rule, slack)

    def _match(self, problem: bk.Problem) -> bk.Solution:
        strata, arm, focal = crossed(self._codes(problem)), problem.arm, problem.focal
        if problem.estimand == "subset" and len(problem.arm_rows) == 2:
            focal = 1
        weights = weights_of_sets(strata, arm, problem.sample_weight, focal)
        advice = "Use fewer covariates, or fewer bins, as in cutpoints=3."
        if not (kept := weights > 0).any():
            raise bk.BalanceError(
                f"No unit has a match: none of the {strata.max() + 1:,} strata holds every arm. "
                f"{advice}"
            )
        problem.require_matched(weights, advice)
        sets = np.full(len(arm), -1, dtype=np.intp)
        sets[kept] = crossed([strata[kept]])
        count, matched = int(sets.max()) + 1, np.bincount(arm[kept])
        lost = [
            f"{len(rows) - own:,} of the {len(rows):,} units of arm {label!r}"
            for label, rows, own in zip(problem.arm_labels, problem.arm_rows, matched, strict=True)
            if own < len(rows)
        ]
        return bk.Solution(
            weights,
            info={"strata": count},
            notes=[f"{joined(lost, separator=' and ')} have no match."] if lost else [],
            pairs=sets,
            focal=focal,
            no_bootstrap=_SMALL_STRATA if matched.min() < _UNITS_TO_RESAMPLE * count else None,
        )


def _sturges(rows: int) -> int:
    return math.ceil(math.log2(rows) + 1)


def _is_rule(rule: Any) -> bool:
    if isinstance(rule, str):
        return rule == "sturges" or bool(_QUANTILES.fullmatch(rule))
    if np.ndim(rule) == 0:
        return np.issubdtype(type(rule), np.integer) and 0 <= rule <= _MOST_BINS
    return all(isinstance(cut, Real) and not math.isnan(cut) for cut in rule)


def _bins(values: Floats, rule: Any, slack: float) -> Ints:
    """Each value's bin. One within `slack` below a cut point is in the higher bin."""
    if isinstance(rule, str) and (quantiles := _QUANTILES.fullmatch(rule)):
        count = min(int(quantiles[1]), len(values))
        rule = np.quantile(values, np.arange(1, count) / count)
    if np.ndim(rule):
        return np.searchsorted(np.sort(rule), values + slack)
    if rule == 0:
        return np.asarray(pd.factorize(values + 0.0)[0], dtype=np.intp)
    count, low = _sturges(len(values)) if rule == "sturges" else rule, values.min()
    bins = ((values - (low - slack)) * (count / (values.max() - low))).astype(np.intp)
    return np.asarray(np.minimum(bins, count - 1, out=bins))
