"""Matched sets: who was matched with whom, and what a valid matching is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from balancekit.data.arms import Arms
from balancekit.support.arrays import Floats, Ints
from balancekit.support.messages import counted

Kind = Literal["pairs", "reused", "subclasses"]

# Weights that differ by up to this share count as equal, since they may have been in a file.
_ROUNDING = 0.01


def are_equal(weights: Floats) -> bool:
    return bool(weights.min() >= (1 - _ROUNDING) * weights.max())


def matched_arm(arm_rows: Sequence[Ints], ratios: Floats) -> int | None:
    """The arm whose matched units keep their sampling weights, by preference the treated.

    `ratios` are the weights over the sampling weights.
    """
    for code in reversed(range(len(arm_rows))):
        if are_equal((own := ratios[arm_rows[code]])[own > 0]):
            return code
    return None


class Memberships(NamedTuple):
    """Each entry says that a row is in a set. Sets are numbered from 0."""

    rows: Ints
    sets: Ints

    @classmethod
    def of(cls, pairs: Ints | None, memberships: Ints | None, size: int) -> Self | None:
        """From whichever of a `Solution`'s two forms it has, for the study's own `size` rows."""
        if memberships is not None:
            rows, sets = np.asarray(memberships, dtype=np.intp).T
        elif pairs is not None:
            rows, sets = np.arange(len(pairs)), np.asarray(pairs, dtype=np.intp)
        else:
            return None
        own = (sets >= 0) & (rows < size)
        rows, sets = rows[own], sets[own]
        if sets.max(initial=0) > len(sets):  # large labels would make the sums by set large
            sets = np.unique(sets, return_inverse=True)[1]
        return cls(rows, sets)

    def totals(self, arms: Arms, values: Floats | None = None) -> Floats:
        """Sets by arms: the number of members, or the sum of their `values`."""
        cells = self.sets * len(arms) + arms.codes[self.rows]
        own = None if values is None else values[self.rows]
        sums = np.bincount(cells, own, (self.sets.max() + 1) * len(arms))
        return sums.reshape(-1, len(arms)).astype(np.float64)

    def fault(self, arms: Arms, weights: Floats) -> str | None:
        """What makes these no matching of the weighted rows, if anything does."""
        matched = np.bincount(self.rows, minlength=len(weights)) > 0
        if count := np.count_nonzero(matched & (weights == 0)):
            return f"a set for {counted(count, 'row')} of weight 0"
        if count := np.count_nonzero(~matched & (weights > 0)):
            return f"no set for {counted(count, 'row')} with weight"
        sizes = self.totals(arms)
        for label, own in zip(arms.labels, sizes[sizes.any(axis=1)].T, strict=True):
            if count := np.count_nonzero(own == 0):
                return f"{counted(count, 'set')} with no unit of arm {label!r}"
        return None


@dataclass(frozen=True, eq=False)
class MatchedSets:
    """A study's matched sets. Their kind decides how a variance is estimated.

    `"pairs"` are one unit with its own matches, and are independent of each other. In `"reused"`
    sets a unit may be the match of many. `"subclasses"` hold any number of units of each arm.
    """

    kind: Kind
    members: Memberships
    arms: Arms
    after_balancing: bool = False
    """Whether the means were balanced before the sets were formed, leaving none to chance."""

    @classmethod
    def of(cls, members: Memberships, arms: Arms, weights: Floats, *, reused: bool) -> Self:
        """The kind of sets that do not overlap follows from their shape."""
        if reused:
            return cls("reused", members, arms)
        sizes, totals = members.totals(arms), members.totals(arms, weights)
        sizes, totals = sizes[sizes.any(axis=1)], totals[sizes.any(axis=1)]
        # A lone unit whose weight grows with its set stands in for the others, as in full matching.
        alike = not np.ptp(sizes, axis=0).any()
        paired = any(
            (own == 1).all() and (alike or are_equal(weight))
            for own, weight in zip(sizes.T, totals.T, strict=True)
        )
        return cls("pairs" if paired else "subclasses", members, arms)

    @cached_property
    def codes(self) -> Ints:
        """Each row's set, or -1. Not for reused sets."""
        codes = np.full(len(self.arms.codes), -1, dtype=np.intp)
        codes[self.members.rows] = self.members.sets
        return codes

    def describe(self) -> str:
        """Their number and kind, as in "1,720 pairs"."""
        sizes = self.members.totals(self.arms).sum(axis=1)
        sizes = sizes[sizes > 0]
        if self.kind == "reused":
            most = np.bincount(self.members.rows).max()
            return f"{counted(len(sizes), 'set')} with replacement" + (
                f"; a unit is in up to {most:,}" if most > 1 else ""
            )
        if self.kind == "pairs" and (sizes == 2).all():
            return counted(len(sizes), "pair")
        span = " to ".join(f"{size:,.0f}" for size in sorted({sizes.min(), sizes.max()}))
        plural = "s" if self.kind == "pairs" else "es"
        noun = ("set" if self.kind == "pairs" else "subclass") + plural * (len(sizes) > 1)
        return f"{len(sizes):,} {noun} of {span} units"


def weights_of_sets(sets: Ints, arm: Ints, sample_weight: Floats, focal: int | None) -> Floats:
    """The weights under which each arm has the same total in a set.

    That total is the focal arm's in the set, or else that of all its units. A set that lacks an
    arm gets no weight.

    Args:
        sets: Each row's set, from 0 up, or -1 for none.
        arm: Each row's arm.
        sample_weight: One for each row.
        focal: The arm that keeps its sampling weights, if one does.

    Examples:
        >>> from balancekit.numerics import weights_of_sets
        >>> sets, arm = np.array([0, 0, 0, 1]), np.array([1, 0, 0, 1])
        >>> weights_of_sets(sets, arm, np.ones(4), focal=1).tolist()
        [1.0, 0.5, 0.5, 0.0]
    """
    arms = int(arm.max()) + 1
    cells = (sets + 1) * arms + arm
    sizes = np.bincount(cells, sample_weight, (sets.max() + 2) * arms).reshape(-1, arms)
    complete = np.asarray((sizes > 0).all(axis=1))
    complete[0] = False
    wanted = sizes.sum(axis=1) if focal is None else sizes[:, focal]
    factors = np.divide(wanted[:, None], sizes, out=np.zeros(sizes.shape), where=complete[:, None])
    return np.asarray(sample_weight * factors.ravel()[cells])
