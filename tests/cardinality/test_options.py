"""What each option promises, read back from the weights."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import balancekit as bk
from balancekit_cardinality import pairing

FORMULA = "t ~ age + score + smoker + site"


def study(n=400, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.integers(20, 80, n),
            "score": rng.normal(size=n),
            "smoker": rng.choice(["no", "yes"], n),
            "site": rng.choice(["a", "b", "c"], n),
            "ward": rng.choice(list("pqrst"), n),
            "shift": rng.choice(["day", "night"], n),
        }
    )
    pull = 0.7 * data.score + (data.age - 50) / 40 + 0.5 * (data.site == "a")
    return data.assign(t=(pull + rng.logistic(size=n) > 1.5).astype(int))


@pytest.fixture(scope="module")
def data():
    return study()


def match(data, formula=FORMULA, **options):
    return bk.balance(formula, data, "cardinality", **options)


def smds(w):
    return w.balance_table().smd.abs()


def counts(w, *names):
    kept = w.to_frame().query("weights > 0")
    return pd.crosstab([kept[name] for name in names], kept.t)


@pytest.mark.parametrize("ratio", [1, 2, 1.5, 0.5])
def test_ratio(data, ratio):
    w = match(data, ratio=ratio)
    assert set(w.weights) == {0, 1}
    assert w.ess[0] == pytest.approx(ratio * w.ess[1])
    assert smds(w).max() <= 0.05


def test_a_free_ratio_adds_controls_to_the_one_to_one_match(data):
    free, fixed = match(data, ratio=None), match(data)
    assert free.weights[data.t == 1].equals(fixed.weights[data.t == 1])
    assert free.ess[0] > 1.1 * fixed.ess[0]
    assert smds(free).max() <= 0.05


def test_tolerances_by_covariate(data):
    w = match(data, estimand="ATT", tol={"score": 0.3, "site": 0.1, "site[a]": 0.02, "age": np.inf})
    assert 0.25 < smds(w)["score"] <= 0.3
    assert smds(w)["site[a]"] <= 0.02
    assert smds(w)["smoker[yes]"] <= 0.05 < smds(w)["age"]
    tighter = smds(w.select(tol=0.15))
    assert tighter["score"] <= 0.15
    assert tighter["site[a]"] <= 0.01


def test_a_tolerance_of_zero_balances_categories_exactly(data):
    assert smds(match(data, "t ~ smoker + site + ward", tol=0)).max() < 1e-12


@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
@pytest.mark.parametrize("ratio", [None, 1])
def test_profiles_stay_near_the_target_and_each_other(data, estimand, ratio):
    w = match(data, estimand=estimand, ratio=ratio, tol=0.1)
    assert smds(w).max() <= 0.1
    assert w.balance_table().smd_target.max() <= (0.05 if estimand == "ATE" else 0.1)
    assert (w.ess[0] == pytest.approx(w.ess[1])) == (ratio == 1)
    assert w.weights[data.t == 1].all() == (estimand == "ATT")


def test_the_ratio_counts_controls_under_the_atc_too(data):
    flipped = data.assign(t=1 - data.t)[data.t.cumsum() <= 60]
    w = match(flipped, estimand="ATC", ratio=2)
    assert w.info["kept"] == {0: 60, 1: 30}


def test_an_outside_target(data):
    target = study(300, seed=1).query("age > 25").drop(columns="t")
    w = match(data, target=target, tol=0.1)
    assert smds(w).max() <= 0.1
    for arm in (0, 1):
        kept = data[(data.t == arm) & (w.weights > 0)]
        assert kept.age.mean() == pytest.approx(target.age.mean(), abs=0.051 * data.age.std())


@pytest.mark.parametrize(
    "options", [{}, {"ratio": None}, {"estimand": "ATE"}, {"estimand": "ATT", "treated": "day"}]
)
def test_every_pair_of_many_arms_is_within_the_tolerance(options):
    data = study(900)
    data["t"] = np.where(data.t == 1, data["shift"], "none")
    assert smds(match(data, tol=0.15, **options)).max() <= 0.15


@pytest.mark.parametrize("ratio", [1, 2])
def test_exact_and_fine(data, ratio):
    w = match(data, exact=["smoker", "shift"], fine=["ward", "site"], ratio=ratio)
    for names in (["smoker", "shift"], ["ward"], ["site"]):
        assert counts(w, *names)[0].equals(ratio * counts(w, *names)[1])
    assert smds(w).max() <= 0.05
    assert w.info["gap"] < 0.05


def test_exact_strata_keep_the_targets_shares(data):
    att = counts(match(data, estimand="ATT", exact="ward", tol=0.2), "ward")
    assert att[1].tolist() == data[data.t == 1].ward.value_counts().sort_index().tolist()
    assert (att[0] / att[1]).nunique() == 1
    ate = counts(match(data, estimand="ATE", exact="ward", tol=0.2), "ward")
    assert ate[0].equals(ate[1])
    assert (ate[0] - ate[0].sum() * data.ward.value_counts(normalize=True)).abs().max() < 1


@pytest.mark.parametrize("ratio", [1, 2])
def test_pairs_are_exact_and_have_the_least_total_distance(data, ratio):
    w = match(data, "t ~ age + score", pair=True, exact="site", ratio=ratio)
    frame = w.to_frame()
    assert frame.pair.notna().equals(frame.weights > 0)
    kept = frame.dropna(subset="pair")
    sets = kept.groupby("pair").agg(
        n=("t", "size"), treated=("t", "sum"), sites=("site", "nunique")
    )
    assert (sets == [1 + ratio, 1, 1]).all(axis=None)
    inverse = np.linalg.inv(data[["age", "score"]].cov())
    for _, stratum in kept.groupby("site"):
        one, other = stratum[stratum.t == 1], stratum[stratum.t == 0]
        cost = cdist(one[["age", "score"]], other[["age", "score"]], "mahalanobis", VI=inverse)
        n, m = cost.shape
        margins = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
        least = linprog(cost.ravel(), A_eq=margins, b_eq=[ratio] * n + [1] * m).fun
        paired = one.pair.to_numpy(int)[:, None] == other.pair.to_numpy(int)
        assert cost[paired].sum() == pytest.approx(least, abs=1e-4)


def test_pairing_past_its_limit_is_refused(data, monkeypatch):
    monkeypatch.setattr(pairing, "LIMIT", 70)
    with pytest.raises(bk.BalanceError, match="at most 70 units"):
        match(data, pair=True)
    assert match(data, pair=True, exact="site").to_frame().pair.nunique() > 70


def test_the_frontier_survives_pickling_and_selects(data):
    w = pickle.loads(pickle.dumps(match(data, ratio=2)))
    frontier = w.frontier
    assert (frontier.max_smd <= frontier.tol).all()
    assert frontier.ess.iloc[0] > frontier.ess.iloc[-1]
    assert smds(w.select(max_smd=0.02)).max() <= 0.02
    assert w.select(tol=0.03).weights.equals(match(data, ratio=2, tol=0.03).weights)


@pytest.mark.parametrize("options", [{}, {"estimand": "ATE"}, {"fine": "ward", "pair": True}])
def test_order_and_scale_change_nothing(options):
    data = study(2500)
    other = data.sample(frac=1, random_state=1).assign(age=lambda d: 7 - d.age / 12)
    w, again = match(data, **options), match(other, "t ~ site + smoker + score + age", **options)
    assert w.weights.equals(again.weights.sort_index())


def test_identical_rows_are_drawn_by_the_seed(data):
    first, second = (match(data, "t ~ smoker + site", seed=seed).weights for seed in (0, 1))
    assert first.sum() == second.sum()
    assert not first.equals(second)


@pytest.mark.parametrize("estimand", ["subset", "ATT", "ATE"])
def test_the_error_names_what_blocks_and_a_tolerance_that_works(data, estimand):
    apart = data.assign(score=data.score + 8 * data.t)
    with pytest.raises(bk.BalanceError, match=r"exists: it is blocked by 'score'\. tol=") as error:
        match(apart, estimand=estimand)
    offered = float(re.search(r"tol=([\d.]+) would do", str(error.value))[1])
    assert smds(match(apart, estimand=estimand, tol=offered)).max() <= offered


def test_the_error_names_covariates_that_block_only_together(data):
    rng = np.random.default_rng(0)
    tied = data.assign(echo=data.score + data.t + rng.uniform(-0.1, 0.1, len(data)))
    with pytest.raises(bk.BalanceError, match=r"blocked by '(echo|score)', '(echo|score)'\."):
        match(tied, FORMULA + " + echo", estimand="ATT")


@pytest.mark.parametrize("estimand", ["ATT", "ATE"])
def test_the_error_names_the_stratum_that_blocks(data, estimand):
    lonely = data.assign(ward=data.ward.mask(data.t.cumsum().le(3) & (data.t == 1), "z"))
    with pytest.raises(bk.BalanceError, match=r"ward = z \(0 in arm 0, 3 in arm 1\)"):
        match(lonely, estimand=estimand, exact="ward")
    assert not match(lonely, exact="ward").weights[lonely.ward == "z"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": -0.1}, "tol="),
        ({"tol": np.inf}, "every column free"),
        ({"tol": {"scor": 0.1}}, "Did you mean 'score'"),
        ({"ratio": 0}, "ratio="),
        ({"ratio": True}, "ratio="),
        ({"ratio": 1.0137}, "simple fraction"),
        ({"ratio": 1000}, "too few units"),
        ({"ratio": 9, "estimand": "ATT"}, "asks for"),
        ({"ratio": 1.5, "pair": True}, "whole ratio"),
        ({"ratio": None, "estimand": "ATE", "exact": "site"}, "fixed proportion"),
        ({"gap": 1}, "gap="),
        ({"time_limit": 0}, "time_limit="),
        ({"exact": "wrd"}, "ward"),
        ({"exact": "t"}, "'t'|t = "),
        ({"sample_weight": "age"}, "sampling weights"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(bk.BalanceError, match=message):
        match(data, "t ~ score + site", **options)


def test_small_strata_rule_out_the_bootstrap(data):
    w = match(data.assign(y=data.score**2), exact=["ward", "site", "shift"])
    with pytest.raises(bk.BalanceError, match="few units each"):
        w.effect("y", se="bootstrap")
