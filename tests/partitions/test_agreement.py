"""A Dask frame gives the results of the same rows in memory, however they are partitioned."""

import warnings

import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from partition_cases import DATA, FORMULA, LAYOUTS, METHODS, assert_same, partitioned

dask = pytest.importorskip("dask")
MARGINS = {"age": 47.0, "smoker": 0.35, "region": {"east": 0.3, "north": 0.3, "south": 0.4}}


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def both(formula, data=DATA, layout="uneven", **options):
    fits = []
    for frame in (data, partitioned(data, layout)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", bk.BalanceWarning)
            fits.append((bk.balance(formula, frame, **options), [str(w.message) for w in caught]))
    assert fits[1][1] == fits[0][1]
    return fits[0][0], fits[1][0]


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_estimand(method, estimand):
    assert_same(*both(FORMULA, estimand=estimand, **METHODS[method]))


@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
@pytest.mark.parametrize("method", METHODS)
def test_three_arms_with_sampling_weights_and_clusters(method, estimand):
    options = {"estimand": estimand, "treated": "b", "sample_weight": "s", **METHODS[method]}
    assert_same(*both(FORMULA.replace("treat", "drug"), **options), cluster="clinic")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_partitioning(layout):
    data = DATA.sort_values(["treat", "region"]) if layout == "eighths" else DATA
    assert_same(*both(FORMULA, data, layout, method="entropy"), outcome="event")


@pytest.mark.parametrize("n", [None, 300])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "glm"])
def test_margins(method, n):
    target = bk.Margins(MARGINS, sd={"age": 9.0}, n=n)
    assert_same(*both("treat ~ age + smoker + region", target=target, **METHODS[method]))


def test_one_sample_is_raked():
    assert_same(*both("~ .", method="entropy", target=bk.Margins(MARGINS)), outcome=None)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(age, 3) + scale(income) + ns(score, 3) + bs(income, df=5)",
        "cut(age, 3) + I(income > median(income)) + I(score > quantile(score, 0.3))",
        "region * smoker + log(income):age + relevel(factor(stage), 2)",
        "interaction(region, smoker) + factor(round(score / 3)) + np.log1p(income)",
        "lump(clinic, n=5) + grade + spelt + visit",
        ". - y - event - drug - s - clinic - gappy - reply - answer",
    ],
)
def test_terms_are_learned_from_all_partitions(terms):
    data = DATA.sort_values("age")
    assert_same(*both(f"treat ~ {terms}", data, "eighths", method="ipw", model="glm"), se="robust")


@pytest.mark.parametrize("missing", ["indicator", "drop"])
def test_missing_values_and_rows_that_are_left_out(missing):
    data = DATA.assign(
        treat=DATA["treat"].mask(DATA.index < 70), s=DATA["s"] * (DATA.index % 9 > 0)
    )
    options = {"method": "entropy", "missing": missing, "sample_weight": "s"}
    assert_same(*both("treat ~ poly(gappy, 2) + reply + scale(age)", data, **options))


@pytest.mark.parametrize("method", METHODS)
def test_many_levels(method):
    data = DATA.assign(ward=[f"ward {k}" for k in np.arange(len(DATA)) % 55])
    assert_same(*both("treat ~ age + ward", data, estimand="ATT", **METHODS[method]))


@pytest.mark.parametrize(
    "options",
    [
        {"se": "robust"},
        {"se": "stacked", "cluster": "clinic"},
        {"se": "linearized", "level": 0.9},
        {"cluster": "stage"},
        {"adjust": True},
        {"outcome": "answer", "scale": "odds_ratio"},
        {"outcome": "I(y > median(y))", "scale": "ratio"},
    ],
)
def test_options_of_the_effect(options):
    assert_same(*both(FORMULA, method="entropy", estimand="ATT"), **options)


def test_warnings_about_overlap_shapes_and_outliers():
    data = DATA.assign(
        region=DATA["region"].mask((DATA["treat"] == 1) & (DATA["age"] > 66), "isles"),
        score=DATA["score"] * (1 + 2 * DATA["treat"]),
        income=DATA["income"].mask(DATA.index == DATA["treat"][900:].idxmin(), 6000),
    )
    data["income"] += 12 * data["treat"]
    _, w = both("treat ~ region + score + income", data, method="kom", kernel="linear", ridge=5.0)
    assert [text.split()[:2] for text in w.summary().content.concerns][-3:] == [
        ["The", "arms'"],
        ["Balance", "rests"],
        ["No", "overlap"],
    ]


def test_check_and_love_plot():
    local, w = both(FORMULA, method="sbw", tol=0.08)
    for limits in ({}, {"smd": 0.05}, {"ks": 0.02}):
        pd.testing.assert_frame_equal(w.check(**limits).failures, local.check(**limits).failures)
    for statistic in (None, "ks"):
        one, other = (own.plot.love(statistic) for own in (local, w))
        for ours, theirs in zip(
            one.lines + one.collections, other.lines + other.collections, strict=True
        ):
            points = (
                own.get_xydata() if hasattr(own, "get_xydata") else own.get_offsets()
                for own in (ours, theirs)
            )
            np.testing.assert_allclose(*points, atol=1e-8)
