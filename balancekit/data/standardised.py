"""The standardised design, which methods, balance checks and outcome models share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from balancekit.data.arms import Arms
from balancekit.data.basis import Scaling
from balancekit.data.columns import Column, Design
from balancekit.data.moments import Moments
from balancekit.data.population import OutsideTarget
from balancekit.support import coded
from balancekit.support.arrays import Bools, Floats, Ints, read_only, split_by_arm
from balancekit.support.linalg import row_keys

_FIRST_ROWS = 300

NO_ARM = -1
"""The arm code under which methods see the rows of an outside target."""


@dataclass(frozen=True, eq=False)
class Standardised:
    """The varying columns at mean 0 and SD 1, over the study's rows and then the target's."""

    _design: Design
    _arms: Arms
    _sample_weight: Floats
    _target: OutsideTarget | None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(self._design.columns[j] for j in np.flatnonzero(self._design.varying))

    @cached_property
    def values(self) -> coded.Matrix:
        """The same rows and columns as `X`, in the data's own units."""
        return coded.some_columns(self._design.stacked_matrix(), self._design.varying)

    @cached_property
    def moments(self) -> Moments:
        """Of all columns, under the sampling weights: by arm, and last of any outside target."""
        design, arms = self._design, self._arms
        by_arm = split_by_arm(arms.codes, self._sample_weight, len(arms))
        own = Moments.of(design.matrix, by_arm)
        if self._target is None or design.outside is None:
            return own
        return own.beside(Moments.of(design.outside.matrix, self._target.sample_weight[None]))

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.of(self.moments, self._design.varying, coded.level_columns(self.values))

    @cached_property
    def X(self) -> Floats:
        """A copy of the design, with a column for every level. `sums` and `part` need none."""
        return read_only(self.scaling.apply(self.values))

    @property
    def center(self) -> Floats:
        return self.scaling.center

    @property
    def scale(self) -> Floats:
        return self.scaling.scale

    @property
    def continuous(self) -> Bools:
        return np.asarray(self._design.continuous[self._design.varying])

    def sums(self, weights: Floats, *, outside: bool = False) -> Floats:
        """`weights @ own`; or with `outside`, the same of the outside target's rows."""
        own = len(self._sample_weight)
        return self.scaling.sums(self.values[own:] if outside else self.values[:own], weights)

    def part(self, rows: slice, columns: Bools) -> Floats:
        """Some rows and columns of `X`, column-major."""
        values = np.asarray(coded.some_columns(self.values[rows], columns))
        return np.asarray((values - self.center[columns]) / self.scale[columns])

    @property
    def own(self) -> Floats:
        """The study's rows of `X`."""
        return self.X[: len(self._sample_weight)]

    @cached_property
    def arm(self) -> Ints:
        if self._target is None:
            return read_only(self._arms.codes)
        return read_only(np.append(self._arms.codes, np.full(len(self._target.rows), NO_ARM)))

    @cached_property
    def sample_weight(self) -> Floats:
        if self._target is None:
            return read_only(self._sample_weight)
        return read_only(np.append(self._sample_weight, self._target.sample_weight))

    @cached_property
    def dose(self) -> tuple[Floats, float, float]:
        """The dose at mean 0 and SD 1, with its mean and its SD."""
        dose, share = self._arms.dose, self._sample_weight / self._sample_weight.sum()
        assert dose is not None
        centred = dose - (center := float(share @ dose))
        scale = float(np.sqrt(share @ np.square(centred))) or 1.0
        return read_only(centred / scale), center, scale

    def apply(self, values: coded.Matrix) -> Floats:
        """Other rows of the design, on the scale of `X`."""
        return self.scaling.apply(coded.some_columns(values, self._design.varying))

    def order(self, seed: int, rows: Ints | None = None, further: Floats | float = 0.0) -> Ints:
        """A seeded shuffle of the rows that depends on their values, not on their input order.

        `further` is one more value for each of `rows`, which are by default all.
        """
        some = slice(None) if rows is None else rows
        key = row_keys(self.X[some], self.arm[some].astype(np.float64))
        key += 2.718281828 * self.arm[some] + np.pi * self.sample_weight[some] + further
        if self._arms.dose is not None:
            key += self.dose[0][some]
        rng = np.random.default_rng(seed)
        shuffled = rng.permutation(len(key))
        ranked = shuffled[np.argsort(key[shuffled], kind="stable")][rng.permutation(len(key))]
        return read_only(ranked if rows is None else rows[ranked])

    @cached_property
    def duplicates(self) -> Ints:
        """Codes 0, 1, 2, … that are equal for the rows of one arm that have the same design."""
        matrix = self._design.stacked_matrix()
        columns = coded.dense_part(matrix).T
        # A column without ties, as most measurements are, settles it.
        untied = next(
            (x for x in columns if len(np.unique(x[:_FIRST_ROWS])) == len(x[:_FIRST_ROWS])), None
        )
        if untied is not None and np.diff(np.sort(untied)).all():
            return read_only(np.arange(len(untied)))
        rows = pd.DataFrame(columns.T + 0.0, copy=False)  # -0.0 becomes 0.0
        if isinstance(matrix, coded.Coded):
            rows["levels"] = matrix.levels @ np.random.default_rng(0).random(matrix.levels.shape[1])
        rows["arm"] = self.arm if self._arms.dose is None else self._arms.dose + 0.0
        hashes = pd.util.hash_pandas_object(rows, index=False)
        return read_only(pd.factorize(hashes.to_numpy())[0])
