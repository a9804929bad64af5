"""The SVM's two frontiers: the paper's balanced subset, and each arm moved onto a target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

import balancekit as bk
from balancekit.diagnostics import effective_sizes
from balancekit.numerics import Floats
from balancekit.numerics.box_qp import BoxQP, solve_box_qp
from balancekit.numerics.gram import Gram, one_pool, quickest
from balancekit.numerics.kernels import Kernel, build_kernel
from balancekit.numerics.rows import Merged, max_smd, target_of
from balancekit_svm.path import Events, Family, Path
lazy from balancekit_svm import SVM
lazy from balancekit_svm.integer import integer_subset, least_integer_lam

_LEAST_LAM = 1e-3
_GRID_POINTS = 50
_TABLE_VIOLATION = 1e-6  # relative to the margin; a selected point is solved exactly


@dataclass(frozen=True, eq=False)
class KernelFrontier:
    """The method, its problem, and their kernel."""

    svm: SVM
    problem: bk.Problem
    has_ridge: ClassVar[bool] = False

    @cached_property
    def kernel(self) -> Kernel:
        svm = self.svm
        options: dict[str, Any] = {"gamma": svm.gamma, "degree": svm.degree, "rank": svm.rank}
        assert svm.kernel is not None
        return build_kernel(self.problem, svm.kernel, **options, sparse=self.has_ridge)

    def _exhausted(self, path: Path, units: Merged) -> bool:
        """Whether the imbalance that is left lies mostly in a low-rank kernel's residual."""
        missed = self.kernel.missed
        if missed is None or not path.events:
            return False
        return bool(5 * path.events[-1].energies[-1] < missed[units.first] @ np.square(path.x))

    def __getstate__(self) -> dict[str, Any]:
        """Kernels and paths are large, and are built again where they are needed."""
        return {"svm": self.svm, "problem": self.problem}

    def _solution(self, weights: Floats, **info: Any) -> bk.Solution:
        return bk.Solution(weights, info=info | self.kernel.info, notes=self.kernel.notes)


class SubsetFrontier(KernelFrontier):
    """Minimise αᵀQα/(2λ) − Σα. The path's x is α for the treated and −α for the controls."""

    @cached_property
    def units(self) -> Merged:
        return Merged.of(self.problem, np.arange(len(self.problem.arm)))

    @cached_property
    def family(self) -> Family:
        units, gram = self.units, self.kernel.gram
        sign = 2.0 * self.problem.arm[units.first] - 1
        merged = gram.take(units.first) if len(units.first) < len(units.rows) else gram
        signed = sign * units.size
        return Family(quickest(merged), np.minimum(signed, 0), np.maximum(signed, 0), sign, 0.0)

    @cached_property
    def least_lam(self) -> float:
        if self.svm.integer:
            return least_integer_lam(self.kernel.gram)
        return _LEAST_LAM * min(1.0, float(self.family.gram.diagonal.mean()) or 1.0)

    @cached_property
    def path(self) -> Path:
        largest_lam, x = subset_start(self.family.gram, self.family.pull, self.units.size)
        return Path(self.family, max(largest_lam, self.least_lam), x)

    def table(self) -> Mapping[str, Floats]:
        return distinct(self._statistics(self._whole_path()))

    def _whole_path(self) -> Path:
        path, least = self.path, self.least_lam
        top = path.start[0]
        with one_pool(), self.problem.progress("SVM path", np.log(top / least)) as bar:

            def on_progress(lam: float) -> None:
                bar.update(np.log(top / lam) - bar.n)

            path.trace(least, on_progress)
            # Breakpoints thin out toward the end, and so does the grid.
            along = np.linspace(0, 1, _GRID_POINTS)
            for lam in least * (top / least) ** (1 - along * (0.4 + 0.6 * along)):
                if not path.family.capped(path.x) or self._exhausted(path, self.units):
                    break
                if lam < path.t:
                    path.reach(lam, _TABLE_VIOLATION * lam)
                    on_progress(lam)
        return path

    def last(self) -> bk.Solution:
        """The default under a low-rank kernel, whose frontier ends near the exact one's elbow."""
        solution = self.solve(self._whole_path().t)
        note = "The most balanced point of its frontier was taken."
        return replace(solution, notes=(*solution.notes, note))

    def _statistics(self, path: Path) -> dict[str, Floats]:
        """At every knot, as running totals over the events."""
        (top, x), units, sign = path.start, self.units, self.family.pull
        X, treated = self.problem.X, sign > 0
        design = X[units.first] if len(units.first) < len(X) else X
        unevenness = np.bincount(units.members, np.square(units.share))
        by_arm = np.column_stack([~treated, treated]) * unevenness[:, None]
        energy = np.array([self.family.gram.norm(x) ** 2])
        start = Events(np.array([top]), energy, np.array([len(x)]), np.arange(len(x)), x, x)
        steps = []
        for _, _, ends, moved, values, changes in (start, *path.events):
            layout, shape = (moved, np.append(0, ends)), (len(ends), len(x))
            linear = csr_array((changes, *layout), shape)
            squares = csr_array((changes * (2 * values - changes), *layout), shape)
            steps.append(np.column_stack([linear @ sign, squares @ by_arm, linear @ design]))
        totals = np.concatenate(steps).cumsum(axis=0)
        each_arm = totals[:, 0] / 2
        energies = np.concatenate([events.energies for events in (start, *path.events)])
        return {
            "lam": np.concatenate([events.knots for events in (start, *path.events)]),
            "weight_sum": totals[:, 0],
            "ess": each_arm**2 * (1 / totals[:, 1:3]).sum(axis=1),
            "imbalance": np.sqrt(np.maximum(energies, 0)) / each_arm,
            "max_smd": (np.abs(totals[:, 3:]) / self.problem.smd_scale).max(axis=1) / each_arm,
        }

    def solve(self, lam: float) -> bk.Solution:
        if not lam >= 1e-3 * min(self.least_lam, _LEAST_LAM):
            raise bk.BalanceError(
                f"lam={lam:g} is too small to be told from rounding error. The frontier ends at "
                f'lam={self.least_lam:g}; select("balanced") gives that point.'
            )
        family = self.family
        # Far above the path's start the solution is the same, but is lost to rounding error.
        if "path" in vars(self) or lam > family.gram.diagonal @ self.units.size:
            t = min(lam, self.path.start[0])
            x, _, violation = self.path.optimum(t)
        else:
            t = lam
            x, _, violation = solve_box_qp(family.at(t))
        alpha = self.units.spread(np.abs(x))
        info: dict[str, Any] = {"lam": lam, "kkt_violation": violation / t}
        if self.svm.integer:
            limits = {"gap": self.svm.gap, "time_limit": self.svm.time_limit}
            alpha, search = integer_subset(self.problem, self.kernel.gram, lam, alpha, **limits)
            info |= search
        total = float(alpha.sum())
        imbalance = 2 * self.kernel.gram.norm(alpha * (2 * self.problem.arm - 1)) / total
        solution = self._solution(alpha, **info, weight_sum=total, imbalance=imbalance)
        if self.svm.integer:
            return replace(solution, no_bootstrap="the weights are a matched subset")
        return solution


class TargetFrontier(KernelFrontier):
    """Minimise each arm's MMD from the target, with its α summing to the share `lam` of it."""

    @cached_property
    def arms(self) -> list[tuple[Merged, Path]]:
        problem, arms = self.problem, []
        for code in problem.moving_arms:
            units = Merged.of(problem, problem.arm_rows[code])
            gram, zeros = self.kernel.gram.toward(units.first, target_of(problem)), 0 * units.size
            family = Family(quickest(gram), zeros, units.size, zeros, float(units.size.sum()))
            arms.append((units, Path(family, 1.0, units.size.copy())))
        return arms

    def table(self) -> Mapping[str, Floats]:
        problem, paths = self.problem, [path for _, path in self.arms]
        least = min(0.1, min(path.family.size.min() / path.family.mass for path in paths))
        tail = 0.1 * 0.8 ** np.arange(1, np.log(least / 0.1) / np.log(0.8))
        shares = {*np.arange(_GRID_POINTS, 4, -1) / _GRID_POINTS, *tail, least}
        kept = {least}
        if problem.focal is not None:  # the paper's starting point, where the arms' sums are equal
            focal = problem.sample_weight[problem.arm_rows[problem.focal]].sum()
            kept |= {min(1.0, focal / path.family.mass) for path in paths}
        rows: list[dict[str, float]] = []
        with one_pool(), problem.progress("SVM path", len(paths) + len(shares | kept)) as bar:
            for path in paths:
                path.trace(least, lambda _: bar.update(0))
                bar.update()
            for place, share in enumerate(sorted(shares | kept, reverse=True)):
                # Past exact balance an arm's weights only grow more even, and points are costly.
                settled = bool(rows) and rows[-1]["imbalance"] <= 1e-7 * rows[0]["imbalance"]
                costly = any(p.on_target() and p.family.gram.matrix.size > 1e6 for p in paths)
                if share in kept or not (settled or (costly and place % 3)):
                    alphas = [path.reach(share, 0.0) for path in paths]
                    weights, row = self._point(share, alphas)
                    smd = max_smd(problem, weights)
                    ess = effective_sizes(problem.arm_rows, weights).sum()
                    rows.append(row | {"ess": ess, "max_smd": smd})
                bar.update()
                if all(path.t >= share and self._exhausted(path, own) for own, path in self.arms):
                    break
        order = ("lam", "weight_sum", "ess", "imbalance", "max_smd")
        return distinct({name: np.array([row[name] for row in rows]) for name in order})

    def solve(self, lam: float) -> bk.Solution:
        require_share(lam)
        optima = [
            path.optimum(lam) if path.events or lam == 1 else solve_box_qp(path.family.at(lam))
            for _, path in self.arms
        ]
        weights, info = self._point(lam, [optimum.x for optimum in optima])
        violation = max(float(optimum.violation / optimum.x.sum()) for optimum in optima)
        return self._solution(weights, **info, kkt_violation=violation)

    def _point(self, share: float, alphas: list[Floats]) -> tuple[Floats, dict[str, float]]:
        weights, squared = self.problem.sample_weight * (self.problem.arm >= 0), 0.0
        for (units, path), alpha in zip(self.arms, alphas, strict=True):
            weights[units.rows] = units.spread(alpha)
            squared += (path.norm(alpha) / alpha.sum()) ** 2
        facts = {"lam": share, "weight_sum": weights.sum(), "imbalance": np.sqrt(squared)}
        return weights, {name: float(value) for name, value in facts.items()}


def subset_start(
    gram: Gram, sign: Floats, size: Floats, ridge: Floats | float = 0.0
) -> tuple[float, Floats]:
    """The λ above which the smaller arm keeps its full weight, and the solution there."""
    surplus, ridge = float(sign @ size), np.broadcast_to(ridge, size.shape)
    larger, x = sign == np.sign(surplus or 1.0), sign * size
    if abs(surplus) > 1e-12 * size.sum():
        rows, total = np.flatnonzero(larger), size[~larger].sum()
        toward = quickest(gram.toward(rows, size * ~larger / total))
        qp = BoxQP(toward, total, 0.0, size[rows], ridge=ridge[rows], size=size[rows])
        x[rows] = sign[rows] * solve_box_qp(qp).x
    push = sign * (gram.dot(x) + ridge * x)
    return float(push[larger & (x != 0)].max() + push[~larger].max()) / 2, x


def require_share(lam: float) -> None:
    if not 1e-9 <= lam <= 1:
        raise bk.BalanceError(
            f"Toward a target population, lam is the share of each arm's size that its weights "
            f"sum to: above 0 and at most 1, not {lam:g}."
        )


def distinct(table: dict[str, Floats]) -> dict[str, Floats]:
    """Without knots that coincide, or that only rescale the last solution."""
    keep = np.append(True, table["lam"][1:] < table["lam"][:-1] * (1 - 1e-9))
    same = np.isclose(table["ess"], table["ess"][-1], rtol=1e-10, atol=0)
    same &= np.isclose(table["imbalance"], table["imbalance"][-1], rtol=1e-8, atol=1e-12)
    keep[len(same) - int(same[::-1].cumprod().sum()) + 1 :] = False
    return {name: values[keep] for name, values in table.items()}
