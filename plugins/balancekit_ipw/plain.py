"""Textbook IPW: one logistic or probit fit, its estimating equations and its separation."""

from functools import partial

import numpy as np

import balancekit as bk
from balancekit.learners import Classes, Logistic
from balancekit.numerics import Bools, Floats
from balancekit.numerics.rows import propensity_columns
from balancekit_ipw.rule import Rule


def plain_solution(problem: bk.Problem, learner: Logistic) -> bk.Solution:
    classes, fit = Classes.of(problem), learner.whole
    concerns, log_ratios = separation(classes, fit.impossible), classes.log_ratios(fit.log_p)
    rule = Rule(classes, learner.model(fit), classes.peaks(log_ratios))
    return bk.Solution(
        classes.weights(log_ratios),
        info={"status": "separated" if fit.impossible.any() else "converged", "steps": fit.steps},
        concerns=concerns,
        columns=propensity_columns(problem, fit.log_p[: len(problem.arm_rows)]),
        equations=bk.Equations(
            problem.regressors,
            fit.coefficients,
            learner.residuals,
            partial(_index_weights, classes, learner),
        ),
        rule=rule,
        coefficients=rule.coefficients(),
    )


def _index_weights(classes: Classes, learner: Logistic, index: Floats) -> Floats:
    """The `weights` of the fit's estimating equations. An outside target's rows have none."""
    ratios = np.exp(classes.log_ratios(learner.log_p(index)))
    if classes.estimand == "target":
        ratios[classes.labels == classes.focal] = 0.0
    return classes.sample_weight * ratios


def separation(classes: Classes, impossible: Bools) -> list[str]:
    """Warnings of quasi-complete separation in the target. Complete separation is an error."""
    found = []
    sizes = np.bincount(classes.labels)
    for other, rows in zip(classes.names, impossible, strict=True):
        counts = np.bincount(classes.labels[rows], minlength=len(sizes))
        for code, (name, count, size) in enumerate(zip(classes.names, counts, sizes, strict=True)):
            if count == size:
                raise bk.BalanceError(
                    f"Complete separation: the covariates tell all {size:,} units of {name} from "
                    f"{other}, so the logistic fit does not exist. Remove the covariates that "
                    'give the treatment away, or if there are too many, use model="elastic_net".'
                )
            if count and classes.estimand != "ATO" and classes.focal in (None, code):
                found.append(
                    f"{count:,} of the {size:,} units of {name} have zero probability of {other}"
                )
    return [f"Separation in the logistic fit: {'; '.join(found)}."] if found else []
