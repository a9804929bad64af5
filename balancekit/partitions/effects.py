"""`effect` for a partitioned study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from balancekit.data.arms import Pair
from balancekit.data.columns import Outcome
from balancekit.design import Caller
from balancekit.design.lookups import find_expression
from balancekit.effects import contrasts
from balancekit.effects.clusters import enough_clusters, fewest_in_an_arm, missing_clusters
from balancekit.effects.collection import Contrasts, collected
from balancekit.effects.doubly_robust import DoublyRobust
from balancekit.effects.estimates import Estimates
from balancekit.effects.estimation import Question, is_conditional, read_adjust
from balancekit.effects.inference import Inference
from balancekit.effects.mean_effects import Asked, Tallies, effects_of
from balancekit.effects.means import Means, missing_outcome
from balancekit.effects.reading import leak_warning, named_outcome, require_outcome, split_outcome
from balancekit.effects.results import Effect, Effects
from balancekit.effects.sizes import Sizes
from balancekit.effects.variances.choice import CLUSTERS_FOR_STACKED, too_few_for
from balancekit.partitions import models, variances
from balancekit.partitions.balance import PartitionedFit
from balancekit.partitions.influence import Units
from balancekit.partitions.outcomes import Sums, observe, survey
from balancekit.support.errors import BalanceError, warn

_ERRORS = ("auto", "stacked", "linearized", "robust")
_SAME_ROWS = 1e-9  # the largest change in an arm's total weight that is rounding error
_IF_LOST = "Dropping them now would undo the balance. Impute the outcome, or balance without them."


def effect(
    fit: PartitionedFit, question: Question, inference: Inference, caller: Caller
) -> Effect | Effects:
    sample, scale = fit.sample, contrasts.read_scale(question.scale)
    several = isinstance(question.outcome, list | tuple | pd.Index)
    given: Any = question.outcome if several else [question.outcome]
    texts = [named_outcome(sample.study, text) for text in list(given) or [None]]
    adjust = read_adjust(question.adjust)
    refused = {
        "subgroup=": question.subgroup is not None,
        "per=": question.per is not None,
        "quantile=": question.quantile is not None,
        "A term after ~": any(split_outcome(sample.study, text)[1] for text in texts),
        f"se={inference.se!r}": inference.se not in _ERRORS,
        "An estimator in adjust=": not isinstance(adjust, bool),
        "adjust=True with another se=": adjust is True and inference.se != "auto",
    }
    for what in filter(refused.get, refused):
        raise BalanceError(
            f"{what} needs the rows in memory. On a Dask frame, effect() takes outcomes, scale=, "
            'contrast=, level=, cluster=, adjust=True, and se="auto", "stacked", "linearized" or '
            '"robust".'
        )
    if inference.se == "stacked" and not fit.solution.parameters:
        raise BalanceError(
            f"These weights have no stacked standard error: method {fit.procedure.method.name!r} "
            'gives no estimating equations for them. Use se="linearized".'
        )
    pairs = contrasts.read_pairs(sample, question.contrast)
    for text in texts:
        require_outcome(sample, text)
    each = [_contrasts(fit, text, pairs, scale, adjust, inference, caller) for text in texts]
    return collected(each, several=several)


def _contrasts(
    fit: PartitionedFit,
    text: str,
    pairs: Sequence[Pair],
    scale: str,
    adjust: bool,
    inference: Inference,
    caller: Caller,
) -> Contrasts:
    study, sample, seed = fit.study, fit.sample, fit.procedure.seed
    expression = find_expression(text, study.frame.source)
    observed = observe(fit, expression, inference.cluster, caller)
    sums, rows = survey(observed, study.scaling, len(sample.arms), seed)
    if not np.allclose(sums.moments.totals, 1.0, rtol=0, atol=_SAME_ROWS):
        raise BalanceError(
            "The Dask frame no longer gives the rows that were balanced. Balance again."
        )
    if sums.missing:
        raise missing_outcome(expression.text, sums.missing, _IF_LOST)
    if message := rows.reduce(lambda own: own.warning(expression.text)):
        warn(message)
    outcome = Outcome(expression.text, sums.ends.ravel(), sums.event and sums.event[1])
    means = Means(outcome, warnings=_leaks(fit, outcome, sums))
    units, conditional = (
        _units(fit, sums, inference.cluster),
        adjust and is_conditional(sample, inference),
    )
    # A constant outcome has exactly no variance.
    low, high = sums.ends[:, :, 0].T
    plain = np.where(low == high, low, sums.moments.means[:, 0])
    centring = models.Centring(plain, float((high - low).max()) or 1.0)
    setting = models.Setting(observed, rows, study.scaling, centring, study.moving_arms)
    if adjust:
        setting = replace(setting, arms=list(range(len(plain)))) if conditional else setting
        means = DoublyRobust.of(means, conditional=conditional)
        found = _doubly_robust(fit, setting, units, outcome, conditional)
    else:
        found = _plain(fit, setting, units, sums, inference.se)
        if inference.small_sample:
            found = replace(found, adjusted=_doubly_robust(fit, setting, units, outcome, False))
        else:
            found = replace(found, small_sample=False, inflation=np.ones((len(plain), 1)))
    tallies = Tallies(
        fit.totals.kept[:, None],
        sums.events[:, None].astype(np.intp) if outcome.event else None,
        None,
        plain[:, None] if adjust else None,
        lambda arm: float(sums.moments.spread[arm, 0] / sums.moments.totals[arm]),
    )
    return effects_of(sample, inference, Asked(means), found, pairs, scale, tallies=tallies)


def _leaks(fit: PartitionedFit, outcome: Outcome, sums: Sums) -> tuple[str, ...]:
    if not outcome.event or "." not in (formula := fit.sample.study.formula):
        return ()
    ones, events = sums.with_columns / sums.with_columns[0, 0]
    covariances, sd = events[1:] - events[0] * ones[1:], np.sqrt(events[0] * (1 - events[0]))
    return leak_warning(formula, fit.study.columns, outcome.name, covariances, sd)


def _units(fit: PartitionedFit, sums: Sums, cluster: str | None) -> Units:
    totals = fit.totals
    for label, count in zip(fit.study.arm_labels, totals.kept, strict=True):
        if count < 2:
            raise BalanceError(
                f"Arm {label!r} has one weighted unit, too few for a standard error."
            )
    powers = totals.powers / totals.moments.totals ** np.arange(2, 5)[:, None]
    if cluster is not None and sums.cells is not None and "" in sums.cells.index:
        raise missing_clusters(cluster, int(sums.cells.loc[""].to_numpy()[:, 1].sum()))
    units = Units.of(fit.sample, Sizes.of_rows(totals.kept, powers), sums.cells)
    if cluster is not None and units.cluster is not None:
        enough_clusters(units.sample, units.cluster, cluster)
    return units


def _plain(
    fit: PartitionedFit, setting: models.Setting, units: Units, sums: Sums, name: str
) -> Estimates:
    study, count = fit.study, fit.solution.parameters
    if name == "auto":
        cluster, sizes = units.cluster, units.sizes.effective[study.moving_arms]
        few = cluster is not None and fewest_in_an_arm(units.sample, cluster) < CLUSTERS_FOR_STACKED
        name = "linearized" if few or not count or too_few_for(count, sizes) else "stacked"
    if name != "linearized":
        fixed = setting.observed, setting.centring, units, count
        return variances.under_fixed_weights(*fixed, stacked=name == "stacked")
    continuous = fit.sample.study.design.continuous[study.varying][~study.scaling.is_level]
    # Published means say nothing of a curve's mean in the target.
    model = models.regression(setting, continuous & (not study.target_is_means), sums.cells)
    return variances.linearized(setting, model, units)


def _doubly_robust(
    fit: PartitionedFit, setting: models.Setting, units: Units, outcome: Outcome, conditional: bool
) -> Estimates:
    study, scaling = fit.study, fit.study.scaling
    model = models.cross_fitted(setting, fit.procedure.seed, linear=study.target_is_means)
    means = np.vstack([fit.totals.moments.means, study.goal])[:, study.varying]
    ends = ((means - scaling.center) / scaling.scale)[:, ~scaling.is_level]
    binary = outcome.event is not None
    return variances.doubly_robust(
        setting, model, units, ends, conditional=conditional, binary=binary
    )
