"""Reading outcomes, subgroups and clusters, and refusing those that would mislead."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from balancekit import design
from balancekit.effects.means import Means
from balancekit.errors import BalanceError, listing
from balancekit.fitting import Fit
from balancekit.study import OUTSIDE, Covariate, Outcome

Names = Mapping[str, Any]


def read_means(fit: Fit, text: str | None, subgroup: Covariate | None, names: Names) -> Means:
    """`"y"`, or `"y ~ age + educ"`; by default the fit's `outcome=`."""
    study = fit.study
    text = study.outcome if text is None else text
    if not isinstance(text, str):
        raise BalanceError(
            'Name the outcome\'s column, as in effect("y"), or pass outcome= to balance().'
        )
    left, tilde, right = (text, "", "") if text in study.frame.columns else text.partition("~")
    outcome = read_outcome(fit, left.strip() if tilde else left, names)
    terms = design.read_terms(study, right, names) if tilde else None
    return Means(outcome, terms, subgroup)


def read_outcome(fit: Fit, text: str, names: Names) -> Outcome:
    study = fit.study
    if used := sorted({text} & study.design.variables):
        raise BalanceError(
            f"The outcome {listing(used)} is among the covariates of {study.formula!r}, so the "
            f"weights have balanced its effect away. Balance again with outcome={used[0]!r}, "
            "which keeps it out of `.`, or take it out of the formula."
        )
    return design.read_outcome(study, text, names)


def read_groups(fit: Fit, name: str, option: str) -> Covariate:
    return design.read_category(fit.study, name)
