"""The weighted sample: all that tables, effects and figures read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.columns import Rows
from balancekit.data.equations import Equations
from balancekit.data.population import ESTIMAND_TABLE, Population
from balancekit.data.sets import MatchedSets
from balancekit.data.study import Study
from balancekit.support.arrays import Floats, Ints, read_only
from balancekit.support.progress import Show

Origin = Literal["fitted", "supplied", "unweighted"]


@dataclass(frozen=True, eq=False)
class Method:
    """A method's name, options and description, as plain data."""

    name: str
    origin: Origin
    options: Mapping[str, Any]
    notable: Sequence[str]
    """The options that a summary shows: the first, such as the kernel, and any changed ones."""
    about: str
    citation: str | None


@dataclass(frozen=True, eq=False)
class Provenance:
    """How the weights came about, for summaries and reports."""

    method: Method
    title: str
    """The method with its notable options."""
    options: Mapping[str, Any]
    """The method's options, including any frontier parameter that `select()` set by value."""
    point: str | None
    """How a point of the frontier was chosen, if one was."""
    trims: Sequence[tuple[str, int]]
    """Each trim in words, and the number of weights that it changed."""
    by: str | None
    seed: int
    progress: Show


@dataclass(frozen=True, eq=False)
class Stratum:
    """Rows that were weighted together. Without `by=` there is one, of all rows."""

    label: str | None
    rows: Rows
    study: Study
    """The study restricted to these rows."""
    info: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    concerns: Sequence[str] = ()
    parameters: int = 0
    """The number of coefficients in each linear index of the estimating equations."""
    equations: Callable[[], Equations] | None = None
    """Computed on demand, because after `load` that takes a refit."""


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """A study with its final weights."""

    study: Study
    weights: Floats
    """In each arm the positive weights average 1."""
    population: Population
    """The population that the weights describe, which may differ from the one asked for."""
    strata: tuple[Stratum, ...]
    matched_sets: MatchedSets | None
    scores: Mapping[str, Floats]
    """The method's values by row, such as `propensity`: the study's rows, then any target's."""
    provenance: Provenance
    refit: "Callable[[Study], WeightedSample]"
    """Repeats the whole procedure on other rows."""
    no_bootstrap: str | None = None
    """Why the bootstrap is not valid for these weights, if it is not."""

    @property
    def arms(self) -> Arms:
        return self.study.arms

    @property
    def paired(self) -> Ints | None:
        """Each row's set, or -1, if the matched sets are of the kind `"pairs"`."""
        sets = self.matched_sets
        return sets.codes if sets is not None and sets.kind == "pairs" else None

    @property
    def unweighted(self) -> bool:
        """Whether it is the data as it is, under its sampling weights alone."""
        return self.provenance.method.origin == "unweighted"

    @property
    def estimand(self) -> str:
        """The estimand of a comparison of the arms without regression adjustment."""
        return "crude" if self.unweighted else self.population.estimand

    def describe_population(self) -> str:
        crude = ESTIMAND_TABLE["crude"].population
        whom = crude if self.unweighted else self.population.describe(self.arms)
        kept = " and then ".join(each.kept for each in self.study.restrictions)
        return f"{whom}, after keeping only {kept}" if kept else whom

    @cached_property
    def shares(self) -> Floats:
        """The weights, summing to 1 in each arm."""
        codes = self.arms.codes
        return read_only(self.weights / np.bincount(codes, self.weights)[codes])

    @property
    def members(self) -> Floats:
        """The population's shares: of an outside target's rows, or else of the study's."""
        if self.population.fixed and self.study.target is not None:
            return self.study.target
        if (focal := self.population.focal) is not None:
            return np.where(self.arms.codes == focal, self.shares, 0.0)
        return self.shares / len(self.arms)
