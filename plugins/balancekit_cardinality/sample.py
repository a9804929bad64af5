"""A problem in a form that is the same, to the bit, however its rows and columns were given.

The search is so sensitive that a difference in the last digit could lead to another subset.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

import balancekit as bk
from balancekit.numerics import Bools, Floats, Ints, require_memory
from balancekit.numerics.rows import canonical_columns, crossed

_GRID = 2.0**-24


@dataclass(frozen=True, eq=False)
class Strata:
    """A fine category, or the crossing of all exact ones."""

    codes: Ints
    categories: tuple[bk.Covariate, ...]

    @classmethod
    def read(cls, problem: bk.Problem, names: Sequence[str], rows: Ints) -> Self:
        categories = tuple(problem.category(name).take(rows) for name in names)
        return cls(crossed([c.values.astype(np.intp) for c in categories]), categories)

    def tally(self, units: Ints | Bools | slice) -> Ints:
        return np.bincount(self.codes[units], minlength=self.codes.max() + 1)

    def label(self, code: int) -> str:
        unit = int(np.argmax(self.codes == code))
        return " and ".join(
            f"{c.name} = {(c.levels or ())[int(c.values[unit])]}" for c in self.categories
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Units come by arm, an outside target's first, and then in the problem's seeded order."""

    problem: bk.Problem
    rows: Ints
    """Each unit's row of the problem."""
    columns: Ints
    """Each column's place in the problem."""
    values: Floats
    """In SMD units, rounded to a grid on which sums are exact."""
    step: Floats
    """A column's values are whole multiples of this; 0 if they are not."""
    exact: Strata | None
    strata: tuple[Strata, ...]
    """The exact ones and the fine ones."""

    @classmethod
    def read(
        cls, problem: bk.Problem, exact: Sequence[str], fine: Sequence[str], held: Bools
    ) -> Self:
        """`held` says which columns have a tolerance."""
        X, order = problem.X, problem.order
        require_memory(3 * X.size, "Cardinality matching", "Use fewer terms, or by= strata.")
        rows = order[np.argsort(problem.arm[order], kind="stable")]
        columns, signs = canonical_columns(X, rows)
        columns = columns[held[columns]]
        values = X[np.ix_(rows, columns)]
        values *= (signs / problem.smd_scale)[columns]
        step = np.array([_snap(column) for column in values.T])
        groups = [names for names in (exact, *([name] for name in sorted(fine))) if names]
        strata = tuple(Strata.read(problem, names, rows) for names in groups)
        return cls(problem, rows, columns, values, step, strata[0] if exact else None, strata)

    @cached_property
    def arm(self) -> Ints:
        return self.problem.arm[self.rows]

    @property
    def arms(self) -> range:
        return range(len(self.problem.arm_labels))

    def size(self, arm: int) -> int:
        return len(self.problem.arm_rows[arm])

    def units(self, arm: int) -> slice:
        return slice(*np.searchsorted(self.arm, [arm, arm + 1]).tolist())

    def widths(self, tol: Floats) -> Floats:
        """The tolerances, less the largest error from rounding to the grid."""
        widths: Floats = tol[self.columns] * (1 - 1e-6) - 2 * _GRID * (self.step == 0)
        return widths.clip(0.0)


def _snap(column: Floats) -> float:
    """Round a column in place. If its values are evenly spaced, return their step; else 0."""
    values = column.copy()
    low, spread = values.min(), np.ptp(values)
    gaps = np.diff(np.unique(np.r_[values[:: len(values) // 2000 + 1], low, values.max()]))
    if (steps := np.rint(spread / gaps[gaps > 1e-11 * spread].min())) <= 1000:
        codes = (values - low) * (steps / spread)
        whole = np.rint(codes)
        if np.abs(codes - whole).max() < 1e-9:
            step = float(np.float32(spread / steps))
            column[:] = (whole - np.rint(whole.mean())) * step
            return step
    column[:] = np.rint(values / _GRID) * _GRID
    return 0.0
