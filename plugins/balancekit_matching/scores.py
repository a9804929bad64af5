"""The score that units are matched on: a propensity model's, or a column of the data."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import balancekit as bk
from balancekit.learners import (
    Boosting,
    Classifier,
    ElasticNet,
    Forest,
    Learner,
    LinkName,
    Logistic,
    Task,
    holdout,
    log_probabilities,
    minimise,
    weight_keyword,
    with_reference,
)
from balancekit.numerics import Floats
from balancekit.numerics.rows import propensity_columns
from balancekit.support import listing

MODELS = ("glm", "gbm", "elastic_net", "forest")
MAHALANOBIS = "mahalanobis"
RESOLUTION = 2.0**-34
"""Fitted scores are rounded to this, so that rounding error cannot tell equal ones apart."""

_HELD_OUT = 0.3
_CERTAIN = 30.0  # the logit that stands for a probability of 1


def check_distance(distance: Any, link: LinkName | None) -> None:
    classifier = not isinstance(distance, type) and hasattr(distance, "predict_proba")
    if not (isinstance(distance, str) or classifier):
        raise bk.BalanceError(
            f"distance= takes {listing([*MODELS, MAHALANOBIS])}, a scikit-learn classifier with "
            f"predict_proba, or a column's name, not a {type(distance).__name__}. Add scores of "
            "your own to the data as a column."
        )
    if link is not None and distance not in ("glm", MAHALANOBIS):
        raise bk.BalanceError(f'link= applies to distance="glm", not to {distance!r}.')


def is_column(distance: Any) -> bool:
    return isinstance(distance, str) and distance not in (*MODELS, MAHALANOBIS)


@dataclass(frozen=True, eq=False)
class Score:
    name: str
    """For messages."""
    values: Floats
    sd: float
    """That of the values, less any whose probability is 0 or 1: those have no finite logit."""
    tolerance: float
    """Differences that agree this closely are ties."""
    columns: dict[str, Floats]
    """For `Solution.columns`."""

    @classmethod
    def of(cls, problem: bk.Problem, distance: Any, link: LinkName | None) -> Self:
        if is_column(distance):
            values = _column(problem, distance)
            sd = float(values.std(ddof=1))
            return cls(repr(distance), values, sd, RESOLUTION * sd, {})
        with problem.progress("Propensity model") as bar:
            if distance == "glm":
                fit = Logistic(problem, bar.update, link or "logit").whole
                index, logits = problem.regressors @ fit.coefficients[:, 0], fit.log_p
                certain = fit.impossible.any(axis=0)
            else:
                logits = _tuned_logits(problem, _learner(problem, distance))
                index = (logits[1] - logits[0]).clip(-_CERTAIN, _CERTAIN)
                logits, certain = with_reference(index), np.abs(index) == _CERTAIN
        if np.count_nonzero(~certain) < 2:
            raise bk.BalanceError(
                "The propensity model separates the arms completely, so no unit is near one of the "
                "other arm. Remove the covariates that give the treatment away, or use a smoother "
                'model, such as distance="elastic_net".'
            )
        name = "the probit index" if link == "probit" else "the logit of the propensity score"
        sd, columns = (
            float(index[~certain].std(ddof=1)),
            propensity_columns(problem.arm_labels, logits),
        )
        return cls(name, rounded(index), sd, 2 * RESOLUTION, columns)


def rounded(values: Floats) -> Floats:
    return np.asarray(np.rint(values / RESOLUTION) * RESOLUTION)


def _column(problem: bk.Problem, name: str) -> Floats:
    try:
        return problem.numbers(name)
    except bk.BalanceError as error:
        raise bk.BalanceError(
            f"distance= takes {listing([*MODELS, MAHALANOBIS])} or a numeric column. {error}"
        ) from None


def _learner(problem: bk.Problem, model: Any) -> Learner:
    if model == "gbm":
        return Boosting(problem)
    if model == "elastic_net":
        return ElasticNet(problem)
    if model == "forest":
        return Forest(problem)
    if np.ptp(problem.sample_weight) and weight_keyword(model) is None:
        raise bk.BalanceError(f"distance={model!r} takes no sample_weight. Choose one that does.")
    return Classifier(problem, model)


def _tuned_logits(problem: bk.Problem, learner: Learner) -> Floats:
    """A fit to all rows, at the learner's value that has the least log loss on held-out ones."""
    arm, order, weights = problem.arm, problem.order, problem.sample_weight
    losses = {0: np.inf}
    if len(learner.values) > 1:
        held = holdout(order, arm, _HELD_OUT)
        training, scored = order[~held[order]], np.flatnonzero(held)
        path = learner.fit(Task(training, arm[training], weights[training]))

        def loss(position: int) -> float:
            log_p = log_probabilities(path(position).logits)[arm[scored], scored]
            losses[position] = -float(weights[scored] @ log_p.clip(-_CERTAIN))
            return losses[position]

        minimise(loss, len(learner.values))
    best = min(sorted(losses), key=losses.__getitem__)
    return learner.fit(Task(order, arm[order], weights[order]))(best).logits
