"""Kernel optimal matching at a given or a default ridge, and its frontier."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

import balancekit as bk
from balancekit.numerics.kernels import Kernel, build_kernel
from balancekit_kom.arms import Arm, Cells, Match, by_arm, spread

# Ridges, relative to the kernel's variance.
_DEFAULTS = 0.5 / 3.0 ** np.arange(4)
_FRONTIER = 10.0 ** np.arange(3.5, -3.1, -0.5)


class Arms:
    """The arms that have to move, under one kernel."""

    def __init__(self, problem: bk.Problem, kernel: Kernel) -> None:
        self.problem, self.info, self.notes = problem, kernel.info, kernel.notes
        self.each = [Arm(problem, kernel, cells) for cells in Cells.of(problem)]
        share = problem.sample_weight / problem.sample_weight.sum()
        variance = share @ kernel.gram.diagonal - kernel.gram.norm(share) ** 2
        self.variance = float(variance + (0 if kernel.missed is None else share @ kernel.missed))

    def match(self, ridges: Iterable[float]) -> list[Match]:
        matches = []
        with self.problem.progress("Matching", len(self.each)) as bar:
            for arm, ridge in zip(self.each, ridges, strict=True):
                matches.append(arm.match(ridge))
                bar.update()
        return matches

    @cached_property
    def default_ridge(self) -> float:
        """Lower the ridge for as long as each step cuts a reference error by 5%.

        The reference is a linear outcome, as strong as its noise, that lies wholly along the
        imbalance. So the stronger the confounding, the lower the ridge.
        """
        X, target = self.problem.X, self.problem.target
        chosen, least = 0.0, np.inf
        for ridge in (self.variance * _DEFAULTS).tolist():
            bias = variance = 0.0
            for arm, match in zip(self.each, self.match([ridge] * len(self.each)), strict=True):
                gap = np.bincount(arm.cells.rows, match.x, len(X)) - target
                bias += np.square(gap @ X).sum()
                variance += match.x @ (match.x / arm.cells.size)
            if bias + variance > 0.95 * least:
                break
            chosen, least = ridge, bias + variance
            if variance > 0.95 * least:  # a lower ridge can only add to the variance
                break
        return chosen


@dataclass(frozen=True, eq=False)
class Matching:
    """A problem and the recipe for its kernel, which is too large to keep or to pickle."""

    problem: bk.Problem
    kernel: str | Callable[..., Any]
    gamma: float | None = None
    degree: int | None = None
    rank: int | None = None
    notes: Sequence[str] = ()
    """True of every point of the frontier."""

    def build(self) -> Kernel:
        options: dict[str, Any] = {"gamma": self.gamma, "degree": self.degree, "rank": self.rank}
        return build_kernel(self.problem, self.kernel, **options)

    def solve(self, ridge: float | None, arms: Arms | None = None) -> bk.Solution:
        arms = arms or Arms(self.problem, self.build())
        ridge = arms.default_ridge if ridge is None else ridge
        return self.solution(arms, [ridge] * len(arms.each), {"ridge": ridge})

    def solution(
        self, arms: Arms, ridges: Sequence[float], info: Mapping[str, Any], *notes: str
    ) -> bk.Solution:
        matches, cells = arms.match(ridges), [arm.cells for arm in arms.each]
        bias = float(np.linalg.norm([match.mmd for match in matches]))
        return bk.Solution(
            spread(self.problem, zip(cells, (match.x for match in matches), strict=True)),
            info={
                "kernel": self.kernel if isinstance(self.kernel, str) else "custom",
                **arms.info,
                **info,
                "mmd": by_arm(self.problem, cells, (match.mmd for match in matches)),
                "imbalance": bias,
                "worst_case_bias": bias,
                "kkt_violation": max(match.violation for match in matches),
            },
            notes=(*self.notes, *notes, *arms.notes),
            frontier=bk.Frontier("ridge", (arms.variance * _FRONTIER).tolist(), self._point),
        )

    def _point(self, ridge: float) -> bk.Solution:
        return self.solve(ridge, self._kept)

    @cached_property
    def _kept(self) -> Arms:
        """Held only once the frontier is in use."""
        return Arms(self.problem, self.build())

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))
