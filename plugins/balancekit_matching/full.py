"""Optimal full matching: every unit is in a set of one unit and its matches from the other arm.

That is a least-cost edge cover. Each unit could join its nearest match; two units are paired
directly where that is shorter than both doing so, and choosing those pairs is an assignment.
"""

import numpy as np

from balancekit.numerics import Bools, Floats, Ints
from balancekit.numerics.compiled import compiled
from balancekit.numerics.rows import rank_within
from balancekit_matching.matches import Matches
from balancekit_matching.optimal import least_distance, require_matrix
from balancekit_matching.space import Space
from balancekit_matching.tree import Tree


def full_sets(space: Space) -> Matches:
    order, n = space.order, len(space.order)
    if not space.is_line:
        require_matrix(space, order)
    arms = [order[space.is_focal[order] == side] for side in (True, False)]
    trees = [Tree(space, rows) for rows in reversed(arms)]
    point, penalty = np.full(n, -1), np.zeros(n)
    for rows, tree in zip(arms, trees, strict=True):
        asked, points, _ = tree.nearest(rows, 1)
        # Of points that are equally near, take the one with the lowest lot.
        by_lot = np.argsort(-space.lots[tree.unit_at(points)], kind="stable")
        point[rows[asked[by_lot]]] = points[by_lot]
        rows = rows[point[rows] >= 0]
        penalty[rows] = space.distances(rows, tree.unit_at(point[rows]))
    links = [np.array(least_distance(space, order[point[order] >= 0], penalty))]
    point[links[0]] = -1
    for rows, tree in zip(arms, trees, strict=True):
        rows = rows[point[rows] >= 0]
        # Twins take turns to be the match, which keeps their sets of even size.
        turn = rank_within(point[rows]) % tree.sizes[point[rows]]
        links.append(np.array([rows, tree.unit_at(point[rows], turn)]))
    one, other = np.hstack(links)
    degree = np.bincount(np.append(one, other), minlength=n)
    needed = _needed_links(one, other, degree)
    ends = np.array([one[needed], other[needed]])
    found = Matches.of_links(space, *np.where(degree[ends[1]] > 1, ends[::-1], ends))
    return found._replace(weights=_shared_by_twins(space, found.weights))


@compiled
def _needed_links(one: Ints, other: Ints, degree: Ints) -> Bools:
    """Drop each link whose two units both have another, as ties allow. `degree` is updated."""
    needed = np.ones(len(one), np.bool_)
    for link in range(len(one)):
        if degree[one[link]] > 1 and degree[other[link]] > 1:
            needed[link] = False
            degree[one[link]] -= 1
            degree[other[link]] -= 1
    return needed


def _shared_by_twins(space: Space, weights: Floats) -> Floats:
    """Twins could swap their sets at no cost, so they get the average of those solutions."""
    twins = space.twins
    return np.asarray((np.bincount(twins, weights) / np.bincount(twins))[twins])
