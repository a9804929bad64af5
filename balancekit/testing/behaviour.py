"""Checks of what the weights do to the sample, measured on the frame that a user would see."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from balancekit.api.weights import Weights, fit_of
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.testing.subject import NUMERIC, Subject, dosed, outside, require, study


def balance_improved(subject: Subject, estimand: str) -> None:
    _require_improved(subject.shared(estimand))


def estimand_targeted(subject: Subject, estimand: str) -> None:
    fitted = subject.shared(estimand)
    data = fitted.to_frame()
    populations = {
        "ATE": _mean(data),
        "ATT": _mean(data[data["treat"] == 1]),
        "ATC": _mean(data[data["treat"] == 0]),
        "ATO": _mean(data, "overlap"),
    }
    _require_nearest(data, populations, estimand)
    _require_focal_kept(fitted)


def sample_weight(subject: Subject, estimand: str) -> None:
    fitted = subject.shared(estimand, "sample_weight")
    data = fitted.to_frame()
    _require_improved(fitted)
    _require_focal_kept(fitted)
    for column, advice in {
        "heavy": "Of two identical rows, the one with more sampling weight must get more weight: "
        "multiply by problem.sample_weight.",
        "x3": "The population must be the one that the sampling weights describe: problem.target.",
    }.items():
        [plain], [weighted] = _mean(data, None, [column]), _mean(data, "s", [column])
        for [reached] in _arm_means(data, [column]):
            require(
                reached > (plain + weighted) / 2,
                f"An arm's mean of {column} is {reached:.2f}; it is {weighted:.2f} with sampling "
                f"weights and {plain:.2f} without. {advice}",
            )


def multi_arm(subject: Subject, estimand: str) -> str | None:
    if refusal := subject.refuses_many_arms(estimand):
        return refusal
    fitted = subject.shared(estimand, "multi_arm")
    data = fitted.to_frame()
    _require_improved(fitted)
    _require_focal_kept(fitted)
    if estimand in ("ATE", "ATT"):
        populations = {f"arm {arm}": _mean(own) for arm, own in data.groupby("treat")}
        populations["ATE"] = _mean(data)
        _require_nearest(data, populations, "ATE" if estimand == "ATE" else "arm 2")
    return None


def outside_target(subject: Subject) -> None:
    fitted = subject.shared(setting="target")
    data = fitted.to_frame()
    _require_improved(fitted)
    pooled = pd.concat([data, outside()])
    populations = {"target": _mean(outside()), "ATE": _mean(data), "pooled rows": _mean(pooled)}
    _require_nearest(data, populations, "target")


def margins(subject: Subject) -> str | None:
    """A target of published means shifts the arms' means without shrinking their spread."""
    means = pd.DataFrame({"x1": [0.1], "x2": [0.0], "x3": [0.4]})
    try:
        data = subject.fit(study(), "treat ~ x1 + x2 + x3", target=means).to_frame()
    except BalanceError as error:
        if "published means" not in str(error):
            raise
        return str(error)  # the method may support it with other options, such as a linear kernel
    miss = np.abs(_arm_means(data, list(means.columns)) - means.to_numpy()).max()
    require(miss < 0.15, f"An arm's mean is {miss:.2f} from the published one.")
    spread = np.sqrt(np.cov(data["x3"], aweights=data["weights"]) / data["x3"].var())
    require(
        spread > 0.7,
        f"The weights shrink the SD of x3 to {spread:.2f} of the sample's. Where "
        "problem.target_is_means, the target's rows hold means, and are not people.",
    )
    return None


def one_sample(subject: Subject) -> None:
    """A sample without a treatment moves most of the way to its target."""
    table = subject.fit(study(), "~ x1 + x2 + x3", target=outside()).balance_table()
    before, after = table[["smd_before", "smd"]].abs().max()
    require(
        after < before / 2,
        f"The largest |SMD| from the target went from {before:.2f} to {after:.2f}.",
    )


def outcome(subject: Subject) -> None:
    """Tuning on the outcome still balances, whatever the outcome's units."""
    data = study()
    fitted = subject.fit(data, outcome="y")
    _require_improved(fitted)
    rescaled = subject.fit(data.assign(y=1000 * data["y"] + 5000), outcome="y")
    change = (rescaled.weights - fitted.weights).abs().max()
    require(change < 0.02, f"A change of the outcome's units moved a weight by {change:.2g}.")


def dose(subject: Subject) -> None:
    """The dose's correlations fall by half, the means stay, and the rows' order does not matter."""
    fitted = subject.shared(setting="dose")
    table = fitted.balance_table().abs().max()
    before, after = table["correlation_before"], table["correlation"]
    require(
        after <= before / 2,
        f"The dose's largest |correlation| went from {before:.2f} to {after:.2f}.",
    )
    require(
        table["smd_target"] <= 0.15,
        f"A mean moved {table['smd_target']:.2f} SDs from the whole sample's, which a dose's keep.",
    )
    shuffled = subject.fit(dosed().sample(frac=1, random_state=0)).weights.sort_index()
    require(
        np.allclose(shuffled, fitted.weights, rtol=1e-4, atol=1e-4),
        "Shuffling the rows changed a dose's weights. Split and break ties by problem.order.",
    )


def _mean(
    data: pd.DataFrame, weights: str | None = None, columns: Sequence[str] = NUMERIC
) -> Floats:
    values = data[list(columns)].to_numpy()
    mean: Floats = np.average(values, axis=0, weights=data[weights] if weights else None)
    return mean


def _arm_means(data: pd.DataFrame, columns: Sequence[str] = NUMERIC) -> Floats:
    return np.array([_mean(own, "weights", columns) for _, own in data.groupby("treat")])


def _require_improved(fitted: Weights) -> None:
    table = fitted.balance_table()
    pairs = table.groupby(level=0) if table.index.nlevels > 1 else [("the arms", table)]
    for pair, rows in pairs:
        before, after = np.linalg.norm(rows[["smd_before", "smd"]], axis=0)
        require(
            after < 0.6 * before,
            f"The SMDs of {pair} have a norm of {before:.2f} before weighting and {after:.2f} "
            "after. On data this easy it must fall by 40% or more.",
        )


def _require_nearest(data: pd.DataFrame, populations: Mapping[str, Floats], named: str) -> None:
    reached = _arm_means(data).mean(axis=0)
    distances = {name: np.linalg.norm(reached - mean) for name, mean in populations.items()}
    nearest = min(distances, key=lambda name: distances[name])
    require(
        nearest == named,
        f"The weighted sample lies nearer to the population of {nearest!r} "
        f"({distances[nearest]:.2f}) than to that of {named!r} ({distances[named]:.2f}). "
        "Move each arm onto problem.target.",
    )


def _require_focal_kept(fitted: Weights) -> None:
    fit = fit_of(fitted)
    if (focal := fit.study.population.focal) is not None:
        ratios = (fit.sample.weights / fit.study.sample_weight)[fit.study.arms.rows[focal]]
        require(
            np.ptp(ratios) < 1e-6 * ratios.max(),
            f"Under the {fitted.estimand}, arm {focal} is itself the target, and must keep "
            "its sampling weights.",
        )
