"""Balance that one extreme unit carries."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from balancekit.data.basis import Scaling
from balancekit.data.columns import Column
from balancekit.data.moments import Moments
from balancekit.data.sample import WeightedSample
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.blocks import Blocks, OneBlock
from balancekit.support.coded import Matrix, dense_part, extremes, some_columns
from balancekit.support.messages import joined

# A unit carries a column's balance if it lies this many SDs of the others from their mean, and
# leaving it out widens the gap between the arms by this many.
_OUTLYING_SDS, _CARRIED_SMD = 8.0, 0.1


class SharedRows(NamedTuple):
    """Some of the study's rows, with their shares of their arms' weight."""

    values: Matrix
    """The varying columns, in the data's units."""
    arm: Ints
    shares: Floats
    positions: Ints
    """In the user's frame."""


def dominant_outliers(sample: WeightedSample) -> list[str]:
    """Units with an extreme value, without which a balanced column would not be."""
    study, own = sample.study, sample.study.standardised
    rows = SharedRows(own.values[: len(study.rows)], sample.arms.codes, sample.shares, study.rows)
    ends = np.zeros((2, len(own.columns)))
    ends[:, ~own.scaling.is_level] = extremes(dense_part(rows.values))
    largest, arms = float(sample.shares.max()), len(sample.arms)
    suspects = suspect_columns(own.columns, own.scaling, ends, len(study.rows), largest)
    return outlier_concerns(OneBlock(rows), suspects, own.center, own.columns, arms)


def suspect_columns(
    columns: tuple[Column, ...], scaling: Scaling, ends: Floats, rows: int, share: float
) -> Bools:
    """A quick screen, from each column's extremes and the largest `share` of an arm's weight."""
    furthest = np.abs((ends - scaling.center) / scaling.scale).max(axis=0)
    # The unit inflates its own column's SD, which lowers its score.
    outlying = furthest > _OUTLYING_SDS / 2 / np.sqrt(1 + _OUTLYING_SDS**2 / rows)
    matters = (100 * furthest**2 > rows) | (10 * share * furthest > _CARRIED_SMD)
    continuous = np.array([column.kind == "continuous" for column in columns], dtype=bool)
    return np.asarray(continuous & outlying & matters)


def outlier_concerns(
    rows: Blocks[SharedRows],
    suspects: Bools,
    center: Floats,
    columns: tuple[Column, ...],
    arms: int,
) -> list[str]:
    if not suspects.any():
        return []
    heaviest, found = rows.reduce(partial(_heaviest, suspects, center[suspects], arms)), []
    for j, unit in zip(np.flatnonzero(suspects), heaviest, strict=True):
        mean, spread = (
            unit.others.means[0, 0],
            np.sqrt(unit.others.spread[0, 0] / unit.others.totals[0]),
        )
        if not spread or abs(unit.value - mean) <= _OUTLYING_SDS * spread:
            continue
        own, others = unit.means[unit.arm], np.delete(unit.means, unit.arm).mean()
        without = (own - unit.share * unit.value) / max(1 - unit.share, 1e-9)
        if (shift := abs(without - others) - abs(own - others)) > _CARRIED_SMD * spread:
            found.append(
                f"{columns[j].name} = {unit.value + center[j]:.6g} in the row at position "
                f"{unit.position:,} hides a gap of {shift / spread:.2f} SD"
            )
    return [f"Balance rests on an outlier: {joined(found, 3, '; ')}. Check it."] if found else []


@dataclass(frozen=True, eq=False)
class _Unit:
    """The row that adds the most to its arm's mean of a centred column."""

    value: float
    share: float
    arm: int
    position: int
    others: Moments
    """Of all other rows, without weights."""
    means: Floats
    """Each arm's weighted mean."""

    def __add__(self, other: Self) -> Self:
        first, second = sorted([self, other], key=lambda unit: -abs(unit.value * unit.share))
        alone = Moments.of(np.array([[second.value]]), np.ones((1, 1)))
        others = first.others + second.others + alone
        return replace(first, others=others, means=first.means + second.means)


def _heaviest(columns: Bools, center: Floats, arms: int, rows: SharedRows) -> list[_Unit]:
    found = []
    for column in (np.asarray(some_columns(rows.values, columns)) - center).T:
        row = int(np.abs(parts := column * rows.shares).argmax())
        others = np.delete(column, row)[:, None]
        unit = column[row], rows.shares[row], int(rows.arm[row]), int(rows.positions[row])
        means = np.bincount(rows.arm, parts, arms) + 0.0
        found.append(_Unit(*unit, Moments.of(others, np.ones((1, len(others)))), means))
    return found
