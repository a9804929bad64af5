"""A k-d tree of one arm's units. Unlike a library's, it can enforce calipers and remove units."""

from collections.abc import Iterator

import numpy as np

from balancekit.numerics import Floats, Ints
from balancekit_matching.search import Nodes, nearest, take_nearest
from balancekit_matching.space import Space

_LEAF_POINTS = 24
_WIDE = 4.0  # a node that spans more widths of a caliper is split on that caliper's variable
_QUERIES_AT_ONCE = 2_000  # Ctrl-C waits for one batch


class Tree:
    """Twins share a point, so that ties cost no time."""

    def __init__(self, space: Space, rows: Ints) -> None:
        """`rows` come in `space.order`."""
        self._space = space
        _, first, point = np.unique(space.twins[rows], return_index=True, return_inverse=True)
        widths = np.array([width for _, width in space.limits], dtype=np.float64)
        order, low, high, starts = _split(self._coordinates(rows[first]), widths)
        self.units: Ints = rows[np.argsort(order.argsort()[point], kind="stable")]
        """The rows, by point."""
        self.sizes: Ints = np.bincount(point)[order]
        """Each point's number of units."""
        self.starts: Ints = self.sizes.cumsum() - self.sizes
        """Where each point's units begin."""
        below = [np.add.reduceat(self.sizes, starts[:-1])]
        while len(below[0]) > 1:
            below.insert(0, below[0].reshape(-1, 2).sum(axis=1))
        counts = self.sizes.copy(), np.concatenate([[0], *below])
        points = self._coordinates(rows[first[order]])
        self._nodes = Nodes(points, widths, low, high, starts, *counts, space.tolerance)

    def unit_at(self, points: Ints, turn: Ints | int = 0) -> Ints:
        """For each of `points`, the row of its first unit, or of the one `turn` places later."""
        return np.asarray(self.units[self.starts[points] + turn])

    def take(self, turns: Ints) -> Ints:
        """For each of the rows `turns` in order, take the nearest free unit's row, or -1."""
        lots = self._space.lots[self.units]
        found = [
            take_nearest(self._nodes, own, self.starts, lots) for _, own in self._batches(turns)
        ]
        return np.append(self.units, -1)[np.concatenate(found)]

    def nearest(self, rows: Ints, wanted: int) -> tuple[Ints, Ints, Floats]:
        """Positions in `rows`, with the points of their nearest units and how much each counts."""
        parts = []
        for start, queries in self._batches(rows):
            asked, points, portions = nearest(self._nodes, queries, wanted)
            parts.append((asked + start, points, portions))
        asked, points, portions = (np.concatenate(own) for own in zip(*parts, strict=True))
        return asked, points, portions

    def _batches(self, rows: Ints) -> Iterator[tuple[int, Floats]]:
        with self._space.problem.progress("Matching", len(rows)) as bar:
            for start in range(0, len(rows), _QUERIES_AT_ONCE):
                yield start, self._coordinates(batch := rows[start : start + _QUERIES_AT_ONCE])
                bar.update(len(batch))

    def _coordinates(self, rows: Ints) -> Floats:
        """Those of the distance, and then the variables that have a caliper."""
        limited = (values[rows] for values, _ in self._space.limits)
        return np.ascontiguousarray(np.column_stack([self._space.points[rows], *limited]))


def _split(points: Floats, widths: Floats) -> tuple[Ints, Floats, Floats, Ints]:
    """The points' order by leaf, the corners of each node's box, and where the leaves begin."""
    count, size = len(points), points.shape[1] - len(widths)
    order, lows, highs = np.arange(count), [points[:1]], [points[:1]]  # there is no node 0
    while True:
        nodes = 2 ** (len(lows) - 1)
        starts = np.arange(nodes + 1) * count // nodes
        lows.append(np.minimum.reduceat(points, starts[:-1]))
        highs.append(np.maximum.reduceat(points, starts[:-1]))
        if count <= _LEAF_POINTS * nodes:
            return order, np.vstack(lows), np.vstack(highs), starts
        spread = highs[-1] - lows[-1]
        wide = spread[:, size:] > _WIDE * widths
        axis = np.hstack([spread[:, :size], np.where(wide, np.inf, -1.0)]).argmax(axis=1)
        node = np.repeat(np.arange(nodes), np.diff(starts))
        along = points[np.arange(count), axis[node]] - lows[-1][node, axis[node]]
        by_node = np.argsort(2 * node + along / np.maximum(spread[node, axis[node]], 1e-300))
        order, points = order[by_node], points[by_node]
