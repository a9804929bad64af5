"""Logistic regression with an elastic-net penalty.

Each Newton step is a penalised least-squares problem, which scikit-learn's coordinate descent
solves on a square root of the Hessian, whatever the number of rows.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import enet_path

from balancekit.numerics import Floats
from balancekit.numerics.rows import weighted_gram
from balancekit_ipw.learner import Path, Task
from balancekit_ipw.propensity import log_chances, of_own_class

_MOST_SWEEPS = 300


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """Minimises the mean log loss plus λ(α‖β‖₁ + (1 − α)‖β‖²/2), on standardised columns."""

    design: Floats
    """The first column is the intercept, which is not penalised."""
    alpha: float
    values: Sequence[float]
    parameter = "lam"

    def fit(self, task: Task) -> Path:
        examples, totals = self.design[task.rows], np.bincount(task.labels, task.weights)
        null = np.zeros((len(totals), self.design.shape[1]))
        null[:, 0] = np.log(totals / totals[0])
        solved = {-1: null}

        def logits(position: int) -> Floats:
            if position not in solved:
                start = solved[max(known for known in solved if known < position)]
                solved[position] = self._solve(examples, task, self.values[position], start)
            return solved[position] @ self.design.T

        return logits

    def _solve(self, examples: Floats, task: Task, lam: float, start: Floats) -> Floats:
        share = task.weights / task.weights.sum()

        def evaluate(coefficients: Floats) -> tuple[float, Floats, Floats]:
            log_p, slopes = log_chances(coefficients @ examples.T), coefficients[:, 1:]
            penalty = (self.alpha * np.abs(slopes) + (1 - self.alpha) / 2 * slopes**2).sum()
            return lam * penalty - share @ of_own_class(log_p, task.labels), coefficients, log_p

        loss, coefficients, log_p = evaluate(start)
        # Many classes all have slopes, so that the penalty favours no reference class.
        free = range(len(start)) if len(start) > 2 else [1]
        for _ in range(_MOST_SWEEPS):
            before = loss
            for k in free:
                p = np.exp(log_p[k])
                gradient = (share * ((task.labels == k) - p)) @ examples
                hessian = weighted_gram(examples, share * np.maximum(p * (1 - p), 1e-10))
                step = np.zeros_like(start)
                step[k] = self._step(hessian, gradient, coefficients[k, 1:], lam)
                while (point := evaluate(coefficients + step))[0] > loss + 1e-14:
                    step /= 2
                loss, coefficients, log_p = point
            task.tick()
            if before - loss < 1e-9:
                break
        return coefficients

    def _step(self, hessian: Floats, gradient: Floats, slopes: Floats, lam: float) -> Floats:
        means = hessian[0, 1:] / hessian[0, 0]
        centred = hessian[1:, 1:] - np.outer(means, hessian[0, 1:])
        centred.flat[:: len(centred) + 1] += lam * (1 - self.alpha) + 1e-10
        pull = gradient[1:] - means * gradient[0] - lam * (1 - self.alpha) * slopes
        if self.alpha == 0:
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
                    alphas=[lam * self.alpha / len(root)],
                    coef_init=slopes.copy(),
                    precompute=False,
                    check_input=False,
                    tol=1e-8,
                )[1]
            change = solution[:, 0] - slopes
        return np.concatenate([[gradient[0] / hessian[0, 0] - means @ change], change])
