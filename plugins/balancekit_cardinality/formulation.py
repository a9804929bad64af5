"""The two shapes of model: all arms chosen together, or one arm chosen with the others fixed."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array, vstack

import balancekit as bk
from balancekit.numerics import Floats, Ints
from balancekit.numerics.rows import crossed, one_of_each
from balancekit.support import joined
from balancekit_cardinality.model import Counts, Model
from balancekit_cardinality.sample import Sample, Strata


class _Cells:
    """The cells of some consecutive arms, and the count constraints that are put on them."""

    def __init__(self, sample: Sample, arms: Sequence[int]) -> None:
        self.sample = sample
        self.units = slice(sample.units(arms[0]).start, sample.units(arms[-1]).stop)
        self.arm = sample.arm[self.units] - arms[0]
        self.cell = crossed([self.arm, *(strata.codes[self.units] for strata in sample.strata)])
        self._member = one_of_each(self.cell)
        self._rows: list[tuple[csr_array, Floats, Floats]] = []

    def members(self, arm: int, strata: Strata | None = None) -> csr_array:
        """Strata by cells: 1 where a cell of this arm lies in the stratum."""
        cells = np.flatnonzero(self.arm[self._member] == arm)
        codes = strata.codes[self.units][self._member[cells]] if strata else 0 * cells
        shape = (strata.codes.max() + 1 if strata else 1, len(self._member))
        return csr_array((np.ones(len(cells)), (codes, cells)), shape=shape)

    def hold(self, matrix: csr_array, rate: Floats | Ints | float, tolerance: float = 0.0) -> None:
        rows = matrix.shape[0]
        self._rows.append((matrix, np.zeros(rows) + rate, np.full(rows, tolerance)))

    def model(
        self, quota: Ints, contrasts: Floats, center: Floats, width: Floats, most: int
    ) -> Model:
        sample = self.sample
        matrices, rates, tolerances = zip(*self._rows, strict=True)
        return Model(
            values=sample.values[self.units],
            step=sample.step,
            arm=self.arm,
            cell=self.cell,
            kind=crossed([self.cell, sample.problem.duplicates[sample.rows[self.units]]]),
            quota=quota,
            contrasts=contrasts,
            center=center,
            width=width,
            counts=Counts(
                csr_array(vstack(matrices)), np.concatenate(rates), np.concatenate(tolerances)
            ),
            most=most,
        )


def together(sample: Sample, quota: Ints, width: Floats, target: slice | None) -> Model:
    """Arms in fixed proportions, within `width` of each other or half of it of the target."""
    arms = sample.arms
    cells, units = _Cells(sample, arms), [sample.units(arm) for arm in arms]
    most = min(sample.size(arm) // quota[arm] for arm in arms)
    if not most:
        raise bk.BalanceError("An arm has too few units for this ratio=. Choose one nearer to 1.")
    for arm in arms:
        cells.hold(cells.members(arm), quota[arm])
    for strata in sample.strata:
        first = cells.members(0, strata)
        for arm in arms[1:]:
            cells.hold(quota[arm] * first - quota[0] * cells.members(arm, strata), 0.0)
        counts = np.array([strata.tally(own) for own in units])
        sets, wanted = (counts // quota[:, None]).min(axis=0), counts.any(axis=0)
        if target is not None:
            wanted = strata.tally(target) > 0
            shares = strata.tally(target) / (target.stop - target.start)
            # To the nearest whole set, up or down.
            cells.hold(first, quota[0] * shares, quota[0] * (1 - 1e-7))
        if not sets.any() or (target is not None and not sets[wanted].all()):
            lacking = np.flatnonzero(wanted & (sets == 0))
            raise _blocked(sample, strata, lacking, "too few units in some arm")
        most = min(most, sets.sum())
    if target is None:
        pairs = np.array(list(combinations(arms, 2)))
        one, other = np.eye(len(quota))[pairs.T]
        contrasts = one * quota[pairs[:, 1:]] - other * quota[pairs[:, :1]]
        widths = np.outer(quota[pairs].prod(axis=1), width).ravel()
        return cells.model(quota, contrasts, np.zeros(len(widths)), widths, int(most))
    center = np.outer(quota, sample.values[target].mean(axis=0)).astype(np.float64).ravel()
    widths = np.outer(quota, width / 2).ravel()
    return cells.model(quota, np.eye(len(quota)), center, widths, int(most))


def alone(
    sample: Sample,
    arm: int,
    center: Floats,
    width: Floats,
    partners: Ints,
    ratio: Fraction | None = None,
    whole: bool = False,
) -> Model:
    """One arm, with means within `center ± width` and its strata in the shares of `partners`.

    It gives `ratio` units for each partner, or else any number; if `whole`, any multiple of them.
    """
    cells, units = _Cells(sample, [arm]), sample.units(arm)
    tallies = [strata.tally(partners) for strata in sample.strata]
    divisor = int(np.gcd.reduce(np.concatenate([[len(partners)], *tallies])))
    part = ratio or Fraction(1, 1 if whole else divisor)
    if divisor % part.denominator:
        raise bk.BalanceError(
            f"ratio= asks for {part} units for each of {len(partners):,}, which is not a whole "
            f"number{' in every stratum' if tallies else ''}. Choose another ratio, or None."
        )
    quota, label = int(len(partners) * part), sample.problem.arm_labels[arm]
    most = sample.size(arm) // quota
    cells.hold(cells.members(0), quota)
    for strata, tally in zip(sample.strata, tallies, strict=True):
        needed, present = tally * part.numerator // part.denominator, strata.tally(units)
        if len(lacking := np.flatnonzero(needed > present)):
            trouble = f"too few units in arm {label!r}"
            raise _blocked(sample, strata, lacking, trouble)
        cells.hold(cells.members(0, strata), needed)
        most = min(most, int((present[needed > 0] // needed[needed > 0]).min()))
    if not most:
        raise bk.BalanceError(
            f"Arm {label!r} has {sample.size(arm):,} units, and ratio= or pair= asks for "
            f'{quota:,}. Leave those options out, or use estimand="subset".'
        )
    most = 1 if ratio else most
    return cells.model(np.array([quota]), np.ones((1, 1)), quota * center, quota * width, most)


def _blocked(sample: Sample, strata: Strata, codes: Ints, trouble: str) -> bk.BalanceError:
    labels = sample.problem.arm_labels
    tallies = [strata.tally(sample.units(arm)) for arm in sample.arms]

    def described(code: int) -> str:
        counts = (f"{t[code]:,} in arm {label!r}" for t, label in zip(tallies, labels, strict=True))
        return f"{strata.label(code)} ({', '.join(counts)})"

    other = "" if sample.problem.target is None else ', or use estimand="subset" to leave them out'
    return bk.BalanceError(
        f"No subset exists at any tolerance, because these strata have {trouble}: "
        f"{joined(map(described, codes), 5, '; ')}. Merge levels or drop the category from "
        f"exact= and fine={other}."
    )
