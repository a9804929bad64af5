"""`Weights.effect`: outcomes, subgroups and pairs of arms, each with its interval."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from balancekit.arrays import Floats
from balancekit.effects import contrasts
from balancekit.effects.contrasts import Pair
from balancekit.effects.means import Means
from balancekit.effects.neyman import unit_variances
from balancekit.effects.reading import Names, read_groups, read_means
from balancekit.effects.results import Effect, Effects
from balancekit.effects.statistic import by_arm, unit_shares
from balancekit.effects.variance import Estimates, Inference, estimate
from balancekit.errors import BalanceError, unknown
from balancekit.fitting import Fit


def effect(
    fit: Fit,
    outcome: str | Sequence[str] | None,
    scale: str,
    contrast: object,
    subgroup: str | None,
    inference: Inference,
    names: Names,
) -> Effect | Effects:
    if scale not in contrasts.SCALES:
        raise unknown("scale", scale, contrasts.SCALES)
    pairs = contrasts.read_pairs(fit, contrast)
    groups = None if subgroup is None else read_groups(fit, subgroup, "subgroup")
    several = isinstance(outcome, list | tuple | pd.Index)
    texts = list(outcome) if several else [outcome]
    measures = [read_means(fit, text, groups, names) for text in texts or [None]]
    if inference.se == "neyman":
        estimates = [neyman(fit, means, neyman_variances(fit, means)) for means in measures]
    else:
        estimates = estimate(fit, measures, inference)
    effects, tests = [], []
    for means, found in zip(measures, estimates, strict=True):
        for pair in pairs:
            values, covariance = contrasts.compare(fit, found, pair, scale, means.outcome)
            effects += _effects(fit, means, found, pair, scale, inference, values, covariance)
            if groups is not None:
                last = effects[-1]
                named = {"outcome": last.outcome, "arm": last.contrast[0]}
                test = contrasts.equality_test(values, covariance, last.df)
                tests.append(named | {"versus": last.contrast[1]} | test)
    if len(effects) == 1 and not several:
        return effects[0]
    return Effects(tuple(effects), pd.DataFrame(tests) if tests else None)


def neyman_variances(fit: Fit, means: Means) -> Floats:
    if means.terms is not None:
        raise BalanceError('se="neyman" is for plain weighted means. With terms, use se="auto".')
    means(fit)  # any fault in the outcome shows before the long search
    return unit_variances(fit.problem, means.outcome.values)


def neyman(fit: Fit, means: Means, variances: Floats) -> Estimates:
    values = means(fit).values
    group = 0 if means.subgroup is None else means.subgroup.values[:, None]
    weights = by_arm(fit.problem, unit_shares(fit)[:, None] * (group == np.arange(values.shape[1])))
    spread = np.einsum("i,iam->am", variances, (weights / weights.sum(axis=0)) ** 2)
    return Estimates(values, np.diag(spread.ravel()).reshape(values.shape * 2), "neyman")


def _effects(
    fit: Fit,
    means: Means,
    found: Estimates,
    pair: Pair,
    scale: str,
    inference: Inference,
    values: Floats,
    covariance: Floats,
) -> list[Effect]:
    study, outcome, groups = fit.study, means.outcome, means.subgroup
    codes, df = [pair[1], pair[0]], contrasts.degrees_of_freedom(found)
    arms = pd.Index([study.arms[code] for code in codes], name=study.treatment)
    errors = np.sqrt(np.einsum("amam->am", found.covariance))
    notes = [contrasts.describe(fit, found, inference)]
    if means.terms is not None:
        model = "logistic" if outcome.event else "linear"
        terms = ", ".join(dict.fromkeys(column.source for column in means.terms.columns))
        notes.append(f"{outcome.name} is adjusted by a {model} model in each arm, on {terms}.")
    effects = []
    for j, value in enumerate(values):
        point, se, ci, p = contrasts.interval(value, covariance[j, j], scale, inference.level, df)
        effects.append(
            Effect(
                outcome=outcome.name,
                estimand=fit.procedure.estimand,
                scale=scale,
                contrast=(study.arms[pair[0]], study.arms[pair[1]]),
                estimate=point,
                se=se,
                ci=ci,
                p_value=p,
                level=inference.level,
                se_method=found.method,
                means=pd.Series(found.values[codes, j], arms, name="mean"),
                mean_se=pd.Series(errors[codes, j], arms, name="se"),
                event=outcome.event,
                subgroup=(groups.name, groups.levels[j]) if groups and groups.levels else None,
                df=df,
                replicates=found.replicates,
                failed=found.failed,
                notes=tuple(notes),
            )
        )
    return effects
