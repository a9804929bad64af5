"""From the probabilities of each class to weights. A class is an arm, or an outside target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
lazy from scipy.optimize import minimize

from balancekit.contract.block_problem import BlockProblem
from balancekit.contract.problem import Problem
from balancekit.data.block import Block
from balancekit.numerics import Floats, Ints

LOG_ZERO = -1e6
"""Stands for the logarithm of a probability of zero: its exponential is 0, and sums stay finite."""


def log_probabilities(logits: Floats) -> Floats:
    """Classes by rows: the logarithms of probabilities that sum to 1 in each row.

    Args:
        logits: Classes by rows.

    Examples:
        >>> from balancekit.learners import log_probabilities
        >>> np.exp(log_probabilities(np.log([[1.0], [3.0]]))).round(6).tolist()
        [[0.25], [0.75]]
    """
    shifted: Floats = logits - logits.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted


def with_reference(index: Floats) -> Floats:
    """Logits, classes by rows, with zeros for the first class.

    Args:
        index: Rows by the other classes: their log odds against the first.

    Examples:
        >>> from balancekit.learners import with_reference
        >>> with_reference(np.array([[1.0], [-2.0]])).tolist()
        [[0.0, 0.0], [1.0, -2.0]]
    """
    logits = np.zeros((index.size // len(index) + 1, len(index)))
    logits[1:] = index.T
    return logits


def of_own_class(values: Floats, labels: Ints) -> Floats:
    """From classes by rows, each row's value for the class that it is in."""
    if len(values) == 2:
        return np.asarray(np.where(labels > 0, values[1], values[0]))
    return values[labels, np.arange(len(labels))]


def calibrated(logits: Floats, arm: Ints, sample_weight: Floats) -> Floats:
    """The logits with new intercepts, at which each arm's probabilities sum to its size.

    Args:
        logits: Arms by rows.
        arm: Each row's arm. Rows of an outside target, with -1, are not counted.
        sample_weight: One for each row.

    Examples:
        >>> from balancekit.learners import calibrated, log_probabilities
        >>> logits = calibrated(np.zeros((2, 4)), np.array([0, 1, 1, 1]), np.ones(4))
        >>> np.exp(log_probabilities(logits))[:, 0].round(3).tolist()
        [0.25, 0.75]
    """
    inside = arm >= 0
    own, labels = logits[:, inside], arm[inside]
    shares = sample_weight[inside] / sample_weight[inside].sum()
    sizes = np.bincount(labels, shares)

    def loss(intercepts: Floats) -> tuple[float, Floats]:
        log_p = log_probabilities(own + intercepts[:, None])
        return -float(shares @ of_own_class(log_p, labels)), np.exp(log_p) @ shares - sizes

    found = minimize(loss, np.zeros(len(logits)), jac=True, options={"gtol": 1e-7 * sizes.min()})
    return np.asarray(logits + found.x[:, None])


@dataclass(frozen=True, eq=False)
class Classes:
    """The classification problem behind an estimand. An outside target is the last class.

    Examples:
        >>> from balancekit.learners import Classes, Logistic
        >>> classes = Classes.of(problem)
        >>> weights = classes.weights(classes.log_ratios(Logistic(problem).whole.log_p))
        >>> np.unique(weights[problem.arm == 1]).tolist()  # under the ATT
        [1.0]
    """

    labels: Ints
    """Each row's class."""
    names: tuple[str, ...]
    """Each class's name, for messages."""
    sample_weight: Floats
    """As in the problem."""
    estimand: str
    """As in the problem."""
    focal: int | None
    """The class that is itself the target population."""

    @classmethod
    def of(cls, problem: BlockProblem) -> Self:
        """The classes of a problem. Unless it is a `Problem`, they have no rows yet.

        Args:
            problem: The problem.
        """
        names, focal = tuple(f"arm {label!r}" for label in problem.arm_labels), problem.focal
        if problem.estimand == "target":
            focal, names = len(names), (*names, "the target")
        classes = cls(np.empty(0, dtype=np.intp), names, np.empty(0), problem.estimand, focal)
        return classes.on(problem.block) if isinstance(problem, Problem) else classes

    def on(self, block: Block) -> Self:
        """The same classes, of other rows.

        Args:
            block: Those rows.
        """
        labels = block.arm
        if self.estimand == "target":
            labels = np.where(labels < 0, len(self.names) - 1, labels)
        return replace(self, labels=labels, sample_weight=block.sample_weight)

    def log_tilt(self, log_p: Floats) -> Floats:
        """The log density ratio of the target population to the whole sample, up to a constant.

        Args:
            log_p: Classes by rows: the log probabilities.
        """
        if self.estimand == "ATO":
            tilt: Floats = -np.logaddexp.reduce(-log_p, axis=0)
            return tilt
        return np.zeros(log_p.shape[1]) if self.focal is None else log_p[self.focal]

    def log_ratios(self, log_p: Floats) -> Floats:
        """Each row's log density ratio of the target to its own class, up to a constant.

        Args:
            log_p: Classes by rows: the log probabilities.
        """
        return self.log_tilt(log_p) - of_own_class(log_p, self.labels)

    def peaks(self, log_ratios: Floats) -> Floats:
        """Each class's largest log ratio, which is subtracted to avoid overflow. Zeros for the ATO.

        Args:
            log_ratios: The result of `log_ratios`.
        """
        if self.estimand == "ATO":
            return np.zeros(len(self.names))
        peaks = np.full(len(self.names), -np.inf)
        np.maximum.at(peaks, self.labels, log_ratios)
        return peaks

    def weights(self, log_ratios: Floats) -> Floats:
        """The sampling weights times exp(`log_ratios` − `peaks`).

        Args:
            log_ratios: The result of `log_ratios`.
        """
        return self.sample_weight * np.exp(log_ratios - self.peaks(log_ratios)[self.labels])
