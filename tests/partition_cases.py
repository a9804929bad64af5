"""A study with columns of every kind, ways to partition it, and what counts as the same result."""

from itertools import pairwise

import numpy as np
import pandas as pd

FORMULA = "treat ~ age + income + smoker + region"
METHODS = {
    "entropy": {"method": "entropy"},
    "cbps": {"method": "cbps"},
    "sbw": {"method": "sbw", "tol": 0.02},
    "glm": {"method": "ipw", "model": "glm"},
    "linear": {"method": "kom", "kernel": "linear"},
    "additive": {"method": "kom", "kernel": "additive"},
}
LAYOUTS = {
    "whole": [0, 1],
    "eighths": np.linspace(0, 1, 9),
    "uneven": [0, 0, 0.001, 0.04, 0.04, 0.6, 1, 1],  # with empty ones, and one of a single row
}


def study(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, score = rng.normal(45, 10, rows), rng.normal(size=rows)
    income, smoker = rng.lognormal(3, 0.5, rows), rng.random(rows) < 0.3
    region = rng.choice(["north", "south", "east"], rows)
    risk = (age - 45) / 20 + 0.4 * smoker + 0.3 * (region == "south") + (income - 22) / 40
    treat = (rng.logistic(size=rows) < risk - 0.3).astype(int)
    y = treat + 2 * risk + (age - 45) ** 2 / 200 + rng.gamma(2, size=rows)
    return pd.DataFrame(
        {
            "treat": treat,
            "drug": np.where(treat, rng.choice(["b", "c"], rows), "a"),
            "age": age,
            "income": income,
            "smoker": smoker,
            "region": region,
            "score": score,
            "stage": rng.integers(1, 13, rows),
            "grade": pd.Categorical(rng.choice(["low", "mid", "top"], rows), ["top", "mid", "low"]),
            "spelt": rng.integers(0, 50, rows).astype(str),
            "visit": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "gappy": np.where(rng.random(rows) < 0.05, np.nan, score + risk),
            "reply": np.where(rng.random(rows) < 0.05, None, rng.choice(["u", "v"], rows)),
            "clinic": rng.integers(0, 40, rows),
            "s": rng.uniform(0.5, 3, rows),
            "y": y,
            "event": (y > 3.5).astype(int),
            "answer": np.where(y > 3.5, "Yes", "no"),
        }
    )


DATA = study(1500)


def partitioned(data, layout="uneven"):
    import dask.dataframe as dd

    cuts = np.round(np.multiply(LAYOUTS[layout], len(data)) - 0.01).astype(int)
    return dd.from_map(
        lambda span: data.iloc[span[0] : span[1]], list(pairwise(cuts)), meta=data[:0]
    )


def assert_same(local, w, outcome="y", **options):
    close = {"rtol": 1e-8, "atol": 1e-8}
    pd.testing.assert_series_equal(w.weights.compute(), local.weights, **close)
    pd.testing.assert_series_equal(w.ess, local.ess, **close)
    pd.testing.assert_frame_equal(w.balance_table(), local.balance_table(), **close)
    assert str(w).replace("-0.000", " 0.000") == str(local).replace("-0.000", " 0.000")
    if outcome is not None:
        ours, theirs = w.effect(outcome, **options), local.effect(outcome, **options)
        pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame(), **close)
        assert str(ours) == str(theirs)
