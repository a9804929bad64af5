"""The rows that exact balance forces to zero, as in a level that the target lacks.

Exponential weights would only approach that zero.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

import balancekit as bk
from balancekit.numerics import Bools, Floats, extremes, some_columns, wider
from balancekit.numerics.rows import target_of

_FIRST_ROWS = 200  # of the target, which usually show that no column is constant there


@dataclass(frozen=True, eq=False)
class Required:
    """The values that a row of one arm must have to get any weight."""

    columns: Bools
    values: Floats
    """One for each of those, in the data's units. The arm lies on one side of each."""
    sides: Floats
    """1 where it lies above, and -1 where below."""
    standardised: Floats

    def met_by(self, block: bk.Block) -> Bools | bool:
        """For the arm's own rows."""
        if not self.columns.any():
            return True
        own = some_columns(block.values, self.columns)
        if isinstance(own, np.ndarray):
            return np.asarray((own == self.values).all(axis=1))
        return np.asarray(own @ self.sides <= self.values @ self.sides + 1e-12)

    def met_by_standardised(self, X: Floats) -> Bools:
        same = np.isclose(X[:, self.columns], self.standardised, rtol=0, atol=1e-9)
        return np.asarray(same.all(axis=1))


def required_values(problem: bk.BlockProblem, exact: Bools) -> dict[int, Required]:
    """By moving arm. `exact` marks the columns that are to be balanced exactly."""
    arms, scaling = problem.moving_arms, problem.scaling
    suspects = exact & (problem.estimand != "ATE")
    if suspects.any():
        low, high = (problem.pilot or problem.blocks).reduce(_first_members, wider)
        suspects &= low >= high
    ends = np.empty((1 + len(arms), 2, 0))
    if suspects.any():
        ends = problem.blocks.reduce(partial(_ends, arms, suspects), wider)
    (value, top), found = ends[0], {}
    for arm, (low, high) in zip(arms, ends[1:], strict=True):
        kept = (value == top) & ((low >= value) | (high <= value))
        columns = suspects.copy()
        columns[suspects] = kept
        standardised = (value[kept] - scaling.center[columns]) / scaling.scale[columns]
        found[arm] = Required(
            columns, value[kept], np.where(low >= value, 1, -1)[kept], standardised
        )
    return found


def _first_members(block: bk.Block) -> Floats:
    return extremes(block.values[np.flatnonzero(target_of(block))[:_FIRST_ROWS]])


def _ends(arms: list[int], columns: Bools, block: bk.Block) -> Floats:
    """The extremes of the columns in the target, and then in each arm."""
    values = some_columns(block.values, columns)
    groups = [target_of(block) > 0, *(block.arm == arm for arm in arms)]
    return np.array([extremes(values[np.flatnonzero(rows)]) for rows in groups])
