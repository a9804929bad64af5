"""The integer programmes that each estimand needs, and the subset that they give together."""

import time
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

import balancekit as bk
from balancekit.numerics import Bools, Floats, Ints
from balancekit_cardinality.formulation import alone, together
from balancekit_cardinality.model import Model
from balancekit_cardinality.sample import Sample
from balancekit_cardinality.search import Effort, Found, largest_subset


class Unmatched(Exception):
    """The search of a model ended without a subset."""

    def __init__(self, model: Model, found: Found) -> None:
        self.model, self.found = model, found


@dataclass(eq=False)
class Match:
    """Runs the models, and holds what they keep. `tol` is by column of the problem."""

    sample: Sample
    tol: Floats
    ratio: Fraction | None
    paired: bool
    effort: Effort
    kept: Bools = field(init=False)
    """By unit of the sample."""
    _bounds: dict[int, int] = field(default_factory=dict)
    _timed_out: bool = False

    def __post_init__(self) -> None:
        problem = self.sample.problem
        self.kept = np.zeros(len(problem.arm), dtype=np.bool_)
        self._deadline = time.monotonic() + self.effort.seconds
        self._width = self.sample.widths(self.tol)
        if problem.target is None:
            self._subset()
        elif problem.focal is None:
            self._toward_population()
        else:
            self._toward_arm(problem.focal)

    def weights(self) -> Floats:
        """By row of the problem."""
        weights = np.empty(len(self.kept))
        weights[self.sample.rows] = self.kept
        return weights

    def smds(self) -> Floats:
        """Each column's largest |SMD| between two arms, or an arm and the target, from scratch."""
        problem, weights = self.sample.problem, self.weights()
        shares = [weights * (problem.arm == arm) for arm in self.sample.arms]
        shares += [] if problem.target is None else [problem.target]
        means = [share @ problem.X / share.sum() for share in shares]
        smds: Floats = np.ptp(means, axis=0) / problem.smd_scale
        return smds

    def sizes(self) -> list[int]:
        """The number of units that each arm keeps."""
        return [len(self._members(arm)) for arm in self.sample.arms]

    def info(self) -> dict[str, Any]:
        problem, kept = self.sample.problem, self.sizes()
        bounds = [self._bounds.get(arm, kept[arm]) for arm in self.sample.arms]
        gap = max(1 - count / bound for count, bound in zip(kept, bounds, strict=True))
        treated = 1 if len(kept) == 2 else problem.focal
        return {
            "status": "optimal" if not gap else "time_limit" if self._timed_out else "feasible",
            "bound": min(bounds) if treated is None else bounds[treated],
            "gap": gap,
            "kept": dict(zip(problem.arm_labels, kept, strict=True)),
            "bounds": dict(zip(problem.arm_labels, bounds, strict=True)),
        }

    def _subset(self) -> None:
        sample, free = self.sample, self.ratio is None
        model = together(sample, self._quota(), self._width, None)
        self._solve(model, 0, len(self.sample.arms) if free else 1)
        if not free:
            return
        # The smallest arm stays as it is. Each other one grows, within balance with all the rest.
        smallest, *others = np.argsort(np.bincount(sample.problem.arm), kind="stable").tolist()
        for done, arm in enumerate(others):
            means = [self._mean(other) for other in self.sample.arms if other != arm]
            low, high = np.max(means, axis=0) - self._width, np.min(means, axis=0) + self._width
            partners = self._members(smallest)
            model = alone(
                sample, arm, (low + high) / 2, (high - low) / 2, partners, None, self.paired
            )
            self._solve(model, arm, len(others) - done, self.kept[sample.units(arm)].copy())

    def _toward_population(self) -> None:
        sample = self.sample
        target = (
            sample.units(-1) if sample.problem.estimand == "target" else slice(0, len(self.kept))
        )
        if self.ratio is not None:
            self._solve(together(sample, self._quota(), self._width, target), 0, 1)
            return
        if sample.strata or self.paired:
            raise bk.BalanceError(
                "exact=, fine= and pair= need arms in a fixed proportion here, so ratio=None does "
                "not go with them. Give a ratio, or leave it out for 1."
            )
        # Arms within half the tolerance of the target are within the tolerance of each other.
        center, everyone = sample.values[target].mean(axis=0), np.arange(target.stop)
        for arm in self.sample.arms:
            model = alone(sample, arm, center, self._width / 2, everyone)
            self._solve(model, arm, len(self.sample.arms) - arm)

    def _toward_arm(self, focal: int) -> None:
        self.kept[self.sample.units(focal)] = True
        others = [arm for arm in self.sample.arms if arm != focal]
        width = self._width / min(len(others), 2)
        ratio = self.ratio and (
            1 / self.ratio if self.sample.problem.estimand == "ATC" else self.ratio
        )
        center, partners = self._mean(focal), self._members(focal)
        for done, arm in enumerate(others):
            model = alone(self.sample, arm, center, width, partners, ratio, self.paired)
            self._solve(model, arm, len(others) - done)

    def _quota(self) -> Ints:
        if self.ratio is None or self.ratio == 1:
            return np.ones(len(self.sample.arms), dtype=np.intp)
        if len(self.sample.arms) > 2:
            raise bk.BalanceError(
                "With more than two arms, a ratio= other than 1 needs a focal arm: pass "
                'estimand="ATT" and treated=.'
            )
        return np.array(self.ratio.as_integer_ratio())

    def _solve(self, model: Model, first_arm: int, left: int, start: Bools | None = None) -> None:
        """Solve one of the `left` models that remain, in its share of the time."""
        found = largest_subset(
            model, self.effort, (self._deadline - time.monotonic()) / left, start
        )
        if found.kept is None:
            raise Unmatched(model, found)
        first = self.sample.units(first_arm).start
        self.kept[first : first + len(found.kept)] = found.kept
        self._bounds |= dict(enumerate((found.bound * model.quota).tolist(), first_arm))
        self._timed_out |= found.timed_out

    def _members(self, arm: int) -> Ints:
        units = self.sample.units(arm)
        return np.flatnonzero(self.kept[units]) + int(units.start)

    def _mean(self, arm: int) -> Floats:
        units = self.sample.units(arm)
        mean: Floats = self.kept[units] @ self.sample.values[units] / self.kept[units].sum()
        return mean
