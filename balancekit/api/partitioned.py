"""`balance` on a Dask frame, and the `Weights` that it gives."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, NoReturn

import pandas as pd
lazy from matplotlib.axes import Axes

from balancekit.api.arguments import check_labels, check_support
from balancekit.api.plots import Plots
from balancekit.api.weights import Weights
from balancekit.contract.registry import beside_solve, installed, supports
from balancekit.data.margins import Margins
from balancekit.design import Caller
from balancekit.display import love
from balancekit.display.balance import worst_of, worst_rows
from balancekit.display.summary import Findings, Summary, summarise
from balancekit.display.verdict import Verdict, verdict
from balancekit.effects import Effect, Effects
from balancekit.effects.estimation import Question
from balancekit.effects.inference import Inference
from balancekit.fitting.procedure import Procedure
from balancekit.partitions.balance import PartitionedFit
from balancekit.partitions.concerns import concerns
from balancekit.partitions.effects import effect
from balancekit.partitions.reading import describe_partitions, summed
from balancekit.support.errors import BalanceError, warn

_CALLS = (
    "Weights on a Dask frame have weights, ess, info, summary(), balance_table(), check(), "
    "plot.love() and effect(). For any other call, balance a frame in memory."
)
_WITH_OPTIONS = {"ipw": 'model="glm"', "kom": 'kernel="linear" or "additive"'}


def balance_partitions(
    formula: str,
    data: Any,
    procedure: Procedure,
    estimand: str,
    target: Any,
    refused: Mapping[str, bool],
    **reading: Any,
) -> Weights:
    """`refused` says which arguments were given, of those that need the rows in memory."""
    balancer = procedure.balancer
    solve = beside_solve(balancer, "solve_blocks") if "partitions" in supports(balancer) else None
    if solve is None or not getattr(balancer, "on_partitions", True):
        able = sorted(m.name for m in installed() if "partitions" in supports(m.balancer))
        named = (f"{k!r} with {_WITH_OPTIONS[k]}" if k in _WITH_OPTIONS else repr(k) for k in able)
        raise BalanceError(
            f"Method {balancer.name!r}, with these options, needs the rows in memory. On a Dask "
            f"frame, use {'; '.join(named)}."
        )
    refused = {
        **refused,
        f"estimand={estimand!r}": estimand not in ("ATE", "ATT", "ATC", "target"),
        "A frame as target=": not isinstance(target, Margins | None),
    }
    for what in filter(refused.get, refused):
        raise BalanceError(
            f"{what} needs the rows in memory. On a Dask frame, balance() takes the ATE, the ATT, "
            "the ATC or bk.Margins as target=, with treated=, sample_weight=, outcome=, labels=, "
            'and missing="auto", "indicator", "drop" or "raise".'
        )
    described = describe_partitions(
        formula, data, margins=target, estimand=estimand, seed=procedure.seed, **reading
    )
    check_support(balancer, described.study)
    check_labels(procedure.labels, described.study)
    study = summed(described).showing(procedure.progress)
    weights = PartitionedWeights(PartitionedFit(study, procedure, solve(study)))
    if found := weights.summary().content.concerns:
        warn(" ".join(found))
    return weights


class PartitionedWeights(Weights):
    """The weights of a Dask frame. Whatever it does not override is refused, through `_fit`."""

    _parts: PartitionedFit

    def __init__(self, fit: PartitionedFit) -> None:
        vars(self)["_parts"] = fit

    @property
    def _fit(self) -> NoReturn:
        raise BalanceError(_CALLS)

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts}

    @property
    def weights(self) -> Any:
        return self._parts.weights()

    @property
    def imputations(self) -> tuple[Weights, ...]:
        return ()

    @property
    def method(self) -> str:
        return self._parts.procedure.method.name

    @property
    def estimand(self) -> str:
        return self._parts.sample.estimand

    @property
    def options(self) -> dict[str, Any]:
        return deepcopy(self._parts.procedure.options)

    @property
    def info(self) -> dict[str, Any]:
        return deepcopy(dict(self._parts.solution.info))

    @property
    def ess(self) -> "pd.Series[float]":
        return self._parts.counts["ess"].rename_axis(self._parts.sample.arms.name or None)

    def balance_table(self, **further: Any) -> pd.DataFrame:
        _require_plain(further)
        return self._parts.sample.labels.on_rows(self._parts.table(full=True, mirrored=True))

    def summary(self) -> Summary:
        return self._summary

    @cached_property
    def _summary(self) -> Summary:
        fit = self._parts
        rows = sum(length for _, length in fit.study.census.lengths)
        return summarise(
            fit.sample, Findings(concerns(fit), fit.table(full=False), fit.counts, rows)
        )

    def check(
        self,
        *,
        smd: float | None = 0.1,
        variance_ratio: float | None = 2.0,
        ks: float | None = None,
        correlation: float | None = 0.1,
    ) -> Verdict:
        fit = self._parts
        table = partial(fit.table, ks=ks is not None)
        return verdict(fit.sample, smd, variance_ratio, ks, correlation, table)

    @property
    def plot(self) -> Plots:
        return _PartitionedPlots(self._parts)

    def effect(  # type: ignore[override]
        self, outcome: str | Sequence[str] | None = None, **options: Any
    ) -> Effect | Effects:
        asked = {name: options.pop(name) for name in Question._fields if name in options}
        return effect(
            self._parts, Question(outcome, **asked), Inference(**options), Caller.capture()
        )


class _PartitionedPlots(Plots):
    _parts: PartitionedFit

    def __init__(self, fit: PartitionedFit) -> None:
        vars(self)["_parts"] = fit

    def __getattr__(self, name: str) -> NoReturn:
        raise BalanceError(_CALLS) if name in ("_fit", "_weights") else AttributeError(name)

    def __repr__(self) -> str:
        return "Figures: love()"

    def love(
        self,
        statistic: str | None = None,
        *,
        threshold: float | str | None = "usual",
        absolute: bool = True,
        top: int | None = 40,
        ax: Axes | None = None,
        **further: Any,
    ) -> Axes:
        _require_plain(further)
        fit, sample = self._parts, self._parts.sample
        fits = {"After": worst_rows(fit.table(full=True, ks=statistic == "ks"))}
        shown = statistic, threshold, absolute, top
        return love.love(ax, fits, *shown, worst_of=worst_of(sample), labels=sample.labels)


def _require_plain(options: Mapping[str, Any]) -> None:
    if given := [f"{name}=" for name, value in options.items() if value]:
        raise BalanceError(
            f"On a Dask frame, tables and the Love plot show the formula's own columns, so "
            f"{', '.join(given)} does not apply. Put further terms in the formula."
        )
