"""The linear relaxation at one size: the fractional subset with the most slack in balance.

HiGHS never sees a large problem whole. Units with large reduced costs are aggregated into bundles,
which are redrawn from each round's dual prices, and a balance row is added once it is violated.
By weak duality, any round's prices prove a bound on the size, even if HiGHS solved it inexactly.
"""

from collections.abc import Callable
from dataclasses import dataclass

import highspy
import numpy as np
import pandas as pd
from scipy.sparse import eye_array

from balancekit.numerics import Floats, Ints, highs
from balancekit.numerics.rows import one_of_each, rank_within
from balancekit_cardinality.model import Model, group_means

AMPLE = 3.0
"""A margin (slack) that makes rounding easy. Beyond it, only a few more rounds are run."""

_PENALTY = 100.0  # for violating a row, relative to a reward of 1 for the margin
_ROUNDS = 100
_AMPLE_ROUNDS = 3
_NEW_ROWS = 100
_STATUSES = np.array([highspy.HighsBasisStatus(code) for code in range(5)])
_SIMPLEX = {"presolve": "off", "simplex_scale_strategy": 0}
_LOWER, _BASIC, _UPPER = range(3)


@dataclass(frozen=True, eq=False)
class Certificate:
    """Dual prices. At these prices, a feasible subset costs at most a budget set by its size."""

    model: Model
    balance: Floats
    counts: Floats
    costs: Floats
    """Each unit's reduced cost."""
    cheapest: float
    """The cost of the cheapest subset: all units of negative cost."""

    def slack(self, size: int) -> float:
        """What is left of the budget. Below zero, there is no subset of this size."""
        low, high = self.model.limits(size)
        few, many = self.model.counts.limits(size)
        if (low > high).any():
            return -np.inf
        budget = self.balance @ np.where(self.balance > 0, high, low)
        return self._spare(budget + self.counts @ np.where(self.counts > 0, many, few))

    def linear_slack(self, size: int) -> float:
        """No less than `slack`, and linear in the size."""
        model = self.model
        rate = self.balance @ model.center + np.abs(self.balance) @ model.width
        rate += self.counts @ model.counts.rate
        return self._spare(size * rate + np.abs(self.counts) @ model.counts.tolerance)

    def largest(self, size: int) -> int:
        """The largest size, up to this one, that is not ruled out."""
        if (top := self.linear_slack(size)) < 0:
            bottom = self.linear_slack(0)
            size = int(size * bottom / (bottom - top) + 1e-6)
        while size > 0 and self.slack(size) < 0:
            size -= 1
        return size

    def _spare(self, budget: float | Floats) -> float:
        return float(budget - self.cheapest + 1e-6 + 1e-11 * abs(self.cheapest))


class Relaxation:
    """Solves at one size after another, each time starting from the last."""

    def __init__(self, model: Model, tick: Callable[[], object]) -> None:
        self.model, self._tick = model, tick
        self.shares: Floats = (model.quota * model.most / np.bincount(model.arm))[model.arm]
        self.margin = 0.0
        """How far inside their limits the shares keep the balance rows, in SDs of a single unit."""
        self.certificate = self._certify(0 * model.center, 0 * model.counts.rate)
        self._one_of_each_kind, self._means = one_of_each(model.kind), model.values.mean(axis=0)
        self._guide: Floats = np.zeros(len(self._one_of_each_kind))
        self._rng = np.random.default_rng(0)
        self._bundle, self._settled = model.cell, 0
        self._sides: Ints = np.empty(0, dtype=np.intp)  # 2k: row k's upper limit; 2k + 1: its lower
        # The last basis: a unit of each basic bundle, then the other columns and the rows.
        self._basis: tuple[Ints, Ints, Ints] | None = None

    def solve(self, size: int) -> int:
        """Solve at the largest size, up to this one, that cannot be ruled out, and return it."""
        ample = 0
        for _ in range(_ROUNDS):
            size = self.certificate.largest(size)
            if size in (0, self._settled):
                break
            self._sides = np.append(self._sides, self._violated(size, self.margin))
            self._draw_bundles()
            objective = self._solve_bundles(size)
            self._settled = 0
            ample += self.margin > AMPLE
            self._tick()
            prices = self.certificate
            to_gain = prices.costs @ self.shares - prices.cheapest
            settled = to_gain <= max(0.02, -0.05 * objective) or ample > _AMPLE_ROUNDS
            margin = AMPLE if ample > _AMPLE_ROUNDS and self.margin > AMPLE else self.margin
            if settled and prices.slack(size) >= 0 and not len(self._violated(size, margin)):
                self._settled = size
                break
        return self.certificate.largest(size)

    def vertex(self) -> Floats:
        """The shares, with each bundle's total given to its first units."""
        totals = np.bincount(self._bundle, self.shares)[self._bundle]
        return np.clip(totals - rank_within(self._bundle), 0, 1)

    def _room(self, size: int) -> tuple[Floats, Floats]:
        """By side of each row: its limit, and how much of the margin it must leave."""
        low, high = self.model.limits(size)
        return np.column_stack([high, -low]).ravel(), np.clip((high - low) / 2, 0, 1).repeat(2)

    def _violated(self, size: int, margin: float) -> Ints:
        """The most violated constraints among those that HiGHS does not have yet."""
        limit, share = self._room(size)
        if len(limit) <= _NEW_ROWS:
            return np.arange(len(self._sides), len(limit))
        excess = np.outer(self.model.sums(self.shares), [1, -1]).ravel() - limit
        excess += margin * share if margin > 0 else margin
        excess[self._sides] = 0.0
        count = np.count_nonzero(excess > 1e-6 + 0.02 * abs(margin))
        return np.argsort(-excess, kind="stable")[: min(count, _NEW_ROWS)]

    def _draw_bundles(self) -> None:
        """Bundle units of equal cell and share. Reduced costs near zero get smaller bundles."""
        model, member = self.model, self._one_of_each_kind
        singles = 200 + 2 * len(self._sides)
        if len(member) <= 3 * singles:
            self._bundle = model.kind
        elif self._basis is not None:
            costs, rank = self.certificate.costs[member], np.empty(len(member))
            # Prices swing from round to round, and their running mean is the better guide.
            self._guide = 0.6 * self._guide + costs / (np.abs(costs).mean() or 1)
            rank[np.argsort(np.abs(self._guide))] = np.arange(len(member))
            far = singles * (1 + np.log(np.maximum(rank / singles, 1)) / 8)
            band = np.minimum(rank, far).astype(np.intp)
            # Each band is halved along another column, which lets HiGHS move any of the sums.
            column = self._rng.integers(len(self._means), size=band.max() + 1)[band]
            side = model.values[member, column] > self._means[column]
            alike = (
                pd.factorize(self.shares[member])[0] * len(model.cell_sizes) + model.cell[member]
            )
            key = (
                (alike * (band.max() + 1) + band) * 8
                + 4 * side
                + 2 * (costs > 0)
                + (self._guide > 0)
            )
            self._bundle = pd.factorize(key)[0][model.kind]

    def _solve_bundles(self, size: int) -> float:
        model, bundle = self.model, self._bundle
        sizes = np.bincount(bundle)
        bundles, tallies = len(sizes), len(model.counts.rate)
        member = one_of_each(bundle)
        rows, sign = self._sides // 2, 1 - 2 * (self._sides % 2)
        block = model.block(group_means(bundle, model.values), model.arm[member], rows) * sign
        limit, share = (by_side[self._sides] for by_side in self._room(size))
        # After the bundles come the margin, the balance rows' excess and two slacks for each count.
        ease = eye_array(tallies, format="coo")
        matrix = highs.assemble(
            (model.counts.matrix[:, model.cell[member]], 0, 0),
            (np.vstack([block, share, -np.ones(len(rows))]).T, tallies, 0),
            (ease, 0, bundles + 2),
            (-ease, 0, bundles + 2 + tallies),
        )
        low, high = model.limits(size)
        widest = np.min(high - low, where=high - low >= 2, initial=2.0 * size) / 2
        cost = np.r_[np.zeros(bundles), -1, _PENALTY, np.full(2 * tallies, _PENALTY**2)]
        columns = np.zeros(len(cost)), np.r_[sizes, widest, np.full(1 + 2 * tallies, np.inf)]
        few, many = model.counts.limits(size)
        ranges = np.r_[few, np.full(len(rows), -np.inf)], np.r_[many, limit]
        solver = highs.load(cost, matrix, columns, ranges, integer=False, **_SIMPLEX)
        self._run_from_last_basis(solver, member)
        solution = solver.getSolution()
        x, duals = np.array(solution.col_value), -np.array(solution.row_dual)
        self.shares = np.clip(x[:bundles] / sizes, 0, 1)[bundle]
        self.margin = float(x[bundles] - x[bundles + 1])
        balance = np.bincount(rows, np.maximum(duals[tallies:], 0) * sign, len(low))
        self.certificate = self._certify(balance.astype(np.float64), duals[:tallies])
        return float(cost @ x)

    def _run_from_last_basis(self, solver: highspy.Highs, member: Ints) -> None:
        if self._basis is not None:
            basic, others, rows = self._basis
            bundles = np.where(self.shares[member] > 0.5, _UPPER, _LOWER)
            bundles[self._bundle[basic]] = _BASIC
            rows = np.pad(rows, (0, solver.getNumRow() - len(rows)), constant_values=_BASIC)
            basis = highspy.HighsBasis()
            basis.col_status = _STATUSES[np.r_[bundles, others]].tolist()
            basis.row_status = _STATUSES[rows].tolist()
            basis.alien = True  # HiGHS repairs it where bundles have merged
            highs.require(solver.setBasis(basis))
        highs.run_brief(solver)
        basis = solver.getBasis()
        columns, rows = (np.array(s, dtype=np.intp) for s in (basis.col_status, basis.row_status))
        self._basis = member[columns[: len(member)] == _BASIC], columns[len(member) :], rows

    def _certify(self, balance: Floats, counts: Floats) -> Certificate:
        model = self.model
        costs = model.prices(balance) + (counts @ model.counts.matrix)[model.cell]
        return Certificate(model, balance, counts, costs, float(np.minimum(costs, 0).sum()))
