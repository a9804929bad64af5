"""Views of a fit's diagnostics that the summary, the tables and the figures share."""

import numpy as np
import pandas as pd

from balancekit.diagnostics import arm_shares, effective_sizes
from balancekit.diagnostics.tables import balance_table
from balancekit.fitting import Fit

USUAL_SMD = 0.1


def distinct_rows(fit: Fit, *, full: bool = False) -> pd.DataFrame:
    """The balance table, with a two-level category once and not also as its mirror image."""
    table = balance_table(fit, full=full)
    columns = fit.study.design.columns
    own = [keep for column in columns for keep in ([False, True] if column.complement else [True])]
    return table[np.tile(own, len(table) // len(own))]


def worst_pair(fit: Fit, *, full: bool = False) -> pd.DataFrame:
    """A row for each column of the design. With many arms, each statistic is its worst pair's."""
    table = distinct_rows(fit, full=full)
    table = table.drop(columns=table.filter(like="mean_").columns)
    size = len(fit.study.design.columns)
    worst = {}
    for name, values in table.items():
        by_pair = values.to_numpy().reshape(-1, size)
        pair = np.nan_to_num(severity(str(name), values).to_numpy()).reshape(-1, size).argmax(0)
        worst[name] = by_pair[pair, np.arange(size)]
    return pd.DataFrame(worst, index=table.index.get_level_values("covariate")[:size])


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
