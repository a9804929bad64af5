"""Outcome models for a partitioned study: those of the linearized and the doubly robust variance.

Each predicts the outcome less its arm's weighted mean, under each arm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancekit.data.basis import Scaling
from balancekit.effects.variances.outcome_model import Features, Products, Regression
from balancekit.learners.level_effects import LevelEffects, LevelSums
from balancekit.learners.outcome import OutcomeModel, Units
from balancekit.partitions.graphs import Partitions
from balancekit.partitions.outcomes import Observed, Sample, joined
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.blocks import added
from balancekit.support.coded import Coded, dense_part


class Centring(NamedTuple):
    """Each arm's weighted mean of the outcome, and the unit in which sums of powers are taken."""

    means: Floats
    unit: float

    def __call__(self, rows: Observed) -> Floats:
        return np.asarray((rows.y - self.means[rows.block.arm]) / self.unit)


class Predicted(NamedTuple):
    fitted: Floats
    """Arms by rows. It is 0 under an arm that has no model."""
    left_out: Floats
    """What to add to each row's residual to leave its unit out of the fit."""


Model = Callable[[Observed, Floats], Predicted]
"""From rows, and their ordinary columns at mean 0 and SD 1."""


@dataclass(frozen=True, eq=False)
class Setting:
    """What both models are fitted to."""

    observed: Partitions[Observed]
    sample: Partitions[Sample]
    scaling: Scaling
    centring: Centring
    arms: Sequence[int]
    """Those that get a model."""

    @property
    def rows(self) -> Partitions[tuple[Observed, Floats]]:
        return self.observed.map(partial(_with_columns, self.scaling.ordinary()))


def _with_columns(ordinary: Scaling, rows: Observed) -> tuple[Observed, Floats]:
    return rows, ordinary.apply(dense_part(rows.block.values))


def regression(setting: Setting, continuous: Bools, cells: pd.DataFrame | None) -> Model:
    """That of `variances.outcome_model`. Where each curve bends is read from the sample."""
    ordinary = setting.scaling.ordinary()
    features = setting.sample.reduce(partial(_curves, ordinary, continuous))
    heavy = None if cells is None else cells.index[features.is_heavy(cells[0].to_numpy())]
    sums = partial(_regression_sums, features, setting.centring, setting.arms, heavy)
    fits = setting.rows.kept(sums, _regression_sums_together).reduce(partial(_fits, features))
    model = partial(
        _by_regression,
        features,
        len(setting.centring.means),
        dict(zip(setting.arms, fits, strict=True)),
    )
    return _with_levels(setting, model, weighted=True)


def _curves(ordinary: Scaling, continuous: Bools, sample: Sample) -> Features:
    features = Features.of(ordinary.apply(sample.values), continuous)
    return replace(features, X=features.X[:0])


_RegressionSums = list[tuple[Products, pd.DataFrame | None]]


def _units(rows: Observed, own: Ints) -> "pd.Index[Any]":
    """The cluster of each of these rows, or else its key."""
    if rows.cluster is None:
        return pd.Index(rows.keys[own])
    return pd.Index(rows.cluster.levels, dtype=object)[rows.cluster.codes[own]]


def _regression_sums(
    features: Features,
    centring: Centring,
    arms: Sequence[int],
    heavy_cells: "pd.Index[Any] | None",
    item: tuple[Observed, Floats],
) -> _RegressionSums | None:
    (rows, X), found = item, _RegressionSums()
    if rows.is_published:
        return None
    features, y = replace(features, X=X), centring(rows)
    for arm in arms:
        own = np.flatnonzero((rows.block.arm == arm) & (rows.shares > 0))
        units, shares = _units(rows, own), rows.shares[own]
        if heavy_cells is None:
            heavy = units[features.is_heavy(shares)]
        else:
            heavy = heavy_cells[heavy_cells.get_level_values(1) == arm].get_level_values(0)
        unit = heavy.get_indexer(units) + 1
        products, by_unit = features.sums(own, shares, y[own, None], unit, len(heavy))
        found.append((products, pd.DataFrame(by_unit, heavy)))
    return found


def _regression_sums_together(first: Any, second: Any) -> Any:
    pairs = zip(first, second, strict=True)
    return [(added(one[0], other[0]), joined(one[1], other[1])) for one, other in pairs]


def _fits(features: Features, sums: Any) -> "list[tuple[Regression, pd.Index[Any]]]":
    return [(features.fit(products, heavy.to_numpy()), heavy.index) for products, heavy in sums]


def _by_regression(
    features: Features,
    count: int,
    fits: "dict[int, tuple[Regression, pd.Index[Any]]]",
    rows: Observed,
    X: Floats,
) -> Predicted:
    found, features = Predicted(np.zeros((count, len(X))), np.zeros(len(X))), replace(features, X=X)
    for arm, (fit, heavy) in fits.items():
        found.fitted[arm] = features.fitted(fit, np.arange(len(X)))[:, 0]
        if len(heavy) and len(own := np.flatnonzero(rows.block.arm == arm)):
            found.left_out[own] = np.append(fit.left_out, 0.0)[heavy.get_indexer(_units(rows, own))]
    return found


def cross_fitted(setting: Setting, seed: int, *, linear: bool) -> Model:
    """That of `doubly_robust`, which learns from the sample."""
    ordinary, centring, arms = setting.scaling.ordinary(), setting.centring, setting.arms
    if len(ordinary.scale):
        model, folds = setting.sample.reduce(partial(_learned, ordinary, arms, seed, linear))
        predict: Model = partial(_by_model, model, folds, centring, arms)
    else:
        means = setting.sample.reduce(partial(_plain_means, arms))
        predict = partial(_by_means, means, centring, arms)
    return _with_levels(setting, predict, weighted=False)


def _learned(
    ordinary: Scaling, arms: Sequence[int], seed: int, linear: bool, sample: Sample
) -> "tuple[OutcomeModel, pd.Series[int]]":
    """The model, and the fold of each cluster in the sample, or else of each of its rows."""
    own, groups = sample.arm >= 0, None
    if clustered := sample.cluster[0] is not None:
        groups = pd.factorize(sample.cluster[own], sort=True)[0]
        groups = np.append(groups, groups.max() + 1 + np.arange(np.count_nonzero(~own)))
    units = Units(ordinary.apply(sample.values), sample.arm, sample.sample_weight, sample.y, groups)
    model = OutcomeModel(units, arms, seed, linear=linear)
    labels = np.where(own, sample.cluster, sample.keys) if clustered else sample.keys
    folds = pd.Series(model.fold, labels).astype(int)
    return model, folds[~folds.index.duplicated()]


def _by_model(
    model: OutcomeModel,
    folds: "pd.Series[int]",
    centring: Centring,
    arms: Sequence[int],
    rows: Observed,
    X: Floats,
) -> Predicted:
    # A unit outside the sample is in no fit, so any fold will do.
    at = folds.index.get_indexer(_units(rows, np.arange(len(X))))
    fold = np.where(at < 0, rows.keys % (folds.max() + 1), folds.to_numpy()[at])
    return _centred(model(X, fold), centring, arms)


def _plain_means(arms: Sequence[int], sample: Sample) -> Floats:
    return np.array([np.nanmean(sample.y[sample.arm == arm]) for arm in arms])


def _by_means(
    means: Floats, centring: Centring, arms: Sequence[int], _: Observed, X: Floats
) -> Predicted:
    return _centred(np.repeat(means[:, None], len(X), axis=1), centring, arms)


def _centred(predicted: Floats, centring: Centring, arms: Sequence[int]) -> Predicted:
    fitted = np.zeros((len(centring.means), predicted.shape[1]))
    fitted[arms] = (predicted - centring.means[arms, None]) / centring.unit
    return Predicted(fitted, np.zeros(predicted.shape[1]))


def _with_levels(setting: Setting, model: Model, *, weighted: bool) -> Model:
    """With an effect for each level of the columns that are kept sparse, if there are any."""
    if not setting.scaling.is_level.any():
        return model
    levels = _Levels(model, setting.centring, setting.arms, weighted)
    return partial(levels.predict, list(map(LevelEffects.of, setting.rows.reduce(levels.sums))))


@dataclass(frozen=True, eq=False)
class _Levels:
    model: Model
    centring: Centring
    arms: Sequence[int]
    weighted: bool
    """Whether the fit is under the weights. If not, a row is left out of its own prediction."""

    def sums(self, item: tuple[Observed, Floats]) -> list[LevelSums]:
        fitted = self.model(*item).fitted
        return [LevelSums.of(*self._fitted_rows(item[0], fitted, arm)[1]) for arm in self.arms]

    def predict(self, effects: Sequence[LevelEffects], rows: Observed, X: Floats) -> Predicted:
        found = self.model(rows, X)
        for arm, own in zip(self.arms, effects, strict=True):
            at, arguments = self._fitted_rows(rows, found.fitted, arm)
            found.fitted[arm] += own(_levels_of(rows))[:, 0]
            if len(at) and self.weighted:
                found.left_out[at] += own.left_out(*arguments)[:, 0]
            elif len(at):
                found.fitted[arm, at] -= own.left_out(*arguments)[:, 0]
        return found

    def _fitted_rows(
        self, rows: Observed, fitted: Floats, arm: int
    ) -> tuple[Ints, tuple[Any, Floats, Floats]]:
        weights = rows.shares if self.weighted else np.isfinite(rows.y) + 0.0
        at = np.flatnonzero((rows.block.arm == arm) & (weights > 0))
        residuals = (self.centring(rows) - fitted[arm])[at, None]
        return at, (_levels_of(rows)[at], weights[at], residuals)


def _levels_of(rows: Observed) -> Any:
    assert isinstance(rows.block.values, Coded)
    return rows.block.values.levels
