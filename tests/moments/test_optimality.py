"""Each method against another solver of its definition."""

import re

import clarabel
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special

import balancekit as bk
from studies import COVARIATES, FORMULA, arm_means, study


def population(data, estimand):
    """Its weights over the rows."""
    return data["s"] * {"ATE": 1, "ATT": data["treat"] == 1, "ATC": data["treat"] == 0}[estimand]


def least_variance(X, base, goal, play):
    """Clarabel's interior point method on the primal problem."""
    n = len(X)
    rows = sparse.vstack([np.ones((1, n)), -sparse.eye(n), X.T / n, -X.T / n], format="csc")
    limits = np.concatenate([[n], np.zeros(n), goal + play, play - goal])
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(len(limits) - 1)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-12, 1e-12
    square = sparse.diags(1 / base, format="csc")
    return np.array(
        clarabel.DefaultSolver(square, np.zeros(n), rows, limits, cones, settings).solve().x
    )


@pytest.mark.parametrize("tol", [0, 0.02, 0.3, {"x1": 0.01, "x2": 0.2, ".": 0.05}])
@pytest.mark.parametrize(("estimand", "arms"), [("ATT", 2), ("ATC", 2), ("ATE", 2), ("ATT", 3)])
def test_sbw_matches_a_qp_solver(estimand, arms, tol):
    data = study(300, arms)
    w = bk.balance(
        f"{FORMULA} + site", data, "sbw", estimand=estimand, treated=1, sample_weight="s", tol=tol
    )
    X = pd.get_dummies(data[[*COVARIATES, "site"]]).to_numpy(float)
    table = w.balance_table().iloc[:6]
    sd = (table.eval("mean_treated_before - mean_control_before") / table["smd_before"]).to_numpy()
    bounds = np.array([0.01, 0.2, 0.05, 0.05, 0.05, 0.05]) if isinstance(tol, dict) else tol
    moving = [a for a in range(arms) if a != {"ATT": 1, "ATC": 0}.get(estimand)]
    goal = np.average(X, axis=0, weights=population(data, estimand))
    for arm in moving:
        own = (data["treat"] == arm).to_numpy()
        play = bounds * sd / len(moving)
        expected = least_variance(X[own], data["s"].to_numpy(float)[own], goal, play)
        np.testing.assert_allclose(w.weights[own] / w.weights[own].mean(), expected, atol=1e-5)
    assert (w.balance_table()["smd"].abs().to_numpy().reshape(-1, 6) <= bounds + 1e-9).all()


@pytest.mark.parametrize("estimand", ["ATE", "ATT", "ATC"])
def test_entropy_matches_a_general_optimiser(estimand):
    data = study()
    w = bk.balance(FORMULA, data, "entropy", estimand=estimand, sample_weight="s")
    goal = np.average(data[COVARIATES], axis=0, weights=population(data, estimand))
    for _, own in data.groupby("treat"):
        X, s = own[COVARIATES].to_numpy() - goal, own["s"].to_numpy()
        dual = optimize.minimize(
            lambda c, X=X, s=s: special.logsumexp(X @ c, b=s), [0, 0, 0], tol=1e-9
        )
        expected = s * np.exp(X @ dual.x)
        np.testing.assert_allclose(w.weights[own.index], expected / expected.mean(), rtol=1e-5)


@pytest.mark.parametrize("arms", [2, 3, 4])
def test_cbps_matches_a_root_finder(arms):
    data = study(600, arms)
    X, own = np.column_stack([np.ones(600), data[COVARIATES]]), np.eye(arms)[data["treat"]]

    def chances(flat):
        return special.softmax(X @ np.column_stack([np.zeros(4), flat.reshape(4, -1)]), axis=1)

    def gaps(flat):
        return np.diff((X.T * data["s"].to_numpy()) @ (own / chances(flat))).ravel()

    expected = chances(optimize.root(gaps, np.zeros(4 * (arms - 1)), tol=1e-12).x)
    w = bk.balance(FORMULA, data, "cbps", sample_weight="s")
    np.testing.assert_allclose(w.to_frame().filter(like="propensity").iloc[:, -1], expected[:, -1])
    weights = data["s"] / (own * expected).sum(axis=1)
    np.testing.assert_allclose(
        w.weights, weights / weights.groupby(data["treat"]).transform("mean")
    )


@pytest.mark.parametrize(("estimand", "moved"), [("ATT", 0), ("ATC", 1)])
def test_cbps_weights_are_the_odds_of_its_propensity(estimand, moved):
    frame = bk.balance(FORMULA, study(), "cbps", estimand=estimand).to_frame()
    own = frame[frame["treat"] == moved]
    odds = (own["propensity"] / (1 - own["propensity"])) ** (1 - 2 * moved)
    assert odds.sum() == pytest.approx(len(frame) - len(own))
    np.testing.assert_allclose(own["weights"], odds / odds.mean())


@pytest.mark.parametrize("method", ["entropy", "cbps", "sbw"])
@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
def test_sampling_weights_act_as_repeated_rows(method, estimand):
    data = study()
    weighted = bk.balance(FORMULA, data, method, estimand=estimand, sample_weight="s")
    repeated = bk.balance(
        FORMULA, data.loc[data.index.repeat(data["s"])], method, estimand=estimand
    )
    summed = repeated.weights.groupby(level=0).sum()
    shares = [w / w.groupby(data["treat"]).transform("sum") for w in (weighted.weights, summed)]
    np.testing.assert_allclose(*shares, atol=1e-10)


@pytest.mark.parametrize("method", ["entropy", "cbps", "sbw"])
@pytest.mark.parametrize("rare", [False, True])
def test_large_samples_start_from_a_subsample_and_end_exact(method, rare):
    data = study(110_000)
    if rare:  # in too few rows for the subsample to hold any
        data["x3"] = 1.0 * (data.groupby("treat").cumcount() == 1)
    w = bk.balance(FORMULA, data, method)
    means = arm_means(data, w.weights)
    np.testing.assert_allclose(means[0], means[1], atol=1e-9)
    backward = bk.balance(FORMULA, data[::-1], method).weights[::-1]
    np.testing.assert_allclose(w.weights, backward, atol=1e-6)


def test_large_samples_meet_a_tolerance_whatever_the_subsample():
    data = study(110_000)
    w, backward = (bk.balance(FORMULA, d, "sbw", tol=0.02) for d in (data, data[::-1]))
    assert w.balance_table()["smd"].abs().max() == pytest.approx(0.02)
    np.testing.assert_allclose(w.weights, backward.weights[::-1], atol=1e-6)


def awkward(seed):
    """Small, often wide, with ties, long tails or collinear columns."""
    rng = np.random.default_rng(seed)
    rows, width = rng.choice([12, 40, 150]), rng.choice([2, 5, 20])
    x = rng.normal(size=(rows, width))
    treat = 1 * (x[:, 0] * rng.choice([0.3, 2]) > rng.logistic(size=rows))
    treat[:4] = 0, 1, 0, 1
    x = [x, 1.0 * (x > 0), np.exp(2 * x), np.round(x)[:, [*range(width), 0]]][seed % 4]
    return pd.DataFrame(x).add_prefix("x").assign(treat=treat)


@pytest.mark.parametrize("seed", range(32))
def test_the_smallest_tolerance_is_that_of_a_linear_programme(seed):
    data = awkward(seed)
    treated, controls = (data[data["treat"] == arm].drop(columns="treat") for arm in (1, 0))
    table = bk.from_weights("treat ~ .", data, estimand="ATT").balance_table()
    binary = data.drop(columns="treat").nunique() == 2
    sd = treated.std(ddof=0).where(binary, treated.std())
    sd = sd.where(sd > 0, (treated.mean() - controls.mean()) / table["smd_before"])
    gaps = ((controls - treated.mean()) / sd).dropna(axis=1).to_numpy().T
    ones, n = np.ones((len(gaps), 1)), len(controls)
    bounds = np.block([[gaps, -ones], [-gaps, -ones]])
    least = optimize.linprog(np.eye(n + 1)[n], bounds, 0 * bounds[:, 0], [[1] * n + [0]], [1]).fun
    for method in ("entropy", "cbps", "sbw"):
        if least < 1e-9:
            w = bk.balance("treat ~ .", data, method, estimand="ATT")
            assert w.balance_table()["smd"].abs().max() < 1e-7
            continue
        with pytest.raises(bk.BalanceError, match="Exact balance is impossible") as caught:
            bk.balance("treat ~ .", data, method, estimand="ATT")
        offered = float(re.search(r"would do is tol=([^,]+),", str(caught.value))[1])
        assert least <= offered <= 1.011 * least
        w = bk.balance("treat ~ .", data, "sbw", estimand="ATT", tol=offered)
        assert w.balance_table()["smd"].abs().max() <= offered + 1e-7
