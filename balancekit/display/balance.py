"""Views of a fit's diagnostics that the summary, the tables and the figures share."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from balancekit.arrays import Floats, Ints
from balancekit.diagnostics import arm_shares, effective_sizes
from balancekit.diagnostics.tables import balance_table
from balancekit.display.wording import arm_names
from balancekit.errors import BalanceError
from balancekit.fitting import Fit
from balancekit.study import OUTSIDE, Design

USUAL = {"smd": 0.1, "variance_ratio": 2.0, "ks": 0.1}
"""The conventional thresholds."""

TITLES = {
    "smd": "SMD",
    "smd_target": "SMD from the target",
    "variance_ratio": "Variance ratio",
    "ks": "KS statistic",
}


def distinct_rows(fit: Fit, design: Design | None = None, *, full: bool = False) -> pd.DataFrame:
    """The balance table, with a two-level category once and not also as its mirror image."""
    table = balance_table(fit, design, full=full)
    columns = (design or fit.study.design).columns
    own = [keep for column in columns for keep in ([False, True] if column.complement else [True])]
    return table[np.tile(own, len(table) // len(own))]


def worst_pair(fit: Fit, design: Design | None = None, *, full: bool = False) -> pd.DataFrame:
    """A row for each column. With many arms, each statistic is its worst pair's, without a sign."""
    table = distinct_rows(fit, design, full=full)
    if len(fit.study.arms) == 2:
        return table
    size = len((design or fit.study.design).columns)
    worst = {}
    for name in table.columns.drop(list(table.filter(like="mean_"))):
        by_pair = table[name].abs().to_numpy().reshape(-1, size)
        pair = severity(name, table[name]).fillna(0).to_numpy().reshape(-1, size).argmax(axis=0)
        worst[name] = by_pair[pair, np.arange(size)]
    return pd.DataFrame(worst, index=table.index.get_level_values("covariate")[:size])


def exceeds(statistic: str, values: "pd.Series[float]", threshold: float) -> "pd.Series[bool]":
    """A column that a method holds at the threshold passes, whichever way it was rounded."""
    return severity(statistic, values) > severity(statistic, pd.Series([threshold]))[0] + 1e-9


def check_threshold(statistic: str, threshold: Any, option: str) -> None:
    least = 1 if statistic == "variance_ratio" else 0
    number = isinstance(threshold, Real) and not isinstance(threshold, bool)
    if not (number and threshold >= least):
        raise BalanceError(
            f"{option}= takes a number of at least {least}, such as {USUAL[statistic]:g}, "
            f"not {threshold!r}."
        )


def severity(statistic: str, values: "pd.Series[float]") -> "pd.Series[float]":
    """The distance from perfect balance: a variance ratio of 1/2 is as bad as one of 2."""
    if not statistic.startswith("variance_ratio"):
        return values.abs()
    with np.errstate(divide="ignore"):
        return pd.Series(np.abs(np.log(values.to_numpy())), values.index)


def counts(fit: Fit) -> pd.DataFrame:
    """By arm: its units, those with a positive weight, its ESS and its largest weight."""
    arm_rows, weights = fit.problem.arm_rows, fit.weights
    return pd.DataFrame(
        {
            "units": [len(rows) for rows in arm_rows],
            "kept": [np.count_nonzero(weights[rows]) for rows in arm_rows],
            "ess_before": effective_sizes(arm_rows, fit.study.sample_weight),
            "ess": effective_sizes(arm_rows, weights),
            "largest_weight": [weights[rows].max() for rows in arm_rows],
        },
        index=pd.Index(fit.study.arms, name=fit.study.treatment),
    )


@dataclass(frozen=True, eq=False)
class Groups:
    """The arms, and then any outside target, with their weights "Before" and "After"."""

    names: list[str]
    rows: list[Ints]
    weights: dict[str, Floats]

    @classmethod
    def of(cls, fit: Fit, *, target: bool = True) -> Self:
        problem, names, after = fit.problem, arm_names(fit.study), fit.weights
        rows, outside = list(problem.arm_rows), problem.arm == OUTSIDE
        if not target:  # its rows come last, so the others keep their positions
            weights = {"Before": problem.sample_weight[~outside], "After": after[~outside]}
            return cls(names, rows, weights)
        if outside.any():
            names, rows = [*names, "Outside target"], [*rows, np.flatnonzero(outside)]
            after = np.where(outside, problem.sample_weight, after)
        return cls(names, rows, {"Before": problem.sample_weight, "After": after})

    @cached_property
    def shares(self) -> dict[str, Floats]:
        return {stage: arm_shares(self.rows, own) for stage, own in self.weights.items()}


def two_values(values: Floats | Ints) -> tuple[float, float] | None:
    """The low and the high value of a number that takes exactly two."""
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high and ((values == low) | (values == high)).all() else None


def drift(fit: Fit) -> pd.DataFrame:
    """SMDs of the weighted population from the whole sample and, if there are any, the treated."""
    problem, treated = fit.problem, fit.study.treated
    groups = {"the whole sample": np.arange(len(problem.arm))}
    if treated is not None:
        groups["the treated"] = problem.arm_rows[treated]
    weighted = arm_shares(problem.arm_rows, fit.weights).mean(axis=0)
    gaps = (weighted - arm_shares(list(groups.values()), problem.sample_weight)) @ problem.X
    names = [column.name for column in problem.columns]
    return pd.DataFrame((gaps / problem.smd_scale).T, names, list(groups))
