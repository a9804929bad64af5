"""Each arm's mean outcome, in the whole population or in subgroups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from balancekit.data.columns import Design, Outcome, Rows
from balancekit.data.sample import WeightedSample
from balancekit.effects.adjustment import standardised_means
from balancekit.effects.statistic import Statistic, Subgroups, weighted_cells
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError

IF_LOST = (
    "Dropping them now would undo the balance. Weight for their loss, as in "
    'balance(..., censoring="is.na(y) ~ age + treat"), or impute it elsewhere.'
)


@dataclass(frozen=True, eq=False)
class Means:
    """What to average. It can be computed under any weights, and on resampled rows."""

    outcome: Outcome
    terms: Design | None = None
    subgroup: Subgroups | None = None
    warnings: tuple[str, ...] = ()
    per: Outcome | None = None
    """A denominator. The statistic is then the ratio of the two means."""

    @property
    def width(self) -> int:
        subgroups = len(self.subgroup.levels) if self.subgroup else 1
        return subgroups * len(self.terms.columns) if self.terms else 0

    def keys(self) -> tuple[list[Floats], list[Floats]]:
        own, outside = list[Floats](), list[Floats]()
        if self.terms is not None:
            own += list(self.terms.values.T)
            outside += list(self.terms.outside.values.T) if self.terms.outside else []
        if self.subgroup is not None:
            own.append(self.subgroup.codes.astype(np.float64))
            outside.append(self.subgroup.outside.astype(np.float64))
        own += [self.per.values] if self.per else []
        return [*own, self.outcome.values], outside

    def take(self, rows: Rows) -> Self:
        return replace(
            self,
            outcome=self.outcome.take(rows.own),
            terms=self.terms and self.terms.take(rows),
            subgroup=self.subgroup and self.subgroup.take(rows),
            per=self.per and self.per.take(rows.own),
        )

    def __call__(self, sample: WeightedSample) -> Statistic:
        if self.per is None:
            return self.means(sample)
        numerator, denominator = (part.means(sample) for part in self.parts)
        return _ratio(sample, numerator, denominator)

    @cached_property
    def parts(self) -> tuple[Self, Self]:
        """The numerator and the denominator, each with its own adjustment."""
        assert self.per is not None
        return replace(self, per=None), replace(self, outcome=self.per, per=None)

    def unadjusted(self) -> Means:
        return Means(self.outcome, None, self.subgroup, per=self.per)

    def means(self, sample: WeightedSample) -> Statistic:
        """Those of the outcome alone."""
        y, cells = observed(sample, self.outcome), weighted_cells(sample, self.subgroup)
        if self.terms is not None:
            outcome = replace(self.outcome, values=y)
            return standardised_means(sample, outcome, self.terms, self.subgroup)
        values = np.empty((len(cells), len(cells[0])))
        slopes = np.zeros((len(y), len(cells[0])), order="F")
        for code, column in np.ndindex(values.shape):
            rows = cells[code][column]
            own, weights = y[rows], sample.shares[rows]
            origin = own[0]  # so that a constant outcome has exactly no variance
            values[code, column] = origin + weights @ (own - origin) / weights.sum()
            slopes[rows, column] = (own - values[code, column]) / weights.sum()
        return Statistic(values, slopes, groups=self.subgroup)


def _ratio(sample: WeightedSample, top: Statistic, bottom: Statistic) -> Statistic:
    """By the delta method."""
    if not (bottom.values > 0).all():
        raise BalanceError("The mean of per= is not above 0 in some arm, so there is no rate.")
    values, arm = top.values / bottom.values, sample.arms.codes
    slopes = np.asfortranarray((top.slopes - values[arm] * bottom.slopes) / bottom.values[arm])
    through_target = model_variance = None
    if top.through_target is not None and bottom.through_target is not None:
        through_target = (top.through_target - values * bottom.through_target) / bottom.values
    if top.model_variance is not None and bottom.model_variance is not None:
        model_variance = (top.model_variance + values**2 * bottom.model_variance) / bottom.values**2
    return Statistic(values, slopes, through_target, top.leverage, top.groups, model_variance)


def observed(sample: WeightedSample, outcome: Outcome) -> Floats:
    """The outcome, with 0 where the weight is 0. It must be observed everywhere else."""
    y = np.where(sample.weights > 0, outcome.values, 0.0)
    if count := np.count_nonzero(~np.isfinite(y)):
        raise missing_outcome(outcome.name, int(count))
    return y


def missing_outcome(name: str, count: int, advice: str = IF_LOST) -> BalanceError:
    return BalanceError(
        f"The outcome {name!r} is missing for {count:,} rows that have weight. {advice}"
    )
