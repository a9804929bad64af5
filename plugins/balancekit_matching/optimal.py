"""Pair matching with the least total distance."""

import numpy as np
from scipy.spatial.distance import cdist

import balancekit as bk
from balancekit.numerics import Floats, Ints, require_memory
from balancekit.numerics.assignment import assign
from balancekit_matching.greedy import rounds_needed
from balancekit_matching.line import optimal_units
from balancekit_matching.matches import Matches
from balancekit_matching.space import Space

MOST_DISTANCES = 10**8
"""In one stratum, where the distance is more than one score and so needs a matrix."""
_DIGITS = 8  # distances are rounded, so that ties fall the same way in any order of the terms


def optimal_pairs(space: Space, ratio: int) -> Matches:
    """As many matches as can be made, and no unit's second at the price of another's first."""
    ratio, order, is_focal = rounds_needed(space, ratio), space.order, space.is_focal

    def solve(places: Ints) -> tuple[Ints, Ints]:
        return least_distance(space, order.repeat(places[order]))

    focal, others = solve(np.where(is_focal, ratio, 1))
    if ratio == 1 or len(np.unique(focal)) == np.count_nonzero(is_focal):
        return Matches.of_links(space, focal, others)
    # Matches are scarce, so rounds of one each decide how many every unit gets.
    places, waiting = (~is_focal).astype(np.intp), np.ones(len(order), dtype=np.intp)
    for done in range(ratio):
        served, taken = solve(waiting)
        if done == 0 and len(served) == len(np.unique(focal)):
            return Matches.of_links(space, focal, others)
        places[served] += 1
        waiting[taken], waiting[is_focal] = 0, places[is_focal] > done
    return Matches.of_links(space, *solve(places))


def least_distance(space: Space, units: Ints, penalty: Floats | None = None) -> tuple[Ints, Ints]:
    """Pairs of a focal row and another, among `units`, which come in `space.order`.

    They are as many as can be; or with a `penalty` for leaving out each row, as many as pay.
    """
    is_focal, strata = space.is_focal[units], space.strata[units]
    if space.is_line:
        costs = np.zeros(len(units)) if penalty is None else penalty[units]
        line = space.position[units], strata, is_focal
        chosen = optimal_units(*line, space.reach, costs, penalty is None)
        return units[chosen & is_focal], units[chosen & ~is_focal]
    pairs = [np.empty((2, 0), dtype=np.intp)]
    require_matrix(space, units)
    for own in np.split(units, np.flatnonzero(np.diff(strata)) + 1):
        focal, others = own[space.is_focal[own]], own[~space.is_focal[own]]
        if len(focal) and len(others):
            pairs.append(_by_assignment(space, focal, others, penalty))
    focal, others = np.hstack(pairs)
    return focal, others


def require_matrix(space: Space, units: Ints) -> None:
    """Refuse a problem whose largest stratum has too many distances."""
    strata = space.strata[units]
    focal = np.bincount(strata, space.is_focal[units])
    if (cells := (focal * (np.bincount(strata) - focal)).max(initial=0)) > MOST_DISTANCES:
        raise bk.BalanceError(
            f"Optimal matching on several variables compares at most {MOST_DISTANCES:,} pairs of "
            f"units at a time, not {cells:,.0f}. Split them with exact= or by=, match on one score "
            'alone, or use method="nearest".'
        )
    require_memory(3 * cells, "Optimal matching", "Split the units with exact= or by=.")


def _by_assignment(space: Space, focal: Ints, others: Ints, penalty: Floats | None) -> Ints:
    costs = cdist(space.points[focal], space.points[others])
    if penalty is not None:
        costs -= penalty[focal, None]
        costs -= penalty[others]
    if space.coordinates is not None:
        costs.round(_DIGITS, out=costs)
    barred = np.zeros(costs.shape, dtype=bool) if penalty is None else costs >= 0
    for values, width in space.limits:
        barred |= cdist(values[focal, None], values[others, None], "cityblock") > width
    # One barred pair costs more than any number of allowed ones, so the fewest are used.
    costs[barred] = (costs.max() or 1.0) * (min(costs.shape) + 1) if penalty is None else 0.0
    rows, columns = assign(costs)
    return np.array([focal[rows], others[columns]])[:, ~barred[rows, columns]]
