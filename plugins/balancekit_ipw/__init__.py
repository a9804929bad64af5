"""Inverse probability weighting, with the propensity model tuned for balance."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import balancekit as bk
from balancekit_ipw import logistic
from balancekit_ipw.propensity import Classes, propensity_columns


@dataclass(frozen=True, kw_only=True)
class IPW:
    """Inverse probability weights from a propensity model that is tuned for balance."""

    name = "ipw"
    estimands = ("ATE", "ATT", "ATC", "ATO")
    supports = ("sample_weight", "multi_arm", "target")

    model: str = "glm"

    def solve(self, problem: bk.Problem) -> bk.Solution:
        classes = Classes.of(problem)
        design = np.column_stack([np.ones(len(problem.X)), problem.full_rank])
        fit = logistic.fit_logistic(design, classes.labels, classes.sample_weight, lambda: None)
        return bk.Solution(
            classes.weights(classes.log_ratios(fit.log_p)),
            notes=logistic.separation(classes, fit.impossible),
            columns=propensity_columns(problem, fit.log_p),
            equations=bk.Equations(
                design,
                fit.coefficients,
                partial(logistic.score_residuals, classes),
                partial(logistic.index_weights, classes),
            ),
        )


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [IPW]
