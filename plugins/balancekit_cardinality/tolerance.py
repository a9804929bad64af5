"""The default tolerance: tight enough that the imbalance it allows causes negligible bias.

The largest subset puts nearly every column at the tolerance, in the direction of its original
imbalance. So a fixed tolerance leaves a fixed bias, which in a large study gives false positives.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import balancekit as bk
from balancekit_cardinality.matching import Match, Unmatched

LOOSEST = 0.05
# The bias to allow, in standard errors, if the outcome's signal is as large as its noise.
_BIAS = 0.25
# One unit moves an SMD by about 2 over the arm's size, so much finer balance cannot be found.
_GRAIN = 3.0
_GRAIN_OF_MANY = 0.7  # times the root of the number of columns, which must all hold at once
# A tolerance is too costly if the smallest arm keeps under this share of its units at `LOOSEST`.
_LEAST_KEPT = 0.5
_RUNG = 2.0


def tightest_cheap_match(problem: bk.Problem, match: Callable[[float], Match]) -> Match | None:
    """The match at the first of some rising tolerances that keeps enough units, if one does."""
    smallest, columns = min(map(len, problem.arm_rows)), len(problem.columns)
    finest = max(_GRAIN, _GRAIN_OF_MANY * math.sqrt(columns)) / smallest
    tol = max(_BIAS * math.sqrt(2 / smallest / columns), finest)
    loosest = None
    while (tol := float(f"{tol:.2g}")) < LOOSEST:
        with suppress(Unmatched):
            found = match(tol)
            if min(found.sizes()) >= _LEAST_KEPT * smallest:
                return found
            loosest = loosest or match(LOOSEST)
            if min(found.sizes()) >= _LEAST_KEPT * min(loosest.sizes()):
                return found
        tol *= _RUNG
    return None
