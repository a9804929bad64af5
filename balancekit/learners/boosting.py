"""Gradient boosting. One fit scores every number of trees."""

from dataclasses import dataclass

import numpy as np

from balancekit.contract.balancer import NewRows
from balancekit.contract.problem import Problem
from balancekit.learners.bins import Bins, Codes, bin_codes, quantile_cuts
from balancekit.learners.interface import ModelPath, Prediction, Task
from balancekit.learners.propensity import with_reference
from balancekit.numerics import Floats, require_memory
from balancekit.support.linalg import row_space_axes
lazy from balancekit.learners.newton_trees import Examples, Stage, add_stages, grow_stages

TREES = 50
# Depth and learning rate. Deeper trees find interactions; later stumps correct the marginals.
FIRST_ROUND = (3, 0.2)
LATER_ROUNDS = (1, 0.5)
_RIDGE = 2.0  # keeps the discriminant of a wide design from fitting noise
_SHRINKAGE = 10.0


@dataclass(frozen=True, eq=False)
class _Trees:
    """The first stages of a fit, as a `Model`."""

    bins: Bins
    discriminants: Floats
    cuts: list[Floats]
    log_totals: Floats
    stages: "list[Stage]"  # quoted, or the dataclass would import numba

    def __call__(self, rows: NewRows) -> Floats:
        codes = _with_indices(self.bins(rows.X), _indices(self.discriminants, rows.X), self.cuts)
        scores = np.zeros((len(self.discriminants), len(rows.X)))
        add_stages(self.stages, codes, scores)
        return self.logits(scores)

    def logits(self, scores: Floats) -> Floats:
        logits = with_reference(scores.T) if len(scores) == 1 else scores.copy()
        logits += self.log_totals[:, None]
        return logits


def _indices(discriminants: Floats, X: Floats) -> Floats:
    return np.round(discriminants @ X.T, 9)  # so that rounding error cannot separate equal rows


def _with_indices(codes: Codes, indices: Floats, cuts: list[Floats]) -> Codes:
    return np.vstack([codes, *map(bin_codes, cuts, indices, strict=True)])


def _examples(task: Task, codes: Codes, by_class: Floats) -> Examples:
    counts = np.bincount(task.rows, minlength=codes.shape[1]).astype(np.float64)
    if counts.all():
        return Examples(codes, by_class, counts)
    rows = np.flatnonzero(counts)
    return Examples(codes.take(rows, axis=1), by_class.take(rows, axis=1), counts[rows])


class Boosting:
    """Gradient boosting, as a `Learner` over the number of trees, from none to `trees`.

    Args:
        problem: The problem whose columns it uses.
        trees: The most trees. By default 50.
        depth: Their depth. By default 3, or 1 for a correction.
        learning_rate: By default 0.2, or 0.5 for a correction.
        annealing: The factor by which the learning rate falls after each tree. By default 1.

    Examples:
        >>> from balancekit.learners import Boosting, Task
        >>> learner = Boosting(problem, trees=3)
        >>> path = learner.fit(Task(np.arange(500), problem.arm, problem.sample_weight))
        >>> learner.values, path(3).logits.shape
        ([0, 1, 2, 3], (2, 500))
    """

    parameter = "trees"

    def __init__(
        self,
        problem: Problem,
        trees: int | None = None,
        depth: int | None = None,
        learning_rate: float | None = None,
        annealing: float | None = None,
    ) -> None:
        rows, columns = problem.X.shape
        require_memory(
            (8.5 * columns + 45 * len(problem.arm_labels)) * rows,
            f"Boosting on {rows:,} rows and {columns:,} columns",
            'Use model="glm", or fewer columns.',
        )
        self._bins = Bins.of(problem)
        self._codes, self._axes = self._bins(problem.X), row_space_axes(problem.X)
        self._X = problem.X if self._axes is None else problem.X @ self._axes
        self._spread = self._X.T @ self._X / rows + _RIDGE * np.eye(self._X.shape[1])
        self._depth, self._rate, self._annealing = depth, learning_rate, annealing or 1.0
        self.values = list(range((trees or TREES) + 1))

    def fit(self, task: Task) -> ModelPath:
        """Grow all trees once. The path then predicts with any number of them.

        Args:
            task: The examples to learn from.
        """
        depth, rate = LATER_ROUNDS if task.correction else FIRST_ROUND
        rates = [(self._rate or rate) * self._annealing**grown for grown in self.values[:-1]]
        # With a rare class, Newton's steps overshoot. So the classes get equal total weight.
        totals = np.bincount(task.labels, task.weights)
        weights = task.weights * (totals.mean() / totals)[task.labels]
        # The L2 penalty scales with a unit's weight in the rarest class, to shrink small leaves.
        unit = np.bincount(task.labels, weights**2).max() / totals.mean()
        rows, classes = len(self._X), len(totals)
        by_row = np.bincount(task.labels * rows + task.rows, weights, classes * rows)
        by_class = by_row.reshape(classes, rows).astype(np.float64, copy=False)
        discriminants = self._discriminants(by_class)
        indices = _indices(discriminants, self._X)
        cuts = list(map(quantile_cuts, indices))
        codes = _with_indices(self._codes, indices, cuts)
        examples, stages = _examples(task, codes, by_class), []
        for stage in grow_stages(examples, rates, self._depth or depth, _SHRINKAGE * unit):
            stages.append(stage)
            task.tick()
        slopes = discriminants if self._axes is None else discriminants @ self._axes.T
        scores = {0: np.zeros_like(indices)}

        def path(position: int) -> Prediction:
            count = self.values[position]
            if count not in scores:
                start = max(known for known in scores if known < count)
                scores[count] = scores[start].copy()
                add_stages(stages[start:count], codes, scores[count])
            model = _Trees(self._bins, slopes, cuts, np.log(totals), stages[:count])
            return Prediction(model.logits(scores[count]), model)

        return path

    def _discriminants(self, by_class: Floats) -> Floats:
        """The slopes of linear discriminants, whose values become further columns.

        Trees split on one column at a time, and miss confounding that is spread thinly over many.
        """
        means = by_class @ self._X / (by_class.sum() / len(by_class))
        gaps = (means - means.mean(axis=0))[int(len(by_class) == 2) :]
        return np.asarray(np.linalg.solve(self._spread, gaps.T).T)
