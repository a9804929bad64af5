"""Weights `base * link(design @ coefficients)` whose column totals meet a goal.

The coefficients minimise a convex dual, in which a tolerance on a total is an L1 penalty.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from balancekit.numerics import Floats
from balancekit_moments.newton import Minimum, minimise

Link = Literal["exponential", "linear"]

ACCEPTED = 1e-8
"""The largest miss of the goal, in SDs, that still counts as balance."""

_BLOCK_VALUES = 2**17


def apply_link(link: Link, index: Floats) -> Floats:
    # The cap is far above any solution, and keeps a wild trial step finite.
    return np.exp(np.minimum(index, 200.0)) if link == "exponential" else np.maximum(index, 0.0)


def weighted_gram(design: Floats, weights: Floats) -> Floats:
    """designᵀ·diag(weights)·design, in blocks that stay in the cache."""
    columns = design.shape[1]
    gram, size = np.zeros((columns, columns)), max(_BLOCK_VALUES // columns, 2048)
    for first in range(0, len(design), size):
        block = design[first : first + size] * np.sqrt(weights[first : first + size, None])
        gram += block.T @ block
    return gram


@dataclass(frozen=True, eq=False)
class Tilt:
    link: Link
    design: Floats
    """Its first column is the intercept."""
    base: Floats
    """Sums to 1."""
    goal: Floats
    play: Floats
    """How far each total may lie from its goal."""
    most_mass: float = 1.0
    """A bound on the sum of any weights that meet the goal."""

    def solve(self, tick: Callable[[], object]) -> Minimum:
        start = np.zeros(len(self.goal))
        start[0] = self.link == "linear"
        stride = len(self.design) // max(16_000, 200 * len(start))
        hessian = None
        if stride >= 3:
            design, base = self.design[::stride].copy(), self.base[::stride]
            sample = partial(_Dual, replace(self, design=design, base=base / base.sum()))
            rough = minimise(sample, start, self.play, tick, precision=1e-4, most_steps=15)
            # A sample can miss rare levels and outliers, and is then worse than no start at all.
            cold = 1.0 - self.goal[0] if self.link == "exponential" else 0.5 - self.goal[0]
            if rough.violation <= 1e-2 and _Dual(self, rough.coefficients).value < cold + 0.01:
                start, hessian = rough.coefficients, rough.hessian
        return minimise(partial(_Dual, self), start, self.play, tick, hessian=hessian)


class _Dual:
    def __init__(self, tilt: Tilt, coefficients: Floats) -> None:
        self.tilt, self.gain = tilt, float(tilt.goal @ coefficients)
        self.index = tilt.design @ coefficients
        self.weights = apply_link(tilt.link, self.index)
        self.weights *= tilt.base
        linear = tilt.link == "linear"
        total = self.weights @ self.index / 2 if linear else self.weights.sum()
        self.value = float(total) - self.gain

    def gradient(self) -> Floats:
        return self.weights @ self.tilt.design - self.tilt.goal

    def hessian(self) -> Floats:
        design, base = self.tilt.design, self.tilt.base
        if self.tilt.link == "exponential":
            return weighted_gram(design, self.weights)
        kept = self.index > 0
        if 2 * np.count_nonzero(kept) < len(kept):
            return weighted_gram(design[kept], base[kept])
        return weighted_gram(design, base * kept)

    def proves_unbounded(self, penalty: float) -> bool:
        """Whether the coefficients are a plane that parts every row from the goal."""
        reach = self.tilt.most_mass * max(self.index.max(), 0.0)
        return bool(self.gain - penalty > reach + 1e-7 * (1 + abs(self.gain)))
