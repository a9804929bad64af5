"""One round of weighting: the candidates that a learner gives along its parameter."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import balancekit as bk
from balancekit.learners import (
    LOG_ZERO,
    Boosting,
    Classes,
    Learner,
    Task,
    in_threads,
    log_probabilities,
)
from balancekit.numerics import Floats, Ints
from balancekit_ipw.rule import Correction, Rule

_ROWS_FOR_THREADS = 100_000


@dataclass(frozen=True, eq=False)
class Weighting:
    """Finite weights that leave no arm empty."""

    weights: Floats
    target: Floats
    """The target population's weights. For the ATO, the first round defines them."""
    logits: Floats
    """Classes by rows: the propensity model, with all corrections so far."""
    rule: Rule


Candidates = Callable[[int], Weighting | str]
"""From a position in the learner's values to its weights, or to the reason why it has none."""

_ArmPath = Callable[[int, Floats, Floats], Correction | str]
"""At a position, corrects one arm's part of the given weights and logits in place."""


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Rounds that learn from `rows` and weight every row."""

    problem: bk.Problem
    classes: Classes
    learner: Learner
    rows: Ints
    tick: Callable[[], object]

    @property
    def threaded(self) -> bool:
        """Other learners copy the design for each arm, or are the user's and may not be safe."""
        return isinstance(self.learner, Boosting) and len(self.rows) >= _ROWS_FOR_THREADS

    def after(self, current: Weighting | None) -> Candidates:
        return self._propensities() if current is None else self._corrections(current)

    def _propensities(self) -> Candidates:
        classes, rows = self.classes, self.rows
        weights = classes.sample_weight[rows]
        task = Task(rows, classes.labels[rows], weights / weights.mean(), False, self.tick)
        path = self.learner.fit(task)

        def candidate(position: int) -> Weighting | str:
            logits, model = path(position)
            log_p = log_probabilities(logits)
            log_ratios, target = classes.log_ratios(log_p), self.problem.target
            if target is None:
                target = classes.sample_weight * np.exp(classes.log_tilt(log_p))
            if fault := self._fault(log_ratios):
                return fault
            rule = Rule(classes, model, classes.peaks(log_ratios))
            return Weighting(classes.weights(log_ratios), target, log_p, rule)

        return candidate

    def _corrections(self, current: Weighting) -> Candidates:
        """Classify each arm against the target, and multiply its weights by the fitted odds.

        Classifying the arms against each other would let them drift from the target together.
        """
        goal = self.rows[current.target[self.rows] > 0]
        fit = partial(self._arm_path, current, goal)
        paths = list(in_threads(fit, self.problem.moving_arms, worthwhile=self.threaded))

        def candidate(position: int) -> Weighting | str:
            weights, logits = current.weights.copy(), current.logits.copy()
            corrections = list(current.rule.corrections)
            each = in_threads(
                lambda path: path(position, weights, logits), paths, worthwhile=self.threaded
            )
            for found in list(each):
                if isinstance(found, str):
                    return found
                corrections.append(found)
            rule = replace(current.rule, corrections=tuple(corrections))
            return Weighting(weights, current.target, logits, rule)

        return candidate

    def _arm_path(self, current: Weighting, goal: Ints, code: int) -> _ArmPath:
        weighted = (self.problem.arm == code) & (current.weights > 0)
        examples = self.rows[weighted[self.rows]]
        sides = current.weights[examples], current.target[goal]
        shares = np.concatenate([side / side.sum() for side in sides])
        labels = np.repeat([0, 1], [len(examples), len(goal)])
        task = Task(np.append(examples, goal), labels, shares / shares.mean(), True, self.tick)
        path, own = self.learner.fit(task), np.flatnonzero(weighted)
        before = current.weights[own]

        def correct(position: int, weights: Floats, logits: Floats) -> Correction | str:
            found = path(position)
            log_odds = found.logits[1] - found.logits[0]
            moved = log_odds[own]
            if not abs(peak := moved.max()) < -LOG_ZERO / 2:
                return f"{self.classes.names[code]} and its target are perfectly separated"
            moved = before * np.exp(moved - peak)
            scale = before.sum() / moved.sum()
            weights[own], shift = moved * scale, np.log(scale) - peak
            logits[code] -= log_odds + shift
            return Correction(code, found.model, shift)

        return correct

    def _fault(self, log_ratios: Floats) -> str | None:
        for name, rows in zip(self.classes.names, self.problem.arm_rows, strict=False):
            own = log_ratios[rows]
            if count := np.count_nonzero(~(own < -LOG_ZERO / 2)):
                return (
                    f"{count:,} units of {name} get zero probability of it, "
                    "and so an infinite weight"
                )
            if own.max() < LOG_ZERO / 2:
                return f"all {len(rows):,} units of {name} get a weight of zero"
        return None
