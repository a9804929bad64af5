"""For many rows: distances between groups, from their weights summed in each variable's cells."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

import balancekit as bk
from balancekit.diagnostics import Distributions
from balancekit.learners import in_threads, quantile_codes
from balancekit.numerics import Floats, Ints
from balancekit.numerics.compiled import compiled

# A number is cut at this many quantiles. Its KS statistic is then too low by no more than a
# group's share of one cell.
_CELLS = 2**13
_SHORT, _COPIES = 256, 8  # the second is a power of two


class Cells:
    """Scores many weight vectors, with one pass over the rows for each variable."""

    def __init__(self, covariates: Sequence[bk.Covariate], arm: Ints, arms: int) -> None:
        # Rows of an outside target, in arm -1, are summed in a place after the last arm's.
        variable = partial(_Variable, place=arm % (arms + 1), places=arms + 1)
        self._variables = list(in_threads(variable, covariates, worthwhile=True))
        self._target: tuple[Floats, list[Floats]] = np.empty(0), []

    def pairwise(self, weights: Floats, target: Floats | None) -> Floats:
        """As `Distributions.pairwise`, for the arms and then any target, each with a total of 1."""
        if target is not None and not np.array_equal(target, self._target[0]):  # seldom
            self._target = target, [own.table(target).sum(axis=0) for own in self._variables]

        def distances(j: int) -> Floats:
            groups = self._variables[j].table(weights)
            if target is None:
                groups = groups[:-1]
            else:
                groups[-1] = self._target[1][j]
            shares = groups / groups.sum(axis=1, keepdims=True)
            return self._variables[j].distributions.pairwise(shares)

        return np.hstack(list(in_threads(distances, range(len(self._variables)), worthwhile=True)))


class _Variable:
    def __init__(self, covariate: bk.Covariate, place: Ints, places: int) -> None:
        # A category keeps a cell for each level, however many it has.
        bins = _CELLS if covariate.levels is None else len(covariate.levels)
        cell = quantile_codes(covariate.values, bins)
        cells = int(cell.max()) + 1
        self._shape = places, cells
        self._codes = (place * cells + cell).astype(np.min_scalar_type(places * cells))
        self.distributions = Distributions([replace(covariate, values=np.arange(cells))])

    def table(self, weights: Floats) -> Floats:
        """Places by cells."""
        return _sums(self._codes, weights, math.prod(self._shape)).reshape(self._shape)


@compiled
def _sums(codes: NDArray[np.unsignedinteger], weights: Floats, size: int) -> Floats:
    """`np.bincount`, which is slower because it widens the codes and checks their range."""
    # Neighbouring rows of a short table go to different copies, so as not to wait for each other.
    sums = np.zeros((_COPIES if size < _SHORT else 1, size))
    last = len(sums) - 1
    for i in range(len(codes)):
        sums[i & last, codes[i]] += weights[i]
    return np.asarray(sums.sum(axis=0))
