"""Views of the balance diagnostics that the summary, the tables and the figures share."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from balancekit.data.columns import Design
from balancekit.data.sample import WeightedSample
from balancekit.diagnostics import arm_shares, effective_sizes
from balancekit.diagnostics.steps import Extend
from balancekit.diagnostics.tables import balance_table, severity, worst_values
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError

USUAL = {"smd": 0.1, "variance_ratio": 2.0, "ks": 0.1, "correlation": 0.1, "curved": 0.1}
"""The conventional thresholds."""

TITLES = {
    "smd": "SMD",
    "smd_target": "SMD from the target",
    "variance_ratio": "Variance ratio",
    "ks": "KS statistic",
    "correlation": "Correlation",
    "curved": "Curved dependence",
    "smd_censoring": "SMD of those who stayed",
}


def main_statistic(table: pd.DataFrame) -> str:
    """The column by which a table is first judged."""
    return "smd" if "smd" in table else "correlation"


def distinct_rows(
    sample: WeightedSample, design: Design | Extend | None = None, *, full: bool = False
) -> pd.DataFrame:
    """The balance table, with a two-level category once and not also as its mirror image."""
    return balance_table(sample, design, full=full, mirrored=False)


def worst_pair(
    sample: WeightedSample, design: Design | Extend | None = None, *, full: bool = False
) -> pd.DataFrame:
    """A row for each column. With many arms or times, each statistic is the worst, unsigned."""
    return worst_rows(distinct_rows(sample, design, full=full))


def worst_rows(table: pd.DataFrame) -> pd.DataFrame:
    if table.index.nlevels == 1:
        return table
    codes, names = pd.factorize(table.index.get_level_values("covariate"))
    statistics = table.columns.drop(list(table.filter(like="mean")))
    worst = {name: np.abs(worst_values(name, table[name], codes)) for name in statistics}
    return pd.DataFrame(worst, index=names.rename("covariate"))


def exceeds(statistic: str, values: "pd.Series[float]", threshold: float) -> "pd.Series[bool]":
    """Which values exceed the threshold. One that equals it, up to rounding error, passes."""
    return severity(statistic, values) > severity(statistic, pd.Series([threshold]))[0] + 1e-9


def check_threshold(statistic: str, threshold: Any, option: str) -> None:
    least = 1 if statistic == "variance_ratio" else 0
    number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not (number and threshold >= least):
        raise BalanceError(
            f"{option}= takes a number of at least {least}, such as {USUAL[statistic]:g}, "
            f"not {threshold!r}."
        )


def counts(sample: WeightedSample) -> pd.DataFrame:
    """By arm: its units, those with a positive weight, its ESS and its largest weight.

    Over imputations, the first three are means.
    """
    if sample.imputations:
        each = pd.concat(map(counts, sample.imputations)).groupby(level=0, sort=False)
        table = each.mean().assign(largest_weight=each["largest_weight"].max())
        return table.round({"units": 0, "kept": 0}).astype({"units": int, "kept": int})
    arm_rows, weights = sample.arms.rows, sample.weights
    return pd.DataFrame(
        {
            "units": [len(rows) for rows in arm_rows],
            "kept": [np.count_nonzero(weights[rows]) for rows in arm_rows],
            "ess_before": effective_sizes(arm_rows, sample.study.sample_weight),
            "ess": effective_sizes(arm_rows, weights),
            "largest_weight": [weights[rows].max() for rows in arm_rows],
        },
        index=pd.Index(sample.arms.labels, name=sample.arms.name),
    )


@dataclass(frozen=True, eq=False)
class Groups:
    """The arms, and then any outside target, with their weights "Before" and "After"."""

    names: list[str]
    rows: list[Ints]
    weights: dict[str, Floats]

    @classmethod
    def of(cls, sample: WeightedSample, *, with_target: bool = True) -> Self:
        names, rows, before = sample.arm_titles, list(sample.arms.rows), sample.study.sample_weight
        weights = {"Before": before, "After": sample.weights}
        target = sample.study.population.outside
        if with_target and target is not None:
            names.append("Outside target")
            rows.append(len(before) + np.arange(len(target.rows)))
            weights = {
                stage: np.append(own, target.sample_weight) for stage, own in weights.items()
            }
        return cls(names, rows, weights)

    @cached_property
    def shares(self) -> dict[str, Floats]:
        return {stage: arm_shares(self.rows, own) for stage, own in self.weights.items()}


def two_values(values: Floats | Ints) -> tuple[float, float] | None:
    """The low and the high value of a number that takes exactly two."""
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else None


def drift(sample: WeightedSample) -> pd.DataFrame:
    """SMDs of the weighted population from the whole sample and, if there are any, the treated."""
    if sample.imputations:
        return pd.concat(map(drift, sample.imputations)).groupby(level=0, sort=False).mean()
    study, arms = sample.study, sample.arms
    groups = {"the whole sample": np.arange(len(study.rows))}
    if arms.treated is not None:
        groups["the treated"] = arms.rows[arms.treated]
    weighted, standardised = arms.shares(sample.weights).mean(axis=0), study.standardised
    gaps = standardised.sums(weighted - arm_shares(list(groups.values()), study.sample_weight))
    names = [sample.labels(column.name) for column in standardised.columns]
    return pd.DataFrame((gaps / study.smd_scale).T, names, list(groups))


def worst_of(sample: WeightedSample) -> str | None:
    """What `worst_pair` takes the worst of, if there are several."""
    if sample.study.is_sequence:
        return "time"
    return "pair of arms" if len(sample.arms) > 2 else None
