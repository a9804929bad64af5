"""A polars LazyFrame is collected with only the columns that are needed, when they are needed."""

import numpy as np
import pandas as pd
import pytest

import balancekit as bk

pl = pytest.importorskip("polars")
DATA = bk.datasets.simulation_a(400).assign(site=np.arange(400) % 20, half=np.arange(400) % 2)
FORMULA = "treat ~ x1 + poly(x2, 2)"


def watched(name, calls, change=lambda column: column):
    def watch(column):
        calls.append(name)
        return change(column)

    return pl.from_pandas(DATA).lazy().with_columns(pl.col(name).map_batches(watch, pl.Float64))


def test_a_column_is_collected_when_it_is_first_used(tmp_path):
    calls = []
    query, eager = watched("y", calls), bk.balance(FORMULA, DATA, "entropy", by="half")
    w = bk.balance(FORMULA, query, "entropy", by="half")
    pd.testing.assert_series_equal(w.weights, eager.weights)
    assert str(w) == str(eager)
    assert not calls
    assert w.effect("y", cluster="site").ci == eager.effect("y", cluster="site").ci
    assert calls == ["y"]
    pd.testing.assert_frame_equal(w.to_frame(), eager.to_frame())
    w.to_frame().to_parquet(tmp_path / "weighted.parquet")
    loaded = bk.load(w.save(tmp_path / "fit.bk"), query)
    assert loaded.effect("y").estimate == pytest.approx(eager.effect("y").estimate)


def test_the_dot_stands_for_every_column():
    w = bk.balance("treat ~ . - y", pl.from_pandas(DATA).lazy(), "entropy")
    pd.testing.assert_series_equal(w.weights, bk.balance("treat ~ . - y", DATA, "entropy").weights)


def test_a_query_whose_rows_change_is_refused():
    calls = []
    query = watched("x2", calls, lambda column: column.reverse() if len(calls) > 1 else column)
    with pytest.raises(bk.BalanceError, match="other rows, or another order"):
        bk.balance(FORMULA, query, "entropy").effect("y")
