"""Reading outcomes and subgroups, and refusing those that would mislead."""

import re
from collections.abc import Sequence

import numpy as np

from balancekit import design
from balancekit.data.columns import Column, Outcome
from balancekit.data.sample import WeightedSample
from balancekit.data.study import Study
from balancekit.design import Caller
from balancekit.effects.means import Means
from balancekit.effects.statistic import Subgroups
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError, warn
from balancekit.support.memory import require_memory
from balancekit.support.messages import listing

MOST_SUBGROUPS = 50
_LEAKING_CORRELATION = 0.8


def split_outcome(study: Study, text: str) -> tuple[str, str, str]:
    """The outcome, any ~, and the terms after it. A column's own name may hold a ~."""
    left, tilde, right = (text, "", "") if text in study.frame.columns else text.partition("~")
    return left.strip() if tilde else left, tilde, right


def named_outcome(study: Study, text: object) -> str:
    """That one, or by default the study's `outcome=`."""
    if not isinstance(text := study.outcome if text is None else text, str):
        raise BalanceError(
            'Name the outcome\'s column, as in effect("y"), or pass outcome= to balance().'
        )
    return text


def read_means(
    sample: WeightedSample,
    text: str | None,
    subgroup: Subgroups | None,
    caller: Caller,
    *,
    rate: bool = False,
) -> Means:
    """`"y"`, or `"y ~ age + educ"`; by default the study's `outcome=`."""
    study = sample.study
    text = named_outcome(
        study, study.follow_up[1] if text is None and rate and study.follow_up else text
    )
    left, tilde, right = split_outcome(study, text)
    outcome, used = read_outcome(sample, left, caller), design.variables_of(study, left)
    if subgroup is not None and used == {subgroup.name}:
        raise BalanceError(f"subgroup={subgroup.name!r} is the outcome. Name a baseline column.")
    if study.follow_up and left == study.follow_up[0] and not rate:
        raise BalanceError(
            f"{left!r} is the time of follow-up, which censoring cuts short, so its mean or its "
            "quantiles say little of survival. Use survival(), and its restricted_mean()."
        )
    warnings = leaks(sample, outcome)
    if not tilde or right.strip() == "1":
        return Means(outcome, None, subgroup, warnings)
    terms = design.read_terms(study, right, caller)
    if design.variables_of(study, study.arms.name) <= terms.variables:
        raise BalanceError(
            f"Leave {study.arms.name!r} out of {text!r}: each arm has a model of its own, so the "
            "treatment and all its interactions are already there."
        )
    if used <= terms.variables:
        raise BalanceError(f"{text!r} has the outcome on both sides. Take it off the right.")
    if study.population.is_means and (outcome.event or subgroup):
        raise BalanceError(
            f"{text!r} needs a {'logistic model' if outcome.event else 'model in each subgroup'}, "
            "whose average over the target cannot be had from one row of published means. Leave "
            "out the terms after ~, or give the target's own rows."
        )
    return Means(outcome, terms, subgroup, warnings)


def read_outcome(sample: WeightedSample, text: str, caller: Caller) -> Outcome:
    outcome = design.read_outcome(sample.study, text, caller)
    require_outcome(sample, text)
    return outcome


def require_outcome(sample: WeightedSample, text: str) -> None:
    """A change from baseline may read covariates, but must read something else as well."""
    study = sample.study
    used = design.variables_of(study, text)
    treatment = design.variables_of(study, study.arms.name)
    if used <= treatment:
        raise BalanceError(f"{text!r} is not an outcome: it reads no column but the treatment.")
    if used <= {*study.design.variables, *treatment, sample.provenance.by}:
        raise BalanceError(
            f"The outcome {listing(sorted(used))} is among the covariates of {study.formula!r}, "
            f"so the weights have balanced its effect away. Balance again with outcome={text!r}, "
            "which keeps it out of `.`, or take it out of the formula."
        )


def leaks(sample: WeightedSample, outcome: Outcome) -> tuple[str, ...]:
    """Warn of covariates that came in through `.` and almost determine a yes/no outcome."""
    known, study = np.isfinite(outcome.values), sample.study
    if not outcome.event or "." not in study.formula or not known.any() or study.is_sequence:
        return ()
    y = np.where(known, outcome.values - outcome.values[known].mean(), 0.0)
    covariances = study.standardised.sums(y) / known.sum()
    return leak_warning(
        study.formula, study.standardised.columns, outcome.name, covariances, y[known].std()
    )


def leak_warning(
    formula: str, columns: Sequence[Column], name: str, covariances: Floats, sd: float
) -> tuple[str, ...]:
    """From the outcome's covariances with the standardised columns, and its SD."""
    strong = np.flatnonzero(np.abs(covariances) > _LEAKING_CORRELATION * sd).tolist()
    sources = dict.fromkeys(columns[j].source for j in strong)
    swept = [own for own in sources if not re.search(rf"(?<!\w){re.escape(own)}(?!\w)", formula)]
    if not swept:
        return ()
    warning = (
        f"{listing(swept)}, which came in through `.`, almost determines {name!r}. If it "
        "was measured after the treatment, the weights have balanced the effect away: take it out "
        "of the formula. If before, name it there."
    )
    warn(warning)
    return (warning,)


def read_subgroup(sample: WeightedSample, name: str) -> Subgroups:
    """The levels that occur in the arms."""
    found, own = design.read_category(sample.study, name, with_target=True), len(sample.weights)
    codes, levels = found.values.astype(np.intp), found.levels or ()
    present = np.bincount(codes[:own], minlength=len(levels)) > 0
    if not 2 <= (count := np.count_nonzero(present)) <= MOST_SUBGROUPS:
        raise BalanceError(
            f"subgroup={name!r} has {count:,} levels, and takes from 2 to {MOST_SUBGROUPS}. Cut a "
            "number into bands first."
        )
    require_memory(
        8.0 * len(codes) * count * len(sample.arms),
        f"The covariance of {count} subgroups on {len(codes):,} rows",
        "Merge some of the subgroups.",
    )
    # Published means describe the whole target or a stratum, and no other subgroup.
    if sample.study.population.is_means and name != sample.provenance.by:
        codes[own:] = -1
    kept = tuple(levels[code] for code in np.flatnonzero(present))
    codes = np.append(np.where(present, present.cumsum() - 1, -1), -1)[codes]
    return Subgroups(name, kept, codes[:own], codes[own:])
