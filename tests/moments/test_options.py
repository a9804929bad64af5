"""Tolerances, the frontier, and data on which balance is hard or impossible."""

import numpy as np
import pytest

import balancekit as bk
from studies import FORMULA, study

METHODS = ["entropy", "cbps", "sbw"]


def smds(w):
    return w.balance_table()["smd"].abs()


@pytest.mark.parametrize(
    "tol", [-0.1, np.nan, True, "0.1", {"x1": 0.1, "x2": -1}, {"x1": 0, "x2": "a"}]
)
def test_a_bad_tolerance_is_refused(tol):
    with pytest.raises(bk.BalanceError, match="tol="):
        bk.balance(FORMULA, study(), "sbw", tol=tol)


def test_a_misspelt_covariate_is_named():
    with pytest.raises(bk.BalanceError, match=r"'sit'.*Did you mean 'site'"):
        bk.balance(f"{FORMULA} + site", study(), "sbw", tol={"sit": 0.1})


def test_tolerances_go_by_column_then_term_then_covariate():
    tol = {"x1": 0.01, "poly(x1, 2)[2]": np.inf, "site": 0.02, "site[west]": 0.0, ".": 0.03}
    data = study().eval("x1 = x1 * (1 + 0.3 * treat)")
    w = bk.balance("treat ~ poly(x1, 2) + x3 + site", data, "sbw", estimand="ATT", tol=tol)
    reached = smds(w)
    assert reached[["poly(x1, 2)[1]", "x3", "site[west]"]].tolist() == pytest.approx(
        [0.01, 0.03, 0], abs=1e-9
    )
    assert reached[["site[north]", "site[south]"]].max() == pytest.approx(0.02)
    assert reached["poly(x1, 2)[2]"] > 0.03


def test_covariates_that_are_not_named_balance_exactly():
    reached = smds(bk.balance(FORMULA, study(), "sbw", estimand="ATT", tol={"x1": 0.1}))
    assert reached.tolist() == pytest.approx([0.1, 0, 0], abs=1e-9)


@pytest.mark.parametrize("tol", [5.0, np.inf])
def test_a_tolerance_that_does_not_bind_leaves_the_weights_alone(tol):
    np.testing.assert_allclose(bk.balance(FORMULA, study(), "sbw", tol=tol).weights, 1.0)


def test_the_frontier_runs_from_no_weighting_to_exact_balance():
    data = study()
    w = bk.balance(FORMULA, data, "sbw", estimand="ATT")
    table = w.frontier
    assert table["ess"].iloc[[0, -1]].tolist() == pytest.approx([len(data), w.ess.sum()])
    assert table["ess"].is_monotonic_decreasing
    np.testing.assert_allclose(table["max_smd"], table["tol"], atol=1e-9)
    direct = bk.balance(FORMULA, data, "sbw", estimand="ATT", tol=0.07)
    np.testing.assert_allclose(w.select(tol=0.07).weights, direct.weights)
    assert smds(w.select(max_smd=0.05)).max() == pytest.approx(0.05, rel=0.01)


def test_named_tolerances_hold_along_the_frontier():
    w = bk.balance(FORMULA, study(), "sbw", estimand="ATT", tol={"x1": 0.0, ".": 0.01})
    assert smds(w.select("largest"))["x1"] < 1e-9
    assert smds(w.select("largest"))["x3"] > 0.05


def test_the_frontier_ends_at_the_smallest_tolerance(nsw_cps, nsw_formula):
    with pytest.raises(bk.BalanceError, match=r"'re75'.*would do is tol=0\.525,"):
        bk.balance(nsw_formula, nsw_cps, "entropy", estimand="ATC")
    table = bk.balance(nsw_formula, nsw_cps, "sbw", estimand="ATC", tol=1).frontier
    assert table["tol"].iloc[-1] == 0.525
    least = bk.balance(nsw_formula, nsw_cps, "sbw", estimand="ATC", select="balanced")
    assert least.info["tol"] == 0.525
    best = bk.balance(nsw_formula, nsw_cps, "sbw", estimand="ATC", select={"max_smd": 0.6})
    assert smds(best).max() == pytest.approx(0.6, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_a_level_that_the_controls_lack_is_named(method, estimand):
    data = study()
    data.loc[data.index[data["treat"] == 1][:9], "site"] = "east"
    with pytest.raises(bk.BalanceError, match=r"impossible.*arm 0.* on 'site\[east\]'") as caught:
        bk.balance(f"{FORMULA} + site", data, method, estimand=estimand)
    assert "'x2'" not in str(caught.value)


@pytest.mark.parametrize("method", METHODS)
def test_a_level_that_the_target_lacks_gets_no_weight(method):
    data = study()
    apart = data.index[data["treat"] == 0][:9]
    data.loc[apart, "site"] = "east"
    w = bk.balance(f"{FORMULA} + site", data, method, estimand="ATT")
    without = bk.balance(f"{FORMULA} + site", data.drop(apart), method, estimand="ATT")
    assert (w.weights[apart] == 0).all()
    np.testing.assert_allclose(w.weights.drop(apart), without.weights, atol=1e-8)
    errors = [fit.effect("y", se="stacked").se for fit in (w, without)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
    if method == "cbps":
        assert (w.to_frame()["propensity"][apart] == 0).all()


def test_tolerances_by_covariate_are_told_how_far_to_rise():
    data = study().assign(x2=lambda data: data["x2"] + 8 * data["treat"])
    treated, controls = (data["x2"][data["treat"] == arm] for arm in (1, 0))
    rise = (treated.mean() - controls.max()) / treated.std() - 1
    with pytest.raises(bk.BalanceError, match=rf"'x2'.*rise of every tolerance.* {int(rise)}\."):
        bk.balance(FORMULA, data, "sbw", estimand="ATT", tol={"x2": 1, ".": np.inf})


@pytest.mark.parametrize("method", METHODS)
def test_redundant_and_extreme_columns_change_nothing(method):
    data = study()
    plain = bk.balance(FORMULA, data, method)
    data = data.assign(x1=1e9 * data["x1"] + 1e10, x2=1e-9 * data["x2"], both=data.eval("x1 - x3"))
    padded = bk.balance("treat ~ both + x3 + x2 + x1", data, method)
    np.testing.assert_allclose(padded.weights, plain.weights, atol=1e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("code", [-999_999_999, 999_999_999])
def test_a_code_for_missing_among_the_controls_does_not_hide_imbalance(method, code):
    data = study()
    data.loc[data.index[data["treat"] == 0][:2], "x1"] = code
    assert smds(bk.balance(FORMULA, data, method, estimand="ATT")).max() < 1e-6
