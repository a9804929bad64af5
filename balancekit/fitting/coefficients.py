"""The table of a parametric weighting model, in the data's own units."""

import numpy as np
import pandas as pd
lazy from scipy.special import ndtr, ndtri

from balancekit.data.equations import Equations
from balancekit.design.coding import INTERCEPT, independent_columns
from balancekit.fitting.fit import Fit
from balancekit.fitting.parts import Part
from balancekit.fitting.products import ProductFit
from balancekit.numerics.m_estimation import LinearisedEquations
from balancekit.support.arrays import Bools, Floats
from balancekit.support.errors import BalanceError

COEFFICIENT_LEVEL = 0.95


def coefficient_table(fit: Fit) -> pd.DataFrame:
    """A row for each term; with several linear predictors or strata, a block for each."""
    if isinstance(fit, ProductFit) and fit.study.schedule is not None:
        fits = {fit.study.arms.name: Fit(fit.study, fit.procedure, fit.parts)} if fit.parts else {}
        fits |= zip((step.label for step in fit.study.schedule.steps), fit.steps, strict=True)
        tables = {label: coefficient_table(own) for label, own in fits.items()}
        if len({table.index.nlevels for table in tables.values()}) > 1:
            tables = {label: _by_term(table) for label, table in tables.items()}
        return pd.concat(tables, names=["step"])
    parts = [part for part in fit.parts if part.study.design.varying.any()]
    fitted = fit.procedure.method.origin == "fitted"
    if not (fitted and parts and all(part.source.solution.coefficients for part in parts)):
        raise BalanceError(
            f"This fit of {fit.procedure.method.name!r} has no coefficients. Methods with them "
            'include "entropy", "cbps", "sbw", and "ipw" with model="glm" or "elastic_net", but '
            "not for a dose."
        )
    if fit.procedure.by is None:
        return _table(parts[0])
    return pd.concat({part.label: _table(part) for part in parts}, names=["stratum"])


def _by_term(table: pd.DataFrame) -> pd.DataFrame:
    """With one level of labels, so that steps with different numbers of models line up."""
    labels = [": ".join(np.atleast_1d(label)) for label in table.index]
    return table.set_axis(pd.Index(labels, name="term"))


def _table(part: Part) -> pd.DataFrame:
    solution, standardised = part.source.solution, part.study.standardised
    estimates = np.column_stack(list(solution.coefficients.values()))
    kept, errors = np.arange(len(standardised.columns)), np.full(estimates.shape, np.nan)
    center, scale = standardised.center, standardised.scale

    def in_data_units(values: Floats) -> Floats:
        slopes = values[1:] / scale[kept, None]
        return np.vstack([values[:1] - center[kept] @ slopes, slopes])

    if (equations := solution.equations) is not None:
        # Without a penalty only some contrasts are determined, so the coding is made unique.
        design = np.insert(standardised.X, 0, 1.0, axis=1)
        design *= _informative(part)[:, None]
        gram = design.T @ design
        kept = independent_columns(gram, standardised.columns)
        basis = np.append(0, kept + 1)
        products = gram[np.ix_(basis, basis)]
        estimates = np.linalg.solve(products, gram[basis] @ estimates)
        change = in_data_units(
            np.linalg.solve(products, (design.T @ np.asarray(equations.design))[basis])
        )
        errors = _standard_errors(equations, change, part)
    estimates, margins = in_data_units(estimates), ndtri((1 + COEFFICIENT_LEVEL) / 2) * errors
    terms = pd.Index([INTERCEPT, *(standardised.columns[j].name for j in kept)], name="term")
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "estimate": estimates,
            "se": errors,
            "ci_low": estimates - margins,
            "ci_high": estimates + margins,
            "p_value": 2 * ndtr(-np.abs(estimates) / errors),
        }
    # A level whose units all have weight zero has no finite coefficient, and keeps an empty row.
    barred = np.flatnonzero(np.ptp(standardised.X[_informative(part)], axis=0) == 0)
    shown = [INTERCEPT, *(standardised.columns[j].name for j in np.union1d(kept, barred))]
    tables = {
        title: pd.DataFrame(
            {name: values[:, k] for name, values in columns.items()}, terms
        ).reindex(shown)
        for k, title in enumerate(solution.coefficients)
    }
    if len(tables) > 1:
        return pd.concat(tables, names=["model"])
    title, table = tables.popitem()
    return table.rename_axis(columns=title)


def _informative(part: Part) -> Bools:
    """The rows that the equations rest on: those with weight, and the target's."""
    study, rows = part.study, part.source.solution.weights > 0
    if study.target is None:
        return np.ones(len(rows), dtype=bool)
    rows[len(rows) - len(study.target) :] |= study.target > 0
    return rows


def _standard_errors(equations: Equations, change: Floats, part: Part) -> Floats:
    """The sandwich errors of `change` times each index's coefficients."""
    indices = equations.coefficients.shape[1]
    gradient = np.einsum("jk,tq->jqtk", np.eye(indices), change)
    influence = LinearisedEquations(equations).influence(gradient.reshape(*gradient.shape[:2], -1))
    if part.study.population.is_exact:
        influence = influence[: len(part.rows.own)]
    return np.asarray(np.linalg.norm(influence, axis=0)).reshape(len(change), indices)
