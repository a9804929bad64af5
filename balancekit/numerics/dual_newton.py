"""Semismooth Newton on the dual of a strictly convex QP with a box and a fixed sum.

The problem is min ½xᵀKx − linearᵀx + ½Σ ridge·x², with Σx = total. Its dual variables are a
function K·coefficients and an offset. Given those, x = clip((linear − K·coefficients − offset) /
ridge), and at the optimum x equals the coefficients.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import ddot

from balancekit.numerics.compiled import compiled
from balancekit.numerics.gram import Gram
from balancekit.support.arrays import Floats, Ints

__all__: list[str] = []


@compiled
def respond(
    slack: Floats, ridge: Floats, lower: Floats, upper: Floats, x: Floats, side: Floats
) -> tuple[Ints, int]:
    """Set x and its active bounds. Returns the free units, and how many changed their status."""
    changes = 0
    for i in range(len(x)):
        unclipped = slack[i] / ridge[i]
        x[i] = min(max(unclipped, lower[i]), upper[i])
        now = (unclipped >= upper[i]) * 1.0 - (unclipped <= lower[i]) * 1.0
        changes += now != side[i]
        side[i] = now
    free, count = np.empty(len(x), np.intp), 0
    for i in range(len(x)):
        free[count] = i
        count += side[i] == 0
    return free[:count], changes


@compiled
def line_search(
    slack: Floats,
    ridge: Floats,
    lower: Floats,
    upper: Floats,
    coefficients: Floats,
    change: Floats,
    slope: float,
    curvature: float,
    accuracy: float,
    longest: float,
    extent: float,
) -> tuple[float, bool]:
    """Minimise the dual as `slack` falls by `change`: its derivative is piecewise linear.

    Also returns whether the step is within rounding error.
    """
    low, high, length, initial = 0.0, longest, 0.0, 0.0
    for attempt in range(200):
        first, second, moving = slope + length * curvature, curvature, 0
        for i in range(len(slack)):
            unclipped = (slack[i] - length * change[i]) / ridge[i]
            x = min(max(unclipped, lower[i]), upper[i])
            first -= (x - coefficients[i]) * change[i]
            second += (x == unclipped) * change[i] * change[i] / ridge[i]
            moving += abs(change[i]) > 1e-11 * (abs(slack[i]) + ridge[i] * extent)
        if attempt == 0:
            if first >= 0 or moving == 0:
                return 1.0, True
            initial, length = -first, 1.0
            continue
        if abs(first) <= accuracy * initial or high - low <= 1e-13 * low:
            break
        low, high = (length, high) if first < 0 else (low, length)
        newton = length - first / second if second > 0 else np.inf
        if low < newton < high:
            length = newton
        elif high == longest and first < 0:
            length = min(4 * length, longest)
        else:
            length = (low + high) / 2
    return length, False


@dataclass
class Dual:
    """A point of the dual, which `minimise` moves."""

    coefficients: Floats
    function: Floats
    """K·coefficients."""
    offset: float


def minimise(
    gram: Gram,
    linear: Floats,
    ridge: Floats,
    box: tuple[Floats, Floats],
    total: float,
    dual: Dual,
    most_steps: int,
) -> tuple[Floats, int]:
    """Take Newton steps until the set of free units settles. Returns x and the steps taken."""
    lower, upper = box
    x, side = np.empty(len(linear)), np.full(len(linear), np.nan)
    slack = linear - dual.function - dual.offset
    free, _ = respond(slack, ridge, lower, upper, x, side)
    extent = np.abs(x).mean()

    def advance(
        step: Floats, moved: Floats, shift: float, accuracy: float, longest: float
    ) -> tuple[float, bool]:
        change, slope = moved + shift, shift * (total - dual.coefficients.sum())
        line = (change, slope, max(float(ddot(step, moved)), 0.0), accuracy, longest, extent)
        length, rounding = line_search(slack, ridge, lower, upper, dual.coefficients, *line)
        dual.coefficients = step * length + dual.coefficients
        dual.function = moved * length + dual.function
        dual.offset += length * shift
        change *= length
        np.subtract(slack, change, out=slack)
        return length, rounding

    for taken in range(1, most_steps + 1):
        excess = x.sum() - total
        if not len(free) and abs(excess) > 1e-12 * np.abs(x).sum():
            # With no free unit the dual is linear in the offset, so a line search corrects the sum.
            still = np.zeros(len(x))
            advance(still, still, np.sign(excess) * ridge.mean(), 1e-6, np.inf)
            free, _ = respond(slack, ridge, lower, upper, x, side)
            excess = x.sum() - total
        residual = x - dual.coefficients
        if len(free):
            step, moved, shift = gram.newton(free, ridge[free], residual, excess)
        else:
            step, moved, shift = residual, gram.dot(residual), 0.0
        length, rounding = advance(step, moved, shift, 0.1, 4.0)
        free, changes = respond(slack, ridge, lower, upper, x, side)
        if (not changes and abs(length - 1) < 1e-6) or (rounding and taken > 1):
            # The linear solve is more accurate than dividing the slack by a small ridge.
            x[free] = np.clip(dual.coefficients[free], lower[free], upper[free])
            return x, taken
    return x, most_steps
