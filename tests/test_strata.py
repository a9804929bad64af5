"""Balancing within strata, with `by=`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from studies import COVARIATES, EXACT, FORMULA, arm_means, bundled, study


@pytest.fixture(scope="module")
def data():
    return study()


def site_shares(data, weights):
    """Arms by sites."""
    return pd.crosstab(data["treat"], data["site"], weights, aggfunc="sum", normalize="index")


@pytest.mark.parametrize("method", bundled())
def test_every_method_is_fitted_in_each_stratum_on_its_own(data, method):
    w = bk.balance(FORMULA, data, method, by="site")
    shares = site_shares(data, w.weights)
    np.testing.assert_allclose(shares.loc[0], shares.loc[1])
    if w.estimand == "ATE":
        np.testing.assert_allclose(shares.loc[0], data["site"].value_counts(True).sort_index())
    table = w.balance_table()
    assert np.linalg.norm(table["smd"]) < 0.5 * np.linalg.norm(table["smd_before"])
    assert list(w.info["strata"]) == ["north", "south", "west"]
    assert 0 < w.effect("y").se < 1
    assert "site" in str(w)


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize(
    ("arms", "estimand", "focal"), [(2, "ATE", None), (2, "ATT", 1), (2, "ATC", 0), (3, "ATT", 2)]
)
def test_each_stratum_has_the_targets_share_and_means(method, arms, estimand, focal):
    data = study(900, arms)
    treated = focal if estimand == "ATT" else None
    w = bk.balance(
        FORMULA, data, method, estimand=estimand, treated=treated, by="site", sample_weight="s"
    )
    people = data if focal is None else data[data["treat"] == focal]
    expected = people.groupby("site")["s"].sum() / people["s"].sum()
    np.testing.assert_allclose(site_shares(data, w.weights), [expected] * arms)
    for site, own in people.groupby("site"):
        goal, inside = np.average(own[COVARIATES], axis=0, weights=own["s"]), data["site"] == site
        np.testing.assert_allclose(
            arm_means(data[inside], w.weights[inside]), [goal] * arms, atol=1e-9
        )
    truth = 2 + np.average(people["x1"], weights=people["s"])
    assert w.effect("y", contrast=(1, 0)).estimate == pytest.approx(truth)


def test_the_table_by_stratum_is_that_of_each_stratums_rows(data):
    w = bk.balance(FORMULA, data, "sbw", by="site", tol=0.1)
    table = w.balance_table(by_stratum=True)
    for site, own in data.groupby("site"):
        means = table.loc[site, ["mean_control", "mean_treated"]].T
        np.testing.assert_allclose(means, arm_means(own, w.weights[own.index]))


@pytest.mark.parametrize("method", ["sbw", "cardinality"])
def test_a_tolerance_bounds_the_smds_that_the_tables_print(data, method):
    uneven = data.assign(x1=data["x1"] * np.where(data["site"] == "west", 3, 1))
    w = bk.balance(FORMULA, uneven, method, estimand="ATT", by="site", tol=0.1)
    for by_stratum in (False, True):
        assert w.balance_table(by_stratum=by_stratum)["smd"].abs().max() <= 0.1 + 1e-8


def test_selection_reaches_every_stratum(data):
    w = bk.balance(FORMULA, data, "sbw", by="site")
    chosen = pickle.loads(pickle.dumps(w)).select(tol=0.1)
    direct = bk.balance(FORMULA, data, "sbw", by="site", tol=0.1)
    np.testing.assert_allclose(chosen.weights, direct.weights)
    assert list(w.frontier.index.unique("stratum")) == ["north", "south", "west"]


def test_the_stratum_may_be_a_term_a_number_or_a_category(data):
    expected = bk.balance(FORMULA, data, "sbw", by="site", tol=0.05).weights
    codes = data["site"].map({"north": 2.5, "south": -1, "west": 7})
    unused = pd.Categorical(data["site"], ["west", "east", "south", "north"])
    for site in (codes, unused):
        frame, tol = data.assign(site=site), {"site": 0, ".": 0.05}
        w = bk.balance(f"{FORMULA} + site", frame[::-1], "sbw", by="site", tol=tol)
        np.testing.assert_allclose(w.weights[::-1], expected, atol=1e-8)


def test_strata_alone_are_exact_matching(data):
    w = bk.balance("treat ~ site", data, "entropy", by="site")
    np.testing.assert_allclose(w.weights, bk.balance("treat ~ site", data, "entropy").weights)


def test_a_stratum_that_cannot_be_balanced_is_named(data):
    west = data["site"] == "west"
    one_arm = data.assign(treat=data["treat"].mask(west, 1))
    apart = data.assign(x2=data["x2"] + 9 * west * data["treat"])
    for frame, cause in ((one_arm, "Arm 0 has 0 units"), (apart, "'x2'.*smallest tolerance")):
        with pytest.raises(bk.BalanceError, match=f"site = 'west'.*{cause}"):
            bk.balance(FORMULA, frame, "entropy", by="site")


@pytest.mark.parametrize(("by", "message"), [("sight", "'site'"), ("treat", "treatment")])
def test_a_column_that_holds_no_strata_is_refused(data, by, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, data, "entropy", by=by)


def test_every_stratum_that_fails_is_named(data):
    apart = data.assign(x2=data["x2"] + 9 * (data["site"] != "north") * data["treat"])
    with pytest.raises(bk.BalanceError, match=r"(?s)'south'.*'west'"):
        bk.balance(FORMULA, apart, "entropy", by="site")


def test_a_wanted_ess_is_that_of_all_strata_together(data):
    w = bk.balance(FORMULA, data, "sbw", by="site")
    wanted = (w.ess.sum() + w.select("largest").ess.sum()) / 2
    assert w.select(ess=wanted).ess.sum() == pytest.approx(wanted, rel=0.02)
