"""The result of matching by distance, in the form that a `Solution` takes."""

from typing import NamedTuple, Self

import numpy as np

from balancekit.numerics import Floats, Ints, weights_of_sets
from balancekit_matching.space import Space


class Matches(NamedTuple):
    weights: Floats
    total_distance: float
    counts: Floats
    """For each row, the number of matches that it was given."""
    pairs: Ints | None = None
    memberships: Ints | None = None

    @classmethod
    def of_links(cls, space: Space, centres: Ints, others: Ints) -> Self:
        """Sets that do not overlap: each of `centres` with the ones of `others` beside it."""
        problem, order = space.problem, space.order
        counts = np.bincount(centres, minlength=len(order))
        sets, heads = np.full(len(order), -1, dtype=np.intp), order[counts[order] > 0]
        sets[heads] = np.arange(len(heads))
        sets[others] = sets[centres]
        focal = None if problem.estimand == "ATE" else space.focal
        weights = weights_of_sets(sets, problem.arm, problem.sample_weight, focal)
        total = float(space.distances(centres, others).sum())
        return cls(weights, total, counts.astype(np.float64), sets)
