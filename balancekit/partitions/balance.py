"""A partitioned study's weights, with their counts, balance table and warnings."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from balancekit.contract.balancer import BlockSolution
from balancekit.data.columns import Rows
from balancekit.data.moments import Moments
from balancekit.data.sample import Stratum, WeightedSample
from balancekit.diagnostics.tables import Comparison, Figures, table_of
from balancekit.fitting.procedure import Procedure
from balancekit.fitting.provenance import provenance
from balancekit.partitions.graphs import Partition, Partitions
from balancekit.partitions.rows import Coder, Piece
from balancekit.partitions.study import PartitionedStudy
from balancekit.support.arrays import Bools, Floats, Ints, split_by_arm
from balancekit.support.coded import dense_part, level_columns
from balancekit.support.errors import BalanceError, PluginError
from balancekit.support.sketch import Sketch


@dataclass(frozen=True, eq=False)
class Totals:
    """By arm, of the weights on the solver's scale."""

    moments: Moments
    kept: Ints
    """The number that are positive."""
    powers: Floats
    """The sums of their squares, cubes and fourth powers."""
    largest: Floats

    @classmethod
    def of(cls, solution: BlockSolution, arms: int, piece: Piece) -> Self:
        weights = split_by_arm(piece.block.arm, checked_weights(solution, piece), arms)
        squares = weights * weights
        higher = (np.einsum("ki,ki->k", own, squares) for own in (weights, squares))
        powers = np.array([squares.sum(axis=1), *higher])
        moments, kept = Moments.of(piece.design.matrix, weights), np.count_nonzero(weights, axis=1)
        return cls(moments, kept, powers, weights.max(axis=1))

    def __add__(self, other: Totals) -> Self:
        sums = self.moments + other.moments, self.kept + other.kept, self.powers + other.powers
        return type(self)(*sums, np.maximum(self.largest, other.largest))


def checked_weights(solution: BlockSolution, piece: Piece) -> Floats:
    weights = np.asarray(solution.weigh(piece.block).weights, dtype=np.float64)
    if weights.shape != piece.keys.shape or not (np.isfinite(weights) & (weights >= 0)).all():
        raise PluginError(
            "The method's BlockSolution must give each row of a block one finite weight that is "
            "not negative. This is a fault in that plugin, not in your data."
        )
    return weights


@dataclass(frozen=True, eq=False)
class PartitionedFit:
    study: PartitionedStudy
    procedure: Procedure
    solution: BlockSolution

    @cached_property
    def sample(self) -> WeightedSample:
        """Its description, without rows."""
        study, own = self.study.study, self.solution
        everyone = Stratum(
            None, Rows(study.rows), study, own.info, own.notes, own.concerns, own.parameters
        )
        return WeightedSample(
            study=study,
            weights=np.empty(0),
            population=study.population,
            strata=(everyone,),
            matched_sets=None,
            scores={},
            provenance=provenance(self.procedure, (), ()),
            refit=_no_refit,
        )

    @property
    def own(self) -> Partitions[Piece]:
        """The study's rows, without those of any margins."""
        return self.study.pieces().map(lambda piece: piece if piece.table else None)

    @cached_property
    def totals(self) -> Totals:
        return self.own.reduce(partial(Totals.of, self.solution, len(self.sample.arms)))

    @property
    def counts(self) -> pd.DataFrame:
        """As `display.balance.counts`."""
        totals, arms = self.totals, self.sample.arms
        columns = {
            "units": self.study.units,
            "kept": totals.kept,
            "ess_before": self.study.effective_sizes,
            "ess": totals.moments.effective_sizes,
            "largest_weight": totals.largest * self._factors,
        }
        return pd.DataFrame(columns, index=pd.Index(arms.labels, name=arms.name))

    @property
    def _factors(self) -> Floats:
        """Those that make each arm's positive weights average 1."""
        return np.asarray(self.totals.kept / self.totals.moments.totals)

    def weights(self) -> Any:
        """A Dask series with the frame's index and divisions."""
        study = self.study
        on_rows = partial(_on_frame, study.coder, self.solution, self._factors)
        needed = study.frame.data[study.frame.keys(study.read)]
        return needed.map_partitions(on_rows, meta=on_rows(study.frame.source.frame))

    def table(self, *, full: bool, ks: bool = True, mirrored: bool = False) -> pd.DataFrame:
        """Without `full`, only means and SMDs. Only the KS statistics need a further pass."""
        study, design = self.study, self.sample.study.design
        stages = {"_before": study.moments, "": self.totals.moments}
        figures = Figures(
            {stage: own.means for stage, own in stages.items()}, study.goal, study.sds
        )
        if full and not self.sample.arms.is_one_sample:
            variances = {stage: own.variances(design.continuous) for stage, own in stages.items()}
            figures = figures._replace(variances=variances, ks=self._ks if ks else None)
        return table_of(self.sample.arms, design, figures, mirrored)

    @cached_property
    def _ks(self) -> dict[Comparison, Floats]:
        study, arms, shaped = self.study, self.sample.arms, self.sample.study.design.continuous
        sketches = []
        if shaped.any():
            sketches = self.own.reduce(partial(_sketches, self.solution, len(arms), shaped))
        shares = [own.cumulative().reshape(2, len(arms), -1) for own in sketches]
        spans, found = np.ptp(study.ends, axis=0), {}
        for k, (stage, own) in enumerate(
            {"_before": study.moments, "": self.totals.moments}.items()
        ):
            for a, b in arms.pairs:
                # With two values, it is the difference in the share of either.
                gaps = np.abs(own.means[a] - own.means[b]) / np.where(spans > 0, spans, np.inf)
                gaps[shaped] = [np.abs(each[k, a] - each[k, b]).max() for each in shares]
                found[stage, (a, b)] = gaps
        return found


def _sketches(solution: BlockSolution, arms: int, shaped: Bools, piece: Piece) -> list[Sketch]:
    """For each continuous column, under each arm's weights before and then after."""
    stages = piece.block.sample_weight, checked_weights(solution, piece)
    weights, matrix = (
        np.vstack([split_by_arm(piece.block.arm, own, arms) for own in stages]),
        piece.design.matrix,
    )
    columns = np.flatnonzero(shaped[~level_columns(matrix)])
    return [Sketch.of(dense_part(matrix)[:, j], weights).thinned() for j in columns]


def _on_frame(
    coder: Coder, solution: BlockSolution, factors: Floats, frame: pd.DataFrame
) -> "pd.Series[float]":
    weights = np.zeros(len(frame))
    if len(frame) and (piece := coder(Partition(0, frame))) is not None:
        weights[piece.keys] = checked_weights(solution, piece) * factors[piece.block.arm]
    return pd.Series(weights, frame.index, name="weights")


def _no_refit(_: object) -> NoReturn:
    raise BalanceError("Weights on a Dask frame cannot be fitted again to resampled rows.")
