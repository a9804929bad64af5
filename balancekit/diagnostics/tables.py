"""The balance table and the heterogeneity of a fit."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancekit.data.arms import Arms, Pair
from balancekit.data.columns import Column, Design
from balancekit.data.periods import PERIOD
from balancekit.data.sample import WeightedSample
from balancekit.data.study import Study
from balancekit.diagnostics.distributions import Distributions, dense_ranks, ks_distance
from balancekit.diagnostics.doses import correlations, curved_dependence
from balancekit.diagnostics.steps import Extend, at_each_time, censoring_columns, in_arms, sample_at
from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import Coded, dense_part
from balancekit.support.errors import BalanceError

Comparison = tuple[str, Pair]
"""A stage, which is `"_before"` or `""` for after weighting, and two arms."""


class Figures(NamedTuple):
    """What a balance table of arms is made from."""

    means: dict[str, Floats]
    """By stage: arms by columns."""
    goal: Floats | None
    """The means of a fixed population."""
    scale: Floats
    """The SDs that standardise differences."""
    variances: dict[str, Floats] | None = None
    ks: dict[Comparison, Floats] | None = None


def heterogeneity(sample: WeightedSample) -> float:
    """KS or χ² summed over the source covariates; with many arms, that of the worst pair."""
    if sample.imputations:
        return float(np.mean(list(map(heterogeneity, sample.imputations))))
    sample, study = in_arms(sample), sample.study
    if sample.arms.is_one_sample:
        if study.population.is_means or study.target is None:
            return np.nan
        own, target = sample.weights, study.target
        both = np.pad(own, (0, len(target))), np.pad(target, (len(own), 0))
        return float(Distributions(study.design.stacked().covariates).distances(*both).sum())
    distributions, arms = Distributions(sample.study.design.covariates), sample.arms
    by_arm = [sample.weights * (arms.codes == code) for code in range(len(arms))]
    return max(float(distributions.distances(by_arm[a], by_arm[b]).sum()) for a, b in arms.pairs)


def balance_table(
    sample: WeightedSample,
    design: Design | Extend | None = None,
    *,
    by_stratum: bool = False,
    full: bool = True,
    mirrored: bool = True,
) -> pd.DataFrame:
    """Balance on `design`, by default the formula's. Without `full`, only means and SMDs.

    Strata are standardised by the whole sample's SDs, so that their rows can be compared. A
    sequence has a block for each time, of the columns that vary then.
    """
    study, weights = sample.study, sample.weights
    if sample.imputations:
        assert not isinstance(design, Design)
        options = {"by_stratum": by_stratum, "full": full, "mirrored": mirrored}
        return _pooled([balance_table(own, design, **options) for own in sample.imputations])
    if study.is_sequence and sample.product is not None:
        assert not isinstance(design, Design)
        times = ((time.label, sample_at(time)) for time in at_each_time(sample.product))
        blocks = {
            label: balance_table(own, _varying(own.study, design), full=full, mirrored=mirrored)
            for label, own in times
        }
        if any(block.index.nlevels > 1 for block in blocks.values()):
            blocks = {
                k: x if x.index.nlevels > 1 else pd.concat({"": x}, names=["contrast"])
                for k, x in blocks.items()
            }
        return pd.concat(blocks, names=["time"])
    design = design if isinstance(design, Design) else design(study) if design else study.design
    if study.arms.dose is not None:
        return _by_level(_of_a_dose(sample, design, full), design.columns, mirrored)
    scale = study.sds if design is study.design else study.sds_of(design)
    if not by_stratum:
        return _table(study, design, weights, scale, full, mirrored)
    tables = {
        own.label: _table(
            own.study, design.take(own.rows), weights[own.rows.own], scale, full, mirrored
        )
        for own in sample.strata
    }
    return pd.concat(tables, names=["stratum"])


def censoring_table(
    sample: WeightedSample, extend: Extend | None = None, *, mirrored: bool = True
) -> pd.DataFrame:
    """Those who stayed against everyone; for a sequence, in each period that had a loss."""
    if sample.product is None or not sample.product.schedule.arguments["censoring"]:
        raise BalanceError("censoring=True needs weights that were fitted with censoring=.")
    if sample.imputations:
        return _pooled([censoring_table(own, extend, mirrored=mirrored) for own in sample.each])
    blocks = {}
    for time in at_each_time(sample.product, censoring=True):
        table, design = censoring_columns(time, partial(_varying, extend=extend))
        blocks[time.label] = _by_level(table, design.columns, mirrored)
    if not blocks:
        raise BalanceError("Nobody was lost to follow-up, so there is no table of censoring.")
    return pd.concat(blocks, names=["time"]) if sample.study.is_sequence else blocks[""]


def _pooled(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The mean over the imputations; and of each statistic after weighting, the worst."""
    both = pd.concat(tables)
    rows = both.index.factorize()[0]
    pooled = both.groupby(rows).mean().set_axis(both.index.unique())
    for name in both.filter(regex="^(?!mean)(?!.*_before)").columns:
        pooled[f"{name}_worst"] = worst_values(name, both[name], rows)
    return pooled


def worst_values(statistic: str, values: "pd.Series[float]", groups: Ints) -> Floats:
    """In each group of rows, the value that is furthest from perfect balance."""
    distances = severity(statistic, values).fillna(-1).reset_index(drop=True)
    return np.asarray(values.to_numpy()[distances.groupby(groups).idxmax()])


def severity(statistic: str, values: "pd.Series[float]") -> "pd.Series[float]":
    """The distance from perfect balance: a variance ratio of 1/2 is as bad as one of 2."""
    if not statistic.startswith("variance_ratio"):
        return values.abs()
    with np.errstate(divide="ignore"):
        return pd.Series(np.abs(np.log(values.to_numpy())), values.index)


def _varying(study: Study, extend: Extend | None) -> Design:
    """Without constant columns, or the intercepts of periods that share a model."""
    design = extend(study) if extend else study.design
    kept = design.varying & np.array([c.source != PERIOD for c in design.columns], bool)
    return design if kept.all() else design.with_only(kept)


def _of_a_dose(sample: WeightedSample, design: Design, full: bool) -> dict[str, Floats]:
    study, varying = sample.study, design.varying
    own = (
        study.standardised if design is study.design else replace(study, design=design).standardised
    )
    stages, table = {"_before": study.sample_weight, "": sample.weights}, {}
    statistics = {"correlation": correlations} | ({"curved": curved_dependence} if full else {})
    for (name, statistic), (stage, weights) in product(statistics.items(), stages.items()):
        table[name + stage] = np.zeros(len(varying))
        table[name + stage][varying] = statistic(own.X, own.dose[0], weights)
    # As in cobalt, only a two-valued column's variance, p(1 − p), has no small-sample correction.
    shares = study.sample_weight / study.sample_weight.sum()
    binary = np.array([column.kind != "continuous" for column in design.columns], dtype=bool)
    for stage in stages:
        table[f"correlation{stage}"][binary] /= np.sqrt(1 - shares @ shares)
    if (goal := study.target_means(design)) is not None:
        table |= {"mean_target": goal, "mean": sample.shares @ design.matrix}
        sds = study.sds if design is study.design else study.sds_of(design)
        table["smd_target"] = np.abs(table["mean"] - goal) / sds
    return table


def _table(
    study: Study, design: Design, weights: Floats, scale: Floats, full: bool, mirrored: bool
) -> pd.DataFrame:
    arms, goal = study.arms, study.target_means(design)
    stages = {"_before": arms.shares(study.sample_weight), "": arms.shares(weights)}
    means = {stage: shares @ design.matrix for stage, shares in stages.items()}
    figures = Figures(means, goal, scale)
    if full and not arms.is_one_sample:
        spread = {stage: design.variances(shares) for stage, shares in stages.items()}
        gaps = {(s, (a, b)): w[a] - w[b] for s, w in stages.items() for a, b in arms.pairs}
        figures = figures._replace(variances=spread, ks=_ks(design, gaps))
    elif full and design.outside and not study.population.is_means:
        # Published figures have no shape to compare with. A target's rows count as an arm before.
        target = study.target
        assert target is not None
        wanted = design.outside.variances(target[None])
        spread = {s: np.vstack([wanted, design.variances(w)]) for s, w in stages.items()}
        gaps = {(stage, (1, 0)): np.append(shares, -target) for stage, shares in stages.items()}
        figures = figures._replace(variances=spread, ks=_ks(design.stacked(), gaps))
    return table_of(arms, design, figures, mirrored)


def table_of(arms: Arms, design: Design, figures: Figures, mirrored: bool) -> pd.DataFrame:
    """The balance table. Of `design`, only the columns' names and kinds are read."""
    means, goal, scale, spread, ks = figures

    def shapes(pair: Pair) -> dict[str, Floats]:
        if spread is None:
            return {}
        ratios = {
            f"variance_ratio{s}": _ratio(design, *own[list(pair)]) for s, own in spread.items()
        }
        return ratios | {f"ks{stage}": ks[stage, pair] for stage in spread if ks}

    if arms.is_one_sample:
        assert goal is not None
        alone = {f"mean{stage}": own[0] for stage, own in means.items()} | {"mean_target": goal}
        alone |= {f"smd{stage}": (own[0] - goal) / scale for stage, own in means.items()}
        return _by_level(alone | shapes((1, 0)), design.columns, mirrored)
    tables = {}
    for pair in arms.pairs:
        one, other = pair
        table: dict[str, Floats] = {}
        for stage, mean in means.items():
            table[f"mean_treated{stage}"], table[f"mean_control{stage}"] = mean[one], mean[other]
        for stage, mean in means.items():
            table[f"smd{stage}"] = (mean[one] - mean[other]) / scale
        table |= shapes(pair)
        if goal is not None:
            table["mean_target"] = goal
            gaps = (means[""][[one, other]] - table["mean_target"]) / scale
            table["smd_target"] = np.abs(gaps).max(axis=0)
        tables[f"{arms.labels[one]} vs {arms.labels[other]}"] = _by_level(
            table, design.columns, mirrored
        )
    return pd.concat(tables, names=["contrast"]) if len(tables) > 1 else tables.popitem()[1]


def _ks(design: Design, differences: dict[Comparison, Floats]) -> dict[Comparison, Floats]:
    matrix, found = design.matrix, {}
    distances = np.empty((dense_part(matrix).shape[1], len(differences)))
    for own, column in zip(distances, dense_part(matrix).T, strict=True):
        ranks = dense_ranks(column)
        own[:] = [ks_distance(ranks, difference) for difference in differences.values()]
    for (key, difference), own in zip(differences.items(), distances.T, strict=True):
        found[key] = (
            matrix.joined(own, np.abs(difference @ matrix.levels))
            if isinstance(matrix, Coded)
            else own
        )
    return found


def _ratio(design: Design, treated: Floats, control: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(design.continuous, treated / control, np.nan)


def _by_level(
    table: dict[str, Floats], columns: tuple[Column, ...], mirrored: bool
) -> pd.DataFrame:
    """A two-level category has one design column. If `mirrored`, its other level has a row too."""
    if not (mirrored and any(column.complement for column in columns)):
        return pd.DataFrame(table, index=pd.Index([c.name for c in columns], name="covariate"))
    names = [name for c in columns for name in (c.complement, c.name) if name is not None]
    source: Ints = np.repeat(np.arange(len(columns)), [1 + bool(c.complement) for c in columns])
    others = np.append(source[:-1] == source[1:], False)
    rows = {}
    for statistic, values in table.items():
        rows[statistic] = own = values[source]
        if statistic.startswith("mean"):
            own[others] = 1 - own[others]
        elif statistic.removesuffix("_before") in ("smd", "correlation"):
            own[others] *= -1
    return pd.DataFrame(rows, index=pd.Index(names, name="covariate"))
