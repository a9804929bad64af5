"""Moving each arm's means onto the target's, by the least change of its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import balancekit as bk
from balancekit.numerics import Basis, Floats
from balancekit.numerics.rows import one_of_each, target_of
from balancekit.numerics.tilting import (
    ACCEPTED,
    UNBOUNDED,
    Link,
    Tilt,
    TiltRows,
    apply_link,
    solve_tilts,
)
from balancekit_moments.excluded import Required, required_values

Bounds = tuple[float, float]
_MANY_ROWS = 40_000  # with fewer, merging identical rows saves no time


def read_bounds(bounds: Sequence[float | None] | None) -> Bounds:
    """`None` at either end leaves it open."""
    if bounds is None:
        return UNBOUNDED
    ends = [
        default if end is None else end for end, default in zip(bounds, UNBOUNDED, strict=False)
    ]
    if len(bounds) != 2 or not 0 <= ends[0] < 1 < ends[1]:
        raise bk.BalanceError(
            "bounds= takes the least and the greatest factor of a weight, on either side of 1, "
            f"such as (0.3, 3), not {bounds!r}."
        )
    return float(ends[0]), float(ends[1])


def per_tolerance(problem: bk.BlockProblem) -> Floats:
    """The factors that put the standardised columns in units of tolerance.

    Where several arms move, each gets half of it, so that no two differ by more than the whole.
    """
    return min(len(problem.moving_arms), 2) / problem.smd_scale


@dataclass(frozen=True, eq=False)
class _ArmRule:
    """One moving arm's weights, for each unit of sampling weight."""

    link: Link
    bounds: Bounds
    coefficients: Floats
    size: float
    required: Required

    def __call__(self, X: Floats) -> Floats:
        index = self.coefficients[0] + X @ self.coefficients[1:]
        eligible = self.required.met_by_standardised(X)
        return np.asarray(eligible * apply_link(self.link, index, self.bounds) / self.size)

    def toward(self, target_size: float) -> Floats:
        """The coefficients of weights that sum to the target's size, and so are its odds."""
        factor = target_size / self.size
        if self.link == "linear":
            return self.coefficients * factor
        return np.append(self.coefficients[0] + np.log(factor), self.coefficients[1:])


def _weigh(rules: dict[int, _ArmRule], rows: bk.NewRows) -> Floats:
    weights = rows.sample_weight.copy()
    for arm, rule in rules.items():
        weights[rows.arm == arm] *= rule(rows.X[rows.arm == arm])
    return weights


@dataclass(frozen=True, eq=False)
class _Equations:
    """A block's weights and estimating equations, as functions of each moving arm's index."""

    link: Link
    bounds: Bounds
    bases: Floats
    """Moving arms by rows."""
    kept: Floats
    """The focal arm's weights."""
    target: Floats
    rows: int
    """Their number in all blocks, by which the residuals are of the order of 1."""

    def weights(self, index: Floats) -> Floats:
        return np.asarray(sum(self._by_arm(index), self.kept))

    def residuals(self, index: Floats) -> Floats:
        return np.asarray((self._by_arm(index) - self.target).T * self.rows)

    def _by_arm(self, index: Floats) -> Floats:
        return np.asarray(self.bases * apply_link(self.link, index.T, self.bounds))


@dataclass(frozen=True, eq=False)
class _Arms:
    """The moving arms, as the solver sees them in any block."""

    basis: Basis
    sizes: Floats
    required: dict[int, Required]
    """By moving arm."""

    def bases(self, block: bk.Block) -> list[Floats]:
        """Each one's shares of its sampling weight, on those of its rows that can have weight."""
        return [
            block.sample_weight * ((block.arm == arm) & own.met_by(block)) / self.sizes[arm]
            for arm, own in self.required.items()
        ]

    def rows(self, merge: bool, block: bk.Block) -> list[TiltRows]:
        design = self.basis.on(block.values)
        found = [TiltRows(design, base) for base in self.bases(block)]
        return [
            _merged(own) if merge and len(design) > _MANY_ROWS else own.compact() for own in found
        ]


@dataclass(frozen=True, eq=False)
class Calibrated:
    """From a block to its solution."""

    link: Link
    bounds: Bounds
    arms: _Arms
    coefficients: Floats
    exact: bool
    focal: int | None
    rows: int
    target_size: float
    labels: tuple[object, ...]

    def __call__(self, block: bk.Block) -> bk.Solution:
        arms, coefficients = self.arms, self.coefficients
        design, kept = arms.basis.on(block.values), block.sample_weight * (block.arm == self.focal)
        own = _Equations(
            self.link, self.bounds, np.array(arms.bases(block)), kept, target_of(block), self.rows
        )
        on_columns = zip(arms.required.items(), arms.basis.on_columns(coefficients).T, strict=True)
        rules = {
            arm: _ArmRule(self.link, self.bounds, slopes, arms.sizes[arm], required)
            for (arm, required), slopes in on_columns
        }
        title = "log weight" if self.link == "exponential" else "weight, where positive,"
        equations = bk.Equations(design, coefficients, own.residuals, own.weights)
        return bk.Solution(
            own.weights(design @ coefficients),
            equations=equations if self.exact else None,
            rule=partial(_weigh, rules),
            coefficients={
                f"{title} of arm {self.labels[arm]!r}": rule.toward(self.target_size)
                for arm, rule in rules.items()
                if self.bounds == UNBOUNDED
            },
        )


def calibrate(
    problem: bk.BlockProblem, link: Link, tolerances: Floats, bounds: Bounds = UNBOUNDED
) -> bk.BlockSolution | None:
    """The solution with every |SMD| within its tolerance, if one is found."""
    exact = not tolerances.any()
    # An outlier can make the SD of X dwarf the table's, and then the solve needs the table's units.
    if exact and (problem.estimand == "ATE" or problem.smd_scale.min() > 0.01):
        basis = problem.regression
        tolerance = np.zeros(basis.width)
    else:
        held = np.isfinite(tolerances)
        basis = problem.scaling.scaled(held * per_tolerance(problem))
        basis = basis.centred(problem.target_means(basis))
        tolerance = np.append(0.0, problem.scaling.arranged(tolerances, held))
    required = required_values(problem, (tolerances == 0) & (bounds == UNBOUNDED))
    arms = _Arms(basis, problem.arm_sizes, required)
    tilts = [Tilt(link, problem.target_means(basis), tolerance, bounds=bounds)] * len(required)
    discrete = all(column.kind != "continuous" for column in problem.columns)
    merge, pilot = discrete and not problem.blocks.remote, None
    if not merge and problem.pilot is not None:
        pilot = problem.pilot.map(partial(arms.rows, False))
    rows = problem.blocks.map(partial(arms.rows, merge))
    with problem.progress("Balancing") as bar:
        found = solve_tilts(tilts, rows, pilot, bar.update)
    if (violation := max(own.violation for own in found)) > ACCEPTED:
        return None
    coefficients = np.column_stack([own.point.coefficients for own in found])
    whole = problem.focal, problem.rows, problem.target_size, problem.arm_labels
    iterations = sum(own.iterations for own in found)
    return bk.BlockSolution(
        Calibrated(link, bounds, arms, coefficients, exact, *whole),
        info={"status": "optimal", "iterations": iterations, "violation": violation},
        parameters=basis.width * exact,
    )


def _merged(rows: TiltRows) -> TiltRows:
    """With identical rows as one. Many rows of categories fall into few cells."""
    design, kept = rows.design, np.flatnonzero(rows.base)
    if not len(kept):
        return rows
    cell = pd.factorize((design @ np.random.default_rng(0).uniform(size=[design.shape[1]]))[kept])[
        0
    ]
    return TiltRows(design[kept[one_of_each(cell)]], np.bincount(cell, rows.base[kept]) + 0.0)
