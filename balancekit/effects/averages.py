"""`Weights.mean`: weighted means and proportions, each with its interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from balancekit.data.columns import Outcome
from balancekit.data.labels import Labels
from balancekit.data.sample import WeightedSample
from balancekit.design import Caller, read_indicators
from balancekit.effects import contrasts
from balancekit.effects.estimates import Estimates, Influence
from balancekit.effects.inference import Inference
from balancekit.effects.intervals import Interval, critical_value, wald_interval, widened
from balancekit.effects.limits import risk_limits
from balancekit.effects.means import Means
from balancekit.effects.printed import Printed, interval_cells
from balancekit.effects.protection import ProtectedEstimator
from balancekit.effects.reading import MOST_SUBGROUPS, read_subgroup
from balancekit.effects.skew import Spread
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import listing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mean(Printed):
    """A weighted mean or proportion, with its standard error and confidence interval.

    Attributes:
        outcome: The column or expression.
        event: For a proportion, the value or level that is counted.
        arm: If the study has arms, the one whose mean it is.
        subgroup: The subgroup's column and level, if there is one.
        population: Whom it describes, in words.
        estimate: The mean.
        se: Its standard error, which allows for how the weights were fitted.
        bias: As in `Effect`.
        ci: The confidence limits.
        level: The confidence level.
        df: The degrees of freedom behind `ci`, if a t distribution is used.
        units: The number of rows that have weight, or of their clusters.
        se_method: The standard error that was used, such as `"stacked"`.
        missing_information: As in `Effect`.
        notes: The sentences that are printed under the table.
        cluster: As in `Effect`.
        labels: As in `Effect`.

    Examples:
        >>> raked = bk.balance("~ x1", data, "entropy", target=bk.Margins({"x1": 0.6}))
        >>> round(raked.mean("y").estimate, 1)
        -4.0
    """

    outcome: str
    event: str | None
    arm: object
    subgroup: tuple[str, str] | None
    population: str
    estimate: float
    se: float
    bias: float
    ci: tuple[float, float]
    level: float
    df: float | None
    units: int
    se_method: str
    missing_information: float | None = None
    notes: tuple[str, ...]
    cluster: str | None
    labels: Labels
    _treatment: str

    def to_frame(self) -> pd.DataFrame:
        """One row, with the columns of `MeanTable.to_frame()`."""
        return MeanTable((self,)).to_frame()

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """The title, the table of formatted cells and the notes that are printed."""
        return MeanTable((self,)).layout()


@dataclass(frozen=True, eq=False, repr=False)
class MeanTable(Printed):
    """The means of several outcomes, levels, arms or subgroups. Iterate over it, or index it.

    Attributes:
        means: Each `Mean`: by outcome, then by arm, then by subgroup.

    Examples:
        >>> raked = bk.balance("~ x1", data, "entropy", target=bk.Margins({"x1": 0.6}))
        >>> raked.mean("y", subgroup="x3")["1"].subgroup
        ('x3', '1')
    """

    means: tuple[Mean, ...]

    def __len__(self) -> int:
        return len(self.means)

    def __iter__(self) -> Iterator[Mean]:
        return iter(self.means)

    def __getitem__(self, key: int | str) -> Mean:
        """One of the means.

        Args:
            key: Its position; or as text its outcome, level, arm or subgroup, if only one has that.
        """
        if not isinstance(key, str):
            return self.means[key]
        keys = [(m.outcome, m.event, str(m.arm)) for m in self]
        found = [m for m in self if m.subgroup and m.subgroup[1] == key]
        found = found or [m for m, own in zip(self, keys, strict=True) if key in own]
        if len(found) != 1:
            raise BalanceError(
                f"{len(found)} means match {key!r}, among {listing(map(_label, self))}. Take one "
                "by its position, or use to_frame()."
            )
        return found[0]

    def to_frame(self) -> pd.DataFrame:
        """One row for each mean, with its `estimate`, `se`, `ci_low` and `ci_high`."""
        rows = (
            {
                "outcome": mean.outcome,
                "event": mean.event,
                "arm": mean.arm,
                "subgroup": mean.subgroup and mean.subgroup[1],
                "estimate": mean.estimate,
                "se": mean.se,
                "ci_low": mean.ci[0],
                "ci_high": mean.ci[1],
                "se_method": mean.se_method,
                "level": mean.level,
                "missing_information": mean.missing_information,
            }
            for mean in self
        )
        table = pd.DataFrame(rows)
        optional = ("event", "arm", "subgroup", "missing_information")
        return table.drop(columns=[name for name in optional if table[name].isna().all()])

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """The title, the table of formatted cells and the notes that are printed."""
        first, labels = self.means[0], pd.Index(map(_label, self), name="Outcome")
        cells = interval_cells(self.to_frame(), "Mean", first.level).set_axis(labels)
        notes = list(dict.fromkeys(note for mean in self for note in mean.notes))
        return f"Weighted means, for {first.population}", cells, notes


def _label(mean: Mean) -> str:
    labels, parts = mean.labels, [mean.labels(mean.outcome)]
    if mean.event:
        parts = [labels.subgroup(mean.outcome, mean.event)]
    parts += [] if mean.arm is None else [f"arm {labels.level(mean._treatment, mean.arm)}"]
    return ", ".join(parts + ([labels.subgroup(*mean.subgroup)] if mean.subgroup else []))


def weighted_means(
    sample: WeightedSample, outcome: Any, subgroup: str | None, inference: Inference, caller: Caller
) -> Mean | MeanTable:
    if sample.arms.dose is not None or sample.study.is_sequence:
        raise BalanceError("mean() is for one sample, or for arms. Here use effect() or regress().")
    several = isinstance(outcome, list | tuple | pd.Index)
    texts: list[Any] = list(outcome) if several else [outcome or sample.study.outcome]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise BalanceError('Name a column, as in mean("y"), or pass outcome= to balance().')
    groups = None if subgroup is None else read_subgroup(sample, subgroup)
    outcomes = [
        each
        for text in texts
        for each in read_indicators(sample.study, text, caller, MOST_SUBGROUPS)
    ]
    measures = [Means(each, None, groups) for each in outcomes]
    estimator, recorder = (
        ProtectedEstimator(sample, inference),
        contrasts.Recorder.of(sample, inference),
    )
    means = []
    for each, found in zip(outcomes, estimator.protected(sample, measures), strict=True):
        for code, j in product(*map(range, found.values.shape)):
            result = _interval(found, code, j, each, inference.level)
            level = (groups.name, groups.levels[j]) if groups else None
            bias, notes = result.estimate - result.adjusted, [recorder.describe(found)]
            if abs(bias) > 1e-9 * abs(result.estimate):
                notes += contrasts.bias_note(each.name, "", bias, result)
            if np.isnan(result.ci_low):
                warn(note := f"No interval for {each.name!r} where all units are in one cluster.")
                notes.append(note)
            mean = Mean(
                outcome=each.name,
                event=each.event,
                arm=None if sample.arms.is_one_sample else sample.arms.labels[code],
                subgroup=level,
                population=sample.describe_population(),
                estimate=result.estimate,
                se=result.se,
                bias=bias,
                ci=(result.ci_low, result.ci_high),
                level=inference.level,
                df=result.df,
                units=int(found.sizes.units[code, j]),
                se_method=found.method,
                notes=tuple(notes),
                cluster=inference.cluster,
                labels=sample.labels,
                _treatment=sample.arms.name,
            )
            means.append(mean)
    return means[0] if len(means) == 1 and not several else MeanTable(tuple(means))


def _interval(found: Estimates, code: int, j: int, outcome: Outcome, level: float) -> Interval:
    """By default Korn and Graubard's for a proportion, and otherwise t with allowance for skew."""
    if found.adjusted is not None:
        plain = _interval(replace(found, adjusted=None), code, j, outcome, level)
        return plain.holding(_interval(found.adjusted, code, j, outcome, level), "difference")
    value, variance = float(found.values[code, j]), max(found.covariance[code, j, code, j], 0.0)
    sizes, tail, se = found.sizes, (1 - level) / 2, float(variance) ** 0.5
    if sizes.units[code, j] < 2:
        return Interval(value, np.nan)
    if not isinstance(found.influence, Influence):
        return wald_interval(value, variance, "difference", level, found.textbook_df(j))
    df = round(sizes.df[code, j])
    if outcome.event:
        own = np.array([[value], [variance * found.binomial_inflation[code, j]]]).clip(0, 1)
        step, few = 1 / sizes.effective[[code], j], df if found.clustered else None
        low, high = risk_limits(own[0], own[1], step, widened(tail, few))
        return Interval(value, se, float(low[0]), float(high[0]), df=few)
    scaled = found.influence.values[:, code, j] / (se or 1.0)
    spread = Spread(variance * found.inflation[code, j], df, se * float(scaled**2 @ scaled))
    critical = critical_value(tail, None), critical_value(tail, df)
    below, above = (spread.margin(side, *critical) for side in (-1, 1))
    return Interval(value, se, value - below, value + above, df=df)
