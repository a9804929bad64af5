"""Levels that the population has and an arm lacks, and numbers that separate two arms."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.sample import WeightedSample
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.messages import joined, listing

# Where the weights define the population, a level with less total weight counts as absent from it.
_NEGLIGIBLE_WEIGHT = 0.5


class Levels(NamedTuple):
    """A category, or a number with two values."""

    name: str
    levels: Sequence[str]
    counts: Ints
    """Arms by levels."""
    present: Bools
    """Which levels the population has."""


def common_range(values: Floats | Ints, arm_rows: Sequence[Ints]) -> tuple[float, float]:
    """The range that every arm covers, or a part of it. Its ends cross if there is none."""
    for most in (256, None):  # the first rows usually show that the ranges overlap
        by_arm = [values[rows[:most]] for rows in arm_rows]
        low, high = max(x.min() for x in by_arm), min(x.max() for x in by_arm)
        if low < high:
            break
    return float(low), float(high)


def no_overlap(sample: WeightedSample) -> list[str]:
    study, arm_rows, own = sample.study, sample.arms.rows, len(sample.weights)
    members = (sample.members > 0).astype(np.float64) if sample.population.fixed else sample.weights
    covariates, of_members = study.design.covariates, slice(own)
    if sample.population.margins is not None:  # a level that an arm lacks shows as imbalance
        members = sample.weights
    elif sample.population.outside is not None:
        covariates, of_members = study.design.stacked().covariates, slice(own, None)
    categories, apart = [], []
    for covariate in covariates:
        values, levels = covariate.values, covariate.levels
        if levels is None:
            low, high = common_range(values, arm_rows)
            if low < high:
                continue
            if (found := np.unique(values[:own])).size != 2:
                apart += [covariate.name] if low > high else []
                continue
            # A published mean between the two values implies that both occur in the target.
            present = np.array([members @ (values[of_members] != other) for other in found[::-1]])
            values, levels = (values == found[1]).astype(np.intp), tuple(f"{v:.15g}" for v in found)
        else:
            present = np.bincount(
                values[of_members].astype(np.intp, copy=False), members, len(levels)
            )
        codes = values.astype(np.intp, copy=False)
        counts = np.array([np.bincount(codes[rows], minlength=len(levels)) for rows in arm_rows])
        categories.append(Levels(covariate.name, levels, counts, present > _NEGLIGIBLE_WEIGHT))
    return overlap_concerns(study.arms, list(map(len, arm_rows)), categories, apart)


def overlap_concerns(
    arms: Arms, units: Sequence[int], categories: Iterable[Levels], apart: Sequence[str]
) -> list[str]:
    """`apart` names the numbers that separate two arms."""
    lacking, found = [], []
    for name, levels, counts, present in categories:
        for level in np.flatnonzero((counts == 0).any(axis=0) & present).tolist():
            by_arm = zip(counts[:, level], arms.labels, strict=True)
            text = ", ".join(f"{count:,} in arm {label!r}" for count, label in by_arm)
            lacking.append(f"{name} = {levels[level]} ({text})")
    if lacking:
        found.append(f"No overlap for {joined(lacking, 3, '; ')}.")
    if apart:
        sizes = " and ".join(f"{count:,}" for count in units)
        found.append(f"No overlap: the arms, of {sizes} units, are separated by {listing(apart)}.")
    return found
