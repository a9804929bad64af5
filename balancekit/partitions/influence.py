"""Sums of the rows' influence on the arms' means, from which their covariance and skew follow."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from balancekit.data.sample import WeightedSample
from balancekit.effects.clusters import sandwich
from balancekit.effects.estimates import Estimates, Influence, SummedInfluence
from balancekit.effects.sizes import Sizes
from balancekit.effects.variances.interface import inflation
from balancekit.partitions.outcomes import Observed, joined
from balancekit.support.arrays import Floats, Ints, row_blocks
from balancekit.support.blocks import added


@dataclass(frozen=True, eq=False)
class Parts:
    """Of terms by row, in which each row's influence is linear. They add up over partitions.

    So the influence may depend on totals of the same pass.
    """

    second: Floats | None = None
    """By arm: the sums of the products of two terms."""
    third: Floats | None = None
    cells: pd.DataFrame | None = None
    """In place of those: the terms' sums by cluster and arm."""
    published: Floats | None = None
    """The terms themselves, of the rows that stand for margins."""

    @classmethod
    def of(cls, rows: Observed, terms: Floats, arms: int) -> Self:
        """`terms` is rows by terms."""
        if rows.is_published:
            return cls(published=terms)
        if rows.cluster is not None:
            return cls(cells=rows.by_cell(terms))
        width = terms.shape[1]
        second, third = np.zeros((arms, width, width)), np.zeros((arms, width, width, width))
        for span in row_blocks(terms):
            for arm in range(arms):
                own = np.ascontiguousarray(terms[span][rows.block.arm[span] == arm].T)
                second[arm] += own @ own.T
                third[arm] += [(own * term) @ own.T for term in own]
        return cls(second, third)

    def __add__(self, other: Parts) -> Self:
        second, third = added((self.second, self.third), (other.second, other.third))
        cells, published = joined(self.cells, other.cells), added(self.published, other.published)
        return type(self)(second, third, cells, published)


@dataclass(frozen=True, eq=False)
class Units:
    """The independent units behind a variance."""

    sample: WeightedSample
    """With clusters, it has a row for each cluster and arm, with their weight. Otherwise none."""
    cluster: Ints | None
    cells: "pd.Index[str] | None"
    sizes: Sizes

    @classmethod
    def of(cls, sample: WeightedSample, by_row: Sizes, cells: pd.DataFrame | None) -> Self:
        if cells is None:
            return cls(sample, None, None, by_row)
        cluster = pd.factorize(cells.index.get_level_values(0))[0]
        arms = replace(sample.arms, codes=cells.index.get_level_values(1).to_numpy(np.intp))
        sample = replace(
            sample, study=replace(sample.study, arms=arms), weights=cells[0].to_numpy()
        )
        sizes = replace(Sizes.of(sample, cluster, None, 1), effective=by_row.effective)
        return cls(sample, cluster, cells.index, sizes)

    def estimates(
        self, values: Floats, parts: Parts, maps: Floats, unit: float, method: str, fitted: int
    ) -> Estimates:
        """With the allowances for a small sample.

        `maps` takes the terms to the influence on each arm's mean, in `unit`s: one for the rows of
        each arm, and last one for the margins'. `fitted` is the number of coefficients.
        """
        population, arms = self.sample.population, len(values)
        outside = np.zeros((0, arms))
        if parts.published is not None and not population.is_exact:
            outside = parts.published @ maps[-1]
        size = (population.margins and population.margins.n) or len(outside)
        influence: Influence | SummedInfluence
        if parts.cells is not None:
            arm = self.sample.arms.codes
            own = np.einsum("it,itk->ik", parts.cells.reindex(self.cells).to_numpy(), maps[arm])
            covariance = sandwich(self.sample, own, outside, self.cluster)
            influence = Influence(unit * own[..., None], arm, unit * outside[..., None], size)
        else:
            by_arm = maps[:-1]
            assert parts.second is not None
            assert parts.third is not None
            second = np.einsum("ast,asj,atk->ajk", parts.second, by_arm, by_arm)
            third = np.einsum("arst,ari,asj,atk->aijk", parts.third, *[by_arm] * 3, optimize=True)
            second = np.insert(second, 0, outside.T @ outside, axis=0)
            third = np.insert(third, 0, np.einsum("ri,rj,rk->ijk", *[outside] * 3), axis=0)
            covariance, influence = second.sum(axis=0), SummedInfluence(second, third, unit, size)
        return Estimates(
            values[:, None],
            (unit**2 * covariance).reshape(arms, 1, arms, 1),
            method,
            self.sizes,
            inflation(self.sizes, population.focal, fitted / self.sizes.effective),
            small_sample=True,
            clustered=self.cluster is not None,
            influence=influence,
        )
