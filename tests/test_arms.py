"""Treatments with three or more arms."""

import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from studies import COVARIATES, EXACT, FORMULA, arm_means, bundled, study

DOSES = np.array(["none", "low", "high"])


@pytest.fixture(scope="module")
def data():
    return study(arms=3)


# In a study this small, cem cannot match everyone, and so refuses the ATE.
@pytest.mark.parametrize("method", [name for name in bundled("multi_arm", "ATE") if name != "cem"])
def test_every_method_removes_most_of_the_bias_of_every_contrast(data, method):
    truth = np.array([1, 2, 1]) * (2 + data["x1"].mean())
    w = bk.balance(FORMULA, data, method, estimand="ATE")
    raw, effects = (fit.effect("y").to_frame() for fit in (bk.from_weights(FORMULA, data), w))
    assert effects[["arm", "versus"]].to_numpy().tolist() == [[1, 0], [2, 0], [2, 1]]
    assert np.abs(effects["estimate"] - truth).max() < 0.3 * np.abs(raw["estimate"] - truth).max()
    assert (effects["se"] > 0).all()
    assert list(w.ess.index) == [0, 1, 2]
    assert "ATE" in str(w)


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize(("arms", "focal"), [(3, None), (3, 0), (3, 1), (3, 2), (4, None), (4, 3)])
def test_exact_balance_gives_the_known_effects(method, arms, focal):
    data = study(arms=arms)
    estimand, people = ("ATE", data) if focal is None else ("ATT", data[data["treat"] == focal])
    w = bk.balance(FORMULA, data, method, estimand=estimand, treated=focal, sample_weight="s")
    goal = np.average(people[COVARIATES], axis=0, weights=people["s"])
    np.testing.assert_allclose(arm_means(data, w.weights), [goal] * arms, atol=1e-9)
    effects = w.effect("y")
    assert len(effects) == arms * (arms - 1) / 2
    for effect in effects:
        one, other = effect.contrast
        assert other != focal
        assert effect.estimate == pytest.approx((one - other) * (2 + goal[0]))


@pytest.mark.parametrize("focal", [None, 2])
def test_the_table_has_a_block_for_each_pair(data, focal):
    estimand = "ATE" if focal is None else "ATT"
    w = bk.balance(FORMULA, data, "sbw", estimand=estimand, treated=focal, tol=0.2)
    table, means = w.balance_table(), arm_means(data, w.weights)
    variances = data.groupby("treat")[COVARIATES].var()
    variances["x3"] = data.groupby("treat")["x3"].var(ddof=0)
    sd = np.sqrt(variances.mean() if focal is None else variances.loc[focal])
    for one, other in [(1, 0), (2, 0), (2, 1)]:
        block = table.loc[f"{one} vs {other}"]
        np.testing.assert_allclose(block["smd"], (means[one] - means[other]) / sd, atol=1e-12)
    assert len(table) == 9
    assert table["smd"].abs().max() <= 0.2 + 1e-9


def test_labels_and_their_order_change_nothing(data):
    named = data.assign(treat=DOSES[data["treat"]])
    ordered = named.assign(treat=pd.Categorical(named["treat"], [*DOSES, "unused"]))
    expected = bk.balance(FORMULA, data, "cbps")
    for frame in (named, ordered):
        w = bk.balance(FORMULA, frame, "cbps")
        np.testing.assert_allclose(w.weights, expected.weights, atol=1e-8)
        effect, plain = (
            w.effect("y", contrast=("low", "high")),
            expected.effect("y", contrast=(2, 1)),
        )
        assert (effect.estimate, effect.se) == pytest.approx((-plain.estimate, plain.se))
    assert list(w.ess.index) == list(DOSES)


def test_a_pair_with_the_focal_arm_is_the_two_arm_att(data):
    three = bk.balance(FORMULA, data, "entropy", estimand="ATT", treated=2)
    two = bk.balance(FORMULA, data[data["treat"] != 1], "entropy", estimand="ATT", treated=2)
    one, other = three.effect("y", contrast=(2, 0)), two.effect("y")
    assert one.estimate == pytest.approx(other.estimate)
    assert one.se == pytest.approx(other.se, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"estimand": "ATT"}, "treated="),
        ({"estimand": "ATC"}, "treated="),
        ({"estimand": "ATT", "treated": 7}, "7"),
    ],
)
def test_a_focal_arm_must_be_named(data, arguments, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, data, "entropy", **arguments)


def test_the_arm_that_cannot_be_balanced_is_named(data):
    apart = data.assign(treat=DOSES[data["treat"]], x3=data["x3"] * (data["treat"] != 1))
    with pytest.raises(bk.BalanceError, match="arm 'low' to the target on 'x3'"):
        bk.balance(FORMULA, apart, "entropy")


@pytest.mark.parametrize("method", sorted({*bundled()} - {*bundled("multi_arm")}))
def test_other_methods_refuse(data, method):
    with pytest.raises(bk.BalanceError, match=r"more than two arms.*'entropy'"):
        bk.balance(FORMULA, data, method)
