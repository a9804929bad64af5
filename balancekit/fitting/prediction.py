"""The weights of new rows, by a fit's rule, with its strata, scaling and trims."""

from dataclasses import replace

import numpy as np

from balancekit.contract.balancer import NewRows
from balancekit.design.new_rows import CodedRows
from balancekit.fitting.fit import Fit
from balancekit.fitting.parts import Part
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError, PluginError, warn
from balancekit.support.messages import listing

# A rule repeats the solver's weights to about this share, and a trim must not tell the two apart.
_RULE_ROUNDING = 1e-8
_VALUES_AT_ONCE = 10_000_000
_CHECKED_ROWS = 100
_EXTREME = 5


def require_rule(fit: Fit) -> None:
    method = fit.procedure.method
    if fit.study.schedule is not None:
        raise BalanceError(
            "These weights are a product of several fits, so they have no one rule to predict by. "
            "Balance each step on its own, and multiply its predictions."
        )
    if method.origin == "supplied":
        raise BalanceError("These weights were made elsewhere, so there is no rule to predict by.")
    if any(len(each.rows) for each in fit.study.restrictions):
        raise BalanceError(
            "After trim(propensity=) there is no rule for who among new rows would be left out. "
            "Leave those rows out of the data, balance it, and predict from that fit."
        )
    if any(part.source.solution.rule is None for part in fit.parts):
        raise BalanceError(
            f"This fit of {method.name!r} chose a weight for each of its own rows, and has no rule "
            'for others. Methods with one include "entropy", "cbps", "sbw" and "ipw".'
        )
    for part in fit.parts:
        own, rule = part.study.standardised, part.source.solution.rule
        assert rule is not None
        rows = slice(0, len(part.weights), 1 + len(part.weights) // _CHECKED_ROWS)
        dose = None if part.study.arms.dose is None else own.dose[0][rows]
        found = rule(
            NewRows(
                own.scaling.apply(own.values[rows]), own.arm[rows], own.sample_weight[rows], dose
            )
        )
        if not np.allclose(found, part.weights[rows], 1e-5, 1e-8 * part.weights.max()):
            raise PluginError(
                f"The rule of method {method.name!r} does not give its own rows their weights. "
                "This is a fault in that plugin, not in your data."
            )


def predict(fit: Fit, new: CodedRows) -> Floats:
    """One weight for each of `new.rows`. The fitted rows get their own."""
    stratum, arms = _parts_of(fit, new), len(fit.study.arms)
    weights, fitted_cell = np.zeros(len(new.rows)), fit.study.arms.codes.copy()
    for number, part in enumerate(fit.parts):
        fitted_cell[part.rows.own] += number * arms
        if len(rows := np.flatnonzero(stratum == number)):
            # A rule takes a column for every level, so it gets a few rows at a time.
            for some in np.array_split(
                rows, 1 + len(rows) * new.values.shape[1] // _VALUES_AT_ONCE
            ):
                weights[some] = _by_rule(fit, part, new, some)
    cell = stratum * arms + new.arm

    def scaled(weights: Floats, before: Floats, after: Floats) -> Floats:
        """By the factor that took the fitted rows of that arm and stratum from one to the other."""
        factors = np.bincount(fitted_cell, after) / np.bincount(fitted_cell, before)
        return np.asarray(weights * factors[cell])

    weights = scaled(weights, fit.solved_weights(), fit.stages[0].weights)
    for trim, before, after in zip(fit.procedure.trims, fit.stages, fit.stages[1:], strict=False):
        assert after.limits is not None
        trimmed = trim.apply(before.weights, after.limits[fit.study.arms.codes])
        weights = trim.apply(weights, after.limits[new.arm], _RULE_ROUNDING)
        weights = scaled(weights, trimmed, after.weights)
    if count := np.count_nonzero(~np.isfinite(weights)):
        raise BalanceError(
            f"{count:,} of the new rows would get an infinite weight: the fitted model gives them "
            "zero probability of the arm that they are in. Leave out extreme values."
        )
    _warn_if_extreme(fit, weights, new.arm)
    return weights


def _warn_if_extreme(fit: Fit, weights: Floats, arm: Ints) -> None:
    largest = np.array([fit.sample.weights[rows].max() for rows in fit.study.arms.rows])
    if count := np.count_nonzero(weights > _EXTREME * largest[arm]):
        warn(
            f"{count:,} of the new rows get over {_EXTREME} times the largest fitted weight of "
            f"their arm, up to {weights.max():,.0f}: the rule is extrapolating. Check their "
            "balance with from_weights(), or cap them with trim(quantile=1).predict()."
        )


def _parts_of(fit: Fit, new: CodedRows) -> Ints:
    if new.stratum is None:
        return np.zeros(len(new.rows), dtype=np.intp)
    codes, levels = new.stratum
    position = {part.label: number for number, part in enumerate(fit.parts)}
    return np.array([position[level] for level in levels], dtype=np.intp)[codes]


def _by_rule(fit: Fit, part: Part, new: CodedRows, rows: Ints) -> Floats:
    study, values, rule = part.study, np.asarray(new.values[rows]), part.source.solution.rule
    assert rule is not None
    constant = np.flatnonzero(~study.design.varying)
    differs = ~np.isclose(
        values[:, constant], np.asarray(study.design.matrix[:1])[0, constant], rtol=1e-9, atol=0
    )
    if len(unseen := constant[differs.any(axis=0)]):
        where = "" if part.label is None else f" of the stratum {part.label!r}"
        raise BalanceError(
            f"{listing(study.design.columns[j].name for j in unseen)} had one value in all the "
            f"fitted rows{where}, so the rule cannot weight new rows that have another."
        )
    unit = study.sample_weight[0] / fit.study.sample_weight[part.rows.own[0]]
    coded = NewRows(study.standardised.apply(values), new.arm[rows], unit * new.sample_weight[rows])
    if new.dose is not None:
        _, center, scale = study.standardised.dose
        coded = replace(coded, dose=(new.dose[rows] - center) / scale)
    with np.errstate(over="ignore"):
        weights = np.asarray(rule(coded), dtype=np.float64)
    if weights.shape != rows.shape or (weights < 0).any():
        raise PluginError(
            f"The rule of method {fit.procedure.method.name!r} must return one weight for each "
            "row, and none that is negative."
        )
    return weights
