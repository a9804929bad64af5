"""What the matching methods did, in sentences for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import balancekit as bk
from balancekit_matching.scores import MAHALANOBIS, is_column
from balancekit_matching.space import exact_names

NEAREST = (
    "Rosenbaum and Rubin (1985). Constructing a control group using multivariate matched sampling "
    "methods that incorporate the propensity score. The American Statistician 39, 33–38."
)
OPTIMAL = (
    "Rosenbaum (1989). Optimal matching for observational studies. Journal of the American "
    "Statistical Association 84, 1024–1032."
)
FULL = (
    "Rosenbaum (1991). A characterization of optimal designs for observational studies. Journal of "
    "the Royal Statistical Society, Series B 53, 597–610."
)
COARSENED = (
    "Iacus, King and Porro (2012). Causal inference without balance checking: coarsened exact "
    "matching. Political Analysis 20, 1–24."
)
SUBCLASSES = (
    "Rosenbaum and Rubin (1984). Reducing bias in observational studies using subclassification on "
    "the propensity score. Journal of the American Statistical Association 79, 516–524."
)
_MAHALANOBIS = (
    "Rubin (1980). Bias reduction using Mahalanobis-metric matching. Biometrics 36, 293–298."
)

_TUNED = {
    "gbm": "gradient-boosted trees",
    "elastic_net": "elastic-net logistic regression",
    "forest": "a random forest",
}


def of_nearest(fitted: bk.Fitted, ratio: int, replace: bool, has_score: bool) -> bk.Sentence:
    how = "with replacement, in which equally near units shared a match"
    if not replace:
        order = "increasing" if fitted.estimand == "ATC" else "decreasing"
        score = "score" if has_score else "linear discriminant"
        how = f"without replacement, in {order} order of the {score}"
    text = f"{_matched(fitted, ratio)} by nearest-neighbour matching {how}."
    return bk.Sentence(text, (NEAREST,))


def of_optimal(fitted: bk.Fitted, ratio: int) -> bk.Sentence:
    text = (
        f"{_matched(fitted, ratio)} by optimal matching without replacement, which made as many "
        "matches as possible at the least total distance."
    )
    return bk.Sentence(text, (OPTIMAL,))


def of_full() -> bk.Sentence:
    text = (
        "Optimal full matching was used to form sets of one unit from either group and one or more "
        "from the other, at the least total distance; units were weighted by their set's "
        "composition."
    )
    return bk.Sentence(text, (FULL,))


def _matched(fitted: bk.Fitted, ratio: int) -> str:
    groups = "the treated arm", "the control arm"
    focal, other = (fitted.target, fitted.moving) if fitted.has_focal else groups
    how = "1:1" if ratio == 1 else f"1:{ratio}, where possible,"
    return f"Units of {focal} were matched {how} to units of {other}"


def of_distance(
    distance: Any, link: str | None, limits: Mapping[str | None, str]
) -> list[bk.Sentence]:
    """`limits` holds each caliper's width in words, by its column or `None` for the score."""
    if distance != MAHALANOBIS:
        found = [bk.Sentence(f"The distance was the difference in {_score(distance, link)}.")]
        score = "that score"
    else:
        text = (
            "The distance was the Mahalanobis distance, with the covariance pooled within groups."
        )
        found, score = [bk.Sentence(text, (_MAHALANOBIS,))], _score("glm", link)
    calipers = [f"{width} on {name or score}" for name, width in limits.items()]
    if calipers:
        text = f"Matches had to lie within a caliper of {', and of '.join(calipers)}."
        found.append(bk.Sentence(text))
    return found


def of_exact(exact: str | Sequence[str]) -> list[bk.Sentence]:
    names = " and ".join(exact_names(exact))
    return [bk.Sentence(f"Units were also matched exactly on {names}.")] if names else []


def _score(distance: Any, link: str | None) -> str:
    if is_column(distance):
        return f"the supplied score {distance}"
    if link == "probit":
        return "the linear predictor of a probit model of the propensity score"
    if not isinstance(distance, str):
        model = f"the scikit-learn classifier {type(distance).__name__}"
    elif distance in _TUNED:
        model = f"{_TUNED[distance]} tuned for log loss in held-out units"
    else:
        model = "logistic regression"
    return f"the logit of the propensity score, estimated by {model}"


def of_subclasses(
    fitted: bk.Fitted, subclasses: int | Sequence[float], distance: Any, link: str | None
) -> list[bk.Sentence]:
    asked, formed = fitted.info["subclasses"], fitted.info["formed"]
    cuts = "equally spaced quantiles"
    if isinstance(subclasses, Sequence) and not fitted.selected and asked > 1:
        cuts = f"the quantiles {' and '.join(f'{cut:g}' for cut in subclasses if 0 < cut < 1)}"
    text = f"Units were divided into {asked} subclasses on {_score(distance, link)}."
    weights = (
        f"The cut points were {cuts} of the score in {fitted.target}, and {fitted.moving} was "
        "weighted to that population's share of each subclass."
    )
    merged = f"Subclasses that lacked a group were merged or dropped, which left {formed}."
    found = [bk.Sentence(text, (SUBCLASSES,)), bk.Sentence(weights)]
    return found + [bk.Sentence(merged)] * (formed < asked)


def of_coarsened(rules: Mapping[str, Any], whole: bool, alike: bool) -> list[bk.Sentence]:
    """`rules` is by the columns that have one. `whole` says that there are others too.

    `alike` says that they are just the continuous columns, all under the same rule.
    """
    bins: dict[str, list[str]] = {}
    for name, rule in rules.items():
        if words := _how_cut(rule):
            bins.setdefault(words, []).append(name)
    kept = "only strata that held every group were kept, and units were weighted by their stratum's"
    if not bins:
        return [bk.Sentence(f"Units were matched exactly on all covariates; {kept} composition.")]
    whole = whole or sum(map(len, bins.values())) < len(rules)
    each = [f"{_named(names)} {words}" for words, names in bins.items()]
    if alike and len(rules) > 3:
        each = [f"each continuous covariate {next(iter(bins))}"]
    each += ["the other covariates were matched exactly"] * whole
    return [
        bk.Sentence(f"Coarsened exact matching was used: {kept} composition.", (COARSENED,)),
        bk.Sentence(f"To form the strata, {'; '.join(each)}."),
    ]


def _named(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"each of {', '.join(names[:-1])} and {names[-1]}"


def _how_cut(rule: Any) -> str:
    """Nothing for exact matching."""
    if np.ndim(rule):
        return f"was cut at {' and '.join(f'{cut:g}' for cut in sorted(rule))}"
    if rule == "sturges":
        return "was cut into bins of equal width by Sturges' rule"
    if rule in (1, "q1"):
        return "was ignored"
    if isinstance(rule, str):
        return f"was cut at its quantiles into {rule.removeprefix('q')} bins"
    return f"was cut into {rule} bins of equal width" if rule else ""
