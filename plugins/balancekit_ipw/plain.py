"""Textbook IPW: one logistic or probit fit, its estimating equations and its separation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import balancekit as bk
from balancekit.learners import LINKS, Classes, LinkName, fit_classes
from balancekit.numerics import Basis, Floats, Ints
from balancekit.numerics.rows import propensity_columns
from balancekit.numerics.tilting import apply_link
from balancekit_ipw.rule import Rule


def plain_solution(
    problem: bk.BlockProblem, link: LinkName, tick: Callable[[], object]
) -> bk.BlockSolution:
    fit, classes, basis = fit_classes(problem, link, tick), Classes.of(problem), problem.regression
    return bk.BlockSolution(
        _Weigher(classes, problem.arm_labels, link, basis, fit.coefficients),
        info={"status": "separated" if fit.separated.any() else "converged", "steps": fit.steps},
        concerns=separation(problem, fit.separated),
        parameters=basis.width,
    )


@dataclass(frozen=True, eq=False)
class _Weigher:
    classes: Classes
    arm_labels: tuple[object, ...]
    link: LinkName
    basis: Basis
    coefficients: Floats

    def __call__(self, block: bk.Block) -> bk.Solution:
        classes, design, link = (
            self.classes.on(block),
            self.basis.on(block.values),
            LINKS[self.link],
        )
        log_p = link.log_p(design @ self.coefficients)
        model = link.model(self.basis.on_columns(self.coefficients))
        rule = Rule(classes, model, np.zeros(len(classes.names)))
        residuals, weights = (partial(own, classes, self.link) for own in (_residuals, _at_index))
        return bk.Solution(
            _weights(classes, log_p),
            columns=propensity_columns(self.arm_labels, log_p[: len(self.arm_labels)]),
            equations=bk.Equations(design, self.coefficients, residuals, weights),
            rule=rule,
            coefficients=rule.coefficients(),
        )


def _weights(classes: Classes, log_p: Floats) -> Floats:
    """An outside target's rows have none."""
    ratios = apply_link("exponential", classes.log_ratios(log_p))
    if classes.estimand == "target":
        ratios[classes.labels == classes.focal] = 0.0
    return classes.sample_weight * ratios


def _at_index(classes: Classes, name: LinkName, index: Floats) -> Floats:
    return _weights(classes, LINKS[name].log_p(index))


def _residuals(classes: Classes, name: LinkName, index: Floats) -> Floats:
    link = LINKS[name]
    return link.residuals(classes.labels, classes.sample_weight, index, link.log_p(index)).T


def _sizes(classes: Classes, block: bk.Block) -> Ints:
    return np.bincount(classes.on(block).labels, minlength=len(classes.names))


def separation(problem: bk.BlockProblem, separated: Ints) -> list[str]:
    """Warnings of quasi-complete separation in the target. Complete separation is an error."""
    if not separated.any():
        return []
    classes, found = Classes.of(problem), []
    sizes = problem.blocks.reduce(partial(_sizes, classes))
    for other, counts in zip(classes.names, separated, strict=True):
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
