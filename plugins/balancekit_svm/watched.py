"""Solving a long subset's path on the few units near the margin, while the others stay put."""

from collections.abc import Callable

import numpy as np

from balancekit.numerics import Floats
from balancekit.numerics.box_qp import BoxQP, solve_box_qp
from balancekit.numerics.gram import Features, Gram

_SHARE = 60  # one unit in this many is watched
_LEAST_UNITS = 30_000
_UNITS_PER_FEATURE = 20  # the fewest that are watched
_SPARE = 4  # watched units for each that moved in the last step


class Watched:
    """The units of each arm that are nearest to the margin at one optimum, x at t."""

    @staticmethod
    def suits(gram: Gram, moved: int) -> bool:
        """Whether the next step is likely to stay among them, if the last `moved` so many units."""
        count, width = gram.matrix.shape
        room = count // _SHARE >= max(_UNITS_PER_FEATURE * width, _SPARE * moved)
        return isinstance(gram, Features) and count >= _LEAST_UNITS and room

    def __init__(self, qp: BoxQP, t: float, x: Floats) -> None:
        point, features = qp.assess(x), qp.gram.matrix
        distance = np.abs(point.gradient)
        near = (qp.arrays.lower < x) & (x < qp.arrays.upper)
        for arm in (qp.arrays.linear > 0, qp.arrays.linear < 0):
            count = min(len(x) // (2 * _SHARE), len(own := distance[arm]) - 1)
            near |= arm & (distance <= np.partition(own, count)[count])
        self.rows = rows = np.flatnonzero(near)
        self._x, self._gram = x, qp.gram.take(rows)
        lower, upper, linear, _, size = (values[rows] for values in qp.arrays)
        self._box, self._pull, self._size = (lower, upper), linear / t, size
        others = np.where(near, 0.0, x)
        self._held, self._total = others @ features, -float(others.sum())
        # No other unit can reach the margin before the classifier, over t, has moved this far.
        self._anchor = np.append(self._held + x[rows] @ self._gram.matrix, point.offset) / t
        distance[rows] = np.inf
        self._radius = float((distance / np.sqrt(qp.gram.diagonal + 1)).min()) / t

    def solve(
        self, whole: Callable[[], BoxQP], t: float, guess: Floats, enough: float
    ) -> tuple[Floats, float] | None:
        """x and xᵀKx at t, from a guess for `rows`. None if another unit has to move."""
        linear = t * self._pull - self._gram.matrix @ self._held
        part = BoxQP(self._gram, self._total, *self._box, linear, 0.0, self._size)
        # Evening out near ties can raise the violation tenfold.
        values, offset, _ = solve_box_qp(part, guess, enough / 20)
        x, classifier = self._x.copy(), self._held + values @ self._gram.matrix
        x[self.rows] = values
        if np.linalg.norm(np.append(classifier, offset) / t - self._anchor) >= self._radius:
            qp = whole()
            point = qp.assess(x, qp.gram.matrix @ classifier)
            tolerance = max(enough, 10 * point.noise)
            # A tie with a unit that was held would leave the optimum less even than it can be.
            tied = np.abs(point.gradient) <= 2 * tolerance
            tied[self.rows] = False
            if point.violation > tolerance or tied.any():
                return None
        return x, float(classifier @ classifier)
