"""What a term learns from the fitted rows, kept so that other rows are coded in the same way."""

from collections.abc import Callable, Sequence
from typing import Any

from balancekit.design.categories import Category
from balancekit.design.level_counts import LevelCounts
from balancekit.design.observed import Observed, Seen, Summary, unusable
from balancekit.support.arrays import Bools
from balancekit.support.errors import BalanceError


class TermState:
    """One term's means, knots and levels, in the order in which computing the term needs them.

    Without `learned` it records them. With `learned` it replays them.
    """

    def __init__(self, learned: Sequence[Any] | None = None) -> None:
        self.learned: list[Any] = list(learned or ())
        self._replays, self._recalled = learned is not None, 0
        self.set_to_na: list[Bools] = []
        """Rows that the term itself set to NA."""
        self.row_by_row = False
        """Whether a function of the caller's is yet to be checked for looking across rows."""

    def keep[Fact](self, learn: Callable[[], Fact]) -> Fact:
        """What `learn` gives on the fitted rows."""
        if self._recalled == len(self.learned):
            self.learned.append(learn())
        fact: Fact = self.learned[self._recalled]
        self._recalled += 1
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
        if not self._replays:
            return value
        if fitted is None and isinstance(value, Category):
            raise BalanceError("It gave numbers on the fitted rows, and gives labels on these.")
        if fitted is None:
            return value
        return fitted.adopt(value if isinstance(value, Category) else Category.of(value))


class Unlearned(BaseException):
    """Stops a term at the first figure that it needs from all partitions. It is not an error."""

    def __init__(self, summary: Summary | LevelCounts | None, of: Callable[[Any], Any]) -> None:
        self.summary, self.of = summary, of


class PartitionState(TermState):
    """Replays what is known so far, and raises `Unlearned` with these rows' part of the next."""

    def __init__(self, learned: Sequence[Any]) -> None:
        super().__init__(learned)
        self.row_by_row = True

    def statistic[Fact](self, x: Any, of: Callable[[Seen], Fact]) -> Fact:
        return self.keep(lambda: _stop(Observed(x).summary(), of))

    def of_levels[Fact](self, category: Category, of: Callable[[LevelCounts], Fact]) -> Fact:
        return self.keep(lambda: _stop(LevelCounts.of(category), of))


def _stop[Fact](summary: Summary | LevelCounts | None, of: Callable[[Any], Fact]) -> Fact:
    raise Unlearned(summary, of)
