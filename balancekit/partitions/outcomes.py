"""An outcome and the clusters, on each partition of a weighted study; and their first sums."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from balancekit.contract.balancer import BlockSolution, Solution
from balancekit.data.basis import Scaling
from balancekit.data.block import Block
from balancekit.data.moments import Moments
from balancekit.design.callers import Caller
from balancekit.design.categories import Category
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.outcomes import outcome_in
from balancekit.design.suspects import value_warnings
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.partitions.balance import PartitionedFit
from balancekit.partitions.excerpts import draws, lowest, sample_size
from balancekit.partitions.graphs import Partition, Partitions
from balancekit.partitions.learning import learn_coding, learn_terms
from balancekit.partitions.rows import Piece, Selector
from balancekit.support.arrays import Floats, Ints, split_by_arm
from balancekit.support.blocks import added
from balancekit.support.coded import dense_part, extremes, wider


class Observed(NamedTuple):
    """One piece, with all that an effect needs of its rows."""

    block: Block
    keys: Ints
    solution: Solution
    shares: Floats
    """Of each row's own arm's weight. The rows of margins have 0."""
    y: Floats
    """NaN where it is missing."""
    event: str | None
    cluster: Category | None

    @property
    def is_published(self) -> bool:
        return bool(self.block.arm[0] < 0)

    def by_cell(self, values: Floats) -> pd.DataFrame:
        """The sums of the columns of `values`, for each cluster and arm."""
        assert self.cluster is not None
        sums = pd.DataFrame(values).groupby([self.cluster.codes, self.block.arm], sort=False).sum()
        codes, arms = (sums.index.get_level_values(level) for level in (0, 1))
        labels = np.array([*self.cluster.levels, ""], dtype=object)[codes]
        return sums.set_axis(pd.MultiIndex.from_arrays([labels, arms]))


def joined(first: pd.DataFrame | None, second: pd.DataFrame | None) -> pd.DataFrame | None:
    """Two tables of sums as one. Rows with the same label are added."""
    if first is None or second is None:
        return second if first is None else first
    return pd.concat([first, second]).groupby(level=list(range(first.index.nlevels))).sum()


@dataclass(frozen=True, eq=False)
class _Reader:
    solution: BlockSolution
    totals: Floats
    outcome: Expression
    learned: Learned
    cluster: str | None

    def __call__(self, piece: Piece) -> Observed:
        block, solution = piece.block, self.solution.weigh(piece.block)
        if piece.table is None:
            none = np.zeros(len(block.arm))
            return Observed(block, piece.keys, solution, none, none + np.nan, None, None)
        scope = Scope(_coded_by(self.learned, piece.table), self.learned)
        outcome, cluster = outcome_in(scope, self.outcome), None
        if self.cluster is not None:
            cluster = piece.table.labels(self.cluster).take(piece.table.rows)
        shares = solution.weights / self.totals[block.arm]
        return Observed(block, piece.keys, solution, shares, outcome.values, outcome.event, cluster)


def observe(
    fit: PartitionedFit, outcome: Expression, cluster: str | None, caller: Caller
) -> Partitions[Observed]:
    study, frame = fit.study, fit.study.frame
    scope = Scope.learning(Table.of(frame.source.frame), caller)
    scope.check_names(outcome)
    lent = caller.lending(scope.borrowed([outcome]))
    learned = Learned(scope.learned.coding, lent, scope.learned.constants)
    # A column of text is read as yes and no, by rules of its own.
    if outcome.column is None or frame.source.series(outcome.text).dtype.kind in "biufmM":
        learn_coding(frame, learned, [outcome])
    rows = partial(_rows_for, study.coder.selector, learned)
    learn_terms(frame, learned, [outcome], rows, study.read)
    further = frame.variables([outcome])
    if cluster is not None:
        further.add(str(frame.source.series(cluster).name))
    reader = _Reader(fit.solution, fit.totals.moments.totals, outcome, learned, cluster)
    return study.pieces(further).map(reader)


def _rows_for(selector: Selector, learned: Learned, partition: Partition) -> Table | None:
    table = selector.table(partition)
    return table and _coded_by(learned, table)


def _coded_by(learned: Learned, table: Table) -> Table:
    return Table.following(learned.coding, table.data.frame, "data", table.rows)


@dataclass(frozen=True, eq=False)
class Sums:
    """The first sums of an outcome."""

    moments: Moments
    """By arm, under the weights."""
    ends: Floats
    """By arm, the extremes among the rows that have weight."""
    events: Floats
    """By arm, its plain sum over those rows."""
    missing: int
    """The rows that have weight and no outcome."""
    with_columns: Floats
    """Over the rows that have an outcome: the sums of 1 and of it, times 1 and each column."""
    cells: pd.DataFrame | None
    """By cluster and arm: the share of the weight, and the number of rows."""
    event: tuple[bool, str] | None
    """For a yes/no outcome: whether an event occurs, and what it is called."""

    @classmethod
    def of(cls, scaling: Scaling, arms: int, rows: Observed) -> Self:
        known, by_arm = np.isfinite(rows.y), split_by_arm(rows.block.arm, rows.shares, arms)
        y = np.where(known, rows.y, 0.0)
        both = np.array([known, y])
        return cls(
            Moments.of(y[:, None], by_arm),
            np.array([extremes(y[own > 0, None]) for own in by_arm]),
            np.sign(by_arm) @ y,
            int(np.count_nonzero(rows.shares[~known])),
            np.column_stack([both.sum(axis=1), scaling.sums(rows.block.values, both)]),
            rows.by_cell(np.column_stack([rows.shares, np.ones(len(y))])) if rows.cluster else None,
            None if rows.event is None else (bool(y.any()), rows.event),
        )

    def __add__(self, other: Sums) -> Self:
        return type(self)(
            self.moments + other.moments,
            wider(self.ends, other.ends),
            self.events + other.events,
            self.missing + other.missing,
            self.with_columns + other.with_columns,
            joined(self.cells, other.cells),
            self.event and other.event and max(self.event, other.event, key=lambda own: own[0]),
        )


class Sample(NamedTuple):
    """A bounded random sample of each arm, in the rows' order, for the outcome models."""

    values: Floats
    """The ordinary columns, in the data's units."""
    arm: Ints
    sample_weight: Floats
    y: Floats
    cluster: NDArray[np.object_]
    keys: Ints
    draws: Floats

    @classmethod
    def of(cls, seed: int, rows: Observed) -> Sample:
        block, count = rows.block, len(rows.keys)
        drawn = np.zeros(count) if rows.is_published else draws(seed, rows.keys)
        values = dense_part(block.values)
        kept = np.flatnonzero(lowest(drawn, block.arm + 1, sample_size(values.shape[1])))
        cluster = np.full(len(kept), None)
        if rows.cluster is not None:
            cluster = np.array([*rows.cluster.levels, ""], dtype=object)[rows.cluster.codes[kept]]
        own = values[kept], block.arm[kept], block.sample_weight[kept], rows.y[kept]
        return cls(*own, cluster, rows.keys[kept], drawn[kept])

    def warning(self, name: str) -> str:
        """About values of the outcome that may have been misread from a file."""
        return " ".join(value_warnings({name: self.y}))

    def merged(self, other: Sample) -> Sample:
        both = Sample._make(map(np.concatenate, zip(self, other, strict=True)))
        kept = lowest(both.draws, both.arm + 1, sample_size(both.values.shape[1]))
        return Sample._make(own[kept] for own in both)


def survey(
    observed: Partitions[Observed], scaling: Scaling, arms: int, seed: int
) -> tuple[Sums, Partitions[Sample]]:
    """One pass. The sample stays on a worker."""
    kept = observed.kept(partial(_surveyed, scaling, arms, seed), _together)
    sums = kept.reduce(lambda both: both[0])
    assert sums is not None
    return sums, kept.map(lambda both: both[1])


def _surveyed(scaling: Scaling, arms: int, seed: int, rows: Observed) -> tuple[Sums | None, Sample]:
    return None if rows.is_published else Sums.of(scaling, arms, rows), Sample.of(seed, rows)


def _together(
    first: tuple[Sums | None, Sample], second: tuple[Sums | None, Sample]
) -> tuple[Sums | None, Sample]:
    return added(first[0], second[0]), first[1].merged(second[1])
