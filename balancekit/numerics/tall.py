"""Quick routes to the optimum of a program with many more rows than features.

Each gives a guess, which the caller checks against the KKT conditions of the whole program.
"""

import numpy as np

from balancekit.numerics.feature_newton import Descent
from balancekit.numerics.gram import Features, product, transposed_product
from balancekit.numerics.program import BoxQP
from balancekit.support.arrays import Floats

__all__: list[str] = []

_LEAST_VALUES, _LEAST_ROWS_PER_FEATURE = 1_000_000, 2
_MOST_STEPS, _MOST_EVEN_STEPS, _MOST_RAMP_STEPS, _MOST_RAMPS = 60, 25, 8, 14
_SAMPLE = 10_000  # rows from which a quantile is estimated
_TIED = 0.85  # if a steeper ramp keeps this share of its rows, they are tied on the margin
_SETTLED = 0.15  # a ramp is left once a step moves the classifier by this share of its half-width


def is_tall(qp: BoxQP) -> bool:
    rows, width = qp.gram.matrix.shape
    large = rows * width >= _LEAST_VALUES and rows >= _LEAST_ROWS_PER_FEATURE * width
    return large and isinstance(qp.gram, Features)


def _descent(
    qp: BoxQP, slack: Floats, ridge: Floats, coefficients: Floats, *, rough: bool = False
) -> Descent:
    return Descent(qp.gram, slack, ridge, qp.arrays[:2], qp.total, coefficients, rough)


def _converged(qp: BoxQP, descent: Descent, enough: float, excess: float = 1e-12) -> bool:
    x, diagonal = np.abs(descent.x), qp.gram.diagonal
    violation, noise = descent.gap * np.sqrt(diagonal.max()), 4e-15 * (x @ diagonal)
    return bool(violation <= max(enough, noise) and abs(descent.excess) <= excess * x.sum())


def _sample(values: Floats) -> Floats:
    return values[:: len(values) // _SAMPLE + 1]


def with_ridge(qp: BoxQP, guess: Floats, enough: float) -> Floats:
    """The optimum of a strictly convex program."""
    lower, upper, linear, ridge, _ = qp.arrays
    coefficients = transposed_product(qp.gram.matrix, guess)
    values, free = product(qp.gram.matrix, coefficients), (lower < guess) & (guess < upper)
    # The guess's own classifier overshoots if the ridge has changed, so it is scaled to fit.
    terms = np.column_stack([_sample(values[free]), _sample(np.ones(np.count_nonzero(free)))])
    wanted = _sample((linear - ridge * guess)[free])
    scale, offset = np.linalg.lstsq(terms, wanted)[0]
    descent = _descent(qp, linear - scale * values - offset, ridge, scale * coefficients)
    for _ in range(_MOST_STEPS):
        if _converged(qp, descent, enough):
            break
        descent.step()
    return descent.x


def on_target(qp: BoxQP) -> Floats | None:
    """The most even x at which the features sum to zero, or None if there is none."""
    (lower, upper, _, _, size), matrix = qp.arrays, qp.gram.matrix
    # So small a ridge only breaks ties. The coefficients are as small, so no precision is lost.
    tie = 1e-24 * float(qp.gram.diagonal @ size) + 1e-200
    slack = np.full(len(size), tie * qp.total / size.sum())
    descent = _descent(qp, slack, tie / size, np.zeros(matrix.shape[1]))
    for _ in range(_MOST_EVEN_STEPS):
        if _converged(qp, descent, 0.0):
            descent.sum = transposed_product(matrix, descent.x)  # without the steps' rounding
            if _converged(qp, descent, 0.0):
                return descent.x
        descent.step()
        # On the target, slack·x would be this multiple of the total, which may be out of reach.
        level = slack[0] + matrix[0] @ descent.coefficients
        if slack @ np.where(slack > 0, upper, lower) < level * qp.total:
            return None
    return descent.x


def centred(qp: BoxQP, gradient: Floats) -> Floats:
    """The gradient, shifted so that the sum is nearly met with each x at the bound it points to."""
    lower, upper = qp.arrays[:2]
    room, needed = upper - lower, qp.total - lower.sum()
    order = np.argsort(some := _sample(gradient))
    filled = _sample(room)[order].cumsum()
    filled *= room.sum() / filled[-1]
    first = np.interp(needed, filled, some[order])
    missed = needed - room @ (gradient < first)  # the sample's error, which is then taken out
    shifted: Floats = gradient - np.interp(needed + missed, filled, some[order])
    return shifted


def reach_of(gradient: Floats, count: int) -> float:
    """The size of gradient that about `count` rows are within."""
    return float(np.quantile(np.abs(_sample(gradient)), min(count / len(gradient), 1.0)))


def by_ramps(qp: BoxQP, guess: Floats, gradient: Floats, first: int, last: int) -> Floats:
    """A rough optimum without a ridge: x crosses its box along a ramp, which is made ever steeper.

    The first ramp holds about `first` rows, and the last at most `last`.
    """
    lower, upper = qp.arrays[:2]
    room, middle = upper - lower, (upper + lower) / 2
    coefficients, slack = transposed_product(qp.gram.matrix, guess), -gradient
    half, ramped = reach_of(gradient, first), len(room)
    for _ in range(_MOST_RAMPS if half > 0 else 0):
        ridge = 2 * half / room
        descent = _descent(qp, slack + ridge * middle, ridge, coefficients, rough=True)
        for _ in range(_MOST_RAMP_STEPS):
            if np.abs(_sample(descent.step())).mean() < _SETTLED * half:
                break
        coefficients, slack = descent.coefficients, descent.slack - ridge * middle
        before, ramped = ramped, len(descent.free)
        if ramped <= last or _TIED * before < ramped < len(room) / 2:
            break
        # While the ramp holds most rows, the classifier shrinks along with it.
        half *= 0.04 if 2 * ramped > len(room) else float(np.clip(0.5 * last / ramped, 0.2, 0.4))
    else:
        return guess
    # The caller sees only x, so the features' sum must be near the coefficients.
    for _ in range(_MOST_RAMP_STEPS):
        if _converged(qp, descent, half, 1e-3):
            break
        descent.step()
    return descent.x
