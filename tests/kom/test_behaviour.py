import pickle

import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from balancekit.datasets import simulation_a, simulation_b

FORMULA = "treat ~ . - y"
METHODS = [
    ("kom", {}),
    ("kom", {"outcome": "y"}),
    ("kom", {"kernel": "linear", "ridge": 0}),
    ("kom", {"kernel": "poly", "outcome": "y"}),
    ("kom", {"rank": 20, "outcome": "y"}),
    ("kcb", {}),
    ("kcb", {"rank": 20}),
    ("energy", {}),
    ("energy", {"rank": 20}),
]
every_method = pytest.mark.parametrize(("method", "options"), METHODS, ids=str)


@every_method
def test_order_and_scale_change_nothing_and_copies_agree(method, options):
    data = simulation_b(130)
    data = pd.concat([data, data[:20]], ignore_index=True)
    weights = bk.balance(FORMULA, data, method, **options).weights
    other = data.sample(frac=1, random_state=0).iloc[:, ::-1].assign(x1=lambda d: -1e4 * d.x1)
    again = bk.balance(FORMULA, other, method, **options).weights.sort_index()
    assert again.to_numpy() == pytest.approx(weights.to_numpy(), abs=1e-4)
    assert weights[130:].tolist() == weights[:20].tolist()


@pytest.mark.parametrize("method", ["kom", "kcb", "energy"])
@pytest.mark.parametrize("outside", [False, True])
def test_three_arms_reach_the_target(method, outside):
    data = simulation_a(450)[["x1", "x2", "x4"]]
    data["arm"] = np.digitize(data.x2 + np.random.default_rng(1).logistic(size=450), [-1, 1])
    target = data[data.x1 == 1].drop(columns="arm") if outside else None
    w = bk.balance("arm ~ .", data, method, target=target).weights
    wanted = (target if outside else data).x2.mean()
    before = (data.groupby("arm").x2.mean() - wanted).abs().max()
    for _, arm in data.groupby("arm"):
        assert abs(np.average(arm.x2, weights=w[arm.index]) - wanted) < before / 5


@pytest.mark.parametrize(
    ("method", "options"), [("kom", {"ridge": 0}), ("kcb", {}), ("energy", {})]
)
def test_few_distinct_rows_are_matched_exactly(method, options):
    data = simulation_a(400)[["treat", "x1", "x3"]]
    chance = data.groupby(["x1", "x3"]).treat.transform("mean")
    expected = bk.from_weights("treat ~ .", data, 1 / np.where(data.treat, chance, 1 - chance))
    w = bk.balance("treat ~ .", data, method, **options)
    assert w.weights.to_numpy() == pytest.approx(expected.weights.to_numpy(), abs=5e-3)


def awkward(kind):
    data = simulation_b(90)
    if kind == "outlier":
        return data.assign(x5=np.r_[1e9, data.x5[1:]])
    if kind == "separated":
        return data.assign(x5=data.x5 + 50 * data.treat)
    if kind == "one column":
        return data[["treat", "y", "x1"]]
    if kind == "two treated":
        return data.assign(treat=np.arange(90) < 2)
    if kind == "one treated row":
        return data[["treat", "y"]].assign(x=np.where(data.treat, 1, np.arange(90) % 3))
    if kind == "twin arms":
        return pd.concat([data.assign(treat=0), data.assign(treat=1)], ignore_index=True)
    extra = np.random.default_rng(1).normal(size=(90, 100))
    return data.join(pd.DataFrame(extra).add_prefix("z"))


@every_method
@pytest.mark.parametrize(
    "kind",
    ["outlier", "separated", "one column", "two treated", "one treated row", "twin arms", "wide"],
)
def test_awkward_data_is_solved(kind, method, options):
    w = bk.balance(FORMULA, awkward(kind), method, **options)
    assert w.info["kkt_violation"] < 1e-6


@pytest.mark.parametrize("method", ["kom", "kcb", "energy"])
def test_low_rank_is_close_to_exact_and_says_so(method):
    data = simulation_a(1000)
    exact, approximate = (bk.balance(FORMULA, data, method, rank=rank) for rank in (None, 400))
    effect = exact.effect("y", se="robust")
    assert approximate.effect("y", se="robust").estimate == pytest.approx(
        effect.estimate, abs=effect.se / 4
    )
    assert "low-rank" in str(approximate)
    assert "low-rank" not in str(exact)
    assert 0 < approximate.info["approximation_error"] < 0.3


@pytest.mark.parametrize("method", ["kom", "energy"])
def test_frontier_trades_size_for_balance_and_pickles_without_its_kernel(method):
    data = simulation_a(400)
    w = bk.balance(FORMULA, data, method)
    assert w.frontier.ess.is_monotonic_decreasing
    assert w.frontier.imbalance.is_monotonic_decreasing
    stored = pickle.dumps(w)
    assert len(stored) < 8 * 200**2
    direct = bk.balance(FORMULA, data, method, ridge=2.0).weights.to_numpy()
    assert pickle.loads(stored).select(ridge=2.0).weights.to_numpy() == pytest.approx(
        direct, abs=1e-7
    )
    assert w.select(ess=350).ess.sum() == pytest.approx(350, rel=0.01)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("kom", {"ridge": -1}, "ridge="),
        ("kom", {"ridge": np.inf}, "ridge="),
        ("kom", {"degree": 3}, "degree= applies only"),
        ("kom", {"kernel": ""}, "Unknown kernel"),
        ("kcb", {"gamma": -1.0}, "gamma="),
        ("energy", {"ridge": np.nan}, "ridge="),
        ("energy", {"rank": 1}, "rank="),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, simulation_a(50), method, **options)
