"""Multiple imputation: making the frames, and a fit in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from threadpoolctl import threadpool_limits

from balancekit.data.sample import Imputed, WeightedSample
from balancekit.data.study import Study
from balancekit.design.imputation import Ingredients, filled_frame
from balancekit.fitting.fit import Fit
from balancekit.fitting.procedure import Procedure
from balancekit.fitting.products import fit_study
from balancekit.learners.imputation import Imputer
from balancekit.support.arrays import Ints
from balancekit.support.coded import dense_part
from balancekit.support.errors import BalanceError, PluginError
from balancekit.support.memory import require_memory
from balancekit.support.parallel import parallel_map


class Filling(NamedTuple):
    """What turns the user's frame into each imputation."""

    frame: pd.DataFrame
    donors: Sequence[Mapping[str, Ints]]
    seen: frozenset[str]

    def frames(self) -> list[pd.DataFrame]:
        return [filled_frame(self.frame, own) for own in self.donors]


@dataclass(frozen=True, eq=False)
class ImputedFit(Fit):
    """A fit in each imputation. Its own study, procedure and parts are the first one's."""

    fits: tuple[Fit, ...]
    filling: Filling | None
    """`None` if the frames were imputed elsewhere."""

    @classmethod
    def of(cls, fits: Sequence[Fit], filling: Filling | None) -> ImputedFit:
        return cls(fits[0].study, fits[0].procedure, fits[0].parts, tuple(fits), filling)

    def changed(self, change: Callable[[Fit], Fit]) -> Fit:
        return self.of(list(map(change, self.fits)), self.filling)

    @property
    def each(self) -> tuple[Fit, ...]:
        return self.fits

    @cached_property
    def sample(self) -> WeightedSample:
        samples, imputed = tuple(own.sample for own in self.fits), None
        if self.filling is not None:
            counts = {name: own.shape[1] for name, own in self.filling.donors[0].items()}
            imputed = Imputed(counts, self.filling.seen)
        return replace(samples[0], imputations=samples, imputed=imputed)


def impute(study: Study, given: Ingredients, count: int, procedure: Procedure) -> Filling:
    import sklearn.linear_model  # noqa: F401  # loads the libraries whose threads are limited below

    size = study.frame.size + 3 * dense_part(study.design.matrix).size
    require_memory(float(count * size), f"{count:,} imputations", "Ask for fewer imputations=.")
    imputer, seeds = (
        Imputer.of(given, study.arms.codes),
        [(procedure.seed, k) for k in range(count)],
    )
    donors = []
    # The models are small, and threads of several BLAS libraries would only wait for each other.
    with threadpool_limits(1):
        each = list(parallel_map(Imputer.donors, imputer, seeds, procedure.progress, "Imputing"))
    for drawn in each:
        moved = (np.flatnonzero(own != np.arange(len(own))) for own in drawn)
        pairs = (study.rows[[rows, own[rows]]] for own, rows in zip(drawn, moved, strict=True))
        donors.append(dict(zip(given.wanted, pairs, strict=True)))
    return Filling(study.frame, donors, given.seen)


def fit_each(studies: Sequence[Study], procedure: Procedure, filling: Filling | None) -> ImputedFit:
    _require_alike(studies)
    tasks = list(enumerate(studies, 1))
    fits = parallel_map(_fit_one, procedure.quiet(), tasks, procedure.progress, "Imputations")
    return ImputedFit.of([replace(own, procedure=procedure) for own in fits], filling)


def _fit_one(procedure: Procedure, task: tuple[int, Study]) -> Fit:
    try:
        return fit_study(task[1], procedure)
    except PluginError:
        raise
    except BalanceError as error:
        raise type(error)(f"In imputation {task[0]}: {error}") from error


def _require_alike(studies: Sequence[Study]) -> None:
    aspects: dict[str, Callable[[Study], Any]] = {
        "number of rows": lambda study: len(study.frame),
        "arms": lambda study: study.arms.labels,
        "covariates": lambda study: sorted(study.design.variables),
    }
    for number, study in enumerate(studies[1:], 2):
        for what, of in aspects.items():
            if of(study) != of(studies[0]):
                raise BalanceError(
                    f"A list of frames must be imputations of one study, but frames 1 and {number} "
                    f"differ in their {what}: {of(studies[0])} and {of(study)}."
                )
