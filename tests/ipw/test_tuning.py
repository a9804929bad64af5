import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

import balancekit as bk
from balancekit.diagnostics import Distributions
from balancekit.learners import minimise

FORMULA = "treat ~ x1 + x2 + x3"
COLUMNS = ["x1", "x2", "x3"]
MODELS = [{}, {"model": "elastic_net"}, {"model": "forest", "trees": 8, "rounds": 2}]


def ipw(data, formula=FORMULA, **options):
    return bk.balance(formula, data, "ipw", **options)


def arm_means(data, w):
    return np.array(
        [np.average(own[COLUMNS], 0, w.weights[own.index]) for _, own in data.groupby("treat")]
    )


def confounded(covariates, signal, rng):
    """The effect is 1. Use with `treat ~ . - y`."""
    treat = 1 * (rng.logistic(size=len(signal)) < signal)
    return pd.DataFrame(covariates).add_prefix("x").assign(treat=treat, y=signal + treat)


@pytest.mark.parametrize("lowest", [0, 3, 17, 31, 49, 50])
def test_the_search_finds_a_minimum_beside_a_plateau_in_few_probes(lowest):
    probes = []

    def score(position):
        probes.append(position)
        return min((position - lowest) ** 2, 100)

    minimise(score, 51)
    assert len(set(probes)) == len(probes) < 15
    assert min(abs(position - lowest) for position in probes) <= 1


def test_the_default_on_rhc(rhc):
    w = ipw(rhc, "swang1 ~ . - death")
    assert w.heterogeneity <= 0.85
    assert w.balance_table()["smd"].abs().max() < 0.1
    assert w.ess.sum() >= 3300
    columns = rhc.drop(columns=["swang1", "death"])
    metric = Distributions([bk.Covariate(name, own.to_numpy()) for name, own in columns.items()])
    for arm in (0, 1):
        own = (w.weights * (rhc["swang1"] == arm)).to_numpy()
        assert metric.distances(own, np.ones(len(rhc))).sum() <= 0.98


def test_the_default_on_nsw_cps(nsw_cps, nsw_formula):
    w = ipw(nsw_cps, nsw_formula, estimand="ATT")
    assert w.balance_table()["smd"].abs().max() < 0.1
    assert w.effect("re78", se="robust").estimate == pytest.approx(1794, abs=650)


@pytest.mark.parametrize("options", MODELS[:2])
@pytest.mark.parametrize(
    ("estimand", "arms"), [("ATE", 2), ("ATT", 2), ("ATC", 2), ("ATO", 2), ("ATE", 3), ("ATT", 3)]
)
def test_each_arm_reaches_the_population_that_is_named(draw, options, estimand, arms):
    data = draw(2000, arms)
    treated = 1 if estimand == "ATT" else None
    w = ipw(data, estimand=estimand, treated=treated, sample_weight="s", **options)
    p = 1 / (1 + np.exp(0.6 - 0.8 * data["x1"] - 0.6 * data["x3"]))
    tilt = {"ATE": 1, "ATT": data["treat"] == 1, "ATC": data["treat"] == 0, "ATO": p * (1 - p)}
    goal = np.average(data[COLUMNS], 0, data["s"] * tilt[estimand])
    np.testing.assert_allclose(arm_means(data, w), [goal] * arms, atol=0.06)
    if estimand == "ATT":
        assert (w.weights / data["s"])[data["treat"] == 1].std() < 1e-12


@pytest.mark.parametrize("options", MODELS)
def test_arms_that_already_agree_still_move_to_an_outside_target(draw, options):
    data = draw(2000).assign(treat=np.arange(2000) % 2)
    target = draw(1000, seed=1)[COLUMNS] + [0.4, -0.3, 0]
    w = ipw(data, target=target, **options)
    np.testing.assert_allclose(arm_means(data, w), [target.mean()] * 2, atol=0.1)


def test_confounding_spread_thinly_over_many_columns_is_removed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 100))
    w = ipw(confounded(x, x.sum(axis=1) / 10, rng), "treat ~ . - y")
    assert w.effect("y", se="robust").estimate == pytest.approx(1, abs=0.1)


def test_an_interaction_in_the_formula_is_balanced():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    w = ipw(confounded(x, 0.6 * x[:, 0] * x[:, 1], rng), "treat ~ x0 * x1 + x2")
    assert w.balance_table()["smd"].abs().max() < 0.1


@pytest.mark.parametrize("options", [*MODELS, {"validation": 0.3}])
def test_order_scale_and_sign_change_nothing(draw, options):
    data = draw().round(1)
    moved = data.sort_values("y").assign(x1=lambda d: 5 - 1000 * d["x1"])
    w, again = ipw(data, **options), ipw(moved, "treat ~ x3 + x2 + x1", **options)
    np.testing.assert_allclose(again.weights.sort_index(), w.weights, rtol=1e-5)
    assert w.to_frame().groupby(["treat", *COLUMNS])["weights"].std().max() < 1e-12


def test_the_seed_decides_the_held_out_rows(draw):
    one, same, other = (ipw(draw(), validation=0.3, seed=s).info["trace"] for s in (1, 1, 2))
    pd.testing.assert_frame_equal(one, same)
    assert one["score"][0] != other["score"][0]


def test_held_out_rows_choose_and_then_every_row_is_learnt_from(draw):
    w = ipw(draw(), model="elastic_net", validation=0.4, rounds=1)
    fixed = ipw(draw(), model="elastic_net", lam=w.info["values"][0], rounds=1)
    np.testing.assert_allclose(w.weights, fixed.weights, rtol=1e-4)
    assert w.info["score"] != pytest.approx(fixed.info["score"], rel=0.01)


@pytest.mark.parametrize("criterion", ["heterogeneity", "max_smd", "mean_smd", "max_ks", "mean_ks"])
def test_the_trace_holds_the_tables_own_figure_and_its_least_is_chosen(draw, criterion):
    how, _, column = criterion.partition("_")
    for rounds in (None, 6):  # with the closing correction, and without
        w = ipw(draw(), criterion=criterion, estimand="ATT", rounds=rounds)
        expected = w.balance_table()[column].abs().agg(how) if column else w.heterogeneity
        assert w.info["score"] == pytest.approx(expected)
    trace = w.info["trace"]
    assert w.info["score"] == trace.query("allowed")["score"].min()
    assert trace.query("chosen")["value"].tolist() == w.info["values"]
    assert (w.info["parameter"], w.info["criterion"]) == ("trees", criterion)


def test_no_trees_score_as_the_raw_data(draw):
    data = draw()
    arms = [own[COLUMNS] for _, own in data.groupby("treat")]
    assert ipw(data).info["trace"]["score"][0] == pytest.approx(ks_2samp(*arms).statistic.sum())


@pytest.mark.parametrize("model", ["gbm", "glm"])
def test_rounds_improve_balance_and_the_scores_still_give_the_atts_weights(draw, model):
    one, many = (ipw(draw(), model=model, estimand="ATT", rounds=r) for r in (1, 40))
    assert many.heterogeneity < one.heterogeneity
    assert 1 < many.info["rounds"] < 40
    assert many.info["status"] == "settled"
    controls = many.to_frame().query("treat == 0")
    odds = controls["propensity"] / (1 - controls["propensity"])
    np.testing.assert_allclose(controls["weights"], odds / odds.mean(), rtol=1e-6)


def test_rounds_stop_before_the_ess_collapses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    data = confounded(x, 6 * x[:, 0], rng)
    ridge = {"model": "elastic_net", "lam": 0.3, "alpha": 0.0, "estimand": "ATT"}
    last = ipw(data, "treat ~ . - y", rounds=30, **ridge)
    assert last.info["status"] == "ess"
    assert last.ess[0] >= data["treat"].value_counts().min() / 4
    assert "effective sample size" in str(last)


@pytest.mark.parametrize("options", MODELS)
def test_separated_arms_keep_finite_weights_and_are_named(draw, options):
    data = draw(200).assign(treat=lambda d: 1 * (d["x1"] > 0))
    with pytest.warns(bk.BalanceWarning, match="separated by 'x1'"):
        assert np.isfinite(ipw(data, **options).weights).all()


def test_nothing_is_clipped_until_trim_is_asked_for_and_then_it_is_recorded(draw):
    w = ipw(draw(), model="glm")
    heavy = w.weights > 2
    capped, dropped = w.trim(2), w.trim(2, drop=True)
    expected = w.weights.clip(upper=2).groupby(draw()["treat"]).transform(lambda a: a / a.mean())
    np.testing.assert_allclose(capped.weights, expected)
    assert ((dropped.weights == 0) == heavy).all()
    assert "trim" not in w.info
    assert capped.info["trim"][0]["changed"] == heavy.sum() > 0
    assert "capped" in str(capped)
    assert capped.to_frame()["propensity"].equals(w.to_frame()["propensity"])
