"""Tuning each round for balance, and deciding when to stop."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

import balancekit as bk
from balancekit.diagnostics import effective_sizes
from balancekit.learners import Classes, Learner, calibrated, holdout, minimise
from balancekit.numerics import Floats, Ints
from balancekit.numerics.rows import max_smd, propensity_columns
from balancekit_ipw.calibration import BALANCED_SMD, Calibration
from balancekit_ipw.criteria import Criterion
from balancekit_ipw.reweighting import Candidates, Reweighting, Weighting
lazy from balancekit.numerics.gram import one_pool

# How the notes on the closing correction and on the tilt start.
CORRECTED, TILTED = "A penalised logistic correction", "The weights were then tilted"

_SETTLED = 0.02  # the share of the score that a round must remove for another to follow
_STOPS = {
    "settled": "the score settled",
    "ess": "better balance would have collapsed the effective sample size",
    "rounds": "no more were allowed",
}


@dataclass(eq=False)
class _Round:
    """One round's search. Only its best weights are kept."""

    candidates: Candidates
    criterion: Criterion
    problem: bk.Problem
    ess_floor: Floats | float
    probes: dict[int, tuple[float, float, bool]] = field(default_factory=dict)
    """By position: the score, the ESS, and whether the weights are allowed."""
    best: tuple[float, int, Weighting] | None = None
    fault: str = "no held-out unit of one arm keeps any weight"

    def probe(self, position: int) -> float:
        found = self.candidates(position)
        if isinstance(found, str):
            self.fault, self.probes[position] = found, (np.nan, np.nan, False)
            return np.inf
        score = self.criterion(found.weights, found.target)
        ess = effective_sizes(self.problem.arm_rows, found.weights)
        allowed = bool(score < np.inf and (ess >= self.ess_floor).all())
        self.probes[position] = score, ess.sum(), allowed
        if allowed and (self.best is None or (score, position) < self.best[:2]):
            self.best = score, position, found
        return score if allowed else np.inf


def tune(
    problem: bk.Problem,
    learner: Learner,
    criterion_name: str,
    validation: float | None,
    rounds: int,
    tick: Callable[[], object],
    closing: Learner | None = None,
    *,
    calibrate: bool = False,
) -> bk.Solution:
    """Search each round's model, and go on while the score falls and the ESS stays above its floor.

    `closing` then makes one more correction, which is not searched, under the same floor. With
    `calibrate`, a last one balances any mean that is still far off, whatever that costs in ESS.
    """
    classes = Classes.of(problem)
    training, scored = _split(problem, classes, validation)
    criterion = Criterion(criterion_name, problem, scored)
    reweighting = Reweighting(problem, classes, learner, training, tick)
    current, score, positions, trace, stop = None, np.inf, [], [], "rounds"
    floor: Floats | float = 0.0
    for number in range(1, rounds + 1):
        # Idle BLAS threads spin, and would take a core from the trees.
        with one_pool() if reweighting.threaded else nullcontext():
            search = _Round(reweighting.after(current), criterion, problem, floor)
            minimise(search.probe, len(learner.values))
        tick()
        probes, best, fault, before = search.probes, search.best, search.fault, score
        del search  # its predictions are large
        trace += [(number, at, learner.values[at], *probes[at]) for at in sorted(probes)]
        if best is not None and best[0] < score:
            score, position, current = best
            positions.append(position)
        if current is None:
            raise _no_weights(fault)
        if number == 1:
            floor = _ess_floor(problem, current)
        elif not score < (1 - _SETTLED) * before:
            blocked = any(tried < score for tried, _, _ in probes.values())
            stop = "ess" if blocked else "settled"
            break
    assert current is not None
    if validation is not None:
        current, repeated = _repeat(replace(reweighting, rows=problem.order), positions)
        stop, positions = stop if repeated == len(positions) else "ess", positions[:repeated]

    table = pd.DataFrame(trace, columns=["round", "at", "value", "score", "ess", "allowed"])
    table["chosen"] = table.pop("at") == table["round"].map(dict(enumerate(positions, 1)))
    if learner.parameter is None:
        table["value"] = table["round"]  # the number of rounds is then all that is searched
    values = table["value"][table["chosen"]].tolist()
    notes = [f"Rounds of weighting: {len(values)}, after which {_STOPS[stop]}."] * (rounds > 1)
    if learner.parameter is not None:
        where = "in sample" if validation is None else f"on {validation:.0%} of the rows, held out"
        chosen = ", ".join(f"{value:g}" for value in values)
        notes.insert(0, f"Tuned for {criterion_name} {where}: {learner.parameter} = {chosen}.")
    score, closed = float(table["score"][table["chosen"]].iloc[-1]), False
    if closing is not None:
        every_row = np.arange(len(problem.X))  # a linear fit needs no canonical order
        found = Reweighting(problem, classes, closing, every_row, tick).after(current)(0)
        if not isinstance(found, str) and _holds(problem, found, floor):
            before, after = (max_smd(problem, each.weights) for each in (current, found))
            current, score, closed = found, criterion(found.weights, found.target), True
            notes.append(
                f"{CORRECTED} then took the largest |SMD| from {before:.3f} to {after:.3f}."
            )
    if calibrate and (before := max_smd(problem, current.weights)) > BALANCED_SMD:
        last = Reweighting(problem, classes, Calibration(problem), problem.order, tick)
        found = last.after(current)(0)
        if not isinstance(found, str) and not np.allclose(found.weights, current.weights):
            current, score, closed = found, criterion(found.weights, found.target), True
            notes.append(
                f"{TILTED}, to take the largest |SMD| from {before:.3f} to "
                f"{max_smd(problem, current.weights):.3f}."
            )
    logits = current.logits[: len(problem.arm_rows)]
    if len(values) > 1 or closed:  # corrections fix each arm's weights only up to a factor
        logits = calibrated(logits, problem.arm, problem.sample_weight)
    return bk.Solution(
        current.weights,
        info={
            "status": stop,
            "rounds": len(values),
            "criterion": criterion_name,
            "score": score,
            "parameter": learner.parameter or "rounds",
            "values": values,
            "closed": closed,
            "trace": table,
        },
        notes=notes,
        columns=propensity_columns(problem.arm_labels, logits),
        rule=current.rule.capped(problem, current.weights),
        coefficients=current.rule.coefficients(),
    )


def _ess_floor(problem: bk.Problem, first: Weighting) -> Floats:
    """The least ESS allowed. The smallest arm caps it, since few treated need few controls."""
    smallest = effective_sizes(problem.arm_rows, problem.sample_weight).min()
    return (effective_sizes(problem.arm_rows, first.weights) / 2).clip(max=smallest / 4)


def _holds(problem: bk.Problem, found: Weighting, floor: Floats | float) -> bool:
    return bool((effective_sizes(problem.arm_rows, found.weights) >= floor).all())


def _split(
    problem: bk.Problem, classes: Classes, validation: float | None
) -> tuple[Ints, Ints | slice]:
    """The rows to learn from and the rows to score. Each class is split in the same proportion."""
    order = problem.order
    if validation is None:
        return order, slice(None)
    held = holdout(order, classes.labels, validation)
    for code, name in enumerate(classes.names):
        rows = held[classes.labels == code]
        if not 0 < (count := rows.sum()) < len(rows):
            raise bk.BalanceError(
                f"validation={validation} holds out {count:,} of the {len(rows):,} units of "
                f"{name}. Choose a share nearer 0.5, or leave it out to score in sample."
            )
    return order[~held[order]], np.flatnonzero(held)


def _repeat(reweighting: Reweighting, positions: list[int]) -> tuple[Weighting, int]:
    """The chosen rounds, learnt again from every row, while the ESS stays above its floor."""
    problem, current = reweighting.problem, reweighting.after(None)(positions[0])
    if isinstance(current, str):
        raise _no_weights(current)
    floor = _ess_floor(problem, current)
    for done, position in enumerate(positions[1:], 1):
        found = reweighting.after(current)(position)
        if isinstance(found, str) or not _holds(problem, found, floor):
            return current, done
        current = found
    return current, len(positions)


def _no_weights(fault: str) -> bk.BalanceError:
    return bk.BalanceError(
        f"The propensity model separates the arms: {fault}. Use a smoother model, or give "
        "parameter= and bounds= that reach one."
    )
