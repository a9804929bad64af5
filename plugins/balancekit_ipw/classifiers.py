"""Any scikit-learn classifier, refitted at each value of one parameter; and the random forest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

import balancekit as bk
from balancekit.numerics import Floats, Ints
from balancekit_ipw.learner import Path, Task, binned_columns, grid
from balancekit_ipw.propensity import LOG_ZERO

_FOREST_TREES = 100
_FOREST_MOST_ROWS = 200_000


def weight_keyword(model: Any) -> str | None:
    """The argument by which `model.fit` takes weights, if it does."""
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


@dataclass(frozen=True, eq=False)
class Classifier:
    """The user's own object is never fitted or changed."""

    model: Any
    columns: NDArray[Any]
    seed: int
    parameter: str | None
    values: Sequence[float]

    def fit(self, task: Task) -> Path:
        return partial(self._logits, task)

    def _logits(self, task: Task, position: int) -> Floats:
        model = clone(self.model)
        settings: dict[str, Any] = {
            name: self.seed
            for name, value in model.get_params().items()
            if name.endswith("random_state") and value is None
        }
        if self.parameter is not None:
            settings[self.parameter] = self.values[position]
        keyword = weight_keyword(model)
        weights = {keyword: task.weights} if keyword and np.ptp(task.weights) else {}
        try:
            model.set_params(**settings).fit(self.columns[task.rows], task.labels, **weights)
            chances = self._chances(model, task)
        except ValueError as error:
            at = f" at {self.parameter}={self.values[position]!r}" if self.parameter else ""
            raise bk.BalanceError(f"model={self.model!r} failed{at}: {error}") from error
        logits: Floats = np.log(chances, out=np.full(chances.shape, LOG_ZERO), where=chances != 0)
        return logits

    def _chances(self, fitted: Any, task: Task) -> Floats:
        return np.asarray(fitted.predict_proba(self.columns), dtype=np.float64).T


@dataclass(frozen=True, eq=False)
class _Forest(Classifier):
    """Propensities are out of bag: a tree that has seen a unit flatters its own arm."""

    duplicates: Ints

    def _chances(self, fitted: Any, task: Task) -> Floats:
        chances = super()._chances(fitted, task)
        if task.correction:
            return chances
        # The whole forest counts as one more vote, for the row that every tree has seen.
        votes, columns = np.ones(len(self.columns)), self.columns.astype(np.float32)
        for tree, bag in zip(fitted.estimators_, fitted.estimators_samples_, strict=True):
            unseen = np.bincount(task.rows[bag], minlength=len(votes)) == 0
            chances += unseen * tree.predict_proba(columns, check_input=False).T
            votes += unseen
        pooled = np.array([np.bincount(self.duplicates, own) for own in chances])
        return np.take(pooled / np.bincount(self.duplicates, votes), self.duplicates, axis=1)


def forest(
    problem: bk.Problem, trees: int | None, depth: int | None, bounds: Sequence[float] | None
) -> Classifier:
    """The search runs over the least size of a leaf, from large to small."""
    rows = len(problem.X)
    if rows > _FOREST_MOST_ROWS:
        raise bk.BalanceError(
            f'model="forest" grows a forest at every step of its search and takes at most '
            f'{_FOREST_MOST_ROWS:,} rows, not {rows:,}. Use model="gbm".'
        )
    low, high = map(int, bounds or (max(2, rows // 2000), max(3, rows // 10)))
    return _Forest(
        RandomForestClassifier(trees or _FOREST_TREES, max_depth=depth),
        binned_columns(problem),
        int(problem.rng.integers(2**31)),
        "min_samples_leaf",
        grid(low, high, 21)[::-1],
        problem.duplicates,
    )
