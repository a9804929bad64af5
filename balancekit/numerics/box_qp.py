"""Solving a `BoxQP` to its KKT conditions, cold or from a guess."""

from typing import NamedTuple

import numpy as np

from balancekit.arrays import Bools, Floats, Ints
from balancekit.errors import BalanceError
from balancekit.numerics.dual_newton import Dual, minimise
from balancekit.numerics.gram import Dense, Features
from balancekit.numerics.program import BoxQP, Point
from balancekit.numerics.reductions import Elimination, restricted
from balancekit.numerics.smo import exchange_pairs

__all__ = ["BoxQP", "Optimum", "solve_box_qp"]

_LARGE_DENSE = 700
_LARGE_FEATURES = 4000
Q=[0.1,1.0,50,99]
LOG=[]


class Optimum(NamedTuple):
    x: Floats
    offset: float
    """The sum's multiplier: K·x − linear + ridge·x + offset is zero wherever x is free."""
    violation: float
    """The largest violation of the KKT conditions, in the units of the gradient."""


def solve_box_qp(qp: BoxQP, start: Floats | None = None, enough: float = 0.0) -> Optimum:
    """The optimum; of several, the most even. `start` is a guess, and need not be feasible.

    It is exact but for rounding, unless a KKT violation of `enough` will do.
    """
    guess = _cold_start(qp) if start is None else np.array(start, dtype=np.float64)
    large = isinstance(qp.gram, Dense) and len(guess) > _LARGE_DENSE
    point = (_by_elimination if large else _by_proximal_steps)(qp, guess, enough)
    if not qp.arrays.ridge.all():
        tied = np.flatnonzero(np.abs(point.gradient) <= 10 * max(point.noise, point.violation))
        # Proving a large margin independent costs as much as the solve; a rough one is spared it.
        if not (large and enough and _is_free(qp, point.x)[tied].all()):
            point = _most_even(qp, point, tied)
    # Rounding must not leave a sliver of weight on a unit that is out.
    lower, upper, _, _, size = qp.arrays
    x, sliver = point.x, size * (1e-10 * np.abs(point.x / size).max())
    x = np.where(x - lower < sliver, lower, np.where(upper - x < sliver, upper, x))
    return Optimum(x, point.offset, point.violation)


def _cold_start(qp: BoxQP) -> Floats:
    lower, upper, linear, ridge, size = qp.arrays
    x = np.clip(size * (qp.total / size.sum()), lower, upper)
    if isinstance(qp.gram, Dense):
        point = qp.assess(x)
        state = (qp.gram.diagonal + ridge, ridge, lower, upper, x, point.gradient)
        exchange_pairs(qp.gram.matrix, *state, 1e-4 * point.violation, 6 * len(x))
    return x


def _guessed(qp: BoxQP, guess: Floats) -> tuple[Point, Dual]:
    """A guess that runs past the box predicts the gradient better than its clipped self."""
    lower, upper = qp.arrays[:2]
    x, function = np.clip(guess, lower, upper), qp.gram.dot(guess)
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


def _by_proximal_steps(qp: BoxQP, guess: Floats, enough: float) -> Point:
    """Newton's method on a run of programs, each pulled less toward the last one's solution."""
    gram, (lower, upper, linear, ridge, size) = qp.gram, qp.arrays
    point, dual = _guessed(qp, guess)
    least_pull = 1e-12 * (gram.diagonal @ size) + 1e-300
    convex = (ridge * size).min() >= least_pull
    reach = np.abs(point.x / size).max() or 1.0
    pull = 0.0 if convex else 0.5 * max(point.violation, np.abs(point.gradient).mean() / 10) / reach
    for _ in range(300):
        if _solved(point, enough):
            return point
        previous = point
        if not convex and (near := _near_margin(qp, point)) is not None:
            x = point.x.copy()
            gradient = qp.assess(x).gradient if dual.coefficients is guess else point.gradient
            part = restricted(qp, x, gradient, near)
            if _attainable(part):
                inside = dual.coefficients[near]
                x[near] = _by_proximal_steps(part, inside, max(enough, point.noise / 2)).x
                point = qp.assess(x)
                dual = Dual(x, point.gradient - point.offset + linear - ridge * x, point.offset)
                pull = min(pull, point.violation / reach)
                if point.violation < previous.violation / 2 or not previous.feasible:
                    continue
                previous = point
        spring = (pull if convex else max(pull, least_pull)) / size
        centred = linear + spring * point.x
        x, steps = minimise(gram, centred, ridge + spring, (lower, upper), qp.total, dual, 50)
        LOG.append((len(x),steps))
        point = qp.assess(x)
        dual.function = gram.dot(dual.coefficients)
        stalled = steps <= 2 and point.violation >= previous.violation
        if stalled and point.feasible and point.violation <= 1e3 * point.noise:
            return point
        if steps == 50:
            pull = 10 * max(pull, least_pull, (ridge * size).min())
        else:
            pull /= 100 if steps <= 2 else 10 if steps <= 4 else 3
    raise BalanceError(
        f"The solver stopped at a KKT violation of {point.violation:.2g}. Look for covariates "
        "with extreme outliers, or for extreme sampling weights."
    )


def _attainable(qp: BoxQP) -> bool:
    return bool(qp.arrays.lower.sum() < qp.total < qp.arrays.upper.sum())


def _slack(qp: BoxQP, point: Point) -> Floats:
    """How firmly each unit is held at its bound: zero if it is free, negative if it violates."""
    lower, upper = qp.arrays[:2]
    slack: Floats = point.gradient * ((point.x <= lower).astype(np.int8) - (point.x >= upper))
    return slack


def _near_margin(qp: BoxQP, point: Point) -> Ints | None:
    """The few units of a large program that may yet move, if they are few."""
    count, width = qp.gram.matrix.shape
    if not isinstance(qp.gram, Features) or count < _LARGE_FEATURES:
        return None
    slack = _slack(qp, point)
    unsettled = np.count_nonzero(slack <= 0)
    if (wanted := 3 * unsettled + max(width, 500, count // 50)) > count // 3:
        return None
    return np.flatnonzero(slack <= np.partition(slack, wanted)[wanted])


def _by_elimination(qp: BoxQP, guess: Floats, enough: float) -> Point:
    """For a large dense kernel: settle the doubtful units, and check the others after."""
    lower, upper, _, _, size = qp.arrays
    point, _ = _guessed(qp, guess)
    doubtful: Bools = point.x != guess
    for attempt in range(10):
        if _solved(point, enough):
            return point
        x, slack = point.x, _slack(qp, point)
        free = _is_free(qp, x)
        room = np.minimum(x - lower, upper - x) / size
        if attempt<Q[3] : doubtful = point.x != guess
        doubtful |= slack < 0
        spare = Q[2] + int(Q[1]*np.count_nonzero(doubtful))
        for among, distance, most in ((free, room, spare), (~free, slack, spare)):
            units = np.flatnonzero(among & ~doubtful)
            doubtful[units[np.argsort(distance[units])[:most]]] = True
        core, moving = np.flatnonzero(free & ~doubtful), np.flatnonzero(doubtful)
        LOG.append(f"{len(core)}+{len(moving)}")
        gradient = qp.assess(x).gradient
        if len(core) and (reduced := Elimination.at(qp, x, gradient, core, moving)):
            inside = np.append(guess[moving], qp.total-x.sum()+(x-guess)[moving].sum())
            solved = _by_proximal_steps(reduced.program, inside, max(enough, point.noise) / 2)
            guess = reduced.expand(x, solved.x)
        elif _attainable(part := restricted(qp, x, gradient, moving)):
            x[moving] = _by_proximal_steps(part, guess[moving], max(enough, point.noise) / 2).x
            guess = x
        else:
            break
        point, _ = _guessed(qp, guess)
    return _by_proximal_steps(qp, guess, enough)


def _most_even(qp: BoxQP, point: Point, tied: Ints) -> Point:
    """Spread the weight of the units on the margin as evenly as their features' sum allows."""
    lower, upper, _, _, size = (values[tied] for values in qp.arrays)
    if len(tied) < 2 or not point.x[tied].any() or (basis := qp.gram.take(tied).whitened(size)) is None:
        return point
    # The method of multipliers, on the change to x so that no large numbers cancel.
    x, ridge = point.x[tied], 1e-7 / size
    box, linear = (lower - x, upper - x), -ridge * x
    dual = Dual(np.zeros(len(x)), np.zeros(len(x)), 0.0)
    for _ in range(20):
        change, _ = minimise(Features(basis), linear, ridge, box, 0.0, dual, 500)
        drift = np.linalg.norm(change @ basis) / np.sqrt(x @ (x / size))
        if drift <= 1e-14:
            break
        linear = linear - dual.function
        dual = Dual(np.zeros(len(x)), np.zeros(len(x)), dual.offset)
    if not drift <= 1e-8:
        return point  # an optimum still, where rounding hides the most even one
    even = point.x.copy()
    even[tied] = np.where(change <= box[0], lower, np.where(change >= box[1], upper, x + change))
    return qp.assess(even)
