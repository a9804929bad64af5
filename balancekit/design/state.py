"""What a term learns from the fitted rows, kept so that other rows are coded in the same way."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from balancekit.design.categories import Category
from balancekit.design.level_counts import LevelCounts
from balancekit.design.observed import Observed, Seen, unusable
from balancekit.support.arrays import Bools
from balancekit.support.errors import BalanceError


class TermState:
    """One term's means, knots and levels, in the order in which computing the term needs them.

    Without `learned` it records them. With `learned` it replays them.
    """

    def __init__(self, learned: Sequence[Any] | None = None) -> None:
        self.learned: list[Any] = list(learned or ())
        self._replay: Iterator[Any] | None = None if learned is None else iter(learned)
        self.set_to_na: list[Bools] = []
        """Rows that the term itself set to NA."""
        self.row_by_row = False
        """Whether a function of the caller's is yet to be checked for looking across rows."""

    def keep[Fact](self, learn: Callable[[], Fact]) -> Fact:
        """What `learn` gives on the fitted rows."""
        if self._replay is not None:
            recalled: Fact = next(self._replay)
            return recalled
        self.learned.append(fact := learn())
        return fact

    def statistic[Fact](self, x: Any, of: Callable[[Seen], Fact]) -> Fact:
        """A function of the values that `x` has on the fitted rows, ignoring missing ones."""

        def learn() -> Fact:
            if not (seen := Observed(x)).count:
                raise unusable()
            return of(seen)

        return self.keep(learn)

    def of_levels[Fact](self, category: Category, of: Callable[[LevelCounts], Fact]) -> Fact:
        """A function of how often each level occurs on the fitted rows."""
        return self.keep(lambda: of(LevelCounts.of(category)))

    def with_fitted_levels(self, value: Any) -> Any:
        """A category, recoded with the fitted rows' levels first. Other values are unchanged."""
        fitted = (
            self.of_levels(value, LevelCounts.sample)
            if isinstance(value, Category)
            else self.keep(lambda: None)
        )
        if self._replay is None:
            return value
        if fitted is None and isinstance(value, Category):
            raise BalanceError("It gave numbers on the fitted rows, and gives labels on these.")
        if fitted is None:
            return value
        return fitted.adopt(value if isinstance(value, Category) else Category.of(value))
