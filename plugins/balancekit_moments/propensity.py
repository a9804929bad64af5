"""The covariate balancing propensity score for the ATE: one logit whose weights equate the arms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

import balancekit as bk
from balancekit.numerics import Basis, Blocks, Floats, Ints, require_square
from balancekit.numerics.newton import minimise
from balancekit.numerics.products import Square, assembled, weighted_gram
from balancekit.numerics.rows import propensity_columns
from balancekit.numerics.tilting import ACCEPTED, Tilt, TiltRows, apply_link, solve_tilts

# Inverse probabilities average about the number of arms. Ones this large mean no overlap.
_MOST_MASS = 1e6


@dataclass(frozen=True, eq=False)
class Logit:
    """The weights and the estimating equations, from the log odds of each arm against the first."""

    arm: Ints
    sample_weight: Floats

    def odds(self, index: Floats) -> Floats:
        """Arms by rows: each arm's probability over that of the row's own."""
        logits = np.vstack([np.zeros(len(index)), index.T])
        return apply_link("exponential", logits - logits[self.arm, np.arange(len(index))])

    def weights(self, index: Floats) -> Floats:
        weights: Floats = self.sample_weight * self.odds(index).sum(axis=0)
        return weights

    def residuals(self, index: Floats) -> Floats:
        arms = np.eye(index.shape[1] + 1)
        residuals: Floats = (arms[:, 1:] - arms[:, :1])[self.arm] * self.weights(index)[:, None]
        return residuals


def fit_logit(problem: bk.BlockProblem) -> bk.BlockSolution | None:
    """The solution with equal means in every arm, if one is found."""
    basis = problem.regression
    with problem.progress("Balancing") as bar:
        found = (_two_arms if len(problem.arm_labels) == 2 else _many_arms)(problem, bar.update)
    if found is None or found.violation > ACCEPTED:
        return None
    coefficients = found.coefficients.reshape(-1, basis.width).T
    return bk.BlockSolution(
        partial(_solution, problem.arm_labels, basis, coefficients),
        info={"status": "optimal", "iterations": found.iterations, "violation": found.violation},
        parameters=basis.width,
    )


class _Found(NamedTuple):
    coefficients: Floats
    iterations: int
    violation: float
    """The largest gap between the arms' means."""


def _two_arms(problem: bk.BlockProblem, tick: Callable[[], object]) -> _Found | None:
    """A weight is 1 + exp(∓index), so with signed rows this is an exponential tilt."""
    basis, total = problem.regression, float(problem.arm_sizes.sum())
    goal = problem.arm_sizes * [-1, 1] / total @ problem.arm_means(basis)
    tilt = Tilt("exponential", goal, np.zeros(basis.width), _MOST_MASS)
    signed = partial(_signed, basis, total)
    pilot = problem.pilot.map(signed) if problem.pilot else None
    [(point, violation, steps)] = solve_tilts([tilt], problem.blocks.map(signed), pilot, tick)
    gap = float(np.abs(point.gaps).max() / ((1 + point.distance) / 2))
    return None if violation == np.inf else _Found(point.coefficients, steps, gap)


def _signed(basis: Basis, total: float, block: bk.Block) -> list[TiltRows]:
    return [
        TiltRows(
            basis.on(block.values), block.sample_weight / total, np.where(block.arm, -1.0, 1.0)
        )
    ]


def _many_arms(problem: bk.BlockProblem, tick: Callable[[], object]) -> _Found:
    basis, sizes = problem.regression, problem.arm_sizes
    start = np.zeros((len(sizes) - 1, basis.width))
    start[:, 0] = np.log(sizes[1:] / sizes[0])
    require_square(start.size)
    split, coefficients = partial(_by_arm, basis, sizes), start.ravel()
    for blocks, precision in ((problem.pilot, 1e-4), (problem.blocks, 1e-9)):
        if blocks is not None:
            at, free = partial(_SquaredGaps, blocks.map(split), len(sizes)), np.zeros(start.size)
            point, _, steps = minimise(
                at, at(coefficients), free, tick, precision=precision, most_steps=100
            )
            gaps = (point.totals - point.totals[0]) / point.totals[:, 0].mean()
            gap = float(np.abs(gaps).max())
            # A subsample can miss rare levels, and then gives no start.
            coefficients = point.coefficients if gap < 1e-2 else coefficients
    return _Found(point.coefficients, steps, gap)


def _by_arm(basis: Basis, sizes: Floats, block: bk.Block) -> list[TiltRows]:
    design, base = basis.on(block.values), block.sample_weight / sizes.sum()
    arm_rows = (np.flatnonzero(block.arm == arm) for arm in range(len(sizes)))
    return [TiltRows(design[rows], base[rows]) for rows in arm_rows]


def _solution(
    labels: tuple[object, ...], basis: Basis, coefficients: Floats, block: bk.Block
) -> bk.Solution:
    design, logit = basis.on(block.values), Logit(block.arm, block.sample_weight)
    index, on_columns = design @ coefficients, basis.on_columns(coefficients)
    return bk.Solution(
        logit.weights(index),
        equations=bk.Equations(design, coefficients, logit.residuals, logit.weights),
        columns=propensity_columns(labels, np.vstack([np.zeros(len(index)), index.T])),
        rule=partial(_inverse_probabilities, on_columns),
        coefficients={
            f"log odds of arm {label!r} against arm {labels[0]!r}": own
            for label, own in zip(labels[1:], on_columns.T, strict=True)
        },
    )


def _inverse_probabilities(coefficients: Floats, rows: bk.NewRows) -> Floats:
    return Logit(rows.arm, rows.sample_weight).weights(coefficients[0] + rows.X @ coefficients[1:])


class _SquaredGaps:
    """With many arms the equations are not a gradient, so Gauss–Newton minimises their squares."""

    def __init__(self, arms: Blocks[list[TiltRows]], count: int, coefficients: Floats) -> None:
        slopes = np.pad(coefficients.reshape(count - 1, -1), ((1, 0), (0, 0)))
        self.coefficients, self._sums = coefficients, partial(_arm_totals, slopes)
        self._arms = arms
        self.totals, self._slopes = arms.reduce(partial(self._sums, arms.remote))
        self.gaps = (self.totals - self.totals.mean(axis=0)).ravel()
        self.value = float(self.gaps @ self.gaps) / 2

    @cached_property
    def jacobian(self) -> Floats:
        slopes: Square = self._slopes
        if slopes is None:
            slopes = self._arms.reduce(partial(self._sums, True))[1]
        count, width = self.totals.shape
        blocks = (slopes if isinstance(slopes, np.ndarray) else slopes.toarray())[:, width:]
        blocks = blocks.reshape(count, width, -1)
        return np.asarray((blocks - blocks.mean(axis=0)).reshape(count * width, -1))

    @property
    def gradient(self) -> Floats:
        gradient: Floats = self.gaps @ self.jacobian
        return gradient

    def hessian(self) -> Floats:
        return self.jacobian.T @ self.jacobian

    def proves_unbounded(self, penalty: float) -> bool:
        return False


def _arm_totals(slopes: Floats, curved: bool, arms: list[TiltRows]) -> tuple[Floats, Square | None]:
    """Each arm's weighted totals, and with `curved` their derivatives in every arm's slopes."""
    totals, derivatives = [], []
    for own, (design, base, _) in enumerate(arms):
        parts = base * apply_link("exponential", (design @ (slopes - slopes[own]).T).T)
        totals.append(parts.sum(axis=0) @ design)
        if curved:
            parts[own] = 0.0
            grams = [weighted_gram(design, part) for part in parts]
            grams[own] = -sum(grams[1:], grams[0])
            derivatives.append(grams)
    return np.array(totals), assembled(derivatives) if curved else None


def with_propensity(problem: bk.BlockProblem, solution: bk.BlockSolution) -> bk.BlockSolution:
    """Exponential weights are the odds of the target against an arm, and so imply a propensity."""
    arms = problem.arm_labels, problem.moving_arms, problem.arm_sizes
    return replace(solution, weigh=partial(_with_propensity, solution.weigh, *arms))


def _with_propensity(
    weigh: Callable[[bk.Block], bk.Solution],
    labels: tuple[object, ...],
    moving: list[int],
    sizes: Floats,
    block: bk.Block,
) -> bk.Solution:
    solution, logits = weigh(block), np.zeros((len(labels), len(block.arm)))
    equations = solution.equations
    assert equations is not None
    logits[moving] = -(equations.design @ equations.coefficients).T
    # A row of zero weight has no counterpart in the target, so its own arm has probability 1.
    barred = np.flatnonzero((solution.weights == 0) & (block.arm >= 0))
    logits[block.arm[barred], barred] = 1e300
    return replace(solution, columns=propensity_columns(labels, logits + np.log(sizes)[:, None]))
