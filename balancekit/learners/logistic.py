"""Maximum-likelihood logistic or probit regression: of arrays, and of a problem's classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from balancekit.contract.block_problem import BlockProblem
from balancekit.contract.problem import Problem
from balancekit.data.basis import Basis, Regressors
from balancekit.data.block import Block
from balancekit.learners.interface import LinearModel, ModelPath, Prediction, Task
from balancekit.learners.likelihood import (
    Examples,
    Maximum,
    impossible,
    maximise,
    maximise_with_ridge,
)
from balancekit.learners.links import LINKS, LinkName
from balancekit.learners.propensity import Classes
from balancekit.support.arrays import Bools, Floats, Ints, pilot_stride
from balancekit.support.blocks import OneBlock


@dataclass(frozen=True, eq=False)
class LogisticFit:
    """The fit, or where the classes are separated, the limit that the likelihood approaches.

    Examples:
        >>> from balancekit.learners import fit_logistic
        >>> fit = fit_logistic(problem.regressors, problem.arm, problem.sample_weight)
        >>> fit.coefficients.shape, fit.log_p.shape, bool(fit.impossible.any())
        ((11, 1), (2, 500), False)
    """

    coefficients: Floats
    """Columns of the design by classes, less the first class."""
    log_p: Floats
    """Classes by rows: the log probabilities."""
    steps: int
    """The number of Newton steps."""
    impossible: Bools
    """Classes by rows: the probabilities that separation drives to zero."""


def fit_logistic(
    design: Floats,
    labels: Ints,
    weights: Floats,
    tick: Callable[[], object] = lambda: None,
    link: LinkName = "logit",
) -> LogisticFit:
    """Fit a logistic regression by maximum likelihood, multinomial for more than two classes.

    Args:
        design: Rows by columns. The first column is the intercept.
        labels: Each row's class, from 0 up. Class 0 is the reference.
        weights: One for each row.
        tick: Called after each step, for a progress bar.
        link: `"logit"`, or for two classes `"probit"`.

    Examples:
        >>> from balancekit.learners import fit_logistic
        >>> fit = fit_logistic(np.ones((4, 1)), np.array([0, 1, 1, 1]), np.ones(4))
        >>> np.exp(fit.coefficients).round(6).tolist()  # the odds
        [[3.0]]
    """
    totals, pilot = np.bincount(labels, weights).astype(np.float64), None
    if (stride := pilot_stride(len(design), design.shape[1] * (len(totals) - 1))) > 1:
        thinned = np.ascontiguousarray(design[::stride]), labels[::stride]
        pilot = OneBlock(Examples(*thinned, weights[::stride] / weights[::stride].sum()))
    examples = OneBlock(Examples(design, labels, weights / totals.sum()))
    return _on_rows(maximise(examples, pilot, totals, design.shape[1], tick, link), design, link)


def fit_classes(problem: BlockProblem, link: LinkName, tick: Callable[[], object]) -> Maximum:
    """`fit_logistic` of a problem's classes on `problem.regression`, over its blocks of rows.

    Args:
        problem: Its classes are its arms, and last any outside target.
        link: As in `fit_logistic`.
        tick: As in `fit_logistic`.

    Examples:
        >>> from balancekit.learners import fit_classes
        >>> fit_classes(problem, "probit", lambda: None).coefficients.shape
        (11, 1)
    """
    outside = [problem.target_size] if problem.estimand == "target" else []
    basis, totals = problem.regression, np.append(problem.arm_sizes, outside)
    examples = partial(_examples, basis, totals)
    pilot = problem.pilot.map(examples) if problem.pilot else None
    return maximise(problem.blocks.map(examples), pilot, totals, basis.width, tick, link)


def _examples(basis: Basis, totals: Floats, block: Block) -> Examples:
    labels = block.arm % len(totals) if block.arm[-1] < 0 else block.arm  # a target comes last
    return Examples(basis.on(block.values), labels, block.sample_weight / totals.sum())


def _on_rows(found: Maximum, design: Regressors, name: LinkName) -> LogisticFit:
    log_p = (link := LINKS[name]).log_p(design @ found.coefficients)
    return LogisticFit(
        found.coefficients, log_p, found.steps, impossible(found, design, log_p, link)
    )


def ridge_logistic(design: Floats, labels: Ints, weights: Floats, ridge: float) -> Floats:
    """The coefficients that minimise the weighted mean log loss plus ridge·‖β‖²/2.

    Args:
        design: Rows by columns. Every column is penalised, an intercept too.
        labels: 0 or 1 for each row.
        weights: One for each row.
        ridge: The penalty, above 0.

    Examples:
        >>> from balancekit.learners import ridge_logistic
        >>> x, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
        >>> ridge_logistic(x, y, np.ones(2), ridge=1.0).round(3).tolist()
        [0.401]
    """
    examples = OneBlock(Examples(design, labels, weights / weights.sum()))
    return maximise_with_ridge(examples, design.shape[1], ridge)


class Logistic:
    """Logistic regression on the problem's columns, as a `Learner` with nothing to search.

    Args:
        problem: The problem. Its classes are fitted at once, as `maximum`.
        tick: Called after each step of that fit, for a progress bar.
        link: `"logit"`, or for two classes `"probit"`.

    Examples:
        >>> from balancekit.learners import Logistic
        >>> learner = Logistic(problem)
        >>> learner.model(learner.whole).coefficients.shape
        (2, 11)
    """

    parameter = None
    values = (np.nan,)

    def __init__(
        self, problem: Problem, tick: Callable[[], object] = lambda: None, link: LinkName = "logit"
    ) -> None:
        self._problem, self._link = problem, link
        self._labels, self._weights = Classes.of(problem).labels, problem.sample_weight
        self.maximum = fit_classes(problem, link, tick)
        """The fit of the classes on all rows, in terms of `problem.regressors`."""

    @cached_property
    def whole(self) -> LogisticFit:
        """`maximum`, with each row's probabilities."""
        problem = self._problem
        return _on_rows(self.maximum, problem.regression.on(problem.block.values), self._link)

    def model(self, fit: LogisticFit) -> LinearModel:
        """A fit on `problem.regressors`, as a model of the columns of `problem.X`.

        Args:
            fit: Such as `whole`.
        """
        return LINKS[self._link].model(self._problem.regression.on_columns(fit.coefficients))

    def fit(self, task: Task) -> ModelPath:
        """A path with one position.

        Args:
            task: The examples to learn from.
        """
        fit, design = self.whole, self._problem.regressors
        if task.correction or not self._is_whole(task):
            examples = design[task.rows], task.labels, task.weights
            fit = fit_logistic(*examples, task.tick, self._link)
        logits = LINKS[self._link].logits(design @ fit.coefficients)
        return lambda _: Prediction(logits, self.model(fit))

    def _is_whole(self, task: Task) -> bool:
        """Whether the task is every row once, with the labels and weights of `whole`."""
        if not (np.bincount(task.rows, minlength=len(self._labels)) == 1).all():
            return False
        ratios = task.weights / self._weights[task.rows]
        same_labels = np.array_equal(task.labels, self._labels[task.rows])
        return same_labels and bool(np.ptp(ratios) <= 1e-12 * ratios.max())
