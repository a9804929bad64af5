"""`Study`: the user's data, as the design layer has read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from balancekit.data.arms import Arms
from balancekit.data.columns import Design, Outcome, Rows
from balancekit.data.moments import Moments
from balancekit.data.population import Population, Restriction
from balancekit.data.schedule import Schedule
from balancekit.data.standardised import Standardised
from balancekit.support.arrays import Floats, Ints, read_only
from balancekit.support.coded import Coded, level_columns


@dataclass(frozen=True, eq=False)
class Borrowed:
    """The caller's constants and functions that the formula and `outcome=` use, by name."""

    constants: Mapping[str, Any] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., Any] | None] = field(default_factory=dict)

    def __or__(self, other: Borrowed) -> Borrowed:
        return Borrowed(
            {**self.constants, **other.constants}, {**self.functions, **other.functions}
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A local function cannot be pickled, so only the functions' names are kept."""
        return Borrowed, (self.constants, dict.fromkeys(self.functions))


@dataclass(frozen=True, eq=False)
class Study:
    """The rows that take part, with their arms, their design and the population asked for.

    Rows without a treatment, with a sampling weight of 0 or trimmed away are not among them.
    """

    formula: str
    frame: pd.DataFrame
    """A snapshot of the user's data, whole, with its own index and dtypes."""
    rows: Ints
    """Each row's position in `frame`."""
    design: Design
    arms: Arms
    population: Population
    sample_weight: Floats
    """Positive, with mean 1. All ones if none were given."""
    sample_weight_name: str | None = None
    outcome: str | None = None
    """What the user passed as `outcome=`."""
    follow_up: tuple[str, str] | None = None
    """In place of that: the time and the event that the user passed as `outcome=`."""
    missing: str = "auto"
    """What the user passed as `missing=`."""
    dot: tuple[str, ...] = ()
    """The columns that the formula's `.` stands for."""
    borrowed: Borrowed = field(default_factory=Borrowed)
    left_out: dict[str, int] = field(default_factory=dict)
    """The number of rows of `frame` that take no part, by reason: `{"missing treatment": 3}`."""
    notes: tuple[str, ...] = ()
    """Sentences for the summary on how the data was read, such as what was imputed."""
    computed_outcome: Outcome | None = None
    """`outcome`, if it needs the caller's functions or constants, which may be gone later."""
    restrictions: tuple[Restriction, ...] = ()
    """Each `trim(propensity=)`. Its rows count among `left_out`."""
    whole_sds: Floats | None = None
    """For a stratum, the whole sample's `sds`, since tables standardise by those."""

    schedule: Schedule[Study] | None = None
    """The steps of a sequence or for censoring. Each row here is then a unit, at its start."""

    @property
    def is_sequence(self) -> bool:
        return self.schedule is not None and bool(self.schedule.treatments)

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The columns or expressions of `outcome=`."""
        return self.follow_up or ((self.outcome,) if self.outcome else ())

    @cached_property
    def standardised(self) -> Standardised:
        return Standardised(self.design, self.arms, self.sample_weight, self.population.outside)

    @property
    def without_levels(self) -> Study:
        """Without the columns that are kept sparse, for models that treat those apart."""
        return self._without_levels if isinstance(self.design.matrix, Coded) else self

    @cached_property
    def _without_levels(self) -> Study:
        design = self.design.with_only(~level_columns(self.design.matrix))
        return replace(self, design=design, whole_sds=None)

    @cached_property
    def target(self) -> Floats | None:
        """A fixed population's shares: of an outside target's rows, or else of the study's."""
        population, weights = self.population, self.sample_weight
        if not population.fixed:
            return None
        if population.outside is not None:
            weights = population.outside.sample_weight
        elif population.focal is not None:
            weights = weights * (self.arms.codes == population.focal)
        return read_only(weights / float(weights.sum()))

    def target_means(self, design: Design) -> Floats | None:
        """A fixed population's mean of each column. It is NaN where published means give none."""
        if self.target is None:
            return None
        means: Floats = self.target @ (design.outside or design).matrix
        if self.population.is_means and self.population.margins is None:
            means[design.nonlinear()] = np.nan
        return means

    @cached_property
    def sds(self) -> Floats:
        """The SDs that standardise the formula's own columns; see `sds_of`."""
        return self.sds_of(self.design) if self.whole_sds is None else self.whole_sds

    def sds_of(self, design: Design) -> Floats:
        """The SDs that standardise differences: the focal arm's, or else the arms' pooled ones.

        A zero SD is replaced by the whole sample's, or by 1 for a constant column.
        """
        own = self if design is self.design else replace(self, design=design)
        return standardising_sds(
            own.standardised.moments, design, len(self.arms), self.population.focal
        )

    @cached_property
    def smd_scale(self) -> Floats:
        """`sds`, for the columns and in the units of the standardised design."""
        return read_only(self.sds[self.design.varying] / self.standardised.scale)

    def take(self, rows: Rows) -> Self:
        """The study of some of its rows, which may repeat, as in a bootstrap sample."""
        weights, outcome = self.sample_weight[rows.own], self.computed_outcome
        unit, outside = float(weights.mean()) if len(weights) else 1.0, self.population.outside
        return replace(
            self,
            rows=self.rows[rows.own],
            design=self.design.take(rows),
            arms=self.arms.take(rows.own),
            population=replace(
                self.population, outside=outside and outside.take(rows.outside, unit)
            ),
            sample_weight=weights / unit,
            computed_outcome=outcome and outcome.take(rows.own),
            schedule=self.schedule and self.schedule.take(rows.own),
        )

    def stratum(self, rows: Rows) -> Self:
        """`take`, with the frames cut down to those rows, so that a worker is sent no others."""
        taken = replace(self, schedule=None).take(rows)
        if (outside := taken.population.outside) is not None:
            frame, positions = outside.frame.take(outside.rows), np.arange(len(outside.rows))
            outside = replace(outside, frame=frame, rows=positions)
        return replace(
            taken,
            frame=self.frame.take(taken.rows),
            rows=np.arange(len(rows.own)),
            population=replace(taken.population, outside=outside),
            whole_sds=self.sds,
        )

    def on_frame(self, values: Floats, left_out: float) -> Floats:
        """Values by row of the study, spread over all the rows of `frame`."""
        spread = np.full(len(self.frame), left_out)
        spread[self.rows] = values
        return spread


def standardising_sds(moments: Moments, design: Design, arms: int, focal: int | None) -> Floats:
    """`Study.sds_of`, from the moments of each arm and then of any outside target."""
    counted = moments[slice(arms) if focal is None else [focal]]
    pooled, whole = (
        own.variances(design.continuous).mean(axis=0) for own in (counted, moments.pooled())
    )
    return np.sqrt(np.where(pooled > 0, pooled, np.where(whole > 0, whole, 1.0)))
