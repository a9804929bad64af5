"""Checking the arguments of the entry points against what a method declares."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from balancekit.contract.balancer import CAPABILITIES, ESTIMANDS, Balancer
from balancekit.contract.registry import configure, installed, supports
from balancekit.data.labels import Labels
from balancekit.data.study import Study
from balancekit.design.table import Source
from balancekit.fitting.procedure import Procedure, method_of
from balancekit.fitting.products import step_procedure
from balancekit.fitting.selection import Choice
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import listing, unknown
from balancekit.support.progress import Show

_MOST_METHODS = 20  # in a message


def read_procedure(
    balancer: Balancer,
    seed: int,
    progress: Show,
    select: object,
    labels: object,
    by: str | None = None,
) -> Procedure:
    if not isinstance(seed, Integral) or seed < 0:
        raise BalanceError(f"seed= takes a whole number that is not negative, not {seed!r}.")
    if progress not in (True, False, "auto"):
        raise unknown("progress setting", progress, (True, False, "auto"))
    choice = None
    if select is not None:
        choice = (
            Choice.read(None, select) if isinstance(select, Mapping) else Choice.read(select, {})
        )
    method, named = method_of(balancer), Labels.read(labels)
    return Procedure(balancer, method, int(seed), progress, by, choice, labels=named)


def check_labels(labels: Labels, study: Study) -> None:
    """A codebook may name columns that the data lacks, so this only warns."""
    columns = Source(study.frame, "data").names
    names = (key.partition("[")[0] for key in labels.given if key not in columns)
    if absent := [name for name in names if name.isidentifier() and name not in columns]:
        warn(f"labels= names {listing(dict.fromkeys(absent))}, which the data does not have.")


def for_censoring(
    whole: Procedure, censoring: object, method: Any, options: Mapping[str, Any] | None
) -> tuple[Procedure, str]:
    """The procedure with that of its steps for censoring, and the estimand of those.

    Weights toward the lost are preferred, since they need no weights for the lost themselves.
    """
    if censoring is None:
        if method is not None or options is not None:
            raise BalanceError("censoring_method= and censoring_options= need censoring=.")
        return whole, "ATT"
    if not isinstance(options, Mapping | None):
        raise BalanceError('censoring_options= takes a dict, such as {"model": "glm"}.')
    balancer = configure(whole.balancer if method is None else method, options or {})
    if not (able := [name for name in ("ATT", "ATE") if name in balancer.estimands]):
        raise BalanceError(
            f"Method {balancer.name!r} cannot weight toward a fixed population, as censoring "
            'needs. Name another, as in censoring_method="entropy".'
        )
    own = Procedure(balancer, method_of(balancer), whole.seed, whole.progress)
    return replace(whole, censoring=own), able[0]


def check_steps(procedure: Procedure, study: Study) -> None:
    for step in study.schedule.steps if study.schedule else ():
        own = replace(step.study, sample_weight_name=study.sample_weight_name)
        check_support(step_procedure(step, procedure).balancer, own)


def read_estimand(balancer: Balancer, asked: str | None, outside: bool) -> str:
    if outside:
        if asked is not None and str(asked).upper() not in ("ATE", "TARGET"):
            raise BalanceError(
                f"target= and estimand={asked!r} name two populations. Leave one of them out."
            )
        return "target"
    if asked is None:
        return balancer.estimands[0]
    estimand = {name.upper(): name for name in ESTIMANDS}.get(str(asked).upper())
    if estimand is None:
        raise unknown("estimand", asked, ESTIMANDS)
    if estimand not in balancer.estimands:
        able = [m.name for m in installed() if m.balancer and estimand in m.balancer.estimands]
        raise BalanceError(
            f"Method {balancer.name!r} cannot target the estimand {estimand!r}, only "
            f"{listing(balancer.estimands)}. Methods that can: {_names(able)}."
        )
    return estimand


def _names(methods: list[str]) -> str:
    return listing(sorted(methods), _MOST_METHODS)


def check_support(balancer: Balancer, study: Study) -> None:
    estimand, arms = study.population.estimand, study.arms
    if arms.is_one_sample and study.population.outside is None:
        raise BalanceError(
            f"The formula {study.formula!r} has no treatment. Put one before the ~; or to weight "
            "one sample to a population, pass target=."
        )
    needs = {
        "dose": arms.dose is not None,
        "sample_weight": study.sample_weight_name is not None,
        "multi_arm": len(arms) > 2,
        "target": estimand == "target",
        "margins": study.population.is_means,
        "one_sample": arms.is_one_sample,
    }
    for capability, needed in needs.items():
        if needed and capability not in supports(balancer):
            able = [m.name for m in installed() if capability in supports(m.balancer)]
            rows = " needs the target's own rows, and" * (capability == "margins")
            raise BalanceError(
                f"Method {balancer.name!r}{rows} does not support {CAPABILITIES[capability]} "
                f"({capability}). Methods that do: {_names(able)}."
            )
    if needs["dose"] and estimand not in ("ATE", "unspecified"):
        raise BalanceError(
            f"{arms.name!r} is a dose, so its weights are for the whole sample: it has no treated "
            f"or controls. Leave out estimand= and target=; or for arms, write cut({arms.name}, 3)."
        )
    if needs["multi_arm"] and (estimand == "ATC" or (estimand == "ATT" and arms.treated is None)):
        raise BalanceError(
            f"{arms.name!r} has the arms {listing(arms.labels)}. To weight toward one of "
            'them, pass estimand="ATT" and name it with treated=.'
        )
