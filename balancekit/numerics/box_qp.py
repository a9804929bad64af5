"""Solving a `BoxQP` to its KKT conditions, from a cold or a warm start."""

from functools import partial
from typing import NamedTuple

import numpy as np

from balancekit.numerics import tall
from balancekit.numerics.dual_newton import Dual, minimise
from balancekit.numerics.gram import WIDE, Dense, Features, one_pool
from balancekit.numerics.program import BoxQP, Point
from balancekit.numerics.reductions import Elimination, restricted
from balancekit.numerics.smo import exchange_pairs
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.errors import BalanceError

__all__ = ["BoxQP", "Optimum", "solve_box_qp"]

_LARGE_DENSE = 700
_LARGE_FEATURES = 4000
_MOST_STEPS = 50
# Beside the undecided units, this many of those nearest to a change of status may move too.
_SPARE, _UNDECIDED_PER_SPARE = 30, 4
_BAND_SHARE = 50  # a working set holds at least one unit in this many, unless it is wide


class Optimum(NamedTuple):
    """The solution of a `BoxQP`.

    Examples:
        >>> from balancekit.numerics.box_qp import BoxQP, solve_box_qp
        >>> from balancekit.numerics.gram import Dense
        >>> x, offset, violation = solve_box_qp(BoxQP(Dense(np.eye(2)), 1.0, 0.0, 1.0))
        >>> x.round(6).tolist(), round(float(offset), 6)
        ([0.5, 0.5], -0.5)
    """

    x: Floats
    """The optimal point."""
    offset: float
    """The sum's Lagrange multiplier: K·x − linear + ridge·x + offset is zero where x is free."""
    violation: float
    """The largest violation of the KKT conditions, in the units of the gradient."""


def solve_box_qp(qp: BoxQP, start: Floats | None = None, enough: float = 0.0) -> Optimum:
    """The optimum of the program. Of several optima, the one with the most even weights.

    Args:
        qp: The program.
        start: A warm start, which need not be feasible.
        enough: The tolerance on the KKT violation. At 0 the result is exact up to rounding.

    Examples:
        >>> from balancekit.numerics.box_qp import BoxQP, solve_box_qp
        >>> from balancekit.numerics.gram import Features
        >>> controls = Features(problem.X).toward(problem.arm_rows[0], problem.target)
        >>> x = solve_box_qp(BoxQP(controls, total=1.0, lower=0.0, upper=np.inf)).x
        >>> round(controls.norm(x), 6)  # the controls now have the target's means
        0.0
    """
    with one_pool():
        guess = _cold_start(qp) if start is None else np.array(start, dtype=np.float64)
        return _finished(qp, _optimise(qp, guess, enough), enough)


def _is_large_dense(qp: BoxQP) -> bool:
    return isinstance(qp.gram, Dense) and len(qp.gram.matrix) > _LARGE_DENSE


def _optimise(qp: BoxQP, guess: Floats, enough: float) -> Point:
    if _is_large_dense(qp):
        return _by_elimination(qp, guess, enough)
    if tall.is_tall(qp):
        lower, upper, _, ridge, size = qp.arrays
        if (ridge * size).min() >= _least_pull(qp):
            guess = tall.with_ridge(qp, guess, enough)
        elif not ridge.any() and 0 < (room := upper - lower).min() <= room.max() < np.inf:
            return _by_band(qp, guess, enough)
    return _by_proximal_steps(qp, guess, enough)


def _least_pull(qp: BoxQP) -> float:
    """Below this, a ridge is too small to keep Newton's equations well conditioned."""
    return 1e-12 * float(qp.gram.diagonal @ qp.arrays.size) + 1e-300


def _by_band(qp: BoxQP, guess: Floats, enough: float) -> Point:
    """For a tall program without a ridge, in which nearly all units end at one of their bounds.

    The guess predicts the margin. Units far from it go to their bounds, and the rest are solved.
    """
    lower, upper, linear, _, _ = qp.arrays
    (count, width), function = qp.gram.matrix.shape, qp.gram.dot(guess)
    gradient, clipped = tall.centred(qp, function - linear), np.clip(guess, lower, upper)
    free, x = _is_free(qp, clipped), np.where(gradient < 0, upper, lower)
    band = _least_band(count, width)
    if (unsettled := int(np.count_nonzero(free))) > max(band, 2 * width):
        # Unless the guess is cold, they are tied on the margin, and no ramp would thin them out.
        first = count // 2 if unsettled == count else 0
    elif np.count_nonzero(x != clipped) - unsettled <= band // 2:
        return _by_proximal_steps(qp, guess, enough, function)
    else:
        band += unsettled
        moving = np.flatnonzero(np.abs(gradient) <= tall.reach_of(gradient, band))
        if len(moving) < count // 2:
            point = _on_part(qp, x, moving, x, enough)
            if _solved(point, enough):
                return point
            if point.feasible and np.count_nonzero(_slack(qp, point) < 0) <= band // 2:
                return _by_proximal_steps(qp, point.x, enough)
        first = 8 * band
    # No x has a lower `function @ x`, so if that is positive, the features cannot sum to zero.
    may_reach = width < WIDE and not linear.any() and function @ x <= 0
    even = tall.on_target(qp) if may_reach else None
    if even is not None and _solved(point := qp.assess(even), 10 * point.noise):
        return point._replace(even=True)
    if not first:
        return _by_proximal_steps(qp, guess, enough, function)
    rough = tall.by_ramps(qp, guess, gradient, first, max(band // 2, 3 * width // 2))
    return _by_proximal_steps(qp, rough, enough)


def _finished(qp: BoxQP, point: Point, enough: float) -> Optimum:
    if not (point.even or qp.arrays.ridge.all()):
        on_margin = np.abs(point.gradient) <= 10 * max(point.noise, point.violation)
        tied = np.flatnonzero(on_margin & (qp.arrays.ridge == 0))
        # A rank test of a large margin costs as much as the solve, so approximate solves skip it.
        if not (_is_large_dense(qp) and enough and _is_free(qp, point.x)[tied].all()):
            point = _most_even(qp, point, tied)
    # Snap to the bounds, so that rounding error leaves no tiny weight on an excluded unit.
    lower, upper, _, _, size = qp.arrays
    x, sliver = point.x, size * (1e-10 * np.abs(point.x / size).max())
    x = np.where(x - lower < sliver, lower, np.where(upper - x < sliver, upper, x))
    return Optimum(x, point.offset, point.violation)


def _cold_start(qp: BoxQP) -> Floats:
    lower, upper, _, ridge, size = qp.arrays
    x: Floats = np.clip(size * (qp.total / size.sum()), lower, upper)
    if isinstance(qp.gram, Dense):
        point = qp.assess(x)
        state = (qp.gram.diagonal + ridge, ridge, lower, upper, x, point.gradient)
        exchange_pairs(qp.gram.matrix, *state, 1e-4 * point.violation, 6 * len(x))
    return x


def _guessed(qp: BoxQP, guess: Floats, function: Floats | None = None) -> tuple[Point, Dual]:
    """Take the gradient at the unclipped guess, which predicts it better than the clipped one."""
    x = np.clip(guess, qp.arrays.lower, qp.arrays.upper)
    function = qp.gram.dot(guess) if function is None else function
    point = qp.assess(x, function)
    if len(free := point.gradient[_is_free(qp, x)]):
        shift = float(np.median(free))
        point = point._replace(gradient=point.gradient - shift, offset=point.offset - shift)
    point = point._replace(feasible=point.feasible and np.array_equal(x, guess))
    return point, Dual(guess, function, point.offset)


def _is_free(qp: BoxQP, x: Floats) -> Bools:
    return (qp.arrays.lower < x) & (x < qp.arrays.upper)


def _solved(point: Point, enough: float) -> bool:
    return point.feasible and point.violation <= max(point.noise, enough)


def _by_proximal_steps(
    qp: BoxQP, guess: Floats, enough: float, function: Floats | None = None
) -> Point:
    """The proximal point method, with Newton steps and a decreasing proximal penalty."""
    gram, (lower, upper, linear, ridge, size) = qp.gram, qp.arrays
    point, dual = _guessed(qp, guess, function)
    least_pull = _least_pull(qp)
    own_pull = float((ridge * size).min())
    strictly_convex = own_pull >= least_pull
    reach = np.abs(point.x / size).max() or 1.0
    pull = max(point.violation, np.abs(point.gradient).mean() / 10) / (2 * reach)
    pull = 0.0 if strictly_convex else pull
    if _solved(point, 10 * point.noise):  # long sums have more rounding error than `noise`
        return point
    for _ in range(300):
        if _solved(point, enough):
            return point
        before = point
        if not strictly_convex and (near := _near_margin(qp, point)) is not None:
            point = _on_part(qp, point.x, near, dual.coefficients, max(enough, point.noise / 2))
            function = point.gradient - point.offset + linear - ridge * point.x
            dual, pull = Dual(point.x, function, point.offset), min(pull, point.violation / reach)
            if point.feasible and (point.violation < before.violation / 2 or not before.feasible):
                continue
            before = point
        spring = (pull if strictly_convex else max(pull, least_pull)) / size
        pulled = (linear + spring * point.x, ridge + spring)
        x, steps = minimise(gram, *pulled, (lower, upper), qp.total, dual, _MOST_STEPS)
        point = qp.assess(x)
        dual.function = gram.dot(dual.coefficients)
        stalled = steps <= 2 and point.violation >= before.violation
        if _solved(point, point.noise * (1e3 if stalled else 10 if pull < least_pull else 1)):
            return point
        if steps == _MOST_STEPS:
            pull = 10 * max(pull, least_pull, own_pull)
        else:
            pull /= 100 if steps <= 2 else 10 if steps <= 4 else 3
    if point.feasible and point.violation <= 1e6 * point.noise:
        return point  # the best for a badly scaled program; the caller sees the violation
    raise BalanceError(
        f"The solver stopped at a KKT violation of {point.violation:.2g}. Look for covariates "
        "with extreme outliers, or for extreme sampling weights."
    )


def _on_part(qp: BoxQP, x: Floats, moving: Ints, guess: Floats, enough: float) -> Point:
    """The best point with only `moving` changed; x itself if they cannot meet the sum."""
    part, x = restricted(qp, x, moving), x.copy()
    if part.arrays.lower.sum() < part.total < part.arrays.upper.sum():
        # More free units than features cannot be eliminated.
        few = np.count_nonzero(_is_free(qp, x)) < qp.gram.matrix.shape[1]
        optimise = (
            _optimise
            if isinstance(qp.gram, Features) and (few or isinstance(part.gram, Features))
            else _by_proximal_steps
        )
        x[moving] = optimise(part, guess[moving], enough).x
    return qp.assess(x)


def _slack(qp: BoxQP, point: Point) -> Floats:
    """Each unit's bound multiplier: zero if it is free, negative if it violates the KKT sign."""
    lower, upper = qp.arrays[:2]
    slack: Floats = point.gradient * ((point.x <= lower).astype(np.int8) - (point.x >= upper))
    return slack


def _least_band(count: int, width: int) -> int:
    return max(width, 500, count // max(_BAND_SHARE, width // 5))


def _near_margin(qp: BoxQP, point: Point) -> Ints | None:
    """The working set of a large program: the units near the margin, or None if too many."""
    count, width = qp.gram.matrix.shape
    if not isinstance(qp.gram, Features) or count < _LARGE_FEATURES:
        return None
    slack = _slack(qp, point)
    unsettled = np.count_nonzero(slack <= 0)
    # Up to `width` units are free at an optimum, so only the others call for spare room.
    settled = min(np.count_nonzero(slack == 0), width)
    wanted = 3 * unsettled - 2 * settled + _least_band(count, width)
    if wanted > count * (0.6 if width > 250 else 0.33):
        return None
    return np.flatnonzero(slack <= np.partition(slack, wanted)[wanted])


def _by_elimination(qp: BoxQP, guess: Floats, enough: float) -> Point:
    """For a large dense kernel: solve for the undecided units, then check the others."""
    lower, upper, _, _, size = qp.arrays
    reduced: Elimination | None = None
    for _ in range(12):
        point, _dual = _guessed(qp, guess)
        if _solved(point, enough):
            return point
        x, slack, free = point.x, _slack(qp, point), _is_free(qp, point.x)
        undecided = (x != guess) | (slack < 0)
        spare = _SPARE + np.count_nonzero(undecided) // _UNDECIDED_PER_SPARE
        for among, distance in ((free, np.minimum(x - lower, upper - x) / size), (~free, slack)):
            units = np.flatnonzero(among & ~undecided)
            undecided[units[np.argsort(distance[units])[:spare]]] = True
        core, moving = np.flatnonzero(free & ~undecided), np.flatnonzero(undecided)
        tolerance = max(enough, point.noise) / 2
        new = None if reduced is None else reduced.missing(moving, core)
        if len(core):
            if reduced is None or new is None:
                reduced, new = Elimination(qp, core), moving
            reduced.add(new)
            solve = partial(_reduced_optimum, guess[reduced.units], tolerance)
            guess = reduced.step(x, point.gradient + qp.gram.dot(x - guess), solve)
        else:
            guess = _on_part(qp, x, moving, guess, tolerance).x
    return _by_proximal_steps(qp, guess, enough)


def _reduced_optimum(guess: Floats, enough: float, program: BoxQP) -> Floats:
    return _by_proximal_steps(program, np.append(guess, program.total - guess.sum()), enough).x


def _most_even(qp: BoxQP, point: Point, tied: Ints) -> Point:
    """Spread the weight of the units on the margin as evenly as possible, at the same objective."""
    lower, upper, _, _, size = (values[tied] for values in qp.arrays)
    if len(tied) < 2 or not point.x[tied].any():
        return point
    basis = (qp.gram if len(tied) == len(point.x) else qp.gram.take(tied)).whitened(size)
    if basis is None:
        return point
    # The method of multipliers, on the change to x so that no large numbers cancel.
    x, ridge = point.x[tied], 1e-7 / size
    box, linear = (lower - x, upper - x), -ridge * x
    dual = Dual(np.zeros(len(x)), np.zeros(len(x)), 0.0)
    drift = np.inf
    for _ in range(20):
        change, _ = minimise(Features(basis), linear, ridge, box, 0.0, dual, 500)
        before, drift = drift, float(np.linalg.norm(change @ basis) / np.sqrt(x @ (x / size)))
        if drift <= 1e-14 or drift > before / 2:
            break
        linear = linear - dual.function
        dual = Dual(np.zeros(len(x)), np.zeros(len(x)), dual.offset)
    if not drift <= 1e-8:
        return point  # still optimal; rounding error prevents finding the most even optimum
    even = point.x.copy()
    even[tied] = np.where(change <= box[0], lower, np.where(change >= box[1], upper, x + change))
    return qp.assess(even)
