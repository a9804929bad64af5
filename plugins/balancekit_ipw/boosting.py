"""Gradient boosting by scikit-learn. One fit scores every number of trees."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

import balancekit as bk
from balancekit.numerics import require_memory
from balancekit_ipw.learner import Path, Task, ranked_columns
from balancekit_ipw.propensity import with_reference

TREES = 50
# Depth and learning rate. Deeper trees first find interactions; stumps then mend the margins.
FIRST_ROUND = (3, 0.2)
LATER_ROUNDS = (1, 0.8)
_KEPT_PREDICTIONS = 5e7


class Boosting:
    """The search runs over the number of trees, from none to `trees`."""

    parameter = "trees"

    def __init__(
        self,
        problem: bk.Problem,
        trees: int | None,
        depth: int | None,
        learning_rate: float | None,
        annealing: float | None,
    ) -> None:
        rows, columns = problem.X.shape
        require_memory(
            (4.5 * columns + 40 * len(problem.arm_labels)) * rows,
            f"Boosting on {rows:,} rows and {columns:,} columns",
            'Use model="glm", or fewer columns.',
        )
        self._columns, self._seed = ranked_columns(problem), int(problem.rng.integers(2**31))
        self._depth, self._rate, self._annealing = depth, learning_rate, annealing or 1.0
        trees = trees or TREES
        # Where predictions for every count would fill the memory, evenly spaced counts stand in.
        steps = min(trees, max(int(_KEPT_PREDICTIONS / rows), 10))
        self.values: list[int] = np.linspace(0, trees, steps + 1).round().astype(int).tolist()

    def fit(self, task: Task) -> Path:
        depth, rate = LATER_ROUNDS if task.correction else FIRST_ROUND
        rate, trees = self._rate or rate, self.values[-1]
        model = HistGradientBoostingClassifier(
            max_depth=self._depth or depth,
            max_leaf_nodes=None,
            min_samples_leaf=5,
            l2_regularization=1.0,
            early_stopping=False,
            warm_start=True,
            random_state=self._seed,
        )
        # With a rare class, Newton's steps overshoot. So the classes are made equal for the fit.
        totals = np.bincount(task.labels, task.weights)
        weights = task.weights * (totals.mean() / totals)[task.labels]
        examples = self._columns[task.rows].astype(np.float64)
        for grown in [trees] if self._annealing == 1 else range(1, trees + 1):
            annealed = max(rate * self._annealing ** (grown - 1), 1e-300)
            model.set_params(max_iter=grown, learning_rate=annealed)
            model.fit(examples, task.labels, sample_weight=weights)
            task.tick()
        del examples
        wanted = set(self.values)
        staged = enumerate(model.staged_decision_function(self._columns), 1)
        stages = [stage.astype(np.float32) for count, stage in staged if count in wanted]
        stages.insert(0, np.zeros_like(stages[0]))
        by_class = with_reference if len(totals) == 2 else np.transpose
        return lambda position: by_class(stages[position]) + np.log(totals)[:, None]
