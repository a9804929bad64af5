"""Weights `base * link(design @ coefficients)` whose column totals meet a goal.

The coefficients minimise a convex dual, in which a tolerance on a total is an L1 penalty.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Literal, NamedTuple, Self

import numpy as np

from balancekit.data.basis import Regressors
from balancekit.numerics.newton import Minimum, minimise_together
from balancekit.numerics.products import Square, plus_diagonal, weighted_gram
from balancekit.support.arrays import Floats, pilot_stride, row_blocks
from balancekit.support.blocks import Blocks, OneBlock, added

__all__ = [
    "ACCEPTED",
    "UNBOUNDED",
    "Link",
    "Tilt",
    "TiltDual",
    "TiltRows",
    "apply_link",
    "solve_tilts",
]

Link = Literal["exponential", "linear"]
"""How weights follow from a linear index."""

ACCEPTED = 1e-8
"""The largest distance from the goal, in SDs, that still counts as balance."""


UNBOUNDED = (0.0, np.inf)
"""The least and the greatest factor of a base weight, where any will do."""

_LAST_STEP = 1e-6  # after a smaller one, Newton's method has almost surely converged
_MOST_COPIED = 1_000_000  # values


def apply_link(link: Link, index: Floats, bounds: tuple[float, float] = UNBOUNDED) -> Floats:
    """The factors by which a linear index multiplies the base weights.

    Args:
        link: `"exponential"`, or `"linear"`, which is cut off at 0.
        index: The design times the coefficients.
        bounds: The least and the greatest factor.

    Examples:
        >>> from balancekit.numerics.tilting import apply_link
        >>> apply_link("linear", np.array([-1.0, 2.0])).tolist()
        [0.0, 2.0]
    """
    # The cap is far above any solution, and keeps a wild trial step finite.
    factors = np.exp(np.minimum(index, 200.0)) if link == "exponential" else np.maximum(index, 0.0)
    return factors if bounds == UNBOUNDED else factors.clip(*bounds)


class TiltRows(NamedTuple):
    """The rows that one tilt weights, in one block.

    Attributes:
        design: Its first column is the intercept.
        base: Over all blocks it sums to 1, or less. A row with 0 takes no part.
        signs: For each row, 1 or -1, by which its design is multiplied. By default all are 1.

    Examples:
        >>> from balancekit.numerics.tilting import TiltRows
        >>> len(TiltRows(np.ones((3, 1)), np.array([0.5, 0.0, 0.5])).compact().base)
        2
    """

    design: Regressors
    base: Floats
    signs: Floats | None = None

    def compact(self) -> TiltRows:
        """Without the rows that take no part, unless copying the others would cost more."""
        taking_part, (rows, width) = self.base != 0, self.design.shape
        count = np.count_nonzero(taking_part)
        if count == rows or (4 * count > rows and rows * width > _MOST_COPIED):
            return self
        kept = np.flatnonzero(taking_part)
        signs = None if self.signs is None else self.signs[kept]
        return TiltRows(self.design[kept], self.base[kept], signs)


@dataclass(frozen=True, eq=False)
class Tilt:
    """The weights nearest to base weights whose column totals lie within a tolerance of a goal.

    Examples:
        >>> from balancekit.numerics.tilting import Tilt
        >>> design, base = np.array([[1.0, 0.0], [1.0, 1.0]]), np.array([0.5, 0.5])
        >>> tilt = Tilt("exponential", np.array([1, 0.75]), np.zeros(2))
        >>> found = tilt.solve(design, base, lambda: None)
        >>> (base * np.exp(design @ found.point.coefficients)).round(3).tolist()
        [0.25, 0.75]
    """

    link: Link
    """`"exponential"` for the least entropy distance, and `"linear"` for the least squares."""
    goal: Floats
    """The wanted total of each column."""
    tolerance: Floats
    """How far each total may lie from its goal."""
    most_mass: float = 1.0
    """A bound on the sum of any weights that meet the goal."""
    bounds: tuple[float, float] = UNBOUNDED
    """The least and the greatest factor by which a base weight may be multiplied."""
    ridge: float = 0.0
    """Above 0, a total other than the first may miss its goal, at a cost of gap²/(2·ridge)."""

    def solve(self, design: Floats, base: Floats, tick: Callable[[], object]) -> Minimum[TiltDual]:
        """`solve_tilts`, for one array. The goal is met if the result's `violation` is `ACCEPTED`.

        Args:
            design: As in `TiltRows`.
            base: As in `TiltRows`.
            tick: Called after each step, for a progress bar.
        """
        pilot = None
        if (stride := pilot_stride(len(design), len(self.goal))) > 1:
            thinned = base[::stride]
            pilot = OneBlock([TiltRows(design[::stride].copy(), thinned / thinned.sum())])
        return solve_tilts([self], OneBlock([TiltRows(design, base)]), pilot, tick)[0]


def solve_tilts(
    tilts: Sequence[Tilt],
    rows: Blocks[Sequence[TiltRows]],
    pilot: Blocks[Sequence[TiltRows]] | None,
    tick: Callable[[], object],
    starts: Sequence[Floats] | None = None,
) -> list[Minimum[TiltDual]]:
    """Several tilts, such as the arms', in the same passes. Each `point` has the `coefficients`.

    Args:
        tilts: They have the same link and columns.
        rows: In each block, those of each tilt.
        pilot: A subsample to find a start on, if the rows are many.
        tick: Called after each pass, for a progress bar.
        starts: Coefficients to start from. By default those that leave the base weights.

    Examples:
        >>> from balancekit.numerics.tilting import Tilt, TiltRows, solve_tilts
        >>> basis = problem.regression
        >>> def controls(block):
        ...     return [TiltRows(basis.on(block.values), (block.arm == 0) / 218)]
        >>> tilt = Tilt("exponential", problem.target_means(basis), np.zeros(basis.width))
        >>> [found] = solve_tilts([tilt], problem.blocks.map(controls), None, lambda: None)
        >>> found.violation < 1e-8
        True
    """
    cold = np.eye(1, len(tilts[0].goal))[0] * (tilts[0].link == "linear")
    at, penalties = _Passes(tilts, rows), [tilt.tolerance for tilt in tilts]
    begin, hessians = dict(enumerate(starts or [cold] * len(tilts))), [None] * len(tilts)
    if pilot is None:
        return minimise_together(at, at(begin), penalties, tick)
    first = (on_pilot := _Passes(tilts, pilot))(begin)
    rough = minimise_together(on_pilot, first, penalties, tick, precision=1e-3, most_steps=15)
    # A subsample can miss rare levels and outliers, and the other start is then better.
    warm = {k: own.point.coefficients for k, own in enumerate(rough) if own.violation <= 1e-2}
    points = at(begin | warm)
    for k in warm:
        if points[k].value >= first[k].value + 0.01:
            [points[k]] = at({k: begin[k]})
        elif not rows.remote:  # there, a pass costs more than an exact Hessian does
            hessians[k] = rough[k].point.hessian()
    return minimise_together(at, points, penalties, tick, hessians=hessians)


@dataclass(frozen=True)
class _Sums:
    value: float
    totals: Floats
    """The weighted sum of each column."""
    highest: float
    """The largest index, or 0."""
    reach: float
    """Under bounds, the most that any weights within them make of the index."""
    hessian: Square | None

    def __add__(self, other: _Sums) -> Self:
        summed = {name: added(own, vars(other)[name]) for name, own in vars(self).items()}
        return replace(type(self)(**summed), highest=max(self.highest, other.highest))


class _Passes:
    """Evaluates some of the tilts, by position, in one pass over the rows."""

    def __init__(self, tilts: Sequence[Tilt], rows: Blocks[Sequence[TiltRows]]) -> None:
        self._tilts, self._rows, self._last = tilts, rows, dict[int, Floats]()

    def __call__(self, asked: Mapping[int, Floats]) -> list[TiltDual]:
        # On a cluster, a Hessian costs less than the further pass that it might need.
        steps = (np.abs(own - self._last.get(k, np.inf)).max() for k, own in asked.items())
        curved, self._last = self._rows.remote and max(steps) > _LAST_STEP, dict(asked)
        sums = self._rows.reduce(partial(_sums_of_each, self._tilts, asked, curved))
        return [
            TiltDual(self._tilts[k], asked[k], own, partial(self._curved, k, asked[k]))
            for k, own in zip(asked, sums, strict=True)
        ]

    def _curved(self, k: int, coefficients: Floats) -> _Sums:
        return self._rows.reduce(partial(_sums_of_each, self._tilts, {k: coefficients}, True))[0]


def _sums_of_each(
    tilts: Sequence[Tilt], asked: Mapping[int, Floats], curved: bool, rows: Sequence[TiltRows]
) -> list[_Sums]:
    """Each takes a few rows in turn, so that tilts that share a design find them in the cache."""
    runs = [_summing(tilts[k], coefficients, curved, rows[k]) for k, coefficients in asked.items()]
    found: dict[int, _Sums] = {}
    for steps in zip_longest(*runs):
        found |= {k: sums for k, sums in enumerate(steps) if sums is not None}
    return [found[k] for k in range(len(runs))]


def _summing(
    tilt: Tilt, coefficients: Floats, curved: bool, rows: TiltRows
) -> Iterator[_Sums | None]:
    """It pauses after every few rows, and ends with the sums. With `curved`, the Hessian too."""
    value, highest, reach, totals = 0.0, 0.0, 0.0, np.zeros(len(coefficients))
    (low, high), curvature = tilt.bounds, np.empty(len(rows.base) * curved)
    for span in row_blocks(rows.design):
        design, base = rows.design[span], rows.base[span]
        index = design @ coefficients
        if rows.signs is not None:
            index *= rows.signs[span]
        index *= base > 0
        factors = apply_link(tilt.link, index, tilt.bounds)
        weights = factors * base
        totals += (weights if rows.signs is None else weights * rows.signs[span]) @ design
        if tilt.link == "linear":
            value += float(weights @ index - weights @ factors / 2)
        elif tilt.bounds == UNBOUNDED:
            value += float(weights.sum())
        else:
            value += float(weights @ (1 + index - np.log(np.maximum(factors, 1e-300))))
        highest = max(highest, index.max())
        if tilt.bounds != UNBOUNDED:
            most = np.minimum(min(high, 1e300) * base, tilt.most_mass)
            reach += float(np.where(index > 0, most, low * base) @ index)
        if curved:
            free = (low < factors) & (factors < high)
            curvature[span] = (base if tilt.link == "linear" else weights) * free
        yield None
    hessian = weighted_gram(*TiltRows(rows.design, curvature).compact()[:2]) if curved else None
    yield _Sums(value, totals, highest, reach, hessian)


class TiltDual:
    """The dual at some coefficients: the `point` of a result, and an `Evaluation`.

    Args:
        tilt: Whose dual it is. `solve_tilts` constructs it.
        coefficients: Where it is evaluated.
        sums: Those over the rows there.
        curved: Gives those with the Hessian.

    Examples:
        >>> from balancekit.numerics.tilting import Tilt
        >>> tilt = Tilt("linear", np.ones(1), np.zeros(1))
        >>> tilt.solve(np.ones((2, 1)), np.full(2, 0.5), lambda: None).point.gaps.tolist()
        [0.0]
    """

    def __init__(
        self, tilt: Tilt, coefficients: Floats, sums: _Sums, curved: Callable[[], _Sums]
    ) -> None:
        self.coefficients, self._tilt, self._sums, self._curved = coefficients, tilt, sums, curved
        self._gain = float(tilt.goal @ coefficients)
        self._ridge = np.append(0.0, np.full(len(coefficients) - 1, tilt.ridge))
        self.value = sums.value - self._gain + float(self._ridge @ coefficients**2) / 2

    @property
    def gaps(self) -> Floats:
        """Each column's total, less its goal."""
        return self._sums.totals - self._tilt.goal

    @property
    def distance(self) -> float:
        """Without bounds: the sum of the weights, or for the linear link, of weight²/base."""
        return self._sums.value * (2 if self._tilt.link == "linear" else 1)

    @cached_property
    def gradient(self) -> Floats:
        """The gradient in the coefficients."""
        return np.asarray(self.gaps + self._ridge * self.coefficients)

    def hessian(self) -> Square:
        """Its derivative."""
        sums = self._curved() if self._sums.hessian is None else self._sums
        return plus_diagonal(sums.hessian, self._ridge) if self._tilt.ridge else sums.hessian

    def proves_unbounded(self, penalty: float) -> bool:
        """Whether the coefficients give a hyperplane that separates every row from the goal.

        Args:
            penalty: The value of the L1 penalty at them.
        """
        tilt = self._tilt
        reach = tilt.most_mass * self._sums.highest
        if tilt.bounds != UNBOUNDED:
            reach = min(reach, self._sums.reach)
        return not tilt.ridge and self._gain - penalty > reach + 1e-7 * (1 + abs(self._gain))
