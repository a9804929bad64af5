"""Reading a column of sampling weights."""

import numpy as np

from balancekit.design.categories import Category
from balancekit.design.columns import numbers_in, read_column
from balancekit.design.table import Source
from balancekit.support.arrays import Bools, Floats
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing


def read_sampling_weights(
    source: Source, name: str | None, taking_part: Bools, *, may_be_zero: bool = False
) -> Floats:
    """One for each row of the frame, as given. Only those `taking_part` must be valid."""
    if name is None:
        return np.ones(len(taking_part))
    weights = read_column(source.series(name), name)
    title = f"The {source.title}'s sampling weights, {name!r},"
    if isinstance(weights, Category):
        if (spelt := numbers_in(weights.levels)) is None:
            raise BalanceError(f"{title} are not numbers: {listing(weights.levels, 4)}.")
        weights = weights.spread(spelt)
    used = weights[taking_part]
    faults = {"missing": np.isnan(used), "negative": used < 0, "infinite": np.isinf(used)}
    if found := " and ".join(f"{why} in {at.sum():,}" for why, at in faults.items() if at.any()):
        raise BalanceError(f"{title} are {found} of the rows. Give 0 to a row to leave it out.")
    if not (used.any() or may_be_zero):
        raise BalanceError(f"{title} are all zero.")
    return weights


def averaging_one(weights: Floats) -> Floats:
    scaled: Floats = weights / weights.max()  # so that the sum cannot overflow
    return np.asarray(scaled / scaled.mean())
