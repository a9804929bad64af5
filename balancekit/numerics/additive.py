"""The features of the linear and the additive kernel: each column, and steps at its quantiles."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from balancekit.contract.block_problem import BlockProblem
from balancekit.data.basis import Basis, Regressors, Scaling
from balancekit.data.block import Block
from balancekit.numerics.coded_gram import CodedFeatures
from balancekit.support.arrays import Floats, Ints, row_blocks
from balancekit.support.coded import Coded, Matrix, dense_part, with_dense
from balancekit.support.memory import require_memory
from balancekit.support.sketch import Sketch

__all__ = ["FeatureMap", "additive_ridge"]

_STEPS = 16
# Very long or wide designs get fewer steps, to keep the features within these sizes.
_LEAST_STEPS, _MOST_FLOATS, _MOST_FEATURES = 2, 80_000_000, 1_200
# A column's steps have a total variance of 1 when the average arm has this many effective units.
# With fewer, most of a gap in shape is noise, and closing it costs more variance than it saves.
_UNITS_FOR_SHAPE, _MOST_SHAPE = 650, 4.0
# The ridge is the noise variance over the prior variance of one column's effect.
_RIDGE = 5.0
_GAP_LEFT = 0.02  # in a small arm it is lowered, to leave about this share of a gap in means


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """An intercept and a kernel's features, for any block of rows.

    Examples:
        >>> from balancekit.numerics.additive import FeatureMap
        >>> FeatureMap.of(problem, steps=False).on(problem.block.values).shape
        (500, 11)
    """

    _scaling: Scaling
    _source: Ints
    """Each step's column."""
    _steps: Floats
    """3 × steps: where each lies, the share of the weight above it, and its height."""
    _most: int

    @classmethod
    def of(cls, problem: BlockProblem, *, steps: bool) -> Self:
        """Learn where the steps lie.

        Args:
            problem: The problem.
            steps: Whether the kernel is additive, and not linear.
        """
        scaling, none = problem.scaling, np.empty((3, 0))
        if not steps:
            return cls(scaling, np.empty(0, dtype=np.intp), none, 0)
        shaped = [j for j, column in enumerate(problem.columns) if column.kind == "continuous"]
        ordinary = int(np.count_nonzero(~scaling.is_level))
        room = min(_MOST_FLOATS // problem.rows - ordinary, _MOST_FEATURES)
        most = int(np.clip(room // max(len(shaped), 1), _LEAST_STEPS, _STEPS))
        variance = min(problem.effective_sizes.mean() / _UNITS_FOR_SHAPE, _MOST_SHAPE)
        remote = problem.blocks.remote
        found = [
            _steps(sketch, most, variance)
            for columns in ([shaped] if remote else [[j] for j in shaped])
            for sketch in problem.blocks.reduce(partial(_sketches, scaling, columns, remote))
        ]
        source = np.repeat(shaped, [own.shape[1] for own in found]).astype(np.intp)
        return cls(scaling, source, np.hstack([none, *found]), most)

    @cached_property
    def basis(self) -> Basis:
        """That of the columns and the steps together."""
        scaling = self._scaling.extended(len(self._source))
        return scaling.scaled(np.ones(len(scaling.scale)))

    @property
    def variance(self) -> float:
        """The sum of the features' variances."""
        _, above, heights = self._steps
        return len(self._scaling.scale) + float(heights**2 @ (above * (1 - above)))

    @property
    def info(self) -> dict[str, int]:
        """For an additive kernel: the number of `features`, and the most `steps` of a column."""
        width = len(self._scaling.scale) + len(self._source)
        return {"features": width, "steps": self._most} if self._most else {}

    def on(self, values: Matrix) -> Regressors:
        """The intercept and the features. Sparse columns are not centred, and come last.

        Args:
            values: A block's.
        """
        return self.basis.on(self._with_steps(values) if len(self._source) else values)

    def coded(self, values: Matrix) -> CodedFeatures:
        """The features of a design with many levels, as a kernel for a `BoxQP` with a ridge.

        Args:
            values: A block's.
        """
        both, scaling = self._with_steps(values), self._scaling.extended(len(self._source))
        assert isinstance(both, Coded)
        at, dense = scaling.is_level, both.dense
        dense -= scaling.center[~at]
        dense /= scaling.scale[~at]
        levels = both.levels.multiply(1 / scaling.scale[at]).tocsr()
        return CodedFeatures(Coded(dense, levels, at), at * scaling.center / scaling.scale)

    def _with_steps(self, values: Matrix) -> Matrix:
        dense, scaling = dense_part(values), self._scaling
        both = self._allocated(len(dense), dense.shape[1], "F")
        both[:, : dense.shape[1]] = dense
        for step, j, (cut, above, height) in zip(
            both.T[dense.shape[1] :], self._source, self._steps.T, strict=True
        ):
            np.subtract(_column(scaling, values, j) > cut, above, out=step)
            step *= height
        return with_dense(values, both)

    def beside(self, X: Floats) -> Floats:
        """The standardised columns and then the steps, as a row-major array.

        Args:
            X: Such as `problem.X`.
        """
        (cuts, above, heights), features = self._steps, self._allocated(len(X), X.shape[1], "C")
        for rows in row_blocks(features):
            features[rows, : X.shape[1]] = X[rows]
            features[rows, X.shape[1] :] = ((X[rows][:, self._source] > cuts) - above) * heights
        return features

    def _allocated(self, rows: int, columns: int, order: Literal["C", "F"]) -> Floats:
        what = f"The additive kernel on {rows:,} rows and {columns:,} columns"
        width = columns + len(self._source)
        require_memory(2.2 * rows * width, what, 'Use kernel="linear", or fewer terms.')
        return np.empty((rows, width), order=order)


def additive_ridge(problem: BlockProblem) -> float:
    """The r for which MMD² + r·Σw² is proportional to the expected squared error of an effect.

    Args:
        problem: The problem.

    Examples:
        >>> from balancekit.numerics.additive import additive_ridge
        >>> additive_ridge(problem) <= 5
        True
    """
    return min(_RIDGE, _GAP_LEFT * float(problem.effective_sizes.min()))


def _column(scaling: Scaling, values: Matrix, j: int) -> Floats:
    """An ordinary column, standardised."""
    own = dense_part(values)[:, np.count_nonzero(~scaling.is_level[:j])]
    return np.asarray((own - scaling.center[j]) / scaling.scale[j])


def _sketches(scaling: Scaling, columns: list[int], thin: bool, block: Block) -> list[Sketch]:
    weights = None if (block.sample_weight == 1).all() else block.sample_weight[None]
    found = (Sketch.of(_column(scaling, block.values, j), weights) for j in columns)
    return [own.thinned() if thin else own for own in found]


def _steps(column: Sketch, count: int, variance: float) -> Floats:
    """3 × steps: where each lies, the share of the weight above it, and its height."""
    ordered, shares = column.values, column.cumulative()[0]
    last = np.flatnonzero(np.diff(ordered) > 1e-9)  # of each run of equal values but the highest
    if len(last) < 2:  # two values have no shape beyond their mean
        return np.empty((3, 0))
    below, wanted = shares[last], (np.arange(count) + 0.5) / count
    # Each quantile takes the nearest gap between values; of two as near, the one further out.
    wanted += np.where(wanted < 0.5, -1e-9, 1e-9)
    nearest = np.searchsorted((below[:-1] + below[1:]) / 2, wanted)
    taken, repeats = np.unique(nearest, return_counts=True)
    above, at = 1 - below[taken], last[taken]
    heights = np.sqrt(variance * repeats / (repeats @ (above * (1 - above))))
    return np.array([(ordered[at] + ordered[at + 1]) / 2, above, heights])
