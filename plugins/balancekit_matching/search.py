"""The compiled search of a k-d tree for a unit's nearest matches within its calipers."""

from typing import NamedTuple

import numpy as np

from balancekit.numerics import Floats, Ints
from balancekit.numerics.compiled import compiled

_DEEPEST = 64
_FINITE = np.finfo(np.float64).max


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
def _search(tree: Nodes, query: Floats, wanted: int, found: Ints, distances: Floats) -> int:
    """Fill `found` with the points of the `wanted` nearest units and any ties, nearest first."""
    points, widths, low, high, leaf_starts, free, free_below, tolerance = tree
    size, first_leaf = len(query) - len(widths), len(leaf_starts) - 1

    def to_box(low: Floats, high: Floats, box: int, coordinates: int) -> float:
        """The squared distance over the first coordinates, or infinity beyond a caliper."""
        total = 0.0
        for j in range(coordinates):
            gap = query[j] - min(max(query[j], low[box, j]), high[box, j])
            total += gap * gap
        for j in range(size, len(query)):
            if max(low[box, j] - query[j], query[j] - high[box, j]) > widths[j - size]:
                total = np.inf
        return total

    count, bound, waiting = 0, _FINITE, 1
    nodes, least = np.ones(_DEEPEST, np.intp), np.zeros(_DEEPEST)
    while waiting:
        waiting -= 1
        node = nodes[waiting]
        if least[waiting] > bound or free_below[node] == 0:
            continue
        if node < first_leaf:
            one, other = to_box(low, high, 2 * node, size), to_box(low, high, 2 * node + 1, size)
            nearer = int(other < one)
            nodes[waiting], least[waiting] = 2 * node + 1 - nearer, max(one, other)
            nodes[waiting + 1], least[waiting + 1] = 2 * node + nearer, min(one, other)
            waiting += 2
            continue
        for point in range(leaf_starts[node - first_leaf], leaf_starts[node - first_leaf + 1]):
            if free[point] == 0:
                continue
            squared = 0.0
            for j in range(size):
                gap = points[point, j] - query[j]
                squared += gap * gap
            if squared > bound or to_box(points, points, point, 0) > 0:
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
                    farthest = distances[place] + tolerance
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
