"""Weighting toward an outside population, with `target=`."""

import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from studies import COVARIATES, EXACT, FORMULA, arm_means, bundled, study


@pytest.fixture(scope="module")
def data():
    return study()


@pytest.fixture(scope="module")
def target():
    """It has no treatment and no outcome, and its index overlaps the study's."""
    people = study(300, seed=1).drop(columns=["treat", "y"])
    return people.assign(x1=0.8 * people["x1"] + 0.6)


@pytest.mark.parametrize("method", bundled("target"))
def test_every_method_moves_both_arms_to_the_target(data, target, method):
    w = bk.balance(FORMULA, data, method, target=target)
    goal = target[COVARIATES].mean().to_numpy()
    before, after = (np.abs(arm_means(data, v) - goal).max() for v in (np.ones(450), w.weights))
    assert after < 0.35 * before
    assert w.weights.index.equals(data.index)
    assert len(w.to_frame()) == len(data)
    effect = w.effect("y")
    assert effect.estimand == w.estimand == "target"
    assert effect.ci[0] < 2 + goal[0] < effect.ci[1]
    assert "target" in str(w)


@pytest.mark.parametrize("method", [*EXACT, "cbps"])
@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("by", [None, "site"])
def test_exact_balance_gives_the_targets_effect(target, method, arms, by):
    data = study(900, arms)
    w = bk.balance(FORMULA, data, method, target=target, sample_weight="s", by=by)
    goal = np.average(target[COVARIATES], axis=0, weights=target["s"])
    np.testing.assert_allclose(arm_means(data, w.weights), [goal] * arms, atol=1e-9)
    np.testing.assert_allclose(w.balance_table()["mean_target"][:3], goal)
    assert w.effect("y", contrast=(1, 0)).estimate == pytest.approx(2 + goal[0])


@pytest.mark.parametrize("method", [*EXACT, "cbps"])
def test_the_error_is_that_of_the_targets_mean_when_nothing_else_is_random(data, target, method):
    se = bk.balance(FORMULA, data, method, target=target).effect("y", se="stacked").se
    assert se == pytest.approx(target["x1"].sem(), rel=0.01)


def test_the_sample_as_target_gives_the_ate_and_the_treated_the_att(data):
    for estimand, people in (("ATE", data), ("ATT", data[data["treat"] == 1])):
        outside = bk.balance(FORMULA, data, "entropy", target=people)
        inside = bk.balance(FORMULA, data, "entropy", estimand=estimand)
        np.testing.assert_allclose(outside.weights, inside.weights, atol=1e-8)


def test_terms_mean_the_same_in_the_target(data, target):
    people = target[target["site"] != "north"]
    people = people.assign(site=pd.Categorical(people["site"], ["west", "south"]))
    w = bk.balance("treat ~ poly(x1, 2) + scale(x2) + site", data, "entropy", target=people)

    def terms(frame):
        return frame.assign(square=frame["x1"] ** 2, west=1.0 * (frame["site"] == "west"))

    columns = ["x1", "square", "x2", "west"]
    goal = terms(people)[columns].mean()
    np.testing.assert_allclose(arm_means(terms(data), w.weights, columns), [goal] * 2, atol=1e-9)
    assert (w.weights[data["site"] == "north"] == 0).all()


def test_one_row_of_means_is_a_target(data):
    means = pd.DataFrame({"x1": [0.5], "x2": [0.0], "x3": [0.3]})
    w = bk.balance(FORMULA, data, "entropy", target=means)
    np.testing.assert_allclose(arm_means(data, w.weights), [[0.5, 0, 0.3]] * 2, atol=1e-9)
    assert w.effect("y").estimate == pytest.approx(2.5)


def test_the_target_does_not_change_how_imbalance_is_measured(data, target):
    plain = bk.from_weights(FORMULA, data).balance_table()["smd_before"]
    for people in (target, pd.DataFrame({"x1": [0.5], "x2": [0.0], "x3": [0.3]})):
        table = bk.balance(FORMULA, data, "entropy", target=people).balance_table()
        np.testing.assert_allclose(table["smd_before"], plain)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda t: t.drop(columns="x2"), {}, "'x2'"),
        (lambda t: t.iloc[:0], {}, "target"),
        (lambda t: t.assign(x1=t["x1"] + 9), {}, "to the target on 'x1'.*smallest tolerance"),
        (lambda t: t.assign(site="east"), {"by": "site"}, "'east'|'north'"),
        (lambda t: t, {"estimand": "ATT"}, "two populations"),
    ],
)
def test_a_target_that_cannot_be_reached_is_refused(data, target, change, arguments, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, data, "entropy", target=change(target), **arguments)
