"""Logistic regression with an elastic-net penalty.

Each Newton step is a penalised least-squares problem, which scikit-learn's coordinate descent
solves on a square root of the Hessian, whatever the number of rows.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import enet_path

from balancekit.contract.problem import Problem
from balancekit.learners.interface import LinearModel, ModelPath, Prediction, Task, grid
from balancekit.learners.likelihood import ROUNDING
from balancekit.learners.propensity import log_probabilities, of_own_class
from balancekit.numerics import Floats
from balancekit.numerics.products import weighted_gram
from balancekit.support.linalg import row_space_axes

_PENALTIES = (1e-5, 10.0)
_LASSO_SHARE = 0.5
_MOST_SWEEPS = 300
_SETTLED = 1e-9  # a sweep that lowers the loss by less than this is the last


class _Iterate(NamedTuple):
    loss: float
    coefficients: Floats
    log_p: Floats
    """Classes by rows."""


def _descend(evaluate: Callable[[Floats], _Iterate], start: _Iterate, step: Floats) -> _Iterate:
    """Take the step, halved until the loss does not rise."""
    while not (reached := evaluate(start.coefficients + step)).loss <= start.loss + ROUNDING:
        step = step / 2
    return reached


class ElasticNet:
    """Penalised logistic regression, as a `Learner` over λ.

    It minimises the mean log loss plus λ(α‖β‖₁ + (1 − α)‖β‖²/2), on standardised columns.

    Args:
        problem: The problem whose columns it uses.
        alpha: α, from 0 (ridge) to 1 (lasso). By default 0.5.
        values: The values of λ. Each fit starts from the one before, so list the largest first.
            By default they fall from 10 to 1e-5.

    Examples:
        >>> from balancekit.learners import ElasticNet, Task
        >>> learner = ElasticNet(problem, alpha=1.0, values=[1.0, 0.001])
        >>> path = learner.fit(Task(np.arange(500), problem.arm, problem.sample_weight))
        >>> bool(path(0).model.coefficients[:, 1:].any())  # at λ = 1 every slope is zero
        False
    """

    parameter = "lam"

    def __init__(
        self, problem: Problem, alpha: float | None = None, values: Sequence[float] | None = None
    ) -> None:
        alpha = _LASSO_SHARE if alpha is None else alpha
        values = grid(*_PENALTIES)[::-1] if values is None else values
        # A ridge penalty is the same after a rotation, which keeps a wide design small.
        self._axes = row_space_axes(problem.X) if alpha == 0 else None
        X = problem.X if self._axes is None else problem.X @ self._axes
        self._design, self._alpha, self.values = np.insert(X, 0, 1.0, axis=1), alpha, values

    def fit(self, task: Task) -> ModelPath:
        """A path that solves for each λ when it is first asked for.

        Args:
            task: The examples to learn from.
        """
        examples = self._design.take(task.rows, axis=0)
        totals = np.bincount(task.labels, task.weights)
        null = np.zeros((len(totals), self._design.shape[1]))
        null[:, 0] = np.log(totals / totals[0])
        solved = {-1: null}

        def path(position: int) -> Prediction:
            if position not in solved:
                start = solved[max(known for known in solved if known < position)]
                solved[position] = self._solve(examples, task, self.values[position], start)
            found = on_columns = solved[position]
            if self._axes is not None:
                on_columns = np.hstack([found[:, :1], found[:, 1:] @ self._axes.T])
            return Prediction(found @ self._design.T, LinearModel(on_columns))

        return path

    def _solve(self, examples: Floats, task: Task, lam: float, start: Floats) -> Floats:
        share = task.weights / task.weights.sum()

        def evaluate(coefficients: Floats) -> _Iterate:
            log_p, slopes = log_probabilities(coefficients @ examples.T), coefficients[:, 1:]
            penalty = (self._alpha * np.abs(slopes) + (1 - self._alpha) / 2 * slopes**2).sum()
            loss = lam * penalty - share @ of_own_class(log_p, task.labels)
            return _Iterate(float(loss), coefficients, log_p)

        point = evaluate(start)
        # Many classes all have slopes, so that the penalty favours no reference class.
        free = range(len(start)) if len(start) > 2 else [1]
        for _ in range(_MOST_SWEEPS):
            before = point.loss
            for k in free:
                p = np.exp(point.log_p[k])
                gradient = (share * ((task.labels == k) - p)) @ examples
                hessian = weighted_gram(examples, share * np.maximum(p * (1 - p), 1e-10))
                step = np.zeros_like(start)
                step[k] = self._step(hessian, gradient, point.coefficients[k, 1:], lam)
                point = _descend(evaluate, point, step)
            task.tick()
            if before - point.loss < _SETTLED:
                break
        return point.coefficients

    def _step(self, hessian: Floats, gradient: Floats, slopes: Floats, lam: float) -> Floats:
        means = hessian[0, 1:] / hessian[0, 0]
        centred = hessian[1:, 1:] - np.outer(means, hessian[0, 1:])
        centred.flat[:: len(centred) + 1] += lam * (1 - self._alpha) + 1e-10
        pull = gradient[1:] - means * gradient[0] - lam * (1 - self._alpha) * slopes
        if self._alpha == 0:
            change = np.linalg.solve(centred, pull)
        else:
            root = np.linalg.cholesky(centred).T
            response = root @ slopes + np.linalg.solve(root.T, pull)
            with warnings.catch_warnings():
                # An unfinished step still descends, and the next sweep takes it further.
                warnings.simplefilter("ignore", ConvergenceWarning)
                solution = enet_path(
                    root,
                    response,
                    l1_ratio=1.0,
                    alphas=[lam * self._alpha / len(root)],
                    coef_init=slopes.copy(),
                    precompute=False,
                    check_input=False,
                    tol=1e-8,
                )[1]
            change = solution[:, 0] - slopes
        return np.concatenate([[gradient[0] / hessian[0, 0] - means @ change], change])
