"""Levels that the target has and an arm lacks, which no weights can balance."""

from functools import partial

import numpy as np

import balancekit as bk
from balancekit.numerics import Bools, Floats, some_columns
from balancekit.numerics.rows import target_of
from balancekit.support import joined
from balancekit_moments.calibration import per_tolerance

_MOST_NAMED = 10


def absent_levels(problem: bk.BlockProblem, tolerances: Floats) -> str:
    """Sentences to append to an error, which name the levels; or "" if there are none."""
    levels = (
        np.array([column.kind == "level" for column in problem.columns]) | problem.scaling.is_level
    )
    if not levels.any():
        return ""
    arms = problem.moving_arms
    shares, *counts = problem.blocks.reduce(partial(_level_sums, arms, levels))
    allowed = np.minimum(tolerances, 1e300) * problem.scaling.scale / per_tolerance(problem)
    columns, found = [problem.columns[j] for j in np.flatnonzero(levels)], []
    for arm, own in zip(arms, counts, strict=True):
        lacking = np.flatnonzero((own[1:] == 0) & (shares[1:] > allowed[levels]))
        names = [columns[j].name for j in lacking[np.argsort(-shares[1:][lacking], kind="stable")]]
        names += [
            column.complement
            for j, column in enumerate(columns, 1)
            if column.complement
            and own[j] == own[0]
            and 1 - shares[j] > allowed[levels][j - 1] + 1e-12
        ]
        if names:
            whom = "controls" if len(problem.arm_labels) == 2 and not arm else "units"
            found.append(
                f" Arm {problem.arm_labels[arm]!r} has no {whom} in {len(names):,} of the target's "
                f"levels: {joined(names, _MOST_NAMED)}."
            )
    advice = " Leave those rows out, or merge rare levels, as with lump(hospital, min=50)."
    return "".join(found) + advice * bool(found)


def _level_sums(arms: list[int], levels: Bools, block: bk.Block) -> Floats:
    """The target's shares and each arm's counts: of all rows, and then of each level."""
    groups = np.array([target_of(block), *(block.arm == arm for arm in arms)])
    return np.column_stack([groups.sum(axis=1), groups @ some_columns(block.values, levels)])
