"""From a partition to its rows that take part, and to their design."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.block import Block
from balancekit.data.columns import Design
from balancekit.design.categories import Category, is_missing
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.factors import Factors
from balancekit.design.formula import Terms
from balancekit.design.missing import incomplete_rows
from balancekit.design.reading import INCOMPLETE
from balancekit.design.recipe import Recipe
from balancekit.design.sampling import read_sampling_weights
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.design.treatment import MOST_NUMERIC_ARMS, arm_codes
from balancekit.partitions.graphs import Partition
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.coded import some_columns
from balancekit.support.errors import BalanceError

ROWS_IN_A_PARTITION = 2**40
"""A row's key is its position, plus this times the number of its partition."""
_MOST_ARMS = 100


class Rows(NamedTuple):
    """Those of one partition that take part. There may be none."""

    number: int
    table: Table
    treatment: Category
    sample_weight: Floats
    """As the user gave them."""
    left_out: Counter[str]

    @property
    def keys(self) -> Ints:
        return self.number * ROWS_IN_A_PARTITION + self.table.rows


@dataclass(frozen=True, eq=False)
class Selector:
    """Leaves out the rows that `balance` leaves out of a frame in memory."""

    treatment: Expression | None
    sample_weight: str | None
    learned: Learned
    complete: Terms | None = None
    """With `missing="drop"`, the terms that a row must have."""

    def whole(self, partition: Partition) -> Table:
        return Table.following(self.learned.coding, partition.frame, "data")

    def __call__(self, partition: Partition) -> Rows:
        table, name = self.whole(partition), self.sample_weight
        treatment = self._labels(table)
        known = ~is_missing(treatment)
        weights = read_sampling_weights(table.data, name, known, may_be_zero=True)
        kept = known & (weights > 0)
        left_out = Counter({"missing treatment": int(len(known) - known.sum())})
        left_out["zero sampling weight"] = int(known.sum() - kept.sum())
        table = table if kept.all() else table.take(kept)
        if self.complete is not None and kept.any():
            scope = Scope(table, self.learned)
            factors = Factors.follow(self.complete, self.complete.factors, scope)
            table = table.take(~(incomplete := incomplete_rows(factors, "drop")))
            left_out[INCOMPLETE] = int(incomplete.sum())
        rows = slice(None) if len(table.rows) == len(kept) else table.rows
        return Rows(partition.number, table, treatment.take(rows), weights[rows], left_out)

    def rows(self, partition: Partition) -> Rows | None:
        """Those that take part, if any do."""
        return rows if len((rows := self(partition)).table.rows) else None

    def table(self, partition: Partition) -> Table | None:
        return rows.table if (rows := self.rows(partition)) else None

    def _labels(self, table: Table) -> Category:
        if (left := self.treatment) is None:
            return Category(np.zeros(len(table.rows), dtype=np.intp), ("sample",))
        value = (
            table.labels(left.text) if left.column else Scope(table, self.learned).evaluate(left)
        )
        labels = value if isinstance(value, Category) else Category.of(value)
        require_arms(labels, left.text)
        return labels


def require_arms(labels: Category, name: str) -> None:
    numeric = not labels.declared and not any(isinstance(own, str) for own in labels.values[:1])
    if len(labels.values) > (MOST_NUMERIC_ARMS if numeric else _MOST_ARMS):
        raise not_for_a_dose(name)


def not_for_a_dose(name: str) -> BalanceError:
    return BalanceError(
        f"The treatment {name!r} has too many values for arms, and a dose needs its rows in "
        f"memory. On a Dask frame, write I({name} > 0) or cut({name}, 3)."
    )


class Piece(NamedTuple):
    """One partition's rows as solvers see them, or those that stand for published figures."""

    block: Block
    design: Design
    """With its constant columns too."""
    table: Table | None
    """None for published figures."""
    keys: Ints


@dataclass(frozen=True, eq=False)
class Coder:
    """Gives any partition the columns that were learned from them all."""

    selector: Selector
    recipe: Recipe
    arms: Arms
    weight_unit: float
    varying: Bools | None = None
    target: Sequence[float] | None = None
    """By arm, the share of the target that a unit of sampling weight has."""

    def __call__(self, partition: Partition) -> Piece | None:
        if (rows := self.selector.rows(partition)) is None:
            return None
        design = self.recipe.apply(self.factors(rows))
        values = (
            design.matrix if self.varying is None else some_columns(design.matrix, self.varying)
        )
        arm, weights = self.arm(rows), rows.sample_weight / self.weight_unit
        target = None if self.target is None else weights * np.take(self.target, arm)
        return Piece(Block(values, arm, weights, target), design, rows.table, rows.keys)

    def factors(self, rows: Rows) -> Factors:
        return self.recipe.evaluate(rows.table)

    def arm(self, rows: Rows) -> Ints:
        return arm_codes(rows.treatment, self.arms, "data")
