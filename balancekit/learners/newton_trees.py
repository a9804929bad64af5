"""Boosting of log loss by Newton steps. It grows the trees of scikit-learn's histogram boosting.

That bins the columns again at every fit, and visits a row once for each of its examples.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from balancekit.learners.bins import Codes
from balancekit.learners.tree_loops import (
    COUNT,
    MOST_ODDS,
    SUMS,
    WEIGHT,
    Rows,
    Tree,
    apply_tree,
    best_packed_split,
    partition,
    tally_gradients,
)
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats, Ints

Stage = list[Tree]
"""One step of boosting: a tree for each class, or for the second of two."""

_LEAST_LEAF = 5
_PIECE = 2**16  # rows for a thread at a time: fixed, so that no sum depends on the number of cores
# With more rows than this, stumps come in blocks. The first of a block may split on any column,
# and the rest only on the `_ACTIVE` columns that offered it the most, or others in their bytes.
_MOST_UNSCREENED_ROWS = 100_000
_BLOCK, _ACTIVE = 5, 4


class Examples(NamedTuple):
    """A task's examples, merged by row."""

    codes: Codes
    """Columns by rows."""
    weights: Floats
    """Classes by rows."""
    counts: Floats


def grow_stages(
    examples: Examples, rates: Sequence[float], depth: int, shrinkage: float
) -> Iterator[Stage]:
    """A stage for each learning rate, from scores of zero. `shrinkage` is the leaves' penalty."""
    booster = _Booster(examples, depth, shrinkage)
    return starmap(booster.step, enumerate(rates))


def add_stages(stages: Sequence[Stage], codes: Codes, scores: Floats) -> None:
    """Add the trees to `scores`, which has a row for each tree of a stage."""
    _in_pieces(partial(_apply, stages, codes, scores, False), scores.shape[1])


def _apply(
    stages: Sequence[Stage], codes: Codes, totals: Floats, multiply: bool, piece: slice
) -> None:
    for stage in stages:
        for k, tree in enumerate(stage):
            apply_tree(tree, codes, totals[k : k + 1], piece.start, piece.stop, multiply)


def _as_factors(tree: Tree) -> Tree:
    return tree._replace(values=np.exp(tree.values.clip(max=np.log(MOST_ODDS))))


def _in_pieces[Result](work: Callable[[slice], Result], rows: int) -> list[Result]:
    pieces = [slice(start, min(start + _PIECE, rows)) for start in range(0, rows, _PIECE)]
    return list(in_threads(work, pieces, worthwhile=len(pieces) > 1))


def _pack(codes: Codes) -> tuple[Codes, Ints]:
    """Bytes by rows, and each column's byte, first bit and number of bits.

    Columns with few values share a byte, so that one addition tallies them all.
    """
    widths = np.array([int(top).bit_length() for top in codes.max(axis=1)], dtype=np.intp)
    fields, packed, used = np.empty((len(codes), 3), np.intp), [np.zeros_like(codes[0])], 0
    for j in np.argsort(widths, kind="stable"):
        if used + widths[j] > np.iinfo(codes.dtype).bits:
            packed, used = [*packed, np.zeros_like(codes[0])], 0
        packed[-1] += codes[j] * np.uint8(1 << used)
        fields[j] = len(packed) - 1, used, widths[j]
        used += int(widths[j])
    return np.array(packed), fields


class _Booster:
    """It keeps odds and not scores, so that a step takes an exponential by leaf, not by row."""

    def __init__(self, examples: Examples, depth: int, shrinkage: float) -> None:
        self._codes, weights, self._counts = examples
        self._depth, self._shrinkage = depth, shrinkage
        self._packed, self._fields = _pack(self._codes)
        self._weights, self._own = weights.sum(axis=0), weights[int(len(weights) == 2) :]
        self._odds = np.ones_like(self._own)
        self._rows = np.arange(len(self._counts), dtype=np.uint32)
        self._screened = depth == 1 and len(self._rows) > _MOST_UNSCREENED_ROWS
        self._active, self._gains = np.arange(len(self._packed)), np.zeros(len(self._codes))
        self._root_counts = self._tally(0, self._rows)[..., COUNT]
        self._latest: list[Stage] = []

    def step(self, number: int, rate: float) -> Stage:
        if self._screened and number % _BLOCK == 0:
            self._active, self._gains[:] = np.arange(len(self._packed)), 0.0
        elif self._screened and number % _BLOCK == 1:
            # Single precision makes ties of gains that differ only by rounding error.
            best = np.argsort(-self._gains.astype(np.float32), kind="stable")[:_ACTIVE]
            self._active = np.unique(self._fields[best, 0])
        roots = np.sum(_in_pieces(self._advance, len(self._rows)), axis=0)
        roots[:, self._active, :, COUNT] = self._root_counts[self._active, None]
        stage = [self._grow(k, root, rate) for k, root in enumerate(roots)]
        self._latest = [list(map(_as_factors, stage))]
        return stage

    def _advance(self, piece: slice) -> list[Floats]:
        """Apply the latest stage, and tally each class's root while the rows are in the cache."""
        _apply(self._latest, self._codes, self._odds, True, piece)
        return [self._tally_piece(k, self._rows, False, piece) for k in range(len(self._odds))]

    def _tally_piece(self, k: int, rows: Rows, counting: bool, piece: slice) -> Floats:
        by_row = self._odds, k, self._own[k], self._weights, self._counts
        return tally_gradients(self._packed, self._active, rows[piece], *by_row, counting)

    def _tally(self, k: int, rows: Rows) -> Floats:
        first, *rest = _in_pieces(partial(self._tally_piece, k, rows, True), len(rows))
        return sum(rest, first)

    def _grow(self, k: int, root: Floats, rate: float) -> Tree:
        splits, sums = [(0, 0, 0)], [root[self._active[0]].sum(axis=0)]
        waiting = [(0, self._rows.copy() if self._depth > 1 else self._rows, root, 1)]
        while waiting:
            node, rows, tallies, depth = waiting.pop()
            column, cut, low, gains = best_packed_split(
                tallies, self._fields, sums[node], _LEAST_LEAF, self._shrinkage
            )
            self._gains += gains
            if column < 0:
                continue
            child = len(splits)
            splits[node] = column, cut, child
            splits += [(0, 0, 0)] * 2
            sums += [low, sums[node] - low]
            if depth < self._depth:
                middle = partition(rows, self._codes[column], cut)
                sides = [(child, rows[:middle]), (child + 1, rows[middle:])]
                small, large = sorted(sides, key=lambda side: len(side[1]))
                fewer = self._tally(k, small[1])
                waiting += [(*large, tallies - fewer, depth + 1), (*small, fewer, depth + 1)]
        totals = np.array(sums)
        values = rate * totals[:, [SUMS]] / (totals[:, [WEIGHT]] + self._shrinkage)
        columns, cuts, children = np.array(splits, dtype=np.intp).T.copy()
        return Tree(columns, cuts, children, values)
