"""The quadratic program behind the SVM, kernel optimal matching and energy balancing."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from balancekit.numerics.compiled import compiled
from balancekit.numerics.gram import Gram
from balancekit.support.arrays import Floats

__all__: list[str] = []


class Vectors(NamedTuple):
    lower: Floats
    upper: Floats
    linear: Floats
    ridge: Floats
    size: Floats


class Point(NamedTuple):
    """A point of the box, and how near it is to the optimum."""

    x: Floats
    gradient: Floats
    """K·x − linear + ridge·x + offset: at the optimum, zero wherever x is free."""
    offset: float
    """The multiplier of the sum that best meets the KKT conditions."""
    violation: float
    """The largest violation that this leaves, in the gradient's units."""
    noise: float
    """The violation that rounding error alone can cause."""
    feasible: bool
    even: bool = False
    """Whether it is known to be the most even of the optima."""


@dataclass(frozen=True, eq=False)
class BoxQP:
    """Minimise ½xᵀKx − linearᵀx + ½Σ ridge·x², subject to Σx = total and lower ≤ x ≤ upper.

    Args:
        gram: The kernel K.
        total: The required sum of x.
        lower: The lower bound. Like the arguments below, one number or one for each variable.
        upper: The upper bound, which may be infinite.
        linear: The linear term.
        ridge: The ridge penalty.
        size: How many units each variable stands for. Of several optima, that with the least
            Σx²/size is taken.

    Examples:
        >>> from balancekit.numerics.box_qp import BoxQP, solve_box_qp
        >>> from balancekit.numerics.gram import Dense
        >>> qp = BoxQP(Dense(np.diag([1.0, 3.0])), total=1.0, lower=0.0, upper=0.6)
        >>> solve_box_qp(qp).x.round(6).tolist()
        [0.6, 0.4]
    """

    gram: Gram
    total: float
    lower: Floats | float
    upper: Floats | float
    linear: Floats | float = 0.0
    ridge: Floats | float = 0.0
    size: Floats | float = 1.0

    @cached_property
    def arrays(self) -> Vectors:
        """`lower`, `upper`, `linear`, `ridge` and `size` as full vectors.

        They always have the same array type, so that numba compiles each loop once.
        """
        return Vectors(
            *(
                np.require(values, np.float64, ["C", "W"])
                if isinstance(values, np.ndarray)
                else np.full(len(self.gram.matrix), values, dtype=np.float64)
                for values in (self.lower, self.upper, self.linear, self.ridge, self.size)
            )
        )

    def assess(self, x: Floats, function: Floats | None = None) -> Point:
        """Check the KKT conditions at x. The result has `gradient`, `violation` and `feasible`.

        Args:
            x: A point within the bounds.
            function: K·x, if it is known already.
        """
        lower, upper, linear, ridge, _ = self.arrays
        gradient = (self.gram.dot(x) if function is None else function) - linear
        offset, violation, noise, mass = _measure(
            x, gradient, ridge, lower, upper, self.gram.diagonal
        )
        feasible = bool(abs(x.sum() - self.total) <= 1e-11 * mass)
        return Point(x, gradient, offset, violation, noise, feasible)


@compiled
def _measure(
    x: Floats, gradient: Floats, ridge: Floats, lower: Floats, upper: Floats, diagonal: Floats
) -> tuple[float, float, float, float]:
    """Add the ridge and the offset to `gradient`, and sum up what `Point` needs, in two passes."""
    can_fall, can_rise = -np.inf, np.inf
    mass = bulk = energy = widest = scale = 0.0
    for i in range(len(x)):
        scale = max(scale, abs(gradient[i]))
        gradient[i] += ridge[i] * x[i]
        can_fall = max(can_fall, gradient[i] if x[i] > lower[i] else -np.inf)
        can_rise = min(can_rise, gradient[i] if x[i] < upper[i] else np.inf)
        bulk += diagonal[i] * abs(x[i])
        mass += abs(x[i])
        energy += diagonal[i] * x[i] * x[i]
        widest = max(widest, diagonal[i])
    can_fall = can_rise if can_fall == -np.inf else can_fall
    can_rise = can_fall if can_rise == np.inf else can_rise
    offset = -(can_fall + can_rise) / 2
    for i in range(len(x)):
        gradient[i] += offset
    noise = 1e-14 * np.sqrt(widest * energy) + 4e-16 * bulk + 1e-11 * scale
    return offset, max(can_fall - can_rise, 0.0) / 2, noise, mass
