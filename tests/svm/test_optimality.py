"""Every kind of awkward input, held to the KKT conditions and to an interior-point solver."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import balancekit as bk
from qp_reference import interior_point, most_even

KINDS = ["random", "binary", "repeated", "collinear", "separable", "equal", "one", "wide", "grid"]
SEEDS = range(int(os.environ.get("SEEDS", 3)))
GAMMA = 0.2


def awkward(kind, seed, count=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, {"one": 1, "wide": 70}.get(kind, 4)))
    if kind == "binary":
        x = (x > 0) * 1.0
    elif kind == "grid":
        x = np.round(x)
    elif kind == "repeated":
        x = x[rng.integers(count // 3, size=count)]
    elif kind == "collinear":
        x = np.column_stack([x, x[:, 0] - 2 * x[:, 1], x[:, 2]])
    score = x[:, 0] + (0 if kind == "separable" else rng.logistic(size=count))
    treated = count // 2 if kind == "equal" else int(rng.integers(count // 5, count * 4 // 5))
    frame = pd.DataFrame(x).add_prefix("x")
    frame["t"] = (score.argsort().argsort() >= count - treated).astype(int)
    frame["s"] = rng.integers(1, 4, count) if seed % 3 == 2 else 1
    return frame


def fitted(frame, kernel, **options):
    options |= {"gamma": GAMMA} if kernel == "rbf" else {}
    return bk.balance("t ~ .", frame, kernel=kernel, sample_weight="s", **options)


def by_hand(frame, kernel):
    """The kernel matrix, the caps and the treatment, made without the package."""
    x, caps = frame.drop(columns=["t", "s"]).to_numpy(), (frame.s / frame.s.mean()).to_numpy()
    x = x - np.average(x, axis=0, weights=caps)
    x /= np.sqrt(np.average(x**2, axis=0, weights=caps))
    matrix = x @ x.T if kernel == "linear" else np.exp(-GAMMA * cdist(x, x, "sqeuclidean"))
    return matrix, caps, frame.t.to_numpy() == 1


def alpha_of(w, treated):
    weights = w.weights.to_numpy()
    totals = np.where(treated, weights[treated].sum(), weights[~treated].sum())
    return weights / totals * w.info["weight_sum"] / 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_subset_is_the_most_even_optimum(kind, kernel, seed):
    frame = awkward(kind, seed)
    matrix, caps, treated = by_hand(frame, kernel)
    sign = np.where(treated, 1.0, -1.0)
    Q, w = matrix * np.outer(sign, sign), fitted(frame, kernel)
    for lam in (1e6, 30.0, 2.1, 0.13, 0.004):
        point = w.select(lam=lam)
        alpha = alpha_of(point, treated)
        assert (alpha <= caps + 1e-9).all()
        # KKT: one intercept puts every unit on the side of the margin that its α demands.
        intercepts = sign * (1 - Q @ alpha / lam)
        below, above = alpha > 1e-9, alpha < caps - 1e-9
        at_least = intercepts[np.where(treated, above, below)].max(initial=-np.inf)
        assert at_least <= intercepts[np.where(treated, below, above)].min(initial=np.inf) + 1e-6
        assert point.info["kkt_violation"] < 1e-6

        other = interior_point(Q / lam, np.ones(len(Q)), sign, [0.0], 0.0, caps)
        mine, theirs = (a @ Q @ a / (2 * lam) - a.sum() for a in (alpha, other))
        assert mine <= theirs + 1e-8 * (1 + abs(theirs))
        box = np.minimum(sign * caps, 0), np.maximum(sign * caps, 0)
        even = most_even(matrix, sign * alpha, *box, caps, sign)
        assert alpha**2 @ (1 / caps) <= even**2 @ (1 / caps) * (1 + 1e-4)

        cold = fitted(frame, kernel, lam=lam)
        assert cold.weights.to_numpy() == pytest.approx(point.weights.to_numpy(), abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_arm_is_as_near_its_target_as_its_caps_allow(kind, kernel, seed):
    frame = awkward(kind, seed)
    matrix, caps, treated = by_hand(frame, kernel)
    estimand = ("ATT", "ATC", "ATE")[(seed + len(kind)) % 3]
    target = caps * {"ATE": 1, "ATT": treated, "ATC": ~treated}[estimand]
    target /= target.sum()
    w = fitted(frame, kernel, estimand=estimand)
    for share in (1.0, 0.83, 0.41, 0.07):
        weights = w.select(lam=share).weights.to_numpy()
        for arm in (treated, ~treated):
            own, limit = weights[arm] / weights[arm].sum(), caps[arm] / caps[arm].sum() / share
            block, pull = matrix[np.ix_(arm, arm)], matrix[arm] @ target
            other = interior_point(block, pull, np.ones(arm.sum()), [1.0], 0.0, limit)
            assert (own <= limit * (1 + 1e-9)).all()
            assert (
                own @ block @ own / 2 - pull @ own
                <= other @ block @ other / 2 - pull @ other + 1e-9
            )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("estimand", ["subset", "ATE"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_frontier_lists_what_select_returns(kind, kernel, estimand, seed):
    w = fitted(awkward(kind, seed), kernel, estimand=estimand)
    frontier = w.frontier
    assert frontier.lam.is_monotonic_decreasing
    assert (frontier.weight_sum.diff().dropna() <= 1e-5).all()
    assert (frontier.imbalance.diff().dropna() <= 1e-5).all()
    for row in frontier.iloc[:: max(len(frontier) // 4, 1)].itertuples():
        point = w.select(lam=row.lam)
        assert point.ess.sum() == pytest.approx(row.ess, rel=1e-3)
        assert point.info["weight_sum"] == pytest.approx(row.weight_sum, rel=1e-4)
        assert point.info["imbalance"] == pytest.approx(row.imbalance, abs=1e-5)
        assert point.balance_table().smd.abs().max() == pytest.approx(row.max_smd, abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("estimand", ["subset", "ATT"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "wide"])
def test_order_and_scale_change_no_weight(kind, kernel, estimand, seed):
    frame = awkward(kind, seed)
    other = frame.sample(frac=1, random_state=seed).iloc[:, ::-1].assign(x0=frame.x0 * 1234.5)
    first, second = (fitted(data, kernel, estimand=estimand).weights for data in (frame, other))
    assert second.sort_index().to_numpy() == pytest.approx(first.to_numpy(), abs=1e-5)
