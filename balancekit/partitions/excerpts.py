"""A bounded excerpt of the rows, which stays on a worker.

It holds a random sample of each arm, and one row for each level, extreme and pattern of missing
values. So whatever does not depend on how often values occur can be read from it exactly.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancekit.design.categories import Category, Variable, is_missing
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import Terms
from balancekit.design.level_counts import LevelCounts
from balancekit.design.syntax import Expression
from balancekit.numerics.rows import one_of_each
from balancekit.partitions.graphs import Partition
from balancekit.partitions.rows import Rows, Selector, require_arms
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.blocks import added

SAMPLED_ROWS = 50_000
"""Of each arm, at most."""
_SAMPLED_VALUES, _FEWEST_SAMPLED = 2_000_000, 10_000  # a wide frame gets fewer


def sample_size(columns: int) -> int:
    return min(SAMPLED_ROWS, max(_SAMPLED_VALUES // max(columns, 1), _FEWEST_SAMPLED))


def draws(seed: int, keys: Ints) -> Floats:
    """A uniform number for each row of one partition. A task that runs again draws the same."""
    return np.random.default_rng([seed, int(keys[0])]).random(len(keys))


def lowest(draws: Floats, groups: Ints, size: int) -> Bools:
    """The rows with the `size` lowest draws of their group: a sample that merges with others."""
    chosen = np.ones(len(draws), dtype=bool)
    for group in np.flatnonzero(np.bincount(groups) > size):
        own = draws[rows := groups == group]
        chosen[rows] = own <= np.partition(own, size - 1)[size - 1]
    return chosen


class Census(NamedTuple):
    """Counts over all rows."""

    lengths: list[tuple[int, int]]
    """The number and the length of each partition."""
    left_out: Counter[str]
    treatment: LevelCounts
    weight: float
    """The sum of the sampling weights."""
    missing: Counter[Expression]


class Excerpt(NamedTuple):
    frame: pd.DataFrame
    """Rows that take part, in their order."""
    draws: Floats
    sampled: Bools
    """Whether a row is in the random sample."""

    @property
    def partition(self) -> Partition:
        return Partition(0, self.frame)


@dataclass(frozen=True, eq=False)
class Excerpter:
    selector: Selector
    terms: Terms
    learned: Learned
    published: Sequence[tuple[str, bool]]
    """The columns that have margins, and whether those are the shares of levels."""
    seed: int

    def __call__(self, partition: Partition) -> tuple[Census, Excerpt | None]:
        rows = self.selector(partition)
        excerpt, missing = None, Counter[Expression]()
        if len(rows.table.rows):
            factors = self.factors(rows)
            excerpt = self._thinned(rows, factors, draws(self.seed, rows.keys))
            missing = Counter(factors.counts)
        lengths, arms = [(partition.number, len(partition.frame))], LevelCounts.of(rows.treatment)
        return Census(lengths, rows.left_out, arms, rows.sample_weight.sum(), missing), excerpt

    def merge(
        self, first: tuple[Census, Excerpt | None], second: tuple[Census, Excerpt | None]
    ) -> tuple[Census, Excerpt | None]:
        (one, mine), (other, theirs) = first, second
        census = Census(one.lengths + other.lengths, *added(one[1:], other[1:]))
        if self.selector.treatment is not None:
            require_arms(census.treatment.levels, self.selector.treatment.text)
        if mine is None or theirs is None:
            return census, mine or theirs
        rows = self.selector(Partition(0, pd.concat([mine.frame, theirs.frame], ignore_index=True)))
        return census, self._thinned(rows, self.factors(rows), np.append(mine.draws, theirs.draws))

    def factors(self, rows: Rows) -> Factors:
        return Factors.follow(self.terms, self.terms.factors, Scope(rows.table, self.learned))

    def _thinned(self, rows: Rows, factors: Factors, draws: Floats) -> Excerpt:
        table = rows.table
        sampled = lowest(draws, rows.treatment.codes, sample_size(table.data.frame.shape[1]))
        kept, read = sampled.copy(), factors.scope.read
        variables = [own for factor, own in factors.values.items() if factor.column is None]
        variables += read.values()
        for name, has_levels in self.published:
            variables.append(
                table.labels(name).take(table.rows) if has_levels else table.column(name)
            )
        for variable in variables if not kept.all() else ():
            kept[list(_witnesses(variable))] = True
        for factor, missing in factors.missing.items():
            for name in factor.variables(read):
                kept[(is_missing(read[name]) != missing).argmax()] = True
        return Excerpt(table.data.frame.take(table.rows[kept]), draws[kept], sampled[kept])


def _witnesses(variable: Variable) -> Iterator[int]:
    """A row of each level; or of a number, rows with each extreme, a value between, and none."""
    if isinstance(variable, Category):
        yield from one_of_each(variable.used().codes + (variable.codes.min() < 0))
        return
    for column in variable.reshape(len(variable), -1).T:
        low, high = np.fmin.reduce(column), np.fmax.reduce(column)
        kinds = np.isnan(column), column == low, column == high, (low < column) & (column < high)
        yield from (int(rows.argmax()) for rows in kinds)
