"""The compiled search of a k-d tree for a unit's nearest matches within its calipers."""

from typing import NamedTuple

import numpy as np

from balancekit.numerics import Floats, Ints
from balancekit.numerics.compiled import compiled


class Nodes(NamedTuple):
    """A complete binary tree: node 1 is the root, and node k has the children 2k and 2k + 1."""

    points: Floats
    """By leaf. A point has its coordinates, and then its variables that have a caliper."""
    widths: Floats
    """Those of the calipers."""
    low: Floats
    high: Floats
    """The corners of each node's box."""
    leaf_starts: Ints
    free: Ints
    """The number of units at each point that can still be matched."""
    free_below: Ints
    """The same for each node."""
    tolerance: float


@compiled
def _least_distance(query: Floats, low: Floats, high: Floats, widths: Floats) -> float:
    """The squared distance to a box, or infinity if a caliper excludes all of it."""
    size = len(query) - len(widths)
    for j in range(len(widths)):
        if max(low[size + j] - query[size + j], query[size + j] - high[size + j]) > widths[j]:
            return np.inf
    total = 0.0
    for j in range(size):
        gap = query[j] - min(max(query[j], low[j]), high[j])
        total += gap * gap
    return total


@compiled
def _search(tree: Nodes, query: Floats, wanted: int, found: Ints, distances: Floats) -> int:
    """Fill `found` with the points of the `wanted` nearest units and any ties, nearest first."""
    points, widths, free = tree.points, tree.widths, tree.free
    size, first_leaf = len(query) - len(widths), len(tree.leaf_starts) - 1
    count, bound = 0, np.inf
    pending = [(1, _least_distance(query, tree.low[1], tree.high[1], widths))]
    while pending:
        node, least = pending.pop()
        if least > bound or least == np.inf or tree.free_below[node] == 0:
            continue
        if node < first_leaf:
            one = _least_distance(query, tree.low[2 * node], tree.high[2 * node], widths)
            other = _least_distance(query, tree.low[2 * node + 1], tree.high[2 * node + 1], widths)
            nearer = int(other < one)
            pending.append((2 * node + 1 - nearer, max(one, other)))
            pending.append((2 * node + nearer, min(one, other)))
            continue
        leaf = node - first_leaf
        for point in range(tree.leaf_starts[leaf], tree.leaf_starts[leaf + 1]):
            if free[point] == 0:
                continue
            squared = 0.0
            for j in range(size):
                gap = points[point, j] - query[j]
                squared += gap * gap
            if squared > bound:
                continue
            if _least_distance(query, points[point], points[point], widths) == np.inf:
                continue
            place, distance = count, np.sqrt(squared)
            while place > 0 and distances[place - 1] > distance:
                found[place], distances[place] = found[place - 1], distances[place - 1]
                place -= 1
            found[place], distances[place], count = point, distance, count + 1
            units = 0
            for place in range(count):
                units += free[found[place]]
                if units >= wanted:
                    farthest = distances[place] + tree.tolerance
                    bound = farthest * farthest
                    while distances[count - 1] > farthest:
                        count -= 1
                    break
    return count


@compiled
def take_nearest(tree: Nodes, queries: Floats, unit_starts: Ints, lots: Floats) -> Ints:
    """For each query in turn, take its nearest free unit, or -1. Units are numbered by point."""
    found, distances = np.empty(len(tree.free), np.intp), np.empty(len(tree.free))
    matches = np.full(len(queries), -1)
    for turn in range(len(queries)):
        chosen = -1
        for point in found[: _search(tree, queries[turn], 1, found, distances)]:
            unit = unit_starts[point] + tree.free[point] - 1
            if chosen < 0 or lots[unit] < lots[matches[turn]]:
                chosen, matches[turn] = point, unit
        if chosen >= 0:
            tree.free[chosen] -= 1
            leaf = np.searchsorted(tree.leaf_starts, chosen, side="right") - 1
            node = len(tree.leaf_starts) - 1 + leaf
            while node:
                tree.free_below[node] -= 1
                node //= 2
    return matches


@compiled
def nearest(tree: Nodes, queries: Floats, wanted: int) -> tuple[Ints, Ints, Floats]:
    """Each query's `wanted` nearest units: the query, a point, and how much each unit there counts.

    A unit counts as 1, but those that tie for the last places share them equally.
    """
    found, distances = np.empty(len(tree.free), np.intp), np.empty(len(tree.free))
    asked, points, portions = [], [], []
    for query in range(len(queries)):
        count = _search(tree, queries[query], wanted, found, distances)
        nearer, tied = 0, 0
        for place in range(count):
            if distances[place] < distances[count - 1] - tree.tolerance:
                nearer += tree.free[found[place]]
            else:
                tied += tree.free[found[place]]
        for place in range(count):
            is_nearer = distances[place] < distances[count - 1] - tree.tolerance
            asked.append(query)
            points.append(found[place])
            portions.append(1.0 if is_nearer else min((wanted - nearer) / tied, 1.0))
    return np.array(asked), np.array(points), np.array(portions)
