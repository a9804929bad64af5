"""Nearest-neighbour matching, with and without replacement."""

import numpy as np

from balancekit.numerics import Ints, require_memory
from balancekit.numerics.rows import one_of_each, rank_within
from balancekit_matching.line import greedy_pairs
from balancekit_matching.matches import Matches
from balancekit_matching.space import Space
from balancekit_matching.tree import Tree

_FLOATS_PER_MATCH = 16


def without_replacement(space: Space, ratio: int) -> Matches:
    """The units that are least like the other arm choose first, and all once before any twice."""
    order, is_focal = space.order, space.is_focal[space.order]
    turns = np.flatnonzero(is_focal)[:: -1 if space.focal else 1]
    turns = np.tile(turns, rounds_needed(space, ratio))
    if space.is_line:
        units = space.position[order], space.strata[order], is_focal
        found = greedy_pairs(*units, turns, space.lots[order], space.reach, space.tolerance)
        matches = np.append(order, -1)[found]
    else:
        matches = Tree(space, order[~is_focal]).take(order[turns])
    return Matches.of_links(space, order[turns[matches >= 0]], matches[matches >= 0])


def rounds_needed(space: Space, ratio: int) -> int:
    """No unit can have more matches than its stratum holds."""
    rounds = min(ratio, int(np.bincount(space.strata[~space.is_focal]).max()))
    places = rounds * int(np.count_nonzero(space.is_focal))
    require_memory(_FLOATS_PER_MATCH * places, f"Finding {places:,} matches", "Lower ratio=.")
    return rounds


def with_replacement(space: Space, ratio: int) -> Matches:
    """Each unit gets its nearest, and shares the last place among all that tie for it."""
    order, n = space.order, len(space.order)
    tree, focal = Tree(space, order[~space.is_focal[order]]), order[space.is_focal[order]]
    _, query, copies = np.unique(space.twins[focal], return_inverse=True, return_counts=True)
    distinct = focal[one_of_each(query)]
    asked, points, portions = tree.nearest(distinct, rounds_needed(space, ratio))
    places = np.bincount(asked, portions * tree.sizes[points], len(distinct))
    by_point = np.bincount(points, portions * copies[asked] / places[asked], len(tree.sizes))
    weights, counts = np.zeros((2, n))
    counts[focal], weights[tree.units] = places[query].round(), by_point.repeat(tree.sizes)
    weights[focal] = counts[focal] > 0
    distances = space.distances(distinct[asked], tree.unit_at(points))
    total = float(distances @ (portions * tree.sizes[points] * copies[asked]))

    sets, listed = _shared_sets(asked, points, len(distinct), len(tree.sizes))
    line = np.repeat(listed, tree.sizes[points[listed]])
    matches = tree.unit_at(points[line], rank_within(line))
    rows, labels = np.append(focal, matches), np.append(sets[query], sets[asked[line]])
    return Matches(weights, total, counts, memberships=np.column_stack([rows, labels])[labels >= 0])


def _shared_sets(asked: Ints, points: Ints, queries: int, size: int) -> tuple[Ints, Ints]:
    """Each query's set or -1, and the lines that list each set's points once.

    Queries with the same matches share a set, or ties would make the memberships quadratic.
    """
    hashes = np.zeros(queries, dtype=np.uint64)
    np.add.at(
        hashes, asked, np.random.default_rng(0).integers(2**64, size=size, dtype="u8")[points]
    )
    matched, sets = np.flatnonzero(np.bincount(asked)), np.full(queries, -1, dtype=np.intp)
    _, first, sets[matched] = np.unique(hashes[matched], return_index=True, return_inverse=True)
    return sets, np.flatnonzero(np.isin(asked, matched[first]))
