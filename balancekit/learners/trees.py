"""Least-squares boosting of small trees, in all folds at once, stopped by their held-out rows.

scikit-learn's boosting takes milliseconds a tree, which a default effect cannot afford.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from balancekit.learners.bins import Codes
from balancekit.numerics.compiled import compiled_when_called
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats, Ints

_DEPTH = 4
_RATE = 0.25
_LEAST_LEAF = 5
_SHRINKAGE = 5.0  # a leaf's mean is shrunk as if it had this many more rows at 0
# Trees come in blocks. The first of a block may split on any column, and the rest only on the
# `_ACTIVE` columns that have lately lowered the loss the most.
_BLOCK, _ACTIVE, _MEMORY = 10, 14, 0.7
_MOST_BLOCKS = 40
# Boosting stops once `_PATIENCE` blocks have not lowered the held-out loss by this share.
_LEAST_GAIN, _PATIENCE = 0.003, 2
_ROWS_FOR_THREADS = 1_500
_LEAVES = 2**_DEPTH


class Trees(NamedTuple):
    """Node k has the children 2k + 1 and 2k + 2, and sends a code above its cut to the second."""

    columns: Ints
    cuts: Codes
    leaves: Floats

    def __call__(self, codes: Codes) -> Floats:
        """The sum of the trees, for codes that are columns by rows."""
        return _predict(codes, *self)


class Boosted(NamedTuple):
    trees: Trees
    gains: Floats
    """By column: how far its splits lowered the training loss."""
    held_out: Floats
    """The predictions for the fold's own rows."""


class _Fold:
    """One fold's trees so far. Its training rows come first, and then those that it holds out."""

    def __init__(self, codes: Codes, bins: Ints, residuals: Floats, held: Ints) -> None:
        rows = np.append(np.delete(np.arange(len(residuals)), held), held)
        self.codes, self.bins = codes.take(rows, axis=1), bins
        self.residuals, self.training = residuals[rows], len(rows) - len(held)
        shape = (_BLOCK * _MOST_BLOCKS, _LEAVES)
        self.trees = Trees(np.zeros(shape, np.intp), np.zeros(shape, np.uint8), np.zeros(shape))
        self.grown, self.gains, self.recent = 0, np.zeros(len(codes)), np.zeros(len(codes))

    def grow_block(self) -> None:
        self.recent *= _MEMORY
        self._grow(1, np.arange(len(self.codes)))
        self._grow(_BLOCK - 1, np.sort(np.argsort(-self.recent, kind="stable")[:_ACTIVE]))

    def _grow(self, count: int, columns: Ints) -> None:
        new = Trees._make(array[self.grown : self.grown + count] for array in self.trees)
        gains = _grow(self.codes, self.bins, self.residuals, self.training, columns, *new)
        self.grown, self.gains, self.recent = (
            self.grown + count,
            self.gains + gains,
            self.recent + gains,
        )


def boost(codes: Codes, residuals: Sequence[Floats], held: Sequence[Ints]) -> list[Boosted]:
    """For each fold, trees that fit its `residuals` on the rows that it has not `held` out."""
    bins = codes.max(axis=1).astype(np.intp) + 1
    folds = [_Fold(codes, bins, own, rows) for own, rows in zip(residuals, held, strict=True)]
    least, size, best = np.inf, 0, []
    for block in range(_MOST_BLOCKS + 1):
        left = [fold.residuals[fold.training :].copy() for fold in folds]
        if (loss := float(sum(own @ own for own in left))) < (1 - _LEAST_GAIN) * least:
            least, size, best = loss, block * _BLOCK, left
        if block in (size // _BLOCK + _PATIENCE, _MOST_BLOCKS):
            break
        list(in_threads(_Fold.grow_block, folds, worthwhile=codes.shape[1] >= _ROWS_FOR_THREADS))
    return [
        Boosted(Trees._make(array[:size] for array in fold.trees), fold.gains, start[rows] - left)
        for fold, start, rows, left in zip(folds, residuals, held, best, strict=True)
    ]


@compiled_when_called
def _grow(
    codes: Codes,
    bins: Ints,
    residuals: Floats,
    training: int,
    allowed: Ints,
    columns: Ints,
    cuts: Codes,
    leaves: Floats,
) -> Floats:
    """Fill in the trees and update the residuals. Returns each column's gain."""
    node, gains = np.empty(len(residuals), np.uint8), np.zeros(len(codes))
    tally = np.empty((_LEAVES, bins.max(), 2))  # the residuals' sum, and the count
    for tree in range(len(leaves)):
        node[:], cuts[tree] = 0, 255
        for level in range(_DEPTH):
            width = 2**level
            best, column, cut = np.zeros(width), columns[tree, width - 1 :], cuts[tree, width - 1 :]
            for j in allowed:
                tally[:width, : bins[j]], code = 0.0, codes[j]
                for i in range(training):
                    tally[node[i], code[i], 0] += residuals[i]
                    tally[node[i], code[i], 1] += 1.0
                for k in range(width):
                    total = count = low = below = 0.0
                    for b in range(bins[j]):
                        total, count = total + tally[k, b, 0], count + tally[k, b, 1]
                    whole = total**2 / (count + _SHRINKAGE)
                    for b in range(bins[j] - 1):
                        low, below = low + tally[k, b, 0], below + tally[k, b, 1]
                        if tally[k, b, 1] and min(below, count - below) >= _LEAST_LEAF:
                            gain = low**2 / (below + _SHRINKAGE) - whole
                            gain += (total - low) ** 2 / (count - below + _SHRINKAGE)
                            # The margin keeps rounding error from choosing among equal splits.
                            if gain > best[k] * (1 + 1e-9) + 1e-12:
                                best[k], column[k], cut[k] = gain, j, b
            for k in range(width):
                gains[column[k]] += best[k]
            for i in range(len(node)):
                node[i] = 2 * node[i] + (codes[column[node[i]], i] > cut[node[i]])
        tally[:, 0] = 0.0
        for i in range(training):
            tally[node[i], 0, 0] += residuals[i]
            tally[node[i], 0, 1] += 1.0
        for k in range(_LEAVES):
            leaves[tree, k] = _RATE * tally[k, 0, 0] / (tally[k, 0, 1] + _SHRINKAGE)
        for i in range(len(node)):
            residuals[i] -= leaves[tree, node[i]]
    return gains


@compiled_when_called
def _predict(codes: Codes, columns: Ints, cuts: Codes, leaves: Floats) -> Floats:
    """Each node is tested on a whole run of rows, which vectorises."""
    total, run = np.zeros(codes.shape[1]), 4096
    node, child = np.empty(run, np.uint8), np.empty(run, np.uint8)
    for start in range(0, len(total), run):
        own = total[start : start + run]
        for tree in range(len(leaves)):
            node[:] = 0
            for level in range(_DEPTH):
                for i in range(len(own)):
                    child[i] = node[i] + node[i]
                for k in range(2**level):
                    at = 2**level - 1 + k
                    code, cut, parent = (
                        codes[columns[tree, at], start:],
                        cuts[tree, at],
                        np.uint8(k),
                    )
                    for i in range(len(own) if cut < 255 else 0):
                        child[i] |= (node[i] == parent) & (code[i] > cut)
                node, child = child, node
            values = leaves[tree]
            for i in range(len(own)):
                own[i] += values[node[i]]
    return total
