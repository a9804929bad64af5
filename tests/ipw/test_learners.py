import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import balancekit as bk
from balancekit.learners import boosting
from balancekit.learners.bins import bin_codes, quantile_cuts

FORMULA = "treat ~ x1 + x2 + x3"
COLUMNS = ["x1", "x2", "x3"]


def ipw(data, **options):
    return bk.balance(FORMULA, data, "ipw", **options)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("lam", [0.001, 0.05])
def test_the_elastic_net_meets_its_optimality_conditions(draw, alpha, arms, lam):
    data = draw(arms=arms)
    w = ipw(data, model="elastic_net", lam=lam, alpha=alpha, rounds=1, sample_weight="s")
    share = data["s"].to_numpy() / data["s"].sum()
    X = data[COLUMNS].to_numpy() - share @ data[COLUMNS].to_numpy()
    X /= np.sqrt(share @ X**2)
    p = w.to_frame().filter(like="propensity").to_numpy()
    hits = data["treat"].to_numpy()[:, None] == (np.arange(3) if arms == 3 else [1])
    np.testing.assert_allclose(share @ (hits - p), 0, atol=3e-5)
    logits = np.log(p) if arms == 3 else np.log(p / (1 - p))
    slopes = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), logits)[0][1:]
    if arms == 3:  # only differences between classes show; the penalty fixes the rest
        shifts = np.concatenate([np.linspace(-3, 3, 600_001), slopes.ravel()])
        for row in slopes:
            moved = row[:, None] - shifts
            cost = (alpha * np.abs(moved) + (1 - alpha) / 2 * moved**2).sum(axis=0)
            row -= shifts[cost.argmin()]
    pull = X.T @ (share[:, None] * (hits - p)) - lam * (1 - alpha) * slopes
    active = np.abs(slopes) > 1e-3
    np.testing.assert_allclose(pull[active], lam * alpha * np.sign(slopes[active]), atol=1e-4)
    assert np.abs(pull).max() <= lam * alpha + 1e-4


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_pipeline_without_a_penalty_is_the_plain_fit(draw, rounds):
    model = make_pipeline(StandardScaler(), LogisticRegression(alpha=1e-9, tol=1e-10))
    found, plain = (ipw(draw(), model=m, rounds=rounds, sample_weight="s") for m in (model, "glm"))
    np.testing.assert_allclose(found.weights, plain.weights, rtol=1e-5)
    assert not hasattr(model[-1], "coef_")


def test_a_classifier_without_weights_gets_one_round_and_whole_numbers(draw):
    options = {"model": KNeighborsClassifier(), "parameter": "n_neighbors", "bounds": (5, 150)}
    w = ipw(draw(), **options)
    [neighbours] = w.info["values"]
    X = StandardScaler().fit_transform(draw()[COLUMNS])
    expected = KNeighborsClassifier(neighbours).fit(X, draw()["treat"]).predict_proba(X)[:, 1]
    np.testing.assert_allclose(w.to_frame()["propensity"], expected)
    for needs_weights in ({"rounds": 2}, {"sample_weight": "s"}):
        with pytest.raises(bk.BalanceError, match="takes no sample_weight"):
            ipw(draw(), **options, **needs_weights)


def test_chances_of_zero_are_named_and_never_clipped(draw):
    with pytest.raises(bk.BalanceError, match=r"all \d+ units of arm 0 get a weight of zero"):
        ipw(draw(), model=DecisionTreeClassifier(), estimand="ATT")
    with pytest.raises(bk.BalanceError, match=r"\d+ units of arm 1 .* infinite weight"):
        ipw(draw(), model=DecisionTreeClassifier(class_weight={0: 1, 1: 0}))


def test_boosting_options_reach_the_trees(draw, monkeypatch):
    calls, grow = [], boosting.grow_stages

    def watched(examples, rates, depth, shrinkage):
        calls.append((rates, depth))
        return grow(examples, rates, depth, shrinkage)

    monkeypatch.setattr(boosting, "grow_stages", watched)
    ipw(draw(), trees=3, depth=2, learning_rate=0.4, annealing=0.5, rounds=1)
    assert calls == [([0.4, 0.2, 0.1], 2)]


def test_annealing_makes_later_trees_count_for_less(draw):
    trace = ipw(draw(), trees=20, annealing=0.1, rounds=1).info["trace"].set_index("value")
    assert trace["ess"][20] == pytest.approx(trace["ess"][10], rel=1e-6)
    assert trace["ess"][20] < trace["ess"][0]


def test_bins_keep_the_order_and_set_a_tied_value_apart():
    values = np.sort(np.minimum(np.random.default_rng(0).normal(size=5000), 1.0))
    codes = bin_codes(quantile_cuts(values), values).astype(int)
    assert (np.diff(codes) >= 0).all()
    assert 100 < codes.max() < 255
    assert ((codes == codes.max()) == (values == 1.0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "xgb"}, "Unknown model 'xgb'.*'gbm'"),
        ({"model": LogisticRegression}, "an instance"),
        ({"model": StandardScaler()}, "predict_proba"),
        ({"criterion": "auc"}, "Unknown criterion 'auc'"),
        ({"rounds": 0}, "rounds="),
        ({"trees": True}, "trees="),
        ({"validation": 30}, "validation="),
        ({"validation": 0.001}, "holds out 0 of"),
        ({"learning_rate": float("nan")}, "learning_rate="),
        ({"annealing": 0}, "annealing="),
        ({"alpha": 0.5}, "alpha= does not apply.*elastic_net"),
        ({"model": "glm", "depth": 2}, "depth= does not apply"),
        ({"model": "glm", "validation": 0.3}, "single fit"),
        ({"model": "elastic_net", "lam": 0}, "lam="),
        ({"model": "elastic_net", "alpha": 2}, "alpha="),
        ({"model": "elastic_net", "lam": 1, "bounds": (1, 2)}, "only one"),
        ({"model": "elastic_net", "bounds": (0, 2)}, "two positive numbers"),
        ({"model": "forest", "bounds": (0.5, 2)}, "two whole numbers"),
        ({"model": LogisticRegression(), "parameter": "alpha"}, "go together"),
        ({"model": LogisticRegression(), "parameter": "c", "bounds": (1, 2)}, "Unknown parameter"),
        ({"model": LogisticRegression(), "parameter": "alpha", "bounds": (2, 1)}, "lesser first"),
        (
            {"model": LogisticRegression(), "parameter": "alpha", "bounds": (-1, 1)},
            "failed at alpha=-1",
        ),
    ],
)
def test_bad_options_are_named(draw, options, message):
    with pytest.raises(bk.BalanceError, match=message):
        ipw(draw(), **options)


def test_one_strong_confounder_is_not_lost_among_many_columns():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2000, 30))).add_prefix("x")
    data["t"] = rng.logistic(size=2000) < 3 * data.x0
    w = bk.balance("t ~ .", data, "ipw", estimand="ATT")
    assert "tilted" in str(w)
    assert w.balance_table().smd.abs().max() <= 0.1
    np.testing.assert_allclose(w.predict(data), w.weights, rtol=1e-6, atol=1e-9)
