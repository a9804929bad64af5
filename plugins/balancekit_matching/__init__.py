"""Matching: nearest-neighbour, optimal, full and coarsened exact, and subclassification."""

import balancekit as bk
from balancekit_matching.by_distance import Full, Nearest, Optimal
from balancekit_matching.coarsened import CoarsenedExact
from balancekit_matching.subclasses import Subclassification

__all__ = ["CoarsenedExact", "Full", "Nearest", "Optimal", "Subclassification"]


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [Nearest, Optimal, Full, CoarsenedExact, Subclassification]
