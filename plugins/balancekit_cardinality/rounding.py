"""From the relaxation's shares to whole units."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array, hstack

from balancekit.numerics import Bools, Floats, Ints, highs
from balancekit.numerics.rows import rank_within
from balancekit_cardinality.model import Model, group_means
from balancekit_cardinality.relaxation import AMPLE, Relaxation
from balancekit_cardinality.swaps import tabu_search

_STEPS = 50  # in one run of the swap search, at strength 1


def round_shares(
    relaxation: Relaxation, size: int, strength: int, go_on: Callable[[], bool]
) -> Bools | None:
    """A subset of this size that meets every constraint, if a search of this strength finds one."""
    model, shares = relaxation.model, relaxation.vertex()
    counts = _whole_counts(model, np.bincount(model.cell, shares), size)
    if counts is None:
        return None
    order = np.lexsort((relaxation.certificate.costs, -shares))
    kept = np.empty(len(shares), dtype=np.bool_)
    kept[order] = rank_within(model.cell[order]) < counts[model.cell[order]]
    low, high = model.limits(size)
    swaps, room = _Swaps(relaxation, kept, low, high, strength), (high - low) / 2
    if relaxation.margin > AMPLE:
        # With room to spare, aim for the balance that the relaxation reached.
        swaps.run(np.maximum(room - relaxation.margin + 0.5, np.minimum(room, 0.5)))
    # The more rows bind, the longer it can take to find the next improvement.
    patience = 5 + strength // 2 + np.count_nonzero(relaxation.certificate.balance) // 4
    least, stalled = np.inf, 0
    while not model.admits(kept, size):
        if stalled == patience or not go_on():
            return None
        excess = swaps.run(room)
        least, stalled = (excess, 0) if excess < 0.9 * least else (least, stalled + 1)
    return kept


def _whole_counts(model: Model, counts: Floats | Ints, size: int) -> Ints | None:
    """The whole numbers of units by cell that are nearest to `counts` and meet the constraints."""
    nearest = np.rint(counts)
    if not model.counts.hold(nearest, size):
        matrix = model.counts.matrix
        few, many = (limit - matrix @ nearest for limit in model.counts.limits(size))
        cost = np.r_[1 - 2 * (counts - nearest), 1 + 2 * (counts - nearest)] + 0.01
        columns = np.zeros(len(cost)), np.r_[model.cell_sizes - nearest, nearest]
        both_ways = csc_array(hstack([matrix, -matrix]))
        options = {"mip_max_nodes": 50, "mip_rel_gap": 0.2}
        solver = highs.load(cost, both_ways, columns, (few, many), integer=True, **options)
        highs.run(solver)
        if (moves := highs.incumbent(solver)) is None:
            return None
        nearest += moves[: len(nearest)] - moves[len(nearest) :]
    return nearest.astype(np.intp)


class _Swaps:
    """Runs of the swap search, each on a small core of the units. Changes `kept`."""

    def __init__(
        self, relaxation: Relaxation, kept: Bools, low: Floats, high: Floats, strength: int
    ) -> None:
        model, prices = relaxation.model, np.abs(relaxation.certificate.balance)
        self._model, self._kept, self._middle = model, kept, (low + high) / 2
        self._rng = np.random.default_rng(0)  # the units are in the user's seeded order already
        self._weight = np.sqrt(1 + 2 * np.count_nonzero(prices) * prices / (prices.sum() or 1))
        if strength > 1:  # a long search does better if discrete columns may leave their limits
            self._weight /= np.sqrt(model.row_steps.clip(1))
        shares = relaxation.shares
        spare = (high - low) / 2 - np.abs(model.sums(shares) - self._middle)
        self._each_way = (
            40 + 10 * strength + int(np.count_nonzero(spare < min(relaxation.margin, 3) + 0.1))
        )
        split = np.abs(shares - kept) > 1e-6
        units = np.lexsort((~split, np.abs(relaxation.certificate.costs).round(7)))
        tally = model.tally(kept)
        units = units[((tally > 0) & (tally < model.cell_sizes))[model.cell[units]]]
        self._steps = _STEPS * strength
        self._pool = self._first(units, 50 * self._each_way, copies=20)

    def run(self, room: Floats) -> float:
        """Search for a while, and return the squared excess over `room` that is left."""
        model = self._model
        if not len(self._pool):
            return np.inf
        sums = model.sums(self._kept) - self._middle
        core = self._core(sums - np.clip(sums, -room, room))
        kept = self._kept[core]
        changes = model.block(model.values[core], model.arm[core], np.arange(len(sums)))
        # A cell's mean cancels in a swap. After centring, a single flip predicts a swap well.
        cell = np.unique(model.cell[core], return_inverse=True)[1]
        changes -= group_means(cell, changes)[cell]
        changes[kept] *= -1
        rows = np.flatnonzero(np.abs(sums) + 10 * changes.std(axis=0) + 2 > room)
        # Allow for float32 rounding: widen the limits of discrete columns, and narrow the others.
        step = model.row_steps
        guarded = np.maximum(room + np.where(step > 0, np.minimum(step / 4, 1e-2), -1e-4), 1e-5)
        # Random row weights let each run escape the local minimum of the last.
        weight = np.minimum(self._weight[rows], 100) * self._rng.lognormal(0, 0.3, len(rows))
        block, start, limit = (
            np.ascontiguousarray(by_row[..., rows] * weight, dtype=np.float32)
            for by_row in (changes, sums, guarded)
        )
        rests = self._rng.integers(1, 6, (self._steps, 2))
        self._kept[core] = best = tabu_search(block, cell, kept.copy(), start, limit, rests)
        sums += changes[best != kept].sum(axis=0)
        self._weight[np.abs(sums) > room + 1e-9] *= 1.3  # favour violated rows in the next run
        self._weight /= self._weight.min()
        return float(np.square(np.maximum(np.abs(sums) - room, 0)).sum())

    def _core(self, excess: Floats) -> Ints:
        """The cheapest units to flip, those that most reduce the excess, and swap partners."""
        pool, cell = self._pool, self._model.cell
        gains = self._model.prices(excess)[pool]
        cell_means = np.bincount(cell[pool], gains) / np.maximum(np.bincount(cell[pool]), 1)
        gains -= cell_means[cell[pool]]
        gains *= np.where(self._kept[pool], 1, -1) * self._rng.random(len(pool))
        gains /= np.sqrt(self._each_way + np.arange(len(pool)))
        helpers = self._first(pool[np.argsort(-gains, kind="stable")], self._each_way // 2, 1)
        chosen = np.union1d(self._first(pool, self._each_way, copies=3), helpers)
        partners = pool[rank_within(2 * cell[pool] + self._kept[pool]) == 0]
        return np.union1d(chosen, partners[np.isin(cell[partners], cell[chosen])])

    def _first(self, units: Ints, each_way: int, copies: int) -> Ints:
        """The first `each_way` kept units and as many others, with at most `copies` of a kind."""
        units = units[rank_within(2 * self._model.kind[units] + self._kept[units]) < copies]
        return units[rank_within(self._kept[units].astype(np.intp)) < each_way]
