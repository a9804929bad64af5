"""Kernel optimal matching under a linear or an additive kernel, over blocks of rows.

The dual has one coefficient for each feature. The weights are the sampling weights times a linear
function of the features, cut off at 0, and the ridge prices the gaps that they leave.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

import balancekit as bk
from balancekit.numerics import Floats
from balancekit.numerics.additive import FeatureMap, additive_ridge
from balancekit.numerics.newton import Minimum
from balancekit.numerics.rows import target_of
from balancekit.numerics.tilting import ACCEPTED, Tilt, TiltDual, TiltRows, apply_link, solve_tilts
from balancekit_kom.ridges import facts, searched_ridge

KERNELS = ("linear", "additive")


class NotConverged(bk.BalanceError):
    pass


class FeatureMatching:
    """One problem's arms, for any ridge above 0. Each solve starts from the last."""

    def __init__(self, problem: bk.BlockProblem, kernel: str) -> None:
        self._problem, self._kernel = problem, kernel
        # Published means have no shape to balance.
        self._shaped = kernel == "additive" and not problem.target_is_means
        self.features = FeatureMap.of(problem, steps=self._shaped)
        self._arms = _Arms(self.features, problem.moving_arms, problem.arm_sizes, problem.focal)
        self._rows = problem.blocks.map(self._arms.rows)
        self._solved: dict[float, list[Minimum[TiltDual]]] = {}

    def solve(self, ridge: float | None) -> bk.BlockSolution:
        problem = self._problem
        if ridge is None and self._shaped:
            ridge = additive_ridge(problem)
        elif ridge is None:
            ridge = searched_ridge(self.features.variance, self._reference_mse)
        found, labels = self._match(ridge), [problem.arm_labels[arm] for arm in self._arms.moving]
        mmds = [float(np.linalg.norm(own.point.gaps[1:])) for own in found]
        coefficients = np.column_stack([own.point.coefficients for own in found])
        info = {"kernel": self._kernel, **self.features.info, "ridge": ridge}
        info |= facts(labels, mmds, [own.violation for own in found])
        return bk.BlockSolution(partial(self._arms.weigh, coefficients), info=info)

    @cached_property
    def _goal(self) -> Floats:
        if not self._shaped:
            return self._problem.target_means(self.features.basis)
        return self._problem.blocks.reduce(partial(_target_totals, self.features))

    def _match(self, ridge: float) -> list[Minimum[TiltDual]]:
        if ridge not in self._solved:
            problem, goal, last = self._problem, self._goal, list(self._solved.values())[-1:]
            sizes, exact = problem.arm_sizes[self._arms.moving], np.zeros(len(goal))
            tilts = [Tilt("linear", goal, exact, ridge=ridge / size) for size in sizes]
            starts = [own.point.coefficients for found in last for own in found]
            pilot = None if last or problem.pilot is None else problem.pilot.map(self._arms.rows)
            with problem.progress("Matching") as bar:
                found = solve_tilts(tilts, self._rows, pilot, bar.update, starts)
            if max(own.violation for own in found) > ACCEPTED:
                raise NotConverged(
                    f"Kernel optimal matching did not converge at ridge={ridge:g}. Raise ridge=, "
                    "and look for covariates with extreme outliers."
                )
            self._solved[ridge] = found
        return self._solved[ridge]

    def _reference_mse(self, ridge: float) -> tuple[float, float]:
        points, sizes = (
            [own.point for own in self._match(ridge)],
            self._arms.sizes[self._arms.moving],
        )
        bias = sum(float(np.square(own.gaps[1:]).sum()) for own in points)
        return bias, float(np.divide([own.distance for own in points], sizes).sum())


@dataclass(frozen=True, eq=False)
class _Arms:
    features: FeatureMap
    moving: list[int]
    sizes: Floats
    focal: int | None

    def rows(self, block: bk.Block) -> list[TiltRows]:
        design = self.features.on(block.values)
        return [TiltRows(design, self._base(arm, block)).compact() for arm in self.moving]

    def weigh(self, coefficients: Floats, block: bk.Block) -> bk.Solution:
        factors = apply_link("linear", self.features.on(block.values) @ coefficients)
        weights = block.sample_weight * (block.arm == self.focal)
        for arm, own in zip(self.moving, factors.T, strict=True):
            weights += self._base(arm, block) * own
        return bk.Solution(weights)

    def _base(self, arm: int, block: bk.Block) -> Floats:
        return np.asarray(block.sample_weight * (block.arm == arm) / self.sizes[arm])


def _target_totals(features: FeatureMap, block: bk.Block) -> Floats:
    return target_of(block) @ features.on(block.values)
