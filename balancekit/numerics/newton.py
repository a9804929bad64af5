"""Damped Newton steps for a smooth function plus a weighted L1 penalty."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from balancekit.numerics import Floats
from balancekit.numerics.products import Square, plus_diagonal, solve

__all__ = ["Evaluation", "Minimum", "minimise", "minimise_together"]

_MOST_HALVINGS = 60


class Evaluation(Protocol):
    """The protocol for the smooth function at one value of the coefficients.

    Attributes:
        coefficients: Where it is evaluated.
        value: Its value there.

    Examples:
        >>> class Square:
        ...     def __init__(self, coefficients):
        ...         self.coefficients, self.gradient = coefficients, coefficients - 3
        ...         self.value = self.gradient @ self.gradient / 2
        ...     def hessian(self):
        ...         return np.eye(len(self.coefficients))
        ...     def proves_unbounded(self, penalty):
        ...         return False
    """

    coefficients: Floats
    value: float

    @property
    def gradient(self) -> Floats:
        """The gradient in the coefficients."""

    def hessian(self) -> Square:
        """The Hessian, or a positive semi-definite approximation of it."""

    def proves_unbounded(self, penalty: float) -> bool:
        """Whether these coefficients prove that the objective has no minimum.

        Args:
            penalty: The value of the L1 penalty at them.
        """


class Minimum[Point: Evaluation](NamedTuple):
    """The result of `minimise`.

    Attributes:
        point: The last evaluation, which holds the coefficients.
        violation: The norm of the shortest subgradient. Infinite if there is provably no minimum.
        iterations: The number of Newton steps.

    Examples:
        >>> from balancekit.numerics.newton import Minimum
        >>> def converged(found: Minimum) -> bool:
        ...     return found.violation <= 1e-8
    """

    point: Point
    violation: float
    iterations: int


def minimise[Point: Evaluation](
    at: Callable[[Floats], Point],
    point: Point,
    penalty: Floats,
    tick: Callable[[], object],
    *,
    hessian: Square | None = None,
    precision: float = 1e-9,
    most_steps: int = 300,
) -> Minimum[Point]:
    """Minimise a smooth function plus Σ penalty·|coefficient|. Check the result's `violation`.

    Args:
        at: From coefficients to the smooth function's `Evaluation`.
        point: The evaluation to start from.
        penalty: The L1 penalty of each coefficient, which may be 0.
        tick: Called after each step, for a progress bar.
        hessian: A Hessian to start from, which BFGS updates for as long as that converges fast. By
            default each step computes its own.
        precision: The tolerance on the violation.
        most_steps: The limit on the number of steps.

    Examples:
        >>> from types import SimpleNamespace
        >>> from balancekit.numerics.newton import minimise
        >>> def at(b):  # ‖b − 3‖²/2
        ...     return SimpleNamespace(
        ...         coefficients=b,
        ...         value=(b - 3) @ (b - 3) / 2,
        ...         gradient=b - 3,
        ...         hessian=lambda: np.eye(2),
        ...         proves_unbounded=lambda penalty: False,
        ...     )
        >>> found = minimise(at, at(np.zeros(2)), np.array([1.0, 5.0]), lambda: None)
        >>> np.allclose(found.point.coefficients, [2, 0])
        True
    """
    return minimise_together(
        lambda asked: [at(asked[0])],
        [point],
        [penalty],
        tick,
        hessians=[hessian],
        precision=precision,
        most_steps=most_steps,
    )[0]


def minimise_together[Point: Evaluation](
    at: Callable[[Mapping[int, Floats]], Sequence[Point]],
    points: Sequence[Point],
    penalties: Sequence[Floats],
    tick: Callable[[], object],
    *,
    hessians: Sequence[Square | None] | None = None,
    precision: float = 1e-9,
    most_steps: int = 300,
) -> list[Minimum[Point]]:
    """`minimise` for several functions in step, so that one pass over the rows serves them all.

    Args:
        at: From the coefficients of some functions, by position, to their evaluations in order.
        points: For each function, as in `minimise`.
        penalties: Likewise.
        tick: Called after each pass.
        hessians: Likewise.
        precision: As in `minimise`.
        most_steps: As in `minimise`.

    Examples:
        >>> from balancekit.numerics.newton import minimise_together
        >>> minimise_together(lambda asked: [], [], [], lambda: None)
        []
    """
    starts = zip(points, penalties, hessians or [None] * len(points), strict=True)
    runs = [_steps(*start, precision, most_steps) for start in starts]
    answers: dict[int, Any] = dict.fromkeys(range(len(runs)))
    found: dict[int, Minimum[Point]] = {}
    while True:
        asked = {}
        for k, answer in answers.items():
            try:
                asked[k] = runs[k].send(answer)
            except StopIteration as finished:
                found[k] = finished.value
        if not asked:
            return [found[k] for k in range(len(runs))]
        answers = dict(zip(asked, at(asked), strict=True))
        tick()


def _steps[Point: Evaluation](
    point: Point, penalty: Floats, hessian: Square | None, precision: float, most_steps: int
) -> Generator[Floats, Point, Minimum[Point]]:
    """It yields the coefficients to evaluate, and is sent each evaluation."""
    reuse, damping, last = isinstance(hessian, np.ndarray), 0.01, np.inf
    for iteration in range(most_steps + 1):
        coefficients, gradient = point.coefficients, point.gradient
        cost = float(penalty @ np.abs(coefficients))
        if point.proves_unbounded(cost):
            return Minimum(point, np.inf, iteration)
        violation = float(np.linalg.norm(_least_slope(gradient, coefficients, penalty)))
        at_rounding = last <= violation < 10 * precision
        if violation <= precision or at_rounding or iteration == most_steps:
            break
        if hessian is None or not reuse or violation > 0.3 * last:
            hessian = point.hessian()
        # The ridge vanishes with the violation, so singular problems converge as fast as others.
        ridge = max(damping * min(violation, 1.0), 1e-20) + 1e-13 * hessian.diagonal()
        step = _step(plus_diagonal(hessian, ridge), gradient, coefficients, penalty)
        promised = gradient @ step + penalty @ np.abs(coefficients + step) - cost
        rounding = 1e-14 * (abs(point.value) + np.abs(coefficients).sum())
        for halvings in range(_MOST_HALVINGS):
            moved = coefficients + step
            trial = yield moved
            change = trial.value + penalty @ np.abs(moved) - point.value - cost
            if change <= 1e-4 * promised / 2**halvings + rounding:
                break
            step = step / 2
        else:
            break
        damping = damping * 2.0 ** min(halvings, 8) if halvings else damping / 5
        point, last = trial, violation
        if reuse:
            hessian = _bfgs(hessian, step, point.gradient - gradient)
    return Minimum(point, violation, iteration)


def _least_slope(gradient: Floats, coefficients: Floats, penalty: Floats) -> Floats:
    """The shortest subgradient, which is zero at a minimum."""
    pull = np.where(coefficients, np.sign(coefficients) * penalty, 0.0)
    return gradient + np.where(coefficients, pull, np.clip(-gradient, -penalty, penalty))


def _bfgs(hessian: Floats, step: Floats, change: Floats) -> Floats:
    expected = hessian @ step
    if min(change @ step, expected @ step) <= 1e-8 * (step @ step):
        return hessian
    gained, lost = np.outer(change, change), np.outer(expected, expected)
    updated: Floats = hessian + gained / (change @ step) - lost / (expected @ step)
    return updated


def _step(hessian: Square, gradient: Floats, origin: Floats, penalty: Floats) -> Floats:
    """To the minimum of the quadratic model plus the penalty, by an active-set method."""
    if not penalty.any():
        return solve(hessian, -gradient)
    step, signs, kinked = np.zeros(len(origin)), np.sign(origin), penalty > 0
    settled = False
    for _ in range(10 * len(origin)):
        slope = gradient + hessian @ step
        if settled:
            entering = kinked & (signs == 0) & (np.abs(slope) > penalty + 1e-14)
            if not entering.any():
                break
            signs[entering] = -np.sign(slope[entering])
        free = np.flatnonzero(~kinked | (signs != 0))
        pull = slope[free] + signs[free] * penalty[free]
        move = solve(hessian[free][:, free], -pull)
        here = origin[free] + step[free]
        crossing = kinked[free] & (signs[free] * (here + move) < 0)
        reach = np.divide(-here, move, out=np.ones(len(free)), where=crossing)
        length = reach.min(initial=1.0)  # no coefficient is free if all are penalised and zero
        step[free] += length * move
        stopped = free[crossing & (reach == length)]
        step[stopped], signs[stopped] = -origin[stopped], 0
        settled = not len(stopped)
    return step
