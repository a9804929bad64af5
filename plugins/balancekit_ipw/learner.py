"""What the search asks of a model: one fit, and then its predictions along one axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

import balancekit as bk
from balancekit.numerics import Floats, Ints

_BINS = 128

Path = Callable[[int], Floats]
"""From a position in `Learner.values` to logits for all of the problem's rows, classes by rows."""


@dataclass(frozen=True, eq=False)
class Task:
    """Weighted examples to learn from. A row of the problem may be among them twice."""

    rows: Ints
    labels: Ints
    weights: Floats
    """They average 1."""
    correction: bool
    """Whether it tells a weighted arm from its target, and not the arms from each other."""
    tick: Callable[[], object]
    """To be called during long work, for the progress bar."""


class Learner(Protocol):
    @property
    def parameter(self) -> str | None:
        """The name of what is searched, if anything is."""

    @property
    def values(self) -> Sequence[float]:
        """The parameter's values, in order. Of two that balance equally the earlier is taken."""

    def fit(self, task: Task) -> Path: ...


def grid(low: float, high: float, points: int = 61) -> list[float]:
    """Values in even ratios, or in even steps if `low` is not positive. Whole if both ends are."""
    values = np.geomspace(low, high, points) if low > 0 else np.linspace(low, high, points)
    whole = isinstance(low, int) and isinstance(high, int)
    return list(np.unique(values.round().astype(int) if whole else values).tolist())


def quantile_bins(column: Floats) -> NDArray[np.uint8]:
    """Codes in the order of the values. Trees need no more, and learn from them far sooner."""
    edges, counts = np.unique(column, return_counts=True)
    if len(edges) > _BINS:
        at = np.searchsorted(counts.cumsum(), np.arange(1, _BINS) * len(column) / _BINS)
        # A heavily tied value keeps a bin to itself.
        edges = edges[np.union1d(at, np.flatnonzero(counts[1:] > len(column) / 50))]
    return np.searchsorted(edges, column).astype(np.uint8)


def binned_columns(problem: bk.Problem) -> NDArray[np.uint8]:
    """Trees break ties by position, so the columns take an order and a sign from their contents."""
    X = problem.X
    probe = np.empty(len(X))
    probe[problem.order] = np.random.default_rng(0).normal(size=len(X))
    keys = probe @ X
    signs = np.where(keys < 0, -1.0, 1.0)
    return np.column_stack([quantile_bins(signs[j] * X[:, j]) for j in np.argsort(np.abs(keys))])
