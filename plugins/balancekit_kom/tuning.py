"""Kernel optimal matching that learns from the outcome."""

import math
from dataclasses import replace

import numpy as np

import balancekit as bk
from balancekit.numerics import Floats, Ints
from balancekit.numerics.kernels import Kernel
from balancekit_kom.arms import by_arm
from balancekit_kom.likelihood import fit_process
from balancekit_kom.matching import Arms, Matching

_FEWEST_TO_TUNE = 10
_FEWEST_TO_TEST = 30
"""Outcomes in an arm, beyond its linear trend's coefficients."""
_CURVED = 2.7
"""The likelihood ratio test's critical value at 5%, for one variance that cannot be negative."""


def tune(matching: Matching, kernel: Kernel | None = None, *, cap: bool = False) -> bk.Solution:
    """Give each arm the ridge of its own Gaussian process; with `cap`, at most the default."""
    problem, kernel = matching.problem, kernel or matching.build()
    observed = _observed(problem)
    processes = {
        code: fit_process(kernel.gram, rows, y)
        for code, (rows, y) in observed.items()
        if len(y) >= _FEWEST_TO_TUNE
    }
    processes = {code: process for code, process in processes.items() if process.signal > 0}
    arms = Arms(problem, kernel)
    cells = [arm.cells for arm in arms.each]
    default = arms.default_ridge() if cap or len(processes) < len(observed) else math.inf
    ridges, signals, noises, notes = [], [], [], []
    for arm in arms.each:
        code, label = arm.cells.code, problem.arm_labels[arm.cells.code]
        ridge, signal, noise = default, math.nan, math.nan
        if code not in processes:
            notes.append(f"Arm {label!r} has too few or too alike outcomes: its ridge is untuned.")
        else:
            signal, noise, _ = processes[code]
            # What a low-rank kernel misses has passed for noise, and the arm adds it back itself.
            noise = max(noise - signal * float(arm.missed.mean()), 1e-3 * noise)
            ridge = min(noise / signal, default if cap else math.inf)
            if missing := len(problem.arm_rows[code]) - len(observed[code][0]):
                notes.append(f"Arm {label!r} was tuned without its {missing:,} missing outcomes.")
        ridges.append(ridge)
        signals.append(signal)
        noises.append(noise)
    if processes:
        notes.insert(0, "The outcome was used to tune each arm's ridge, by marginal likelihood.")
    tuned = {"ridge": ridges, "signal_variance": signals, "noise_variance": noises}
    info = {name: by_arm(problem, cells, values) for name, values in tuned.items()}
    return matching.solution(arms, ridges, info, *notes)


def choose_kernel(matching: Matching) -> bk.Solution:
    """Balance the means alone if a linear trend explains all that the RBF kernel can.

    The likelihood knows nothing of confounding, and would let a weak signal go unbalanced. So it
    may lower the default ridge but never raise it.
    """
    problem, kernel = matching.problem, matching.build()
    evidence = 0.0
    for rows, y in _observed(problem).values():
        trend = _trend(problem.X[rows]) if len(y) > _FEWEST_TO_TEST else None
        if trend is None or len(y) <= trend.shape[1] + _FEWEST_TO_TEST:
            return tune(matching, kernel, cap=True)
        evidence += fit_process(kernel.gram, rows, y, trend).evidence
        if evidence > _CURVED:
            note = "The outcome was used to choose the RBF kernel: it is not linear in the terms."
            return tune(replace(matching, notes=(note,)), kernel, cap=True)
    note = "The outcome was used to choose the linear kernel: it shows no sign of curvature."
    return tune(Matching(problem, "linear", notes=(note,)), cap=True)


def _trend(X: Floats) -> Floats:
    """Orthonormal columns that span an arm's centred design."""
    X = X - X.mean(axis=0)
    values, vectors = np.linalg.eigh(X.T @ X)
    keep = values > 1e-10 * len(X)
    trend: Floats = X @ (vectors[:, keep] / np.sqrt(values[keep]))
    return trend


def _observed(problem: bk.Problem) -> dict[int, tuple[Ints, Floats]]:
    """For each arm that has to move, the rows that have an outcome, and its values."""
    y = problem.outcome
    assert y is not None
    known = [rows[~np.isnan(y[rows])] for rows in problem.arm_rows]
    return {code: (rows, y[rows]) for code, rows in enumerate(known) if code != problem.focal}
