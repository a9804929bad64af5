"""A call for each feature beyond a plain fit, for `wide.py`. Each is given a number of rows.

What it returns is timed, so the data and any weights that it starts from are not.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import balancekit as bk
from cohort import FORMULA, cohort
from common import synthetic


def fitting(data, formula=FORMULA, method="entropy", **options):
    return partial(bk.balance, formula, data, method, **options)


def after(call):
    return lambda rows: partial(call, fitting(cohort(rows))())


def simulated(study, **options):
    def prepared(rows):
        data = study(rows)
        return fitting(data, data.attrs["formula"], **options)

    return prepared


def with_levels(rows, levels=None):
    """By default 400 rows to a level."""
    data, rng = synthetic(rows), np.random.default_rng(1)
    names = np.array([f"hospital {k}" for k in range(levels or max(rows // 400, 2))])
    code = rng.integers(0, len(names), rows)
    logit = 0.5 * data.x0 + 0.4 * rng.normal(size=len(names))[code] - 0.5
    return data.assign(hospital=names[code], treat=(rng.logistic(size=rows) < logit).astype(int))


def partitioned(rows):
    import dask.dataframe as dd

    return dd.from_pandas(synthetic(rows), npartitions=4)


def lazy(rows):
    import polars as pl

    return fitting(pl.from_pandas(synthetic(rows)).lazy())


def imputed(rows):
    data = synthetic(rows)
    data.loc[::10, "x1"] = np.nan
    return fitting(data, missing="impute", imputations=5, outcome="y")


def saved(w):
    with tempfile.TemporaryDirectory() as folder:
        w.save(Path(folder) / "fit.bk")
        bk.write_table(w.balance_table(), Path(folder) / "table.docx")


def predicted(rows):
    data = synthetic(rows)
    return partial(fitting(data)().predict, data)


def censored(rows):
    data = synthetic(rows)
    return fitting(data.assign(lost=np.arange(rows) % 5 == 0), censoring="lost ~ x0 + x1 + treat")


MARGINS = bk.Margins({f"x{j}": 0.1 if j < 10 else 0.35 for j in range(20)}, n=500)
VISITS = ["a1 ~ b + x1", "a2 ~ b + x2 + a1", "a3 ~ b + x3 + a2"]
FEATURES = {
    "Many levels": lambda rows: fitting(with_levels(rows), FORMULA + " + hospital"),
    "Many levels, the default SVM": lambda rows: fitting(
        with_levels(rows), FORMULA + " + hospital", "svm"
    ),
    "`lump()` to 20 levels": lambda rows: fitting(
        with_levels(rows), FORMULA + " + lump(hospital, 20)"
    ),
    "A Dask frame, in threads": lambda rows: fitting(partitioned(rows)),
    "The same, with its balance table": lambda rows: partial(
        lambda fit: fit().balance_table(), fitting(partitioned(rows))
    ),
    "Its effect": lambda rows: partial(fitting(partitioned(rows))().effect, "y"),
    "A polars `LazyFrame`": lazy,
    "Two strata": lambda rows: fitting(synthetic(rows), "treat ~ . - y", by="x10"),
    "Margins": lambda rows: fitting(synthetic(rows), target=MARGINS),
    "One sample": lambda rows: fitting(synthetic(rows), "~ .", target=MARGINS),
    "Five imputations": imputed,
    "A dose": simulated(bk.datasets.doses),
    "Censoring": censored,
    "A sequence of three": lambda rows: partial(
        bk.balance_sequence, VISITS, bk.datasets.visits(rows)
    ),
    "An adjusted effect": after(lambda w: w.effect("y", adjust=True)),
    "A rate": after(lambda w: w.effect("died", per="years")),
    "A median": after(lambda w: w.effect("y", quantile=0.5)),
    "Survival": after(lambda w: w.survival("years", "died")),
    "`regress`": after(lambda w: w.regress("y ~ treat * x10")),
    "Table 1": after(lambda w: w.table_one()),
    "`save`, and a table in Word": after(saved),
    "`predict`": predicted,
}
