"""The solutions of one parametric program: traced exactly where that is quick, else solved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from balancekit.numerics import Floats, Ints
from balancekit.numerics.box_qp import BoxQP, Optimum, solve_box_qp
from balancekit.numerics.gram import Dense, Gram
from balancekit_svm import tracer
from balancekit_svm.watched import Watched

# Past these, warm-started solves are quicker than passing through every breakpoint.
_MOST_TRACED_UNITS = 15_000
_MOST_WORK_PER_STEP = 600_000
_SCREENED = 900
_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class Family:
    """Minimise ½xᵀKx − t·pullᵀx, subject to Σx = t·mass and lower ≤ x ≤ upper, for any t."""

    gram: Gram
    lower: Floats
    upper: Floats
    pull: Floats
    mass: float

    @cached_property
    def size(self) -> Floats:
        return self.upper - self.lower

    def at(self, t: float) -> BoxQP:
        return BoxQP(
            self.gram, t * self.mass, self.lower, self.upper, t * self.pull, 0.0, self.size
        )

    def capped(self, x: Floats) -> bool:
        """Once no weight is at its cap, a lower t only scales x."""
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(x), _BLOCK))
        return any((np.abs(x[rows]) >= self.size[rows]).any() for rows in blocks)


class Events(NamedTuple):
    """Knots, each with the units that moved on the way to it."""

    knots: Floats
    energies: Floats
    """xᵀKx."""
    ends: Ints
    """Where each knot's entries end in the three arrays below."""
    units: Ints
    values: Floats
    changes: Floats


class Path:
    """The solution path, which is extended to lower t from a known optimum."""

    def __init__(self, family: Family, t: float, x: Floats) -> None:
        self.family, self.t, self.x = family, t, x
        self.start = (t, x.copy())
        self.events: list[Events] = []
        self._watched: Watched | None = None
        self._norm: tuple[Floats | None, float] = None, 0.0
        self._exact: tuple[float, Optimum] | None = None

    def trace(self, end: float, on_progress: Callable[[float], object]) -> None:
        """Pass through every breakpoint down to `end`, or as far as that is quick and unique."""
        family, x = self.family, self.x
        side = (x >= family.upper) * 1.0 - (x <= family.lower)
        working = _SCREENED
        while self.t > end and len(x) <= _MOST_TRACED_UNITS and family.capped(x):
            # A stretch spans a factor of ten at most, since its tolerances are set at its start.
            status, taken = self._stretch(max(end, self.t / 10), side, working)
            on_progress(self.t)
            if status == tracer.HALTED:
                return
            if status == tracer.UNCERTAIN:
                working = max(
                    _SCREENED, int(working * (1.5 if taken < 20 else 0.9 if taken > 40 else 1))
                )

    def _stretch(self, end: float, side: Floats, working: int) -> tuple[int, int]:
        family, gram = self.family, self.family.gram
        point = family.at(self.t).assess(self.x)
        on_margin = side == 0
        shift = point.gradient[on_margin].mean() if on_margin.any() else 0.0
        gradient, offset = point.gradient - shift, point.offset - shift
        near, radius = np.arange(len(side)), np.inf
        if isinstance(gram, Dense):
            matrix, columns, classifier = gram.matrix, np.empty((0, 0)), np.array([offset])
            most = int((np.sqrt(len(side) ** 2 + 8 * _MOST_WORK_PER_STEP) - len(side)) / 4)
        else:
            if len(side) > 1.5 * working:
                # No unit can reach the margin before the classifier has moved this far.
                distance = np.abs(gradient) / (self.t * np.sqrt(gram.diagonal + 1))
                distance[on_margin] = 0.0
                radius = np.partition(distance, working)[working]
                near = np.flatnonzero(distance <= radius)
            matrix = gram.matrix.take(near, axis=0)
            columns, classifier = matrix.T.copy(), np.append(self.x @ gram.matrix, offset)
            most = min(
                len(columns) + 1, int(np.sqrt(max(_MOST_WORK_PER_STEP - matrix.size, 0) / 2))
            )
        if most < 1:
            return tracer.HALTED, 0
        x, own_side = self.x[near], side[near]
        vectors = (family.lower[near], family.upper[near], family.pull[near], x, gradient[near])
        level = float(gram.diagonal.mean()) or 1.0
        scalars = (float(self.t), float(end), family.mass, level, 10 * point.noise, float(radius))
        steps, entries = 2_000, 200_000
        by_knot = np.empty(steps), np.empty(steps), np.empty(steps, np.intp)
        record = (*by_knot, np.empty(entries, np.intp), np.empty(entries), np.empty(entries))
        matrix = np.require(matrix, requirements=["C", "W"])
        status, taken = tracer.trace(
            matrix, columns, (*vectors, own_side), classifier, scalars, most, record
        )
        self.x[near], side[near] = x, own_side
        if taken:
            knots, energies, ends, units, values, changes = record
            used = ends[taken - 1]
            moves = near[units[:used]], values[:used].copy(), changes[:used].copy()
            self.events.append(Events(knots[:taken], energies[:taken], ends[:taken], *moves))
            self.t = float(knots[taken - 1])
        return status, taken

    def reach(self, t: float, enough: float) -> Floats:
        """x at t. It becomes a knot if t is beyond the path's end and the MMD is not yet zero."""
        if t >= self.t:
            return self.interpolate(t)
        if not self.family.capped(self.x):
            return self.x * (t / self.t)
        if found := self._by_watched(t, enough):
            x, energy = found
        else:
            x = (
                solve_box_qp(self.family.at(t), self.guess(t), enough)
                if enough
                else self.optimum(t)
            ).x
            if self.on_target():
                return x
            energy = self.family.gram.norm(x) ** 2
        moved = np.flatnonzero(x != self.x)
        knot = (np.array([t]), np.array([energy]), np.array([len(moved)]))
        self.events.append(Events(*knot, moved, x[moved], x[moved] - self.x[moved]))
        self.t, self.x, self._norm = t, x, (x, energy**0.5)
        return x

    def _by_watched(self, t: float, enough: float) -> tuple[Floats, float] | None:
        """x and xᵀKx, if only units near the margin move. A subset's margin drifts slowly."""
        family = self.family
        if self._watched is None:
            if family.mass or not (
                self.events and Watched.suits(family.gram, len(self.events[-1].units))
            ):
                return None
            self._watched = Watched(family.at(self.t), self.t, self.x)
        rows = self._watched.rows
        guess = self._extrapolated(t, rows)
        if (found := self._watched.solve(lambda: family.at(t), t, guess, enough)) is None:
            self._watched = None
        return found

    def norm(self, x: Floats) -> float:
        """√(xᵀKx), which is known already for the last knot of a solve."""
        return self._norm[1] if x is self._norm[0] else self.family.gram.norm(x)

    def optimum(self, t: float) -> Optimum:
        """The last one is kept, as the point that is selected is often the table's last."""
        if self._exact is None or self._exact[0] != t:
            self._exact = t, solve_box_qp(self.family.at(t), self.guess(t))
        return self._exact[1]

    def guess(self, t: float) -> Floats:
        if t >= self.t:
            return self.interpolate(t)
        if self.on_target() or not self.family.capped(self.x):
            return self.x * (t / self.t)
        return self._extrapolated(t, slice(None))

    def _extrapolated(self, t: float, rows: Ints | slice) -> Floats:
        behind, x = min(2 * self.t - t, self.start[0]), self.x[rows]
        if behind == self.t:
            return x
        return x + (x - self.interpolate(behind)[rows]) * ((self.t - t) / (behind - self.t))

    def on_target(self) -> bool:
        """Whether the MMD from the target is zero. It then is for any smaller multiple of x."""
        if not (self.family.mass and self.events):
            return False
        energy = self.events[-1].energies[-1]
        return bool(energy <= 1e-18 * self.family.gram.diagonal.mean() * self.x.sum() ** 2)

    def interpolate(self, t: float) -> Floats:
        """Exact between traced knots. It replays the events."""
        above, x = self.start[0], self.start[1].copy()
        for knots, _, ends, units, values, changes in self.events:
            passed = int(np.count_nonzero(knots >= t))
            done = ends[passed - 1] if passed else 0
            x[units[:done]] = values[:done]
            above = knots[passed - 1] if passed else above
            if passed < len(knots):
                partly = slice(done, ends[passed])
                x[units[partly]] += changes[partly] * (max(above - t, 0) / (above - knots[passed]))
                break
        return x
