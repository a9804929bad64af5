"""For means that the rounds left out of balance: the least tilt of the weights that fixes them."""

import numpy as np

import balancekit as bk
from balancekit.learners import LinearModel, ModelPath, Prediction, Task, with_reference
from balancekit.numerics.tilting import ACCEPTED, Tilt

BALANCED_SMD = 0.1
# Where no weights reach that, the tolerance is multiplied by each of these in turn.
_RELAXATIONS = (1 - 1e-6, 1.5, 2.5, 4.0)


class Calibration:
    """A learner for a correction: its odds bring each of an arm's means near the target's."""

    parameter = None
    values = (np.nan,)

    def __init__(self, problem: bk.Problem) -> None:
        self._X = problem.X
        # Where several arms move, each gets half, so that no two differ by more than the whole.
        self._tolerance = BALANCED_SMD / min(len(problem.moving_arms), 2) * problem.smd_scale

    def fit(self, task: Task) -> ModelPath:
        (own, base), (members, shares) = (
            (task.rows[side], task.weights[side] / task.weights[side].sum())
            for side in (task.labels == 0, task.labels == 1)
        )
        gaps, slopes = self._X[own] - shares @ self._X[members], np.zeros(self._X.shape[1])
        # A column on which no unit comes near the target, such as a level that the arm lacks, is
        # left alone, so that it does not stop the others from being balanced.
        held = np.maximum(gaps.min(axis=0), -gaps.max(axis=0)) < self._tolerance / 2
        design = np.insert(gaps[:, held], 0, 1.0, axis=1)
        goal = np.eye(1, design.shape[1])[0]
        for factor in _RELAXATIONS if design.shape[1] < len(own) else ():
            tolerance = np.append(0.0, factor * self._tolerance[held])
            found = Tilt("exponential", goal, tolerance).solve(design, base, task.tick)
            if found.violation <= ACCEPTED:
                slopes[held] = found.point.coefficients[1:]
                break
        model = LinearModel(with_reference(np.append(0.0, slopes)))
        return lambda _: Prediction(with_reference(self._X @ slopes), model)
