"""Kernel optimal matching at a given or a default ridge, and its frontier."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import balancekit as bk
from balancekit.numerics import Floats
from balancekit.numerics.gram import Features
from balancekit.numerics.kernels import Kernel, build_kernel
from balancekit.numerics.rows import target_of
from balancekit_kom.arms import Arm, ArmWeights, Cells, spread
from balancekit_kom.features import KERNELS, FeatureMatching, NotConverged
from balancekit_kom.ridges import facts, searched_ridge

# Ridges, relative to the kernel's variance.
_FRONTIER = 10.0 ** np.arange(3.5, -3.1, -0.5)
# Beside predicted outcomes, the covariates' kernel is scaled by the squared share of the outcome's
# variance that those leave, but by no less than this.
_LEAST_UNEXPLAINED = 0.02
_ROWS_PER_COLUMN = 20  # with more, the dual in the features is the smaller problem
_SCORES = 4.0  # predictions are shrunk, so their gap understates the bias


class MovingArms:
    """The arms that are reweighted, under one kernel."""

    def __init__(self, problem: bk.Problem, kernel: Kernel) -> None:
        self.problem, self.info, self.notes = problem, kernel.info, kernel.notes
        self._own_ridge = kernel.ridge
        self.each = [Arm(problem, kernel, cells) for cells in Cells.of(problem)]
        share = problem.sample_weight / problem.sample_weight.sum()
        variance = share @ kernel.gram.diagonal - kernel.gram.norm(share) ** 2
        self.variance = float(variance + (0 if kernel.missed is None else share @ kernel.missed))

    def match(self, ridges: Iterable[float]) -> list[ArmWeights]:
        matches = []
        with self.problem.progress("Matching", len(self.each)) as bar:
            for arm, ridge in zip(self.each, ridges, strict=True):
                matches.append(arm.match(ridge))
                bar.update()
        return matches

    @cached_property
    def default_ridge(self) -> float:
        return self._own_ridge or searched_ridge(self.variance, self._reference_mse)

    def _reference_mse(self, ridge: float) -> tuple[float, float]:
        X, bias, variance = self.problem.X, 0.0, 0.0
        for arm, match in zip(self.each, self.match([ridge] * len(self.each)), strict=True):
            gap = np.bincount(arm.cells.rows, match.x, len(X)) - target_of(self.problem)
            bias += np.square(gap @ X).sum()
            variance += float(match.x @ (match.x / arm.cells.size))
        return bias, variance


@dataclass(frozen=True, eq=False)
class Matching:
    """A problem and the recipe for its kernel, which is too large to keep or to pickle."""

    problem: bk.Problem
    kernel: str | Callable[..., Any]
    gamma: float | None = None
    degree: int | None = None
    rank: int | None = None
    notes: Sequence[str] = ()
    """Notes that apply to every point of the frontier."""
    scores: Floats | None = None
    """Rows by arms: predicted outcomes in units of the noise, to balance above all else."""

    def build(self) -> Kernel:
        options: dict[str, Any] = {"gamma": self.gamma, "degree": self.degree, "rank": self.rank}
        kernel = build_kernel(self.problem, self.kernel, **options)
        if self.scores is None:
            return kernel
        ridge = kernel.ridge or 1.0
        unexplained = max((1 + self.scores.var(axis=0).min()) ** -2, _LEAST_UNEXPLAINED)
        features = unexplained**0.5 * kernel.gram.matrix, (_SCORES * ridge) ** 0.5 * self.scores
        return replace(kernel, gram=Features(np.hstack(features)), ridge=ridge)

    def solve(self, ridge: float | None, *, keep: bool = False) -> bk.Solution:
        """With `keep`, what was built is kept for the frontier's other points."""
        if ridge != 0 and self._has_few_features:
            features = self._kept_features if keep else self._features()
            # The program below is slower, but copes with a ridge that is all but 0.
            with suppress(NotConverged):
                solution = features.solve(ridge).on(self.problem.block)
                return replace(solution, frontier=self._frontier(features.features.variance))
        arms = self._kept if keep else MovingArms(self.problem, self.build())
        ridge = arms.default_ridge if ridge is None else ridge
        return self.solution(arms, [ridge] * len(arms.each), {"ridge": ridge})

    def solution(
        self, arms: MovingArms, ridges: Sequence[float], info: Mapping[str, Any], *notes: str
    ) -> bk.Solution:
        matches, cells = arms.match(ridges), [arm.cells for arm in arms.each]
        labels = [self.problem.arm_labels[own.code] for own in cells]
        return bk.Solution(
            spread(self.problem, zip(cells, (match.x for match in matches), strict=True)),
            info={
                "kernel": self.kernel if isinstance(self.kernel, str) else "custom",
                **arms.info,
                **info,
                **facts(labels, [own.mmd for own in matches], [own.violation for own in matches]),
            },
            notes=(*self.notes, *notes, *arms.notes),
            frontier=self._frontier(arms.variance),
        )

    def _frontier(self, variance: float) -> bk.Frontier:
        return bk.Frontier("ridge", (variance * _FRONTIER).tolist(), partial(self.solve, keep=True))

    @property
    def _has_few_features(self) -> bool:
        problem = self.problem
        ordinary = np.count_nonzero(~problem.scaling.is_level)
        few = problem.rows > _ROWS_PER_COLUMN * ordinary or ordinary < len(problem.columns)
        return self.kernel in KERNELS and self.scores is None and bool(few)

    def _features(self) -> FeatureMatching:
        return FeatureMatching(self.problem, str(self.kernel))

    @cached_property
    def _kept_features(self) -> FeatureMatching:
        return self._features()

    @cached_property
    def _kept(self) -> MovingArms:
        """The arms' kernels, which are cached only once the frontier is in use."""
        return MovingArms(self.problem, self.build())

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))
