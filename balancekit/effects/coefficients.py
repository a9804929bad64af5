"""The covariance of a regression's coefficients under any weights, and their intervals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from balancekit.data.sample import Product, WeightedSample
from balancekit.effects.clusters import count_weighted, sandwich
from balancekit.effects.contrasts import describe
from balancekit.effects.glm import Glm
from balancekit.effects.inference import Inference
from balancekit.effects.intervals import Interval, between, wald_interval
from balancekit.effects.models import Model
from balancekit.effects.sequential import Sequential, can_adjust
from balancekit.effects.statistic import RecordGradient, Statistic, per_share, sum_by
from balancekit.effects.variances.bootstrap import Bootstrap
from balancekit.effects.variances.choice import Estimator
from balancekit.effects.variances.interface import InfluenceVariance
from balancekit.effects.variances.robust import Robust
from balancekit.support.arrays import Floats, Ints, split_by_arm
from balancekit.support.errors import BalanceError


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A model's combinations, with what their intervals need. NaN marks an infinite one."""

    values: Floats
    covariance: Floats
    method: str
    description: str
    """The weights and the standard error, in a sentence."""
    sizes: Floats
    """For each of the combinations that get an interval: its variance if the outcome's were 1."""
    df: list[int | None]
    """Likewise its degrees of freedom."""
    inflation: Floats
    """Likewise the factor by which its variance grows if each unit is left out of its own fit."""
    replicates: int | None = None
    failed: int = 0
    adjusted: Coefficients | None = None
    """The same after an outcome model's correction. An interval then reaches to that too."""

    def interval(self, j: int, level: float, scale: str = "difference") -> Interval:
        if (other := self.adjusted) is not None:
            plain = replace(self, adjusted=None).interval(j, level, scale)
            # The adjustment measures the chance imbalance, which must not be allowed for twice.
            own = partial(replace(other, values=self.values).interval, j, scale=scale)
            return between(plain, own, partial(other.interval, j, scale=scale), scale, level)
        if np.isnan(self.values[j] + self.covariance[j, j]):
            return Interval(np.nan, np.nan)
        value, variance = float(self.values[j]), max(float(self.covariance[j, j]), 0.0)
        found = wald_interval(value, variance * self.inflation[j], scale, level, self.df[j])
        return found._replace(se=variance**0.5)


class _Owners(NamedTuple):
    """Whose weight each of a regression's rows has."""

    long: Product | None
    """The product, if its records are rows of the frame, and so have the weights."""
    holder: Ints
    """The record if so, and otherwise the unit."""
    holders: int
    unit: Ints

    @classmethod
    def of(cls, sample: WeightedSample, source: Ints) -> Self:
        long = sample.product if sample.product and sample.product.schedule.is_long else None
        rows = long.schedule.periods.source if long else sample.study.rows
        position = np.zeros(len(sample.study.frame), dtype=np.intp)
        position[rows] = np.arange(len(rows))
        holder = position[source]
        return cls(long, holder, len(rows), long.schedule.periods.unit[holder] if long else holder)


def estimate(
    sample: WeightedSample, model: Model, inference: Inference, asked: Floats | None = None
) -> Coefficients:
    """`asked` holds combinations of the model's own, if it is those that will get the intervals."""
    glm, source = model.fit(sample)
    owners = _Owners.of(sample, source)
    if owners.long:  # a unit counts if it has weight in any period, not only in the last
        sample = replace(sample, weights=sample.study.sample_weight)
    variance = Estimator(sample, inference).variance(sample, [model])
    functional, through_target = model.combinations(glm.coefficients)
    values = np.where(glm.infinite(functional), np.nan, functional @ glm.coefficients)
    replicates, failed, parts = None, 0, [variance.name]
    if isinstance(variance, Bootstrap):
        [(_, covariance, draws)] = variance.covariances(sample, [model])
        covariance, replicates = covariance[0, :, 0], variance.replicates
        failed = replicates - len(draws)
        parts.append(f"{replicates:,} replicates, of which {failed:,} failed")
    elif isinstance(variance, InfluenceVariance):
        gradient = glm.influence(functional)
        covariance = _covariance(variance, sample, model, owners, gradient, through_target)
        parts += ["clustered on matched sets"] * (sample.paired is not None)
    else:
        raise BalanceError(f'se="{variance.name}" is for means. For a regression, use se="auto".')
    group = owners.unit if variance.cluster is None else variance.cluster[owners.unit]
    shared, count = np.bincount(group).max() > 1, count_weighted(group, glm.shares)
    if variance.cluster is not None:
        parts.append(f"{count:,} clusters of {inference.cluster}")
    elif shared:
        parts.append(f"clustered on {count:,} units")
    wanted = functional if asked is None else asked @ functional
    sizes, inflation = glm.variances(wanted), np.ones(len(wanted))
    degrees = [None if variance.cluster is None else count - 1] * len(wanted)
    if inference.small_sample:
        df, inflation = glm.small_sample(wanted, group if shared else None)
        degrees = [round(each) for each in df]
    found = Coefficients(
        values=values,
        covariance=np.where(np.isnan(np.add.outer(values, values)), np.nan, covariance),
        method=variance.name,
        description=describe(sample.provenance.method.name, parts),
        sizes=sizes,
        df=degrees,
        inflation=inflation,
        replicates=replicates,
        failed=failed,
    )
    if inference.small_sample and sample.study.is_sequence:
        return _with_adjusted(found, sample, glm, functional, owners, variance.cluster)
    return found


def _covariance(
    variance: InfluenceVariance,
    sample: WeightedSample,
    model: Model,
    owners: _Owners,
    gradient: Floats,
    through_target: Floats | None,
) -> Floats:
    """`gradient` is in the log weights of the regression's rows."""
    arms, fixed = sample.arms, isinstance(variance, Robust)
    if not np.array_equal(owners.holder, np.arange(owners.holders)):
        gradient = sum_by(owners.holder, gradient, owners.holders)
    if fixed and not owners.long and through_target is None:
        return sandwich(sample, gradient, gradient[:0], variance.cluster)
    values = np.zeros((len(arms), gradient.shape[1]))
    if owners.long:
        by_record = RecordGradient(owners.long, gradient[:, None])
        statistic = Statistic(values, np.empty((0, 0)), by_record=by_record)
    else:
        members = None if through_target is None else through_target[:, None]
        statistic = Statistic(values, per_share(gradient, sample.shares), members, contrasted=False)
    own, outside = (part.sum(axis=1) for part in variance.total_influence(sample, model, statistic))
    if len(arms) > 1:
        # Those variances hold each arm's total weight fixed, but it is its number of units.
        kept = split_by_arm(arms.codes, np.sign(sample.weights), len(arms))
        own += ((gradient.T @ kept.T / kept.sum(axis=1)) @ kept).T
    return sandwich(sample, own, outside, variance.cluster)


def _with_adjusted(
    found: Coefficients,
    sample: WeightedSample,
    glm: Glm,
    functional: Floats,
    owners: _Owners,
    cluster: Ints | None,
) -> Coefficients:
    """With a sequence's doubly robust coefficients, if the outcome is that of one period."""
    product = sample.product
    assert product is not None
    periods = product.schedule.periods
    period = periods.period[owners.holder] if owners.long else np.array([len(periods) - 1])
    if np.ptp(period) or not can_adjust(product):
        return found
    sequential = Sequential(product, int(period[0]))
    values, slopes = glm.under(sequential.weights[owners.unit], functional)
    influence = sequential.influence(sum_by(owners.unit, slopes, len(sample.weights)))
    covariance = sandwich(sample, influence, influence[:0], cluster)
    adjusted = replace(found, values=values, covariance=covariance, inflation=np.ones(len(values)))
    return replace(found, adjusted=adjusted)
