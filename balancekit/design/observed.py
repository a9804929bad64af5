"""A term's argument on the fitted rows: all of its values, or a summary that merges."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from balancekit.design.operators import numbers, require_squarable
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.support.sketch import Sketch


@dataclass(frozen=True, eq=False)
class Summary:
    """What `Observed` has, for the rows of one or more partitions."""

    count: int
    mean: float
    squares: float
    sketch: Sketch

    @property
    def ends(self) -> tuple[float, float]:
        return float(self.sketch.values[0]), float(self.sketch.values[-1])

    def __add__(self, other: Summary) -> Self:
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.count * other.count / count
        mean = self.mean + gap * other.count / count
        return type(self)(count, mean, squares, self.sketch + other.sketch)


class Observed:
    """The values that are not missing. Each figure is computed on first use."""

    def __init__(self, x: Any) -> None:
        values = numbers(x)
        self._values: Floats = values[~np.isnan(values)]
        self.count = self._values.size
        if not np.isfinite(self._values).all():
            raise unusable()
        if self.count:
            require_squarable(self._values, "Its argument")

    @cached_property
    def mean(self) -> float:
        return float(self._values.mean())

    @cached_property
    def squares(self) -> float:
        """The sum of the squared deviations from the mean."""
        return float(np.square(self._values - self.mean).sum())

    @cached_property
    def ends(self) -> tuple[float, float]:
        return float(self._values.min()), float(self._values.max())

    @cached_property
    def sketch(self) -> Sketch:
        return Sketch.of(self._values)

    def summary(self) -> Summary | None:
        if not self.count:
            return None
        return Summary(self.count, self.mean, self.squares, self.sketch.thinned())


Seen = Observed | Summary


def unusable() -> BalanceError:
    return BalanceError("Its argument is infinite in some rows, or missing in all.")


def total(seen: Seen) -> float:
    return seen.mean * seen.count


def sd(seen: Seen) -> float:
    return float(np.sqrt(np.divide(seen.squares, seen.count - 1)))
