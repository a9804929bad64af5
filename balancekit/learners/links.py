"""The logit and the probit link: all that Newton's method needs to know of a likelihood."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
lazy from scipy.special import log_ndtr, ndtri

from balancekit.contract.balancer import NewRows
from balancekit.learners.interface import LinearModel
from balancekit.learners.propensity import log_probabilities, of_own_class, with_reference
from balancekit.support.arrays import Floats, Ints

LinkName = Literal["logit", "probit"]
"""What the option `link` takes."""


class Logit:
    """An index is rows by the classes after the first, and `log_p` is classes by rows."""

    def index(self, totals: Floats) -> Floats:
        """That at which the classes have these shares."""
        return np.asarray(np.log(totals[1:] / totals[0]))

    def logits(self, index: Floats) -> Floats:
        return with_reference(index)

    def log_p(self, index: Floats) -> Floats:
        if index.shape[1] > 1:
            return log_probabilities(self.logits(index))
        logs, odds = np.empty((2, len(index))), index[:, 0]
        shared = np.log(1 + np.exp(-np.abs(odds)))
        np.subtract(np.minimum(odds, 0.0), shared, out=logs[1])
        np.subtract(logs[1], odds, out=logs[0])
        return logs

    def residuals(self, labels: Ints, weights: Floats, index: Floats, log_p: Floats) -> Floats:
        """The derivative of the log likelihood in the transposed index."""
        is_own = labels == np.arange(1, len(log_p))[:, None]
        return np.asarray(weights * (is_own - np.exp(log_p[1:])))

    def curvature(self, labels: Ints, weights: Floats, index: Floats, log_p: Floats) -> Floats:
        """For each pair of indices, the size of the log likelihood's second derivative."""
        p = np.exp(log_p[1:])
        pairs = combinations_with_replacement(range(len(p)), 2)
        return np.array([weights * p[a] * (1 - p[a] if a == b else p[b]) for a, b in pairs])

    def model(self, coefficients: Floats) -> LinearModel:
        return LinearModel(with_reference(coefficients))


class Probit(Logit):
    """For two classes."""

    def index(self, totals: Floats) -> Floats:
        return np.asarray(ndtri(totals[1:] / totals.sum()))

    def logits(self, index: Floats) -> Floats:
        return np.asarray(log_ndtr(np.vstack([-index.T, index.T])))

    def log_p(self, index: Floats) -> Floats:
        return log_probabilities(self.logits(index))

    def residuals(self, labels: Ints, weights: Floats, index: Floats, log_p: Floats) -> Floats:
        mills = np.exp(-np.square(index.T) / 2 - of_own_class(log_p, labels)) / np.sqrt(2 * np.pi)
        return np.asarray(weights * (2 * labels - 1) * mills)

    def curvature(self, labels: Ints, weights: Floats, index: Floats, log_p: Floats) -> Floats:
        slope = self.residuals(labels, np.ones(len(labels)), index, log_p)
        return np.asarray(weights * (slope * (slope + index.T)).clip(0))

    def model(self, coefficients: Floats) -> LinearModel:
        return ProbitModel(with_reference(coefficients))


@dataclass(frozen=True, eq=False)
class ProbitModel(LinearModel):
    """Its second row of coefficients gives the probit index."""

    scale = "probit index"

    def __call__(self, rows: NewRows) -> Floats:
        return Probit().logits(super().__call__(rows)[1:].T)


LINKS: dict[LinkName, Logit] = {"logit": Logit(), "probit": Probit()}
"""By name, each link's `log_p(index)`, its `residuals` and its `model(coefficients)`."""
