"""The methods that match by a distance: their options, calipers and frontier."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

import balancekit as bk
from balancekit.learners import LinkName
from balancekit.support import COUNT, NOT_NEGATIVE, joined, unknown
from balancekit_matching import description
from balancekit_matching.matches import Matches
from balancekit_matching.scores import MAHALANOBIS, Score, check_distance, is_column
from balancekit_matching.space import Space, exact_names, exact_strata, mahalanobis_coordinates
lazy from balancekit_matching.full import full_sets
lazy from balancekit_matching.greedy import with_replacement, without_replacement
lazy from balancekit_matching.optimal import optimal_pairs

USUAL_CALIPER = 0.2
_FRONTIER = (2.0, 1.0, 0.75, 0.5, 0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0.025, 0.01)
_NO_BOOTSTRAP = "resampling copies units, which changes who is matched with whom"

Caliper = float | Mapping[str, float] | None


@dataclass(frozen=True, kw_only=True)
class _ByDistance:
    estimands: ClassVar[tuple[str, ...]] = ("subset", "ATT", "ATC")

    distance: Any = "glm"
    caliper: Annotated[Caliper | Literal["auto"], NOT_NEGATIVE] = None
    std_caliper: bool | Mapping[str, bool] = True
    exact: str | Sequence[str] = ()
    link: LinkName | None = None

    def __post_init__(self) -> None:
        check_distance(self.distance, self.link)
        if self.caliper == "auto" and self.std_caliper is not True:
            raise bk.BalanceError("std_caliper= needs caliper=, since the default is in SDs.")
        for name, width in self._calipers.items():
            NOT_NEGATIVE.check(f"caliper[{name!r}]", width)
        for name in self.std_caliper if isinstance(self.std_caliper, Mapping) else ():
            if name not in self._calipers:
                raise unknown("caliper in std_caliper=:", name, self._calipers)

    def _match(self, space: Space) -> Matches:
        raise NotImplementedError

    def solve(self, problem: bk.Problem) -> bk.Solution:
        by_name = self._calipers
        width = by_name.pop(self._score_name, math.inf)
        calipers = []
        for name in sorted(by_name):
            values = problem.numbers(name)
            unit = values.std(ddof=1) if self._is_in_sds(name) else 1.0
            calipers.append((values, float(by_name[name] * unit)))
        coordinates = mahalanobis_coordinates(problem) if self.distance == MAHALANOBIS else None
        score = Score.of(problem, self.distance, self.link) if coordinates is None else None
        strata = exact_strata(problem, self.exact)
        space = Space(problem, score, coordinates, math.inf, calipers, strata)
        in_sds = self._is_in_sds(self._score_name)
        points = np.multiply(_FRONTIER, 1.0 if in_sds or score is None else score.sd).tolist()
        points = sorted({*points, width} - {math.inf}, reverse=True)
        frontier = bk.Frontier("caliper", points, partial(self._at, space), continuous=False)
        return replace(self._at(space, width), frontier=frontier)

    def _described(self, fitted: bk.Fitted, first: bk.Sentence) -> list[bk.Sentence]:
        score = self._score_name
        widths = self._calipers | {score: fitted.info.get("caliper", math.inf)}
        limits = {
            None if name == score else name: f"{width:g}"
            + (" SD" if self._is_in_sds(name) else " in raw units")
            for name, width in widths.items()
            if width < math.inf
        }
        distance = description.of_distance(self.distance, self.link, limits)
        return [first, *distance, *description.of_exact(self.exact)]

    @property
    def _score_name(self) -> str:
        """The key of the score's own caliper."""
        return str(self.distance) if is_column(self.distance) else "propensity"

    @property
    def _calipers(self) -> dict[str, float]:
        if isinstance(self.caliper, Mapping):
            return dict(self.caliper)
        if self.caliper == "auto":
            return {} if self.distance == MAHALANOBIS else {self._score_name: USUAL_CALIPER}
        return {} if self.caliper is None else {self._score_name: self.caliper}

    def _is_in_sds(self, name: str) -> bool:
        given = self.std_caliper
        return given if isinstance(given, bool) else given.get(name, True)

    def _at(self, space: Space, caliper: float) -> bk.Solution:
        """The matching with this caliper on the score, which may be infinite."""
        problem, score = space.problem, space.score
        if caliper < math.inf:
            score = score or Score.of(problem, "glm", self.link)
            width = caliper * (score.sd if self._is_in_sds(self._score_name) else 1.0)
            space = replace(space, score=score, score_caliper=width)
        space = replace(space)  # what it caches is as large as the data, and is not to be kept
        found, limits = self._match(space), self._limits(space, caliper)
        advice = "There are too few units in the other arm: try nearest with replace=True, or full."
        if limits:
            used_once = isinstance(self, Optimal | Nearest) and found.memberships is None
            advice = (
                f"Loosen or leave out {limits}" + ", or match with replacement" * used_once + "."
            )
        if not found.weights.any():
            raise bk.BalanceError(f"No unit has a match. {advice}")
        problem.require_matched(found.weights, advice)
        unmatched = int(np.count_nonzero(space.is_focal & (found.weights == 0)))
        info = {"total_distance": found.total_distance, "unmatched": unmatched}
        if caliper < math.inf:
            info |= {"caliper": caliper, "caliper_width": space.score_caliper}
        return bk.Solution(
            found.weights,
            info=info,
            notes=self._notes(space, found, unmatched, limits),
            columns=score.columns if score else {},
            pairs=found.pairs,
            memberships=found.memberships,
            focal=space.focal,
            no_bootstrap=_NO_BOOTSTRAP,
        )

    def _limits(self, space: Space, caliper: float) -> str:
        """The calipers and exact strata, in words."""
        widths = self._calipers | {self._score_name: caliper}
        names = {self._score_name: space.score.name} if space.score else {}
        phrases = [
            f"a caliper of {width:g}{' SD' * self._is_in_sds(key)} on {names.get(key, repr(key))}"
            for key, width in widths.items()
            if width < math.inf
        ]
        exact = exact_names(self.exact)
        phrases += [f"exact matching on {joined(map(repr, exact))}"] if exact else []
        return " and ".join(phrases)

    def _notes(self, space: Space, found: Matches, unmatched: int, limits: str) -> list[str]:
        on = space.score.name if space.score and space.coordinates is None else None
        limits = limits.replace(f" on {on}", "")
        notes = [
            f"Matched on {on or 'the Mahalanobis distance'}{', with ' * bool(limits)}{limits}."
        ]
        if unmatched:
            notes.append(
                f"{unmatched:,} of the {np.count_nonzero(space.is_focal):,} treated units have no "
                "match, so an effect is that among the others, and not the ATT."
            )
        ratio = getattr(self, "ratio", 1)
        if short := np.count_nonzero((found.counts > 0) & (found.counts < ratio)):
            notes.append(f"{short:,} of the matched units have fewer than {ratio:,} matches.")
        return notes


@dataclass(frozen=True, kw_only=True)
class Nearest(_ByDistance):
    """Nearest-neighbour matching: each unit takes the nearest in the other arm, in order of score.

    Args:
        distance: A propensity model (`"glm"`, `"gbm"`, `"elastic_net"`, `"forest"` or a
            scikit-learn classifier), whose logit is used; `"mahalanobis"`; or a numeric column.
        caliper: The most that a match may differ in the score, or `None`. Or a mapping from
            columns, and `"propensity"` for a fitted score, to their widths. `"auto"` is 0.2, but
            none for the Mahalanobis distance, where a caliper is on the logistic score.
        std_caliper: Whether widths are in SDs, and not in raw units; or a mapping, by caliper.
        exact: Columns in which a match must be equal.
        link: That of `"glm"`: `"logit"`, the default, or `"probit"`.
        ratio: The number of matches for each unit.
        replace: Whether a control may be the match of several units.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "nearest")
        >>> fit.estimand, fit.to_frame().groupby("pair").size().unique().tolist()
        ('subset', [2])
    """

    name = "nearest"
    citation = description.NEAREST

    caliper: Annotated[Caliper | Literal["auto"], NOT_NEGATIVE] = "auto"
    ratio: Annotated[int, COUNT] = 1
    replace: bool = False

    def _match(self, space: Space) -> Matches:
        return (with_replacement if self.replace else without_replacement)(space, self.ratio)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        has_score = self.distance != MAHALANOBIS or "caliper" in fitted.info
        first = description.of_nearest(fitted, self.ratio, self.replace, has_score)
        return self._described(fitted, first)


@dataclass(frozen=True, kw_only=True)
class Optimal(_ByDistance):
    """Optimal pair matching: as many pairs as can be made, at the least total distance.

    Args:
        distance: As for `Nearest`.
        caliper: As for `Nearest`. By default there is none.
        std_caliper: As for `Nearest`.
        exact: As for `Nearest`.
        link: As for `Nearest`.
        ratio: The number of matches for each unit.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "optimal", caliper=0.2)
        >>> fit.info["unmatched"] <= bk.balance("treat ~ . - y", data, "nearest").info["unmatched"]
        True
    """

    name = "optimal"
    citation = description.OPTIMAL

    ratio: Annotated[int, COUNT] = 1

    def _match(self, space: Space) -> Matches:
        return optimal_pairs(space, self.ratio)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return self._described(fitted, description.of_optimal(fitted, self.ratio))


@dataclass(frozen=True, kw_only=True)
class Full(_ByDistance):
    """Optimal full matching: every unit joins a set that holds both arms, at the least distance.

    Args:
        distance: As for `Nearest`.
        caliper: As for `Nearest`. By default there is none.
        std_caliper: As for `Nearest`.
        exact: As for `Nearest`.
        link: As for `Nearest`.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "full")
        >>> fit.estimand, bool((fit.weights > 0).all())
        ('ATT', True)
    """

    name = "full"
    estimands = ("subset", "ATT", "ATC", "ATE")
    citation = description.FULL

    def solve(self, problem: bk.Problem) -> bk.Solution:
        # A tighter caliper only drops the few units in the tails, so it trades nothing for balance.
        return replace(super().solve(problem), frontier=None)

    def _match(self, space: Space) -> Matches:
        return full_sets(space)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return self._described(fitted, description.of_full())
