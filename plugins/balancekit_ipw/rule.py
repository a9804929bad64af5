"""The fitted rule: the propensity model and its corrections, for weighting any rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

import balancekit as bk
from balancekit.learners import Classes, LinearModel, Model, log_probabilities
from balancekit.numerics import Floats


class Correction(NamedTuple):
    """One arm's weights are multiplied by the model's odds of the target, times exp(`shift`)."""

    arm: int
    model: Model
    shift: float


@dataclass(frozen=True, eq=False)
class Rule:
    classes: Classes
    propensity: Model
    peaks: Floats
    """What `Classes.weights` subtracted from each class's log ratios."""
    corrections: tuple[Correction, ...] = ()
    ceilings: Floats | None = None
    """Each arm's largest weight for a unit of sampling weight, if there is a limit."""

    def capped(self, problem: bk.Problem, weights: Floats) -> Self:
        """With rounds of a nonlinear model limited to the largest of the fitted `weights`.

        On a new row their corrections can combine as they do on no fitted row, and multiply to
        a weight in the thousands.
        """
        if not self.corrections or isinstance(self.propensity, LinearModel):
            return self
        ratios = weights / problem.sample_weight
        return replace(self, ceilings=np.array([ratios[rows].max() for rows in problem.arm_rows]))

    def __call__(self, rows: bk.NewRows) -> Floats:
        log_p = log_probabilities(self.propensity(rows))
        logs = replace(self.classes, labels=rows.arm).log_ratios(log_p) - self.peaks[rows.arm]
        for arm, model, shift in self.corrections:
            if (own := rows.arm == arm).any():
                some = bk.NewRows(rows.X[own], rows.arm[own], rows.sample_weight[own])
                logs[own] += np.diff(model(some), axis=0)[0] + shift
        if self.ceilings is not None:
            logs = np.minimum(logs, np.log(self.ceilings)[rows.arm])
        return rows.sample_weight * np.exp(logs)

    def coefficients(self) -> dict[str, Floats]:
        """Each linear predictor's coefficients, or none if the propensity model is not linear."""
        if not isinstance(self.propensity, LinearModel):
            return {}
        (reference, *others), logits = self.classes.names, self.propensity.coefficients
        titles = [f"{self.propensity.scale} of {name} against {reference}" for name in others]
        found = dict(zip(titles, logits[1:] - logits[0], strict=True))
        for arm, model, shift in self.corrections:
            assert isinstance(model, LinearModel)
            # Corrections multiply, so an arm's add up to one linear predictor.
            title = f"log of the correction to the weights of {self.classes.names[arm]}"
            change = np.diff(model.coefficients, axis=0)[0]
            change[0] += shift
            found[title] = found.get(title, 0.0) + change
        return found
