"""`Weights.regress`: a weighted regression of the user's choosing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from balancekit.data.labels import Labels
from balancekit.data.sample import WeightedSample
from balancekit.design import Caller, variables_of
from balancekit.design.coding import INTERCEPT, independent_columns
from balancekit.design.regression import RegressionRows, read_regression
from balancekit.effects.coefficients import estimate
from balancekit.effects.contrasts import bias_note
from balancekit.effects.glm import Family
from balancekit.effects.inference import Inference
from balancekit.effects.models import Model
from balancekit.effects.printed import Printed, interval_cells
from balancekit.effects.reading import require_outcome
from balancekit.numerics.products import weighted_gram
from balancekit.support.errors import BalanceError, warn
from balancekit.support.memory import require_memory
from balancekit.support.messages import listing, unknown

MODELS = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
_OTHER_NAMES = {"linear": "gaussian", "normal": "gaussian", "logistic": "binomial"}
_OTHER_NAMES |= {"logit": "binomial", "quasibinomial": "binomial", "quasipoisson": "poisson"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Printed):
    """A weighted regression, whose standard errors allow for how the weights were fitted.

    Terms are named and coded as in R: a category's first level is the reference.

    Attributes:
        formula: As it was given.
        family: `"gaussian"`, `"binomial"` or `"poisson"`.
        params: The coefficients, by term. One that is infinite or not determined is NaN.
        covariance: Their covariance matrix.
        se_method: The standard error that was used, such as `"stacked"`.
        level: The confidence level.
        nobs: The number of rows that have weight.
        notes: The sentences that are printed under the table.
        cluster: As in `Effect`.
        labels: As in `Effect`.

    Examples:
        >>> fit = w.regress("y ~ treat * x3")
        >>> list(fit.params.index), round(float(fit.params["treat"]), 1)
        (['(Intercept)', 'treat', 'x3', 'treat:x3'], -0.4)
    """

    formula: str
    family: str
    params: "pd.Series[float]"
    covariance: pd.DataFrame
    se_method: str
    level: float
    nobs: int
    notes: tuple[str, ...]
    cluster: str | None
    labels: Labels
    _table: pd.DataFrame

    @property
    def bse(self) -> "pd.Series[float]":
        """The coefficients' standard errors."""
        return self._table["se"].rename("bse")

    def to_frame(self, *, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each term: `estimate`, `se`, `ci_low`, `ci_high`, `p_value` and `df`.

        Args:
            exponentiate: Whether to give odds or rate ratios. `se` stays that of the logarithm.

        Examples:
            >>> w.regress("I(y > -4) ~ treat", "binomial").to_frame(exponentiate=True).shape
            (2, 6)
        """
        table, ratios = self._table.copy(), ["estimate", "ci_low", "ci_high"]
        if exponentiate:
            with np.errstate(over="ignore"):
                table[ratios] = np.exp(table[ratios])
        return table

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """The title, the table of formatted cells and the notes that are printed."""
        cells = interval_cells(self._table, "Coefficient", self.level).rename_axis("Term")
        title = f"Weighted {MODELS[self.family]} regression on {self.nobs:,} rows: {self.formula}"
        return title, self.labels.on_rows(cells), self.notes


def regress(
    sample: WeightedSample,
    formula: str,
    family: Family,
    subset: str | None,
    data: Any,
    id: str | None,
    inference: Inference,
    caller: Caller,
) -> Regression:
    if family not in get_args(Family):
        if meant := _OTHER_NAMES.get(str(family).lower()):
            raise BalanceError(f"Unknown family {family!r}. Here that is {meant!r}.")
        raise unknown("family", family, get_args(Family))
    rows = read_regression(sample.study, formula, subset, data, id, caller)
    outcome = rows.outcome
    if data is None and variables_of(sample.study, outcome.name):
        require_outcome(sample, outcome.name)
    require_family(outcome.name, outcome.values, family)
    model, terms, collinear = _model(sample, rows, family)
    found = estimate(sample, model, inference)
    results = [found.interval(j, inference.level) for j in range(len(terms))]
    ends = [result[:6] for result in results]
    columns = ["estimate", "se", "ci_low", "ci_high", "p_value", "df"]
    index = pd.Index([*terms, *collinear], name="term")
    table = pd.DataFrame(ends, terms, columns, dtype=np.float64).reindex(index)
    notes = [found.description, *rows.notes]
    notes += [f"{outcome.name} = {outcome.event} counts as 1."] * (outcome.event not in (None, "1"))
    for term, own in zip(terms, results, strict=True):
        notes += bias_note(f"{outcome.name}, for {term}", "", own.estimate - own.adjusted, own)
    warnings = []
    if collinear:
        warnings.append(
            f"No coefficient for {listing(collinear)}, which the other terms determine."
        )
    if infinite := [term for term, x in zip(terms, found.values, strict=True) if np.isnan(x)]:
        warnings.append(
            f"No finite coefficient for {listing(infinite)}: some group has no events, or only "
            "events. The other coefficients hold."
        )
    if warnings:
        warn(" ".join(warnings))
    return Regression(
        formula=formula,
        family=family,
        params=table["estimate"].rename("params"),
        covariance=pd.DataFrame(found.covariance, terms, terms).reindex(index=index, columns=index),
        se_method=found.method,
        level=inference.level,
        nobs=int(np.count_nonzero(sample.on_frame()[rows.source])),
        notes=(*notes, *warnings),
        cluster=inference.cluster,
        labels=sample.labels,
        _table=table,
    )


def require_family(name: str, y: Any, family: Family) -> None:
    if family != "gaussian" and (y.min() < 0 or (family == "binomial" and y.max() > 1)):
        wanted = "from 0 to 1, or yes and no" if family == "binomial" else "that is not negative"
        raise BalanceError(
            f"A {MODELS[family]} regression needs an outcome {wanted}, and {name!r} runs from "
            f"{y.min():g} to {y.max():g}."
        )


def _model(
    sample: WeightedSample, rows: RegressionRows, family: Family
) -> tuple[Model, list[str], list[str]]:
    """On standardised columns, with the names of its terms and of those left without a column."""
    columns, values, weighted = rows.design.columns, rows.design.values, sample.on_frame() > 0
    require_memory(
        8.0 * values.size,
        f"A regression on {len(columns):,} columns",
        "Use fewer terms. A difference in differences needs no term for each unit.",
    )
    center = values.mean(axis=0) * rows.intercept
    design = np.ones((len(values), 1 + len(columns)), order="F")
    np.subtract(values, center, out=design[:, 1:])
    design[:, 1 + np.flatnonzero(~rows.design.varying & rows.intercept)] = 0.0
    design /= (scale := np.sqrt(np.einsum("ij,ij->j", design, design) / len(design) + 1e-300))
    gram = weighted_gram(design, weighted[rows.source].astype(np.float64))
    if not gram[0, 0]:
        raise BalanceError("None of the regression's rows has any weight.")
    kept = independent_columns(gram, columns, intercept=rows.intercept) + 1
    terms, sources = [columns[j - 1].name for j in kept], {columns[j - 1].source for j in kept}
    collinear = list(dict.fromkeys(c.source for c in columns if c.source not in sources))
    if rows.intercept:
        kept, terms = np.append(0, kept), [INTERCEPT, *terms]
    if not terms:
        raise BalanceError("The regression has no terms.")
    functional = np.diag(1 / scale[kept])
    functional[0] -= np.append(0.0, center)[kept] / scale[kept]
    y, design = rows.outcome.values, design if len(kept) == len(scale) else design[:, kept]
    model = Model(design, y, rows.offset, rows.source, functional, family, rows.incomplete)
    return model, terms, collinear
