"""Each arm's effective sample size and degrees of freedom, from its weights and clusters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from balancekit.data.sample import WeightedSample
from balancekit.effects.statistic import Subgroups
from balancekit.support.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Sizes:
    """K × m: for each arm and subgroup. A unit is a cluster, a matched set, or else a row."""

    effective: Floats
    """Kish's effective number of rows."""
    units: Ints
    """The number of units that have weight."""
    squares: Floats
    """The sum of the squares of the units' shares of the weight."""
    cubes: Floats
    df: Floats
    """Satterthwaite's degrees of freedom for the arm's variance: n − 1 for equal weights."""
    shared_units: Ints | None
    """For each subgroup, the number of clusters or matched sets with weight in any arm."""
    shared_df: Floats | None
    """Their degrees of freedom, which bound those of any contrast."""

    @classmethod
    def of(
        cls, sample: WeightedSample, unit: Ints | None, groups: Subgroups | None, columns: int
    ) -> Self:
        """The `columns` go through the subgroups in turn."""
        shape = len(sample.arms), len(groups.levels) if groups else 1
        turns = columns // shape[1]
        kept = np.flatnonzero(sample.weights)
        cell = sample.arms.codes[kept] * shape[1] + (0 if groups is None else groups.codes[kept])

        def by_cell(values: Floats | None) -> Floats:
            sums = np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)
            return np.tile(sums.astype(np.float64), turns)

        shares = sample.weights[kept]
        shares /= np.bincount(cell, shares)[cell]
        squares = shares * shares
        effective, shared_units, shared_df = 1 / by_cell(squares), None, None
        if unit is not None:
            cell, member, shares = _merged(cell, unit[kept], shares)
            squares = shares * shares
            group, _, joint = _merged(cell % shape[1], member, squares)
            shared_units = np.tile(np.bincount(group), turns)
            sums = [np.bincount(group, values).astype(np.float64) for values in (joint, joint**2)]
            shared_df = np.tile(_satterthwaite(sums[0], sums[1], 1 / np.bincount(group)), turns)
        second, third, fourth = (by_cell(squares * factor) for factor in (1.0, shares, squares))
        units, df = by_cell(None).astype(np.intp), _satterthwaite(second, fourth, second)
        return cls(effective, units, second, third, df, shared_units, shared_df)

    @classmethod
    def of_rows(cls, units: Ints, powers: Floats) -> Self:
        """For independent rows. `powers` holds each arm's sums of its shares², ³ and ⁴."""
        second, third, fourth = powers[:, :, None]
        df = _satterthwaite(second, fourth, second)
        return cls(1 / second, units[:, None], second, third, df, None, None)

    def of_columns(self, columns: slice) -> Self:
        return replace(self, **{k: x[..., columns] for k, x in vars(self).items() if x is not None})

    @property
    def credibility(self) -> Floats:
        """Skewed weights leave a variance fewer degrees of freedom than it has effective rows."""
        return np.minimum((self.df + 1) / self.effective, 1.0)

    @property
    def shrinkage(self) -> Floats:
        """The residual variance over the true variance: 1 − 1/n for equal weights."""
        return np.maximum(1 - 2 * self.cubes / self.squares + self.squares, 1e-12)


def _merged(codes: Ints, unit: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """The pairs of a code and a unit that occur, with the sum of each one's values."""
    width = int(unit.max()) + 1
    position, pairs = pd.factorize(codes * width + unit)
    return pairs // width, pairs % width, np.bincount(position, values).astype(np.float64)


def _satterthwaite(total: Floats, total_of_squares: Floats, lost: Floats) -> Floats:
    """Degrees of freedom from the units' variances, less the share `lost` to fitting the mean."""
    return np.maximum(total**2 / total_of_squares * (1 - lost), 1.0)
