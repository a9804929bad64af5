"""Where the units lie: their distances, who may be matched with whom, and the order of ties."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

import balancekit as bk
from balancekit.numerics import Bools, Floats, Ints, whitening
from balancekit.numerics.rows import crossed
from balancekit_matching.scores import RESOLUTION, Score, rounded

_COLLINEAR = 1e-10
_EQUAL_DISTANCES = 1e-9  # Mahalanobis distances that agree this closely are ties
_INCLUSIVE = 1 + 1e-9  # a difference that equals its caliper, but for rounding, is within it


def exact_names(exact: str | Sequence[str]) -> Sequence[str]:
    return [exact] if isinstance(exact, str) else exact


def exact_strata(problem: bk.Problem, names: str | Sequence[str]) -> Ints:
    """Codes for the combinations of the columns' levels, in the order of those levels."""
    codes = np.zeros(len(problem.arm), dtype=np.intp)
    for name in sorted(set(exact_names(names))):
        own = problem.category(name).values.astype(np.intp)
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def mahalanobis_coordinates(problem: bk.Problem) -> Floats:
    """The design, whitened by the covariance pooled within the arms."""
    centred = problem.X.copy()
    for rows in problem.arm_rows:
        centred[rows] -= centred[rows].mean(axis=0)
    axes = whitening(centred, _COLLINEAR, _COLLINEAR)
    if not axes.size:
        raise bk.BalanceError("No covariate varies within an arm: the arms are separated.")
    return np.asarray(problem.X @ (axes * np.sqrt(len(centred) - len(problem.arm_rows))))


@dataclass(frozen=True, eq=False)
class Space:
    """The focal arm's units are given matches from the other arm."""

    problem: bk.Problem
    score: Score | None
    """The distance, unless there are `coordinates`. It may have a caliper either way."""
    coordinates: Floats | None
    score_caliper: float
    calipers: Sequence[tuple[Floats, float]]
    """Each other variable that has a caliper, with its width in the variable's units."""
    strata: Ints

    @property
    def focal(self) -> int:
        return 0 if self.problem.focal == 0 else 1

    @cached_property
    def is_focal(self) -> Bools:
        return np.asarray(self.problem.arm == self.focal)

    @property
    def is_line(self) -> bool:
        """Whether one score decides both the distances and the calipers."""
        return self.coordinates is None and not self.calipers

    @property
    def tolerance(self) -> float:
        """Distances that agree this closely are ties."""
        return self.score.tolerance if self.score and self.coordinates is None else _EQUAL_DISTANCES

    @cached_property
    def position(self) -> Floats:
        """The score; or without one, the linear discriminant of the arms."""
        if self.score is not None:
            return self.score.values
        assert self.coordinates is not None
        control, treated = (self.coordinates[rows].mean(axis=0) for rows in self.problem.arm_rows)
        return rounded(self.coordinates @ (treated - control))

    @property
    def points(self) -> Floats:
        """Rows by coordinates, between which distances are Euclidean."""
        return self.position[:, None] if self.coordinates is None else self.coordinates

    @property
    def reach(self) -> float:
        """The largest difference in the score that is within its caliper."""
        return self.score_caliper * _INCLUSIVE + (self.score.tolerance if self.score else 0.0)

    @cached_property
    def limits(self) -> list[tuple[Floats, float]]:
        """Every variable in which a pair may differ only so much, with that much."""
        found = [
            (values, width * _INCLUSIVE + RESOLUTION * float(values.std()))
            for values, width in self.calipers
        ]
        found += [(self.position, self.reach)] if np.isfinite(self.reach) else []
        return found + ([(self.strata.astype(np.float64), 0.0)] if self.strata.any() else [])

    @cached_property
    def order(self) -> Ints:
        """The rows by stratum and then by `position`. Ties come in a seeded order."""
        position = self.position
        order = np.argsort(position)
        same = np.diff(position[order]) == 0
        if len(tied := np.flatnonzero(np.append(same, False) | np.append(False, same))):
            rows = np.sort(order[tied])
            further = np.zeros(len(rows))
            # Square roots keep different combinations of the variables from having one sum.
            for k, values in enumerate([position, self.strata, *(v for v, _ in self.calipers)]):
                further += np.sqrt(np.unique(values[rows], return_inverse=True)[1] * np.pi + k)
            rows = self.problem.shuffled(rows, further)
            order[tied] = rows[np.argsort(position[rows], kind="stable")]
        return order[np.argsort(self.strata[order], kind="stable")] if self.strata.any() else order

    @cached_property
    def lots(self) -> Floats:
        """A random number for each row, which decides between matches that are equally near."""
        lots = np.empty(len(self.order))
        lots[self.order] = np.random.default_rng(self.problem.seed).random(len(lots))
        return lots

    @cached_property
    def twins(self) -> Ints:
        """Codes from 0 up, equal for the rows of one arm that matching cannot tell apart."""
        variables = [self.position + 0.0, *(values + 0.0 for values, _ in self.calipers)]
        codes = [self.problem.arm, self.strata, *(pd.factorize(own)[0] for own in variables)]
        codes += [] if self.coordinates is None else [self.problem.duplicates]
        twins = np.empty(len(self.order), dtype=np.intp)
        twins[self.order] = crossed(own[self.order] for own in codes)
        return twins

    def distances(self, rows: Ints, others: Ints) -> Floats:
        """Between each of `rows` and the one of `others` beside it."""
        return np.asarray(np.linalg.norm(self.points[rows] - self.points[others], axis=1))
