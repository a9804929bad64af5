"""The compiled loops of the classification trees, which boosting and the forest share.

Codes are columns by rows. A tally has a row for each code, which holds the number of examples,
their weight, and their weighted sum of each response.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from balancekit.learners.bins import Codes
from balancekit.numerics.compiled import compiled
from balancekit.support.arrays import Floats, Ints

Rows = NDArray[np.uint32]  # unsigned, so that indexing needs no test for negative positions

COUNT, WEIGHT, SUMS = 0, 1, 2
_CODES = 256
_RUN = 1024  # rows whose gradients stay in the cache
_LEAST_WEIGHT = 1e-3  # of either side of a split
_MARGIN, _LEAST_GAIN = 1e-9, 1e-12  # so that rounding error cannot choose among equal splits
MOST_ODDS = 1e100  # keeps products of odds finite and above zero


class Tree(NamedTuple):
    """A node sends a code above its cut to the node after its child. A leaf's child is 0."""

    columns: Ints
    cuts: Ints
    children: Ints
    values: Floats
    """Nodes by responses."""


@compiled
def apply_tree(
    tree: Tree, codes: Codes, totals: Floats, start: int, stop: int, multiply: bool
) -> None:
    """Add the leaves' values to `totals`, or multiply by them. `totals` is responses by rows."""
    columns, cuts, children, values = tree
    if len(children) == 3:  # a stump vectorises
        code, cut = codes[columns[0], start:stop], cuts[0]
        for k in range(len(totals)):
            own, low, high = totals[k, start:stop], values[1, k], values[2, k]
            for i in range(len(own)):
                own[i] = _combined(own[i], high if code[i] > cut else low, multiply)
        return
    # A run of rows descends a level at a time, since one row's steps wait for each other.
    for first in range(start, stop, _RUN):
        nodes, moving = np.zeros(min(_RUN, stop - first), np.uint32), True
        while moving:
            moving = False
            for i in range(len(nodes)):
                node = nodes[i]
                child, code = children[node], codes[np.uintp(columns[node]), np.uintp(first + i)]
                nodes[i] = child + (code > cuts[node]) if child else node
                moving |= children[nodes[i]] > 0
        for k in range(len(totals)):
            own = totals[k, first:]
            for i in range(len(nodes)):
                own[i] = _combined(own[i], values[nodes[i], k], multiply)


@compiled
def _combined(total: float, value: float, multiply: bool) -> float:
    return min(max(total * value, 1 / MOST_ODDS), MOST_ODDS) if multiply else total + value


@compiled
def partition(rows: Rows, code: Codes, cut: int) -> int:
    """Move the rows at or below the cut to the front, in their order, and return their number."""
    above, low, high = np.empty_like(rows), 0, 0
    for i in range(len(rows)):
        row = rows[i]
        rows[low] = above[high] = row  # writing both is faster than a branch
        goes_high = code[row] > cut
        low, high = low + 1 - goes_high, high + goes_high
    for i in range(high):
        rows[low + i] = above[i]
    return low


@compiled
def _beats(gain: float, best: float) -> bool:
    return gain > best * (1 + _MARGIN) + _LEAST_GAIN


@compiled
def _best_cut(
    tally: Floats, whole: Floats, least: int, shrinkage: float, low: Floats
) -> tuple[float, int]:
    """The greatest fall in squared error, or 0 if no cut is allowed; and its cut.

    `whole` is the tally's sum, and `low` is room for its running sum.
    """
    best, cut, last, unsplit = 0.0, 0, 0, 0.0
    for k in range(len(low)):
        low[k] = 0.0
    for k in range(SUMS, len(low)):
        unsplit += whole[k] ** 2 / (whole[WEIGHT] + shrinkage)
    for code in range(len(tally)):
        if not tally[code, COUNT]:
            continue
        if whole[COUNT] - low[COUNT] < least:
            break
        below, above = low[WEIGHT], whole[WEIGHT] - low[WEIGHT]
        if low[COUNT] >= least and min(below, above) >= _LEAST_WEIGHT:
            left = right = 0.0
            for k in range(SUMS, len(low)):
                left, right = left + low[k] ** 2, right + (whole[k] - low[k]) ** 2
            gain = left / (below + shrinkage) + right / (above + shrinkage) - unsplit
            if _beats(gain, best):
                best, cut = gain, (last + code) // 2
        for k in range(len(low)):
            low[k] += tally[code, k]
        last = code
    return best, cut


@compiled
def tally_gradients(
    packed: Codes,
    active: Ints,
    rows: Rows,
    odds: Floats,
    k: int,
    own: Floats,
    weights: Floats,
    counts: Floats,
    counting: bool,
) -> Floats:
    """For each `active` byte of `packed`, the tally for a Newton step in class `k`'s log loss.

    `odds` is classes by rows, or one row against the other class. `own` is the class's part of
    each row's weight.
    """
    tallies = np.zeros((len(packed), _CODES, SUMS + 1))
    total, curvatures, residuals = np.empty(_RUN), np.empty(_RUN), np.empty(_RUN)
    for start in range(0, len(rows), _RUN):
        run, total[:] = rows[start : start + _RUN], 1.0 if len(odds) == 1 else 0.0
        for other in range(len(odds)):
            some = _on(odds[other], run)
            for i in range(len(run)):
                total[i] += some[i]
        some, weight, part = _on(odds[k], run), _on(weights, run), _on(own, run)
        for i in range(len(run)):
            p = some[i] / total[i]
            curvatures[i], residuals[i] = weight[i] * p * (1 - p), part[i] - weight[i] * p
        count = _on(counts, run) if counting else counts[:0]
        for byte in active:
            tally, codes = tallies[byte], _on(packed[byte], run)
            for i in range(len(codes)):
                code, curvature, residual = codes[i], curvatures[i], residuals[i]
                tally[code, WEIGHT] += curvature
                tally[code, SUMS] += residual
            for i in range(len(count)):
                tally[codes[i], COUNT] += count[i]
    return tallies


@compiled
def _on[Value: np.generic](values: NDArray[Value], rows: Rows) -> NDArray[Value]:
    """`values[rows]` for rising rows, without a copy if they are consecutive."""
    if rows[-1] - rows[0] == len(rows) - 1:
        return values[rows[0] : rows[0] + len(rows)]
    found = np.empty(len(rows), values.dtype)
    for i in range(len(rows)):
        found[i] = values[rows[i]]
    return found


@compiled
def best_packed_split(
    tallies: Floats, fields: Ints, whole: Floats, least: int, shrinkage: float
) -> tuple[int, int, Floats, Floats]:
    """The best column, or -1; its cut; the tally's sum up to that cut; and each column's gain.

    `fields` has each column's byte, its first bit there, and its number of bits.
    """
    best, column, cut, gains = 0.0, -1, 0, np.zeros(len(fields))
    tally, room, low = np.empty((_CODES, len(whole))), np.empty(len(whole)), np.zeros(len(whole))
    for j in range(len(fields)):
        byte, shift, size = fields[j, 0], fields[j, 1], 1 << fields[j, 2]
        tally[:size] = 0.0
        for code in range(_CODES):
            if tallies[byte, code, COUNT]:
                for k in range(len(whole)):
                    tally[(code >> shift) & (size - 1), k] += tallies[byte, code, k]
        gains[j], found = _best_cut(tally[:size], whole, least, shrinkage, room)
        if _beats(gains[j], best):
            best, column, cut, low[:] = gains[j], j, found, 0.0
            for code in range(cut + 1):
                for k in range(len(whole)):
                    low[k] += tally[code, k]
    return column, cut, low, gains


@compiled
def grow_random_tree(
    codes: Codes,
    labels: Ints,
    draws: Floats,
    classes: int,
    least: int,
    depth: int,
    tried: int,
    rng: np.random.Generator,
) -> Tree:
    """A tree of class shares, grown by Gini impurity on examples that were drawn `draws` times.

    Each node tries `tried` random columns, and more while all of those are constant in it.
    """
    rows = np.flatnonzero(draws).astype(np.uint32)
    most = 2 * (len(rows) // least) + 1
    columns, cuts = np.zeros(most, np.intp), np.zeros(most, np.intp)
    children, shares = np.zeros(most, np.intp), np.zeros((most, classes))
    spans = np.zeros((most, 3), np.intp)  # each node's start and stop in `rows`, and its depth
    tally = np.zeros((_CODES, SUMS + classes))
    whole, room = np.empty(SUMS + classes), np.empty(SUMS + classes)
    shuffled, node, nodes, spans[0, 1] = np.arange(len(codes)), -1, 1, len(rows)
    while (node := node + 1) < nodes:
        start, stop, level = spans[node, 0], spans[node, 1], spans[node, 2]
        own, whole[:], pure = rows[start:stop], 0.0, False
        for row in own:
            _count(whole, labels[row], draws[row])
        for k in range(classes):
            shares[node, k] = whole[SUMS + k] / whole[WEIGHT]
            pure |= whole[SUMS + k] == whole[WEIGHT]
        if pure or level == depth or len(own) < 2 * least:
            continue
        best, varied = 0.0, False
        for turn in range(len(codes)):
            if turn >= tried and varied:
                break
            pick = turn + int(rng.random() * (len(codes) - turn))
            shuffled[turn], shuffled[pick] = shuffled[pick], shuffled[turn]
            code, first, last = codes[shuffled[turn]], _CODES, 0
            for row in own:
                _count(tally[code[row]], labels[row], draws[row])
                first, last = min(first, code[row]), max(last, code[row])
            varied |= first < last
            gain, cut = _best_cut(tally[first : last + 1], whole, least, 0.0, room)
            tally[first : last + 1] = 0.0
            if _beats(gain, best):
                best, columns[node], cuts[node] = gain, shuffled[turn], first + cut
        if best:
            middle = start + partition(own, codes[columns[node]], cuts[node])
            children[node] = nodes
            for low, high in ((start, middle), (middle, stop)):
                spans[nodes, 0], spans[nodes, 1], spans[nodes, 2] = low, high, level + 1
                nodes += 1
    return Tree(
        columns[:nodes].copy(), cuts[:nodes].copy(), children[:nodes].copy(), shares[:nodes].copy()
    )


@compiled
def _count(sums: Floats, label: int, weight: float) -> None:
    sums[COUNT] += 1.0
    sums[WEIGHT] += weight
    sums[SUMS + label] += weight
