"""The random forest, grown on binned columns and scored out of bag."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from balancekit.contract.balancer import NewRows
from balancekit.contract.problem import Problem
from balancekit.learners.bins import Bins, Codes
from balancekit.learners.classifiers import logits_of
from balancekit.learners.interface import Model, ModelPath, Prediction, Task, grid
from balancekit.numerics.rows import fitted_positions
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
lazy from balancekit.learners.tree_loops import Tree, apply_tree, grow_random_tree

_TREES = 100
_MOST_ROWS = 200_000
_LEAF_SIZES = 21
_ROWS_FOR_THREADS = 2_000


class Forest:
    """A random forest, as a `Learner` over the minimum leaf size, from large to small.

    Propensities are out of bag, because a tree overfits the arm of a unit that it was grown on.

    Args:
        problem: The problem whose columns it uses, of at most 200,000 rows.
        trees: The number of trees. By default 100.
        depth: Their greatest depth. By default unlimited.
        bounds: The least and the greatest leaf size to search. By default they grow with the rows.

    Examples:
        >>> from balancekit.learners import Forest, Task
        >>> learner = Forest(problem, trees=5, bounds=(10, 12))
        >>> path = learner.fit(Task(np.arange(500), problem.arm, problem.sample_weight))
        >>> learner.values, path(0).logits.shape
        ([12, 11, 10], (2, 500))
    """

    parameter = "min_samples_leaf"

    def __init__(
        self,
        problem: Problem,
        trees: int | None = None,
        depth: int | None = None,
        bounds: Sequence[float] | None = None,
    ) -> None:
        rows = len(problem.X)
        if rows > _MOST_ROWS:
            raise BalanceError(
                f'model="forest" grows a forest at every step of its search and takes at most '
                f'{_MOST_ROWS:,} rows, not {rows:,}. Use model="gbm".'
            )
        low, high = map(int, bounds or (max(2, rows // 2000), max(3, rows // 10)))
        self.values = grid(low, high, _LEAF_SIZES)[::-1]
        self._problem, self._trees, self._depth = problem, trees or _TREES, int(depth or rows)
        self._seed, self._bins = int(problem.rng.integers(2**31)), Bins.of(problem)
        self._codes = self._bins(problem.X)

    def fit(self, task: Task) -> ModelPath:
        """A path that grows a forest at each position that is asked for.

        Args:
            task: The examples to learn from.
        """
        return partial(self._at, task, self._codes.take(task.rows, axis=1))

    def _at(self, task: Task, examples: Codes, position: int) -> Prediction:
        classes, rows = int(task.labels.max()) + 1, self._codes.shape[1]
        labels, borders = task.labels.astype(np.intp), task.weights.cumsum()
        shape = classes, int(self.values[position]), self._depth, math.isqrt(len(examples))

        def grow(number: int) -> tuple[Tree, Floats, Floats]:
            rng = np.random.default_rng([self._seed, number])
            # Examples are drawn in proportion to their weights. Sorted points are found faster.
            points = np.sort(rng.random(len(labels))) * borders[-1]
            drawn = np.searchsorted(borders[:-1], points, side="right")
            draws = np.bincount(drawn, minlength=len(labels)).astype(np.float64)
            tree = grow_random_tree(examples, labels, draws, *shape, rng)
            return tree, _mean_shares([tree], self._codes), np.bincount(task.rows, draws, rows)

        trees, whole, unseen = [], np.zeros((classes, rows)), np.zeros((classes, rows))
        grown = in_threads(grow, range(self._trees), worthwhile=rows >= _ROWS_FOR_THREADS)
        for tree, shares, draws in grown:
            trees.append(tree)
            whole += shares / self._trees
            unseen += shares * (draws == 0)
        model = partial(_classify, trees, self._bins)
        if task.correction:
            return Prediction(logits_of(whole), model)
        # The whole forest counts as one more vote, in case a row is in every tree's sample.
        copies = self._problem.duplicates
        votes = np.array([np.bincount(copies, own) for own in unseen + whole]).take(copies, axis=1)
        logits = logits_of(votes / votes.sum(axis=0))
        return Prediction(logits, partial(_out_of_bag, self._problem, logits, model))


def _mean_shares(trees: Sequence[Tree], codes: Codes) -> Floats:
    totals = np.zeros((trees[0].values.shape[1], codes.shape[1]))
    for tree in trees:
        apply_tree(tree, codes, totals, 0, codes.shape[1], False)
    return totals / len(trees)


def _classify(trees: Sequence[Tree], bins: Bins, rows: NewRows) -> Floats:
    return logits_of(_mean_shares(trees, bins(rows.X)))


def _out_of_bag(problem: Problem, logits: Floats, forest: Model, rows: NewRows) -> Floats:
    """A fitted row is scored by the trees that did not see it, and any other row by all."""
    positions = fitted_positions(problem, rows)
    return np.where(positions < 0, forest(rows), logits[:, positions])
