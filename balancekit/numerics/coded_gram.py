"""A kernel that is held as features, of which the indicators of many levels stay sparse."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy import sparse

from balancekit.data.basis import Combined
from balancekit.numerics.products import plus_diagonal, solve, weighted_gram
from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import Coded

__all__: list[str] = []


@dataclass(frozen=True, eq=False)
class CodedFeatures:
    """It has the methods of `gram.Features` that a program with a ridge needs."""

    matrix: Coded
    centre: Floats
    """The features are the rows of `matrix` less this."""

    @cached_property
    def diagonal(self) -> Floats:
        dense, levels, at = self.matrix.dense, self.matrix.levels, self.matrix.is_level
        own = np.square(dense - self.centre[~at]).sum(axis=1) + levels.power(2).sum(axis=1)
        return np.asarray(own - 2 * (levels @ self.centre[at]) + self.centre[at] @ self.centre[at])

    def dot(self, x: Floats) -> Floats:
        return self._times(self._sum(x))

    def norm(self, x: Floats) -> float:
        return float(np.linalg.norm(self._sum(x)))

    def take(self, rows: Ints) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def toward(self, rows: Ints, target: Floats) -> Self:
        return type(self)(self.matrix[rows], target @ self.matrix)

    def newton(
        self, free: Ints, ridge: Floats, residual: Floats, excess: float
    ) -> tuple[Floats, Floats, float]:
        give, own = 1 / ridge, self.matrix[free]
        mean = give @ own / give.sum() - self.centre
        # An unknown for the intercept centres the columns, and leaves the system sparse.
        with_ones = Combined(own, sparse.eye_array(1 + len(mean), format="csr"))
        system = plus_diagonal(weighted_gram(with_ones, give), np.append(0.0, np.ones(len(mean))))
        change = solve(system, np.append(0.0, self._sum(residual) - excess * mean))[1:]
        moved, offset = self._times(change), float(excess / give.sum() - mean @ change)
        step = residual.copy()
        step[free] -= give * (moved[free] + offset)
        return step, moved, offset

    def _sum(self, x: Floats) -> Floats:
        return np.asarray(x @ self.matrix - x.sum() * self.centre)

    def _times(self, coefficients: Floats) -> Floats:
        return np.asarray(self.matrix @ coefficients - self.centre @ coefficients)
