"""Matching on one score. The units come sorted by stratum and score, and time is linear in them."""

import numpy as np

from balancekit.numerics import Bools, Floats, Ints
from balancekit.numerics.compiled import compiled


@compiled
def _first_free(following: Ints, start: int) -> int:
    """Follow the links past the units that are taken, and shorten them on the way."""
    while following[start] != start:
        following[start] = following[following[start]]
        start = following[start]
    return start


@compiled
def greedy_pairs(
    score: Floats,
    strata: Ints,
    is_focal: Bools,
    turns: Ints,
    lots: Floats,
    reach: float,
    tolerance: float,
) -> Ints:
    """For the unit at each of `turns`, the nearest free unit of the other arm, or -1."""
    n = len(score)
    # Links are by position plus one, which leaves a free end on either side.
    down, up = np.arange(n + 2), np.arange(n + 2)
    for unit in range(n):
        if is_focal[unit]:
            down[unit + 1], up[unit + 1] = unit, unit + 2
    matches = np.full(len(turns), -1)
    for turn, unit in enumerate(turns):
        best, least = -1, np.inf
        for other in (_first_free(down, unit + 1) - 1, _first_free(up, unit + 1) - 1):
            if 0 <= other < n and strata[other] == strata[unit]:
                gap = abs(score[other] - score[unit])
                wins = lots[other] < lots[best] if abs(gap - least) <= tolerance else gap < least
                if wins and gap <= reach:
                    best, least = other, gap
        if best >= 0:
            matches[turn], down[best + 1], up[best + 1] = best, best, best + 2
    return matches


@compiled
def optimal_units(
    score: Floats, strata: Ints, is_focal: Bools, reach: float, penalty: Floats, most_pairs: bool
) -> Bools:
    """The units to pair, at the least total distance plus the `penalty` of each unit left out.

    With `most_pairs`, the number of pairs comes first. The chosen units of the two arms are then
    paired in sorted order. Within an arm, `penalty` must not change faster than the score.

    No unit between the two of a pair is left out, since it could replace one of them at no greater
    cost. So the chosen units form unbroken runs with as many of one arm as of the other. Call the
    running surplus of focal units the level. The shortest run that ends at a unit starts where the
    level was last the same, and the dynamic program takes either that run or not the unit.
    """
    n = len(score)
    cost, pairs, start_of_run = np.zeros(n + 1), np.zeros(n + 1, np.intp), np.full(n + 1, -1)
    signed_sum, last_seen = np.zeros(n + 1), np.full(2 * n + 1, -1)
    level, stratum_start, oldest = n, 0, 0
    lowest, highest = level, level  # an open run that began beyond these has broken the caliper
    within_reach = np.zeros(2, np.intp)  # the units before this one, by `is_focal`
    for unit in range(n):
        if strata[unit] != strata[stratum_start]:
            stratum_start = unit
        while oldest < stratum_start or score[unit] - score[oldest] > reach:
            within_reach[int(is_focal[oldest])] -= 1
            oldest += 1
        last_seen[level] = unit
        step = 1 if is_focal[unit] else -1
        # This unit is paired with the earliest that waits, so all that wait must be within reach.
        if is_focal[unit]:
            lowest, highest = min(lowest, level), min(highest, level + within_reach[0])
            allowed = level + 1 <= highest
        else:
            lowest, highest = max(lowest, level - within_reach[1]), max(highest, level)
            allowed = level - 1 >= lowest
        level += step
        within_reach[int(is_focal[unit])] += 1
        signed_sum[unit + 1] = signed_sum[unit] + step * (score[unit] - score[stratum_start])
        cost[unit + 1], pairs[unit + 1] = cost[unit] + penalty[unit], pairs[unit]
        start = last_seen[level]
        if allowed and start >= stratum_start:
            total = cost[start] + abs(signed_sum[unit + 1] - signed_sum[start])
            count = pairs[start] + (unit + 1 - start) // 2
            by_count = count != pairs[unit] and (most_pairs or total == cost[unit + 1])
            if count > pairs[unit] if by_count else total < cost[unit + 1]:
                cost[unit + 1], pairs[unit + 1], start_of_run[unit + 1] = total, count, start
    chosen, end = np.zeros(n, np.bool_), n
    while end > 0:
        start = start_of_run[end]
        if start < 0:
            end -= 1
        else:
            chosen[start:end], end = True, start
    return chosen
