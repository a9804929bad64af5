"""`Weights.effect`: outcomes, subgroups and pairs of arms, each with its interval."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from balancekit.data.sample import WeightedSample
from balancekit.design import Caller
from balancekit.effects import contrasts, subgroups
from balancekit.effects.clusters import sandwich
from balancekit.effects.collection import Contrasts, collected
from balancekit.effects.doses import slope
from balancekit.effects.inference import Inference
from balancekit.effects.mean_effects import Asked, effects_of
from balancekit.effects.means import Means
from balancekit.effects.pooling import over_imputations, pool_effects
from balancekit.effects.protection import ProtectedEstimator
from balancekit.effects.quantiles import Quantiles, read_probabilities
from balancekit.effects.rates import with_denominator
from balancekit.effects.reading import read_means, read_subgroup
from balancekit.effects.regimes import Regimes, at_outcome, product_of
from balancekit.effects.results import Effect, Effects
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError


class Question(NamedTuple):
    """The arguments of `effect` that say what to estimate."""

    outcome: str | Sequence[str] | None
    scale: str = "difference"
    contrast: object = None
    subgroup: str | None = None
    adjust: Any = False
    per: str | None = None
    quantile: float | Sequence[float] | None = None


def pooled_effect(
    sample: WeightedSample, question: Question, inference: Inference, caller: Caller
) -> Effect | Effects:
    return over_imputations(
        sample,
        lambda own: effect(own, question, inference, caller),
        pool_effects,
        lambda result: result.to_frame().filter(["outcome", "per"]).to_numpy().ravel(),
    )


def effect(
    sample: WeightedSample, question: Question, inference: Inference, caller: Caller
) -> Effect | Effects:
    scale, adjust = contrasts.read_scale(question.scale), read_adjust(question.adjust)
    several = isinstance(question.outcome, list | tuple | pd.Index)
    given: Any = question.outcome if several else [question.outcome]
    texts, notes = list(given) or [None], list[str]()
    if sample.arms.dose is not None:
        _require_a_slope(sample, question)
        slopes = tuple(slope(sample, text, scale, adjust, inference, caller) for text in texts)
        return Effects(slopes) if several else slopes[0]
    groups = None if question.subgroup is None else read_subgroup(sample, question.subgroup)
    if sample.study.is_sequence:
        regimes = Regimes.read(product_of(sample).schedule, question.contrast)
        source = at_outcome(sample, regimes.period)
        sample, pairs = regimes.at_the_end(sample), regimes.pairs
        estimator = ProtectedEstimator(sample, inference, regimes.codes)
        notes = regimes.notes(sample)
    else:
        source, pairs = sample, contrasts.read_pairs(sample, question.contrast)
        estimator = ProtectedEstimator(sample, inference)
    measures = [read_means(source, text, groups, caller, rate=bool(question.per)) for text in texts]
    if question.per is not None:
        readable = replace(sample, study=replace(sample.study, rows=source.study.rows))
        measures = [with_denominator(readable, own, question.per, caller) for own in measures]
    if sample.study.is_sequence:
        _require_plain_regimes(measures, adjust, estimator)
    asked = _asked(sample, measures, question)
    if adjust is not False:
        settings = _adjustment(sample, adjust, inference)
        asked = [Asked(estimator.adjusted(means, **settings)) for means in measures]
    each, deviations = [], []
    estimates = estimator.protected(sample, [own.measure for own in asked])
    for own, found in zip(asked, estimates, strict=True):
        notes = notes or ([] if groups is None else [subgroups.balance_note(sample, groups)])
        made = effects_of(sample, inference, own, found, pairs, scale, notes)
        deviations += [_deviations(made)] if len(asked) > 1 else []
        each.append(made._replace(found=made.found.without_rows()))
    joint = _joint(sample, deviations, estimator.cluster)
    return collected(each, joint, several=several or np.iterable(question.quantile))


def read_adjust(adjust: Any) -> Any:
    """True, False or the user's estimator."""
    if adjust is None or isinstance(adjust, bool | np.bool_):
        return bool(adjust)
    needed = ("fit", "predict", "get_params")
    if isinstance(adjust, type) or not all(hasattr(adjust, name) for name in needed):
        raise BalanceError(
            "adjust= takes True, or a scikit-learn estimator such as LinearRegression(), not "
            f'{adjust!r}. To adjust for chosen terms, write effect("y ~ age + educ").'
        )
    return adjust


def _require_a_slope(sample: WeightedSample, question: Question) -> None:
    dose = sample.arms.name
    instead = {
        "contrast": "dose_response()",
        "subgroup": f'regress("y ~ {dose} * group")',
        "per": f'regress("events ~ {dose} + offset(log(years))", family="poisson")',
        "quantile": f"arms, as in cut({dose}, 3)",
    }
    for name, call in instead.items():
        if getattr(question, name) is not None:
            raise BalanceError(
                f"The effect of a dose is one slope. In place of {name}=, use {call}."
            )


def _require_plain_regimes(
    measures: Sequence[Means], adjust: Any, estimator: ProtectedEstimator
) -> None:
    if any(means.terms for means in measures) or not isinstance(adjust, bool):
        raise BalanceError(
            "For regimes, adjust=True uses the formulas' own covariates in linear models. For "
            'other baseline terms, use regress("y ~ a1 + a2 + age").'
        )
    if adjust and not estimator.can_adjust:
        raise BalanceError("adjust=True needs each unit's treatment in the period of its loss.")


def _asked(sample: WeightedSample, measures: Sequence[Means], question: Question) -> list[Asked]:
    if question.quantile is None:
        return [Asked(means) for means in measures]
    if (
        question.per is not None
        or read_adjust(question.adjust) is not False
        or any(means.terms for means in measures)
    ):
        raise BalanceError(
            "quantile= compares the arms' weighted quantiles as they are, so it takes no per=, "
            "adjust= or terms after ~. Its default interval allows for any imbalance that remains."
        )
    probabilities = read_probabilities(question.quantile)
    return [Asked(own, Quantiles.of(sample, own, p)) for own in measures for p in probabilities]


def _adjustment(sample: WeightedSample, adjust: Any, inference: Inference) -> dict[str, Any]:
    estimator = None if adjust is True else adjust
    if estimator is not None and sample.population.is_means:
        raise BalanceError(
            "An estimator's average over the target cannot be had from one row of published "
            "means. Use adjust=True, which is then linear, or give the target's own rows."
        )
    return {"estimator": estimator, "conditional": is_conditional(sample, inference)}


def is_conditional(sample: WeightedSample, inference: Inference) -> bool:
    """Whether a doubly robust interval is for the focal arm's own units."""
    # Sampling weights say that the units stand for a population, which is then the one of interest.
    whole_arm = sample.population.fixed and sample.population.focal is not None
    return whole_arm and sample.study.sample_weight_name is None and inference.small_sample


def _deviations(made: Contrasts) -> list[Floats]:
    """`Estimates.deviations`, of the effects."""
    return [np.einsum("iam,eam->ie", own, made.gradients) for own in made.found.deviations or ()]


def _joint(
    sample: WeightedSample, deviations: Sequence[list[Floats]], cluster: Ints | None
) -> Floats | None:
    """The covariance of the effects on several outcomes, if the standard error gives one."""
    match [np.hstack(parts) for parts in zip(*deviations, strict=True)]:
        case [replicates]:
            return np.asarray(np.cov(replicates.T))
        case [own, outside]:
            return sandwich(sample, own, outside, cluster)
    return None
