"""Maximum-likelihood logistic or probit regression, by Newton's method."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from balancekit.contract.problem import Problem
from balancekit.learners.interface import LinearModel, ModelPath, Prediction, Task
from balancekit.learners.links import LINKS, LinkName, Logit
from balancekit.learners.propensity import Classes, of_own_class
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.errors import BalanceError

_MOST_STEPS = 200
_PILOT_ROWS = 20_000
_ROUNDING = 1e-14  # a rise of the mean loss up to this is rounding error
# Newton's decrement below which a fit stops: after that step, or with a ridge, before it.
_CONVERGED, _CONVERGED_WITH_RIDGE = 1e-11, 1e-15


class Iterate(NamedTuple):
    """Coefficients, with their loss and their log probabilities, classes by rows."""

    loss: float
    coefficients: Floats
    log_p: Floats
    predictor: Floats = np.empty(0)
    """Rows by classes after the first: the linear predictor, where a link needs it."""


def descend(
    evaluate: Callable[[Floats], Iterate],
    start: Iterate,
    step: Floats,
    allowed: Callable[[Iterate], bool] = lambda _: True,
) -> Iterate:
    """Take the step, halved until the loss does not rise and the result is `allowed`."""
    while True:
        reached = evaluate(start.coefficients + step)
        if reached.loss <= start.loss + _ROUNDING and allowed(reached):
            return reached
        step = step / 2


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
    totals = np.bincount(labels, weights)
    if link == "probit" and len(totals) > 2:
        raise BalanceError(
            'link="probit" is for two arms, without an outside target. Leave it out for a '
            "multinomial logistic model."
        )
    start = np.zeros((design.shape[1], len(totals) - 1))
    start[0] = LINKS[link].index(totals.astype(np.float64))
    starts = [start]
    if (stride := len(design) // max(_PILOT_ROWS, 100 * start.size)) >= 4:
        thinned = np.ascontiguousarray(design[::stride]), labels[::stride], weights[::stride]
        pilot = _maximise(*thinned, starts, tick, LINKS[link])
        if pilot is not None and not pilot.impossible.any():
            starts.append(pilot.coefficients)
    if (fit := _maximise(design, labels, weights, starts, tick, LINKS[link])) is None:
        raise BalanceError(
            f"The logistic fit did not converge in {_MOST_STEPS} steps. Look for extreme values "
            'among the covariates, or use model="elastic_net".'
        )
    return fit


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
    steps = _newton_steps(design, labels, weights, [np.zeros((design.shape[1], 1))], ridge, Logit())
    for before, _, gain in islice(steps, _MOST_STEPS):  # noqa: B007
        if gain < _CONVERGED_WITH_RIDGE:
            break
    return before.coefficients[:, 0]


def _maximise(
    design: Floats,
    labels: Ints,
    weights: Floats,
    starts: list[Floats],
    tick: Callable[[], object],
    link: Logit,
) -> LogisticFit | None:
    steps = islice(_newton_steps(design, labels, weights, starts, 0.0, link), _MOST_STEPS)
    for count, (before, after, gain) in enumerate(steps, 1):
        tick()
        if gain < _CONVERGED:
            # At a maximum the last step is tiny. Under separation it still divides some
            # probabilities by e. Unlike an outlier's, they then account for the step's decrement.
            falling = after.log_p < before.log_p - 0.1
            mass = (np.exp(before.log_p) * falling).sum(axis=0) @ weights / weights.sum()
            separated = falling & (mass > 0.01 * gain)
            return LogisticFit(after.coefficients, after.log_p, count, separated)
    return None


def _newton_steps(
    design: Floats, labels: Ints, weights: Floats, starts: list[Floats], ridge: float, link: Logit
) -> Iterator[tuple[Iterate, Iterate, float]]:
    """From the best of `starts`: each step's start and end, and Newton's decrement."""
    weights = weights / weights.sum()

    def evaluate(coefficients: Floats) -> Iterate:
        log_p = link.log_p(index := design @ coefficients)
        loss = ridge / 2 * np.square(coefficients).sum() - weights @ of_own_class(log_p, labels)
        return Iterate(float(loss), coefficients, log_p, index)

    def gradual(reached: Iterate) -> bool:
        """Reject a step that takes a probability straight to zero: it would hide separation."""
        return ridge > 0 or not ((point.log_p > np.log(0.1)) & (reached.log_p < -12)).any()

    point = min(map(evaluate, starts), key=lambda start: start.loss)
    while True:
        at = labels, weights, point.predictor, point.log_p
        scores = link.residuals(*at) @ design
        gradient = (scores - ridge * point.coefficients.T).ravel()
        values, vectors = np.linalg.eigh(link.information(design, *at))
        values = np.maximum(values + ridge, 1e-15 * values[-1] + 1e-300)
        step = vectors @ (gradient @ vectors / values)
        reached = descend(evaluate, point, step.reshape(-1, design.shape[1]).T, gradual)
        yield point, reached, float(gradient @ step)
        point = reached


class Logistic:
    """Logistic regression on the problem's columns, as a `Learner` with nothing to search.

    Args:
        problem: The problem. Its classes are fitted at once, as `whole`.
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
        self._design, self._basis = problem.regressors, problem.regressor_basis
        self._labels, self._weights = Classes.of(problem).labels, problem.sample_weight
        self._link = link
        self.whole = fit_logistic(self._design, self._labels, self._weights, tick, link)
        """The fit of the classes on all rows, in terms of `problem.regressors`."""

    def model(self, fit: LogisticFit) -> LinearModel:
        """A fit on `problem.regressors`, as a model of the columns of `problem.X`.

        Args:
            fit: Such as `whole`.
        """
        return LINKS[self._link].model(self._basis @ fit.coefficients)

    def fit(self, task: Task) -> ModelPath:
        """A path with one position.

        Args:
            task: The examples to learn from.
        """
        fit = self.whole
        if task.correction or not self._is_whole(task):
            examples = self._design[task.rows], task.labels, task.weights
            fit = fit_logistic(*examples, task.tick, self._link)
        logits = LINKS[self._link].logits(self._design @ fit.coefficients)
        return lambda _: Prediction(logits, self.model(fit))

    def residuals(self, index: Floats) -> Floats:
        """The `residuals` of the estimating equations of `whole`.

        Args:
            index: Rows by the classes after the first.
        """
        link = LINKS[self._link]
        return link.residuals(self._labels, self._weights, index, link.log_p(index)).T

    def log_p(self, index: Floats) -> Floats:
        """Classes by rows: the log probabilities.

        Args:
            index: Rows by the classes after the first.
        """
        return LINKS[self._link].log_p(index)

    def _is_whole(self, task: Task) -> bool:
        """Whether the task is every row once, with the labels and weights of `whole`."""
        if not (np.bincount(task.rows, minlength=len(self._labels)) == 1).all():
            return False
        ratios = task.weights / self._weights[task.rows]
        same_labels = np.array_equal(task.labels, self._labels[task.rows])
        return same_labels and bool(np.ptp(ratios) <= 1e-12 * ratios.max())
