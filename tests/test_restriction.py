"""`trim(propensity=)` is a fit to the rows that remain, and says who they are."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import balancekit as bk

FORMULA = "t ~ poly(a, 2) + b"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1500))
    t = (rng.logistic(size=1500) < 1.5 * a - b).astype(int)
    frame = pd.DataFrame({"t": t, "a": a, "b": b, "y": a + t + rng.normal(size=1500)})
    frame["e"] = smf.logit("t ~ a + I(a**2) + b", frame).fit(disp=0).predict()
    return frame.assign(site=np.arange(1500) % 2).set_axis(np.arange(1500) // 2)


@pytest.mark.parametrize(
    ("method", "options", "estimand"),
    [
        ("ipw", {"model": "glm"}, "trimmed ATE"),
        ("entropy", {"estimand": "ATT"}, "trimmed ATT"),
        ("svm", {}, "subset"),
        ("nearest", {}, "subset"),
        ("full", {}, "trimmed ATT"),
    ],
)
def test_it_is_the_fit_to_the_rows_that_remain(data, method, options, estimand, tmp_path):
    kept = data.e.between(0.1, 0.9).to_numpy()
    w = bk.balance(FORMULA, data, method, **options).trim(propensity=(0.1, 0.9))
    direct = bk.balance(FORMULA, data[kept], method, **options)
    for own in (w, bk.load(w.save(tmp_path / "t.bk"), data)):
        np.testing.assert_allclose(own.weights[kept], direct.weights)
        assert not own.weights[~kept].any()
        assert own.effect("y").ci == pytest.approx(direct.effect("y").ci)
        assert own.estimand == own.effect("y").estimand == estimand
        [record] = own.info["trim"]
        assert record["rows"].tolist() == np.flatnonzero(~kept).tolist()
        assert record["left_out"] == data.t[~kept].value_counts().to_dict()
        summary = " ".join(str(own).split())
        assert "after keeping only propensity scores from 0.1 to 0.9" in summary
        assert f"{(~kept).sum()} of 1,500 rows" in summary


def test_the_optimal_bounds_minimise_the_variance_of_the_average(data):
    w = bk.balance(FORMULA, data, "ipw", model="glm").trim(propensity="optimal")
    costs = 1 / (data.e * (1 - data.e))
    best = min(costs, key=lambda limit: costs[costs <= limit].sum() / (costs <= limit).sum() ** 2)
    low, high = w.info["trim"][0]["propensity"]
    assert np.array_equal(w.weights > 0, data.e.between(low, high))
    assert 1 / (low * high) == pytest.approx(2 * costs[w.weights > 0].mean())
    assert 1 / (low * high) == pytest.approx(best, rel=0.01)


def test_the_att_stands_while_every_treated_unit_does(data):
    w = bk.balance(FORMULA, data, "entropy", estimand="ATT")
    trimmed = w.trim(propensity=(0.999 * data.e[data.t == 1].min(), 1))
    assert (trimmed.estimand, len(trimmed.info["trim"][0]["rows"]) > 0) == ("ATT", True)
    whole = bk.balance(FORMULA, data, "entropy")
    assert whole.trim(propensity=(0, 1)).estimand == "ATE"


def test_trims_strata_and_functions_carry_over(data):
    def bent(x):
        return x + 0.1 * x**3

    w = bk.balance("t ~ bent(a) + b", data, "ipw", model="glm", by="site").trim(quantile=0.9)
    twice = w.trim(propensity=(0.05, 0.95))
    kept = w.to_frame().propensity.between(0.05, 0.95).to_numpy()
    direct = bk.balance("t ~ bent(a) + b", data[kept], "ipw", model="glm", by="site")
    np.testing.assert_allclose(twice.weights[kept], direct.trim(quantile=0.9).weights)
    assert len(twice.trim(propensity=(0.2, 0.8)).info["trim"]) == 3
    with pytest.raises(bk.BalanceError, match="no rule for who"):
        twice.predict(data)


def test_with_many_arms_every_probability_is_within_the_bounds(data):
    data = data.assign(arm=data.t + data.t * data.site)
    w = bk.balance("arm ~ a + b", data, "ipw", model="glm")
    scores = w.to_frame().filter(like="propensity_")
    assert np.array_equal(w.trim(propensity=(0.05, 1)).weights > 0, scores.min(axis=1) >= 0.05)
    optimal = w.trim(propensity="optimal")
    assert scores[optimal.weights > 0].min(axis=None) >= optimal.info["trim"][0]["propensity"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"propensity": 0.1}, r"such as \(0.1, 0.9\)"),
        ({"propensity": (0.9, 0.1)}, "propensity= takes"),
        ({"propensity": (10, 90)}, "propensity= takes"),
        ({"propensity": "best"}, "propensity= takes"),
        ({"propensity": (0.5, 0.50001)}, "leave 0 units"),
        ({"propensity": (0.1, 0.9), "cap": 5}, "two steps"),
    ],
)
def test_bad_bounds_are_named(data, arguments, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, data, "entropy").trim(**arguments)


def test_supplied_weights_cannot_be_fitted_again(data):
    with pytest.raises(bk.BalanceError, match="made elsewhere"):
        bk.from_weights(FORMULA, data, "e").trim(propensity="optimal")
