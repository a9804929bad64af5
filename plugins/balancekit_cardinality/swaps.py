"""A tabu search that swaps units within their cells until every balance row is within limits."""

import numpy as np
from numpy.typing import NDArray

from balancekit.numerics import Bools, Ints
from balancekit.numerics.compiled import compiled

Singles = NDArray[np.float32]

_LEADS = 16  # the most promising flips, each of which is tried with every partner


@compiled
def _excess(sums: Singles, change: Singles, room: Singles) -> np.float32:
    total = np.float32(0)
    for k in range(len(sums)):
        over = max(abs(sums[k] + change[k]) - room[k], np.float32(0))
        total += over * over
    return total


@compiled
def tabu_search(
    changes: Singles, cell: Ints, kept: Bools, sums: Singles, room: Singles, rests: Ints
) -> Bools:
    """The subset that brings `abs(sums)` nearest to within `room`. Overwrites its arguments.

    `changes[i]` is what flipping unit i adds to the sums. There is a step for each row of `rests`,
    the tabu tenures: for how many steps its two units may not flip back.
    """
    units, rows = changes.shape
    free_from, alone = np.zeros(units, np.int64), np.empty(units, np.float32)
    halfway = np.zeros(rows, np.float32)
    least, best = _excess(sums, halfway, room), kept.copy()
    for step in range(len(rests)):
        if least == 0:
            break
        for i in range(units):
            alone[i] = _excess(sums, changes[i], room) if free_from[i] <= step else np.inf
        reached, first, second = np.float32(np.inf), -1, -1
        for _ in range(_LEADS):
            lead = 0
            for i in range(units):
                lead = i if alone[i] < alone[lead] else lead
            if alone[lead] == np.inf:
                break
            alone[lead] = np.inf
            for k in range(rows):
                halfway[k] = sums[k] + changes[lead, k]
            for i in range(units):
                if kept[i] != kept[lead] and cell[i] == cell[lead] and alone[i] < np.inf:
                    after = _excess(halfway, changes[i], room)
                    if after < reached:
                        reached, first, second = after, lead, i
        if first < 0:
            continue
        for side, unit in enumerate((first, second)):
            kept[unit] = not kept[unit]
            free_from[unit] = step + 1 + rests[step, side]
            for k in range(rows):
                sums[k] += changes[unit, k]
                changes[unit, k] = -changes[unit, k]
        if reached < least:
            least, best = reached, kept.copy()
    return best
