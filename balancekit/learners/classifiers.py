"""Any scikit-learn classifier, refitted at each value of one parameter."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.base import clone
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils.validation import has_fit_parameter

from balancekit.contract.balancer import NewRows
from balancekit.contract.problem import Problem
from balancekit.learners.interface import ModelPath, Prediction, Task
from balancekit.learners.propensity import LOG_ZERO
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError


def weight_keyword(model: Any) -> str | None:
    """The argument by which `model.fit` takes weights, or None if it takes none.

    Args:
        model: A scikit-learn estimator or pipeline.

    Examples:
        >>> from sklearn.linear_model import LogisticRegression
        >>> from sklearn.pipeline import make_pipeline
        >>> from balancekit.learners import weight_keyword
        >>> weight_keyword(make_pipeline(LogisticRegression()))
        'logisticregression__sample_weight'
    """
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        inner = weight_keyword(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(model, "sample_weight") else None


def seeded_clone(model: Any, seed: int) -> Any:
    """An unfitted copy, with `seed` for each `random_state` that the user left unset."""
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return clone(model).set_params(**dict.fromkeys(unset, seed))


class Classifier:
    """A scikit-learn classifier as a `Learner`. The object itself is never fitted or changed.

    Args:
        problem: The problem whose columns it uses.
        model: A classifier with `predict_proba`. Each clone is seeded unless it has a seed.
        parameter: The name of its parameter to search, if any.
        values: That parameter's values.

    Examples:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from balancekit.learners import Classifier, Task
        >>> learner = Classifier(problem, DecisionTreeClassifier(), "max_depth", [1, 2])
        >>> path = learner.fit(Task(np.arange(500), problem.arm, problem.sample_weight))
        >>> len(np.unique(path(0).logits[1]))  # a stump has two leaves
        2
    """

    def __init__(
        self,
        problem: Problem,
        model: Any,
        parameter: str | None = None,
        values: Sequence[float] = (np.nan,),
    ) -> None:
        self._X, self._model, self.parameter, self.values = problem.X, model, parameter, values
        self._seed = int(problem.rng.integers(2**31))

    def fit(self, task: Task) -> ModelPath:
        """A path that fits a clone of the classifier at each position that is asked for.

        Args:
            task: The examples to learn from.
        """
        return partial(self._at, task)

    def _at(self, task: Task, position: int) -> Prediction:
        model = seeded_clone(self._model, self._seed)
        settings = {} if self.parameter is None else {self.parameter: self.values[position]}
        keyword = weight_keyword(model)
        weights = {keyword: task.weights} if keyword and np.ptp(task.weights) else {}
        try:
            model.set_params(**settings).fit(self._X[task.rows], task.labels, **weights)
            return Prediction(logits_of(model.predict_proba(self._X).T), partial(_classify, model))
        except ValueError as error:
            at = f" at {self.parameter}={self.values[position]!r}" if self.parameter else ""
            raise BalanceError(f"model={self._model!r} failed{at}: {error}") from error


def logits_of(probabilities: NDArray[Any]) -> Floats:
    """Their logarithms, with `LOG_ZERO` for that of zero."""
    p = np.asarray(probabilities, dtype=np.float64)
    return np.asarray(np.log(p, out=np.full(p.shape, LOG_ZERO), where=p != 0))


def _classify(fitted: Any, rows: NewRows) -> Floats:
    return logits_of(fitted.predict_proba(rows.X).T)
