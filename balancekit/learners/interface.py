"""The interface of a learner: one fit, and then its predictions along one parameter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from balancekit.contract.balancer import NewRows
from balancekit.support.arrays import Floats, Ints

Model = Callable[[NewRows], Floats]
"""A fitted model: from any rows to their logits, classes by rows. It can be pickled."""


class Prediction(NamedTuple):
    """A learner's result at one value of its parameter.

    Examples:
        >>> from balancekit.learners import Logistic, Task
        >>> task = Task(np.arange(500), problem.arm, problem.sample_weight)
        >>> logits, model = Logistic(problem).fit(task)(0)
        >>> np.allclose(model(bk.NewRows(problem.X, problem.arm, problem.sample_weight)), logits)
        True
    """

    logits: Floats
    """Classes by rows, for all of the problem's rows."""
    model: Model
    """The fitted model. On the problem's own rows it gives `logits`."""


ModelPath = Callable[[int], Prediction]
"""From a position in `Learner.values` to the prediction there."""


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A `Model` whose logits are linear in the columns of `Problem.X`.

    Examples:
        >>> from balancekit.learners import LinearModel
        >>> model = LinearModel(np.array([[0.0, 0.0], [1.0, 2.0]]))
        >>> model(bk.NewRows(np.array([[3.0]]), np.array([0]), np.ones(1))).tolist()
        [[0.0], [7.0]]
    """

    coefficients: Floats
    """A row for each class: its intercept, and a slope for each column."""
    scale: ClassVar[str] = "log odds"
    """What the difference of two classes' linear predictors is."""

    def __call__(self, rows: NewRows) -> Floats:
        return self.coefficients[:, :1] + self.coefficients[:, 1:] @ rows.X.T


@dataclass(frozen=True, eq=False)
class Task:
    """Weighted examples to learn from. A row of the problem may be among them twice.

    Examples:
        >>> from balancekit.learners import Task
        >>> rows = problem.order
        >>> task = Task(rows, problem.arm[rows], problem.sample_weight[rows])
    """

    rows: Ints
    """Each example's position in the problem."""
    labels: Ints
    """Each example's class, from 0 up."""
    weights: Floats
    """They average 1."""
    correction: bool = False
    """Whether the classes are a weighted arm and its target, rather than the arms."""
    tick: Callable[[], object] = lambda: None
    """To be called during long work, for the progress bar."""


class Learner(Protocol):
    """The protocol for a classifier with at most one parameter to search.

    Examples:
        >>> from balancekit.learners import ElasticNet, Learner, Task
        >>> def predictions(learner: Learner, task: Task):
        ...     path = learner.fit(task)
        ...     return [path(position) for position in range(len(learner.values))]
        >>> task = Task(np.arange(500), problem.arm, problem.sample_weight)
        >>> len(predictions(ElasticNet(problem, 0.0, [1.0, 0.1]), task))
        2
    """

    @property
    def parameter(self) -> str | None:
        """The name of what is searched, if anything is."""

    @property
    def values(self) -> Sequence[float]:
        """The parameter's values, in order. Of two that balance equally the earlier is taken."""

    def fit(self, task: Task) -> ModelPath:
        """A function from a position in `values` to the prediction there.

        Args:
            task: The examples to learn from.
        """


def grid(low: float, high: float, points: int = 61) -> list[float]:
    """Values to search, evenly spaced on a log scale, or on a linear one if `low` is not positive.

    Args:
        low: The first value. If both ends are integers, so are the values, without repeats.
        high: The last value.
        points: The most values.

    Examples:
        >>> from balancekit.learners import grid
        >>> grid(1, 100, points=5)
        [1, 3, 10, 32, 100]
    """
    values = np.geomspace(low, high, points) if low > 0 else np.linspace(low, high, points)
    whole = isinstance(low, int) and isinstance(high, int)
    return list(np.unique(values.round().astype(int) if whole else values).tolist())
