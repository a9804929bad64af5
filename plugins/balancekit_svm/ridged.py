"""The frontiers under an additive kernel, whose ridge prices uneven weights.

With K + ridge·I as the kernel, the squared imbalance of normalised weights estimates the effect's
mean squared error. It falls along the path until no weight is at its cap, and from there on the
weights only shrink in proportion. That end is the default, and takes one solve without caps.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

import balancekit as bk
from balancekit.diagnostics import effective_sizes
from balancekit.numerics import Floats
from balancekit.numerics.box_qp import BoxQP, Optimum, solve_box_qp
from balancekit.numerics.rows import Merged, max_smd, target_of
from balancekit_svm.frontiers import KernelFrontier, distinct, require_share, subset_start

_POINTS = 25


class _Program(NamedTuple):
    """The quadratic program at `lam` = 1. Its x is negative for a subset's controls."""

    units: Merged
    qp: BoxQP

    def at(self, lam: float) -> BoxQP:
        return replace(self.qp, total=lam * self.qp.total, linear=lam * self.qp.linear)

    def uncapped(self) -> BoxQP:
        lower, upper = self.qp.arrays[:2]
        return replace(
            self.qp, lower=np.where(lower < 0, -np.inf, 0), upper=np.where(upper > 0, np.inf, 0)
        )


class RidgedFrontier(KernelFrontier):
    """`lam` means what it does for the other kernels."""

    has_ridge = True

    @cached_property
    def programs(self) -> list[_Program]:
        """One for the subset, or one for each arm that moves."""
        problem, gram, ridge = self.problem, self.kernel.gram, self.kernel.ridge
        assert ridge is not None
        if problem.estimand == "subset":
            units = Merged.of(problem, np.arange(len(problem.arm)))
            size, sign = units.size, 2.0 * problem.arm[units.first] - 1
            gram = gram.take(units.first) if len(size) < len(units.rows) else gram
            box = np.minimum(sign * size, 0), np.maximum(sign * size, 0)
            return [_Program(units, BoxQP(gram, 0.0, *box, sign, ridge / size, size))]
        programs = []
        for code in problem.moving_arms:
            units = Merged.of(problem, problem.arm_rows[code])
            own, size = gram.toward(units.first, target_of(problem)), units.size
            programs.append(
                _Program(units, BoxQP(own, size.sum(), 0.0, size, 0.0, ridge / size, size))
            )
        return programs

    @cached_property
    def _solved(self) -> dict[float, list[Optimum]]:
        """The optima so far, by `lam`, for warm starts. The first is the end of the path."""
        optima = []
        with self.problem.progress("SVM path", len(self.programs)) as bar:
            for program in self.programs:
                optima.append(solve_box_qp(program.uncapped()))
                bar.update()
        pairs = zip(optima, self.programs, strict=True)
        end = 1 / max(float(np.abs(own.x / program.units.size).max()) for own, program in pairs)
        return {end: [_scaled(optimum, end) for optimum in optima]}

    def last(self) -> bk.Solution:
        solution = self.solve(min(self._solved))
        note = "The end of its frontier was taken, where the estimated mean squared error is least."
        for built in ("kernel", "programs", "_solved"):  # large, and most fits need no other point
            del vars(self)[built]
        return replace(solution, notes=(*solution.notes, note))

    def table(self) -> Mapping[str, Floats]:
        end, rows = min(self._solved), []
        values = np.unique(np.geomspace(end, max(self._start, end), _POINTS)).clip(end)
        with self.problem.progress("SVM path", len(values)) as bar:
            for lam in values.tolist():
                self._solved[lam] = self._optima(lam)
                solution = self.solve(lam)
                weights, arm_rows = solution.weights, self.problem.arm_rows
                rows.append(
                    {
                        "lam": lam,
                        "weight_sum": solution.info["weight_sum"],
                        "ess": effective_sizes(arm_rows, weights).sum(),
                        "imbalance": solution.info["imbalance"],
                        "max_smd": max_smd(self.problem, weights),
                    }
                )
                bar.update()
        return distinct({name: np.array([row[name] for row in rows[::-1]]) for name in rows[0]})

    def solve(self, lam: float) -> bk.Solution:
        subset = self.problem.estimand == "subset"
        if not subset:
            require_share(lam)
        weights, squared = self.problem.sample_weight * (self.problem.arm >= 0), 0.0
        optima, violation = self._optima(lam), 0.0
        for (units, qp), (x, _, missed) in zip(self.programs, optima, strict=True):
            weights[units.rows], total = units.spread(np.abs(x)), np.abs(x).sum()
            squared += ((1 + subset) * qp.gram.norm(x) / total) ** 2
            violation = max(violation, missed / (lam if subset else total))
        facts = {"weight_sum": weights.sum(), "imbalance": squared**0.5, "kkt_violation": violation}
        facts = {name: float(value) for name, value in facts.items()}
        return self._solution(weights, lam=lam, **facts, ridge=self.kernel.ridge)

    def _optima(self, lam: float) -> list[Optimum]:
        nearest = min(self._solved, key=lambda known: abs(np.log(known / lam)))
        if lam == nearest or lam < min(self._solved):
            return [_scaled(optimum, lam / nearest) for optimum in self._solved[nearest]]
        # Above the subset's start the solution is the same, and would be lost to rounding.
        lam = min(lam, max(self._start, nearest))
        starts = zip(self.programs, self._solved[nearest], strict=True)
        return [solve_box_qp(program.at(lam), start.x) for program, start in starts]

    @cached_property
    def _start(self) -> float:
        """The `lam` of the largest sample."""
        if self.problem.estimand != "subset":
            return 1.0
        qp = self.programs[0].qp
        return subset_start(qp.gram, qp.arrays.linear, qp.arrays.size, qp.arrays.ridge)[0]


def _scaled(optimum: Optimum, factor: float) -> Optimum:
    return Optimum(optimum.x * factor, optimum.offset * factor, optimum.violation * factor)
