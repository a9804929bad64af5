"""How often each level of a category occurs. The counts of several partitions add up."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from balancekit.design.categories import Category
from balancekit.support.arrays import Ints
from balancekit.support.errors import BalanceError

_MOST_ROWS = 1_000_000  # of a stand-in


@dataclass(frozen=True, eq=False)
class LevelCounts:
    levels: Category
    """Without rows."""
    counts: Ints

    @classmethod
    def of(cls, category: Category) -> Self:
        return cls(replace(category, codes=np.empty(0, dtype=np.intp)), category.counts)

    def __add__(self, other: LevelCounts) -> Self:
        """The levels keep the order of either, if that has them all. Otherwise they are sorted."""
        mine, theirs = set(self.levels.levels), set(other.levels.levels)
        levels = self.levels if mine >= theirs else other.levels
        if not (mine >= theirs or theirs >= mine):
            if levels.ordered:
                raise BalanceError(
                    "Its partitions have different ordered levels. Give all one dtype."
                )
            values = dict.fromkeys(self.levels.values + other.levels.values)
            levels = replace(levels, values=Category.of(np.fromiter(values, object)).values)
        code, counts = (
            {level: k for k, level in enumerate(levels.levels)},
            np.zeros(len(levels.values), np.intp),
        )
        for own in (self, other):
            np.add.at(
                counts, np.array([code[level] for level in own.levels.levels], np.intp), own.counts
            )
        return type(self)(levels, counts)

    def sample(self) -> Category:
        """As `Category.sample`."""
        return replace(self.levels, codes=np.flatnonzero(self.counts))

    def stand_in(self) -> Category:
        """Rows with these counts; or for very many, with the same shares."""
        share = min(_MOST_ROWS / max(int(self.counts.sum()), 1), 1.0)
        repeats = np.ceil(self.counts * share).astype(np.intp)
        return replace(self.levels, codes=np.repeat(np.arange(len(repeats)), repeats))
