"""A study whose rows are a Dask frame's, as the problem that a balancer is given."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from operator import attrgetter
from typing import Self

import numpy as np

from balancekit.contract.block_problem import (
    LEAST_VARIANCE,
    WELL_CONDITIONED,
    BlockProblem,
)
from balancekit.data.basis import Basis, Scaling
from balancekit.data.block import Block
from balancekit.data.columns import Column, varies
from balancekit.data.moments import Moments
from balancekit.data.standardised import NO_ARM
from balancekit.data.study import Study, standardising_sds
from balancekit.partitions.excerpts import Census, Excerpt, sample_size
from balancekit.partitions.graphs import Partition, Partitions
from balancekit.partitions.learning import Frame
from balancekit.partitions.rows import Coder, Piece
from balancekit.support.arrays import PILOT_ROWS_PER_COLUMN, Bools, Floats, Ints
from balancekit.support.blocks import Blocks
from balancekit.support.coded import (
    dense_part,
    extremes,
    level_columns,
    some_columns,
    stacked,
    wider,
)
from balancekit.support.errors import BalanceError
from balancekit.support.linalg import significant_axes
from balancekit.support.memory import require_square
from balancekit.support.progress import Show


@dataclass(frozen=True, eq=False)
class PartitionedStudy(BlockProblem):
    _study: Study
    """Its description, without rows."""
    frame: Frame
    read: set[str]
    """The columns that the design needs."""
    coder: Coder
    census: Census
    excerpt: Partitions[Excerpt]
    units: Ints
    """The number of rows in each arm."""
    moments: Moments
    """Of all columns, by arm, under the sampling weights."""
    ends: Floats
    """The extremes of all columns."""
    varying: Bools
    _show_progress: Show = False

    @classmethod
    def of(
        cls,
        study: Study,
        frame: Frame,
        read: set[str],
        coder: Coder,
        census: Census,
        excerpt: Partitions[Excerpt],
        units: Ints,
        moments: Moments,
        ends: Floats,
    ) -> Self:
        outside, focal = study.design.outside, study.population.focal
        varying = varies(*(wider(ends, extremes(outside.matrix)) if outside else ends))
        if not varying.any():
            raise BalanceError(f"No covariate of {study.formula!r} varies: nothing to balance.")
        arms = np.arange(len(units))
        members = (arms >= 0 if focal is None else arms == focal) & (outside is None)
        shares = members / (moments.totals @ members or 1.0)
        coder = replace(coder, varying=varying, target=shares.tolist())
        return cls(study, frame, read, coder, census, excerpt, units, moments, ends, varying)

    def showing(self, progress: Show) -> Self:
        return replace(self, _show_progress=progress)

    @property
    def study(self) -> Study:
        return self._study

    def pieces(self, further: set[str] | None = None) -> Partitions[Piece]:
        """The study's rows, which may need `further` columns, and then those of any margins."""
        own = self.frame.read(self.read | further) if further else self._partitions
        return self._with_published(own.map(self.coder))

    @cached_property
    def _partitions(self) -> Partitions[Partition]:
        return self.frame.read(self.read)

    def _with_published(self, pieces: Partitions[Piece]) -> Partitions[Piece]:
        return pieces if self.published is None else pieces.beside(self.published)

    @cached_property
    def published(self) -> Piece | None:
        """The rows that stand for the margins."""
        design, outside = self._study.design.outside, self._study.population.outside
        if design is None or outside is None:
            return None
        arm = np.full(len(outside.rows), NO_ARM)
        # Below no rows of the study, they take its form, dense or sparse.
        values = some_columns(stacked(self._study.design.matrix, design.matrix), self.varying)
        block = Block(values, arm, outside.sample_weight, self._study.target)
        return Piece(block, design, None, outside.rows - len(arm))

    @cached_property
    def whole(self) -> Moments:
        """The moments of each arm, and then of any margins' rows."""
        if (outside := self.published) is None:
            return self.moments
        own = Moments.of(outside.design.matrix, outside.block.sample_weight[None])
        return self.moments.beside(own)

    @cached_property
    def sds(self) -> Floats:
        """As `Study.sds`."""
        return standardising_sds(self.whole, self._study.design, len(self.units), self.focal)

    @cached_property
    def goal(self) -> Floats:
        """The target's mean of every column."""
        members = self.whole[[-1]] if self.published else self.moments
        return np.asarray(
            members.pooled().means[0] if self.focal is None else members.means[self.focal]
        )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(compress(self._study.design.columns, self.varying))

    @cached_property
    def scaling(self) -> Scaling:
        is_level = level_columns(self._study.design.matrix)[self.varying]
        return Scaling.of(self.whole, self.varying, is_level)

    @property
    def smd_scale(self) -> Floats:
        return np.asarray(self.sds[self.varying] / self.scaling.scale)

    @property
    def rows(self) -> int:
        return int(self.units.sum()) + (len(self.published.keys) if self.published else 0)

    @property
    def arm_sizes(self) -> Floats:
        return self.moments.totals

    @property
    def effective_sizes(self) -> Floats:
        return self.moments.effective_sizes

    @property
    def blocks(self) -> Blocks[Block]:
        return self.pieces().map(attrgetter("block"))

    @cached_property
    def pilot(self) -> Blocks[Block] | None:
        size = sample_size(len(self.read))
        if self.units.max() <= size or size < PILOT_ROWS_PER_COLUMN * len(self.columns):
            return None
        pieces = self.excerpt.kept(partial(_sampled, self.coder, self.arm_sizes))
        return self._with_published(pieces).map(attrgetter("block"))

    def arm_means(self, basis: Basis) -> Floats:
        return np.array([basis.of_means(own[self.varying]) for own in self.moments.means])

    def target_means(self, basis: Basis) -> Floats:
        return basis.of_means(self.goal[self.varying])

    def _decorrelation(self) -> Floats:
        # The excerpt gives good enough conditioning, if it has full rank.
        ordinary = self.scaling.ordinary()
        require_square(len(ordinary.scale))
        excerpt = self.excerpt.map(attrgetter("partition")).map(self.coder).map(attrgetter("block"))
        for blocks, cutoff in ((excerpt, WELL_CONDITIONED), (self.blocks, LEAST_VARIANCE)):
            gram = blocks.reduce(partial(_gram, ordinary))
            means = gram[0, 1:] / gram[0, 0]
            covariance = gram[1:, 1:] / gram[0, 0] - np.outer(means, means)
            values, axes = significant_axes(covariance, cutoff, cutoff * 1e-3)
            if len(values) == len(axes):
                break
        return np.asarray(axes / np.sqrt(values))


def _gram(ordinary: Scaling, block: Block) -> Floats:
    design = np.insert(ordinary.apply(dense_part(block.values)), 0, 1.0, axis=1)
    return design.T @ design


def _sampled(coder: Coder, sizes: Floats, excerpt: Excerpt) -> Piece:
    piece = coder(excerpt.partition)
    assert piece is not None
    block = piece.block.standing_for(np.flatnonzero(excerpt.sampled), sizes)
    return piece._replace(block=block, table=None)
