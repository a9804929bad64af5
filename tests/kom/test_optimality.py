"""Each method against its definition, solved by Clarabel, and against published figures."""

import clarabel
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import balancekit as bk
from balancekit_kom.functional import GRID
from qp_reference import interior_point

RHC = "swang1 ~ . - death"
CASES = list(enumerate(["ATE", "ATT", "ATC"] * 3))


def study(seed, estimand, n=36):
    """Data with repeated rows and sampling weights, its standardised design, and its target."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 4))
    t = (rng.logistic(size=n) < x[:, 0]).astype(int)
    x[-2:], t[-2:] = x[:2], t[:2]
    s = rng.uniform(0.5, 2, n)
    s /= s.mean()
    X = x - s @ x / n
    target = s * {"ATE": 1, "ATT": t, "ATC": 1 - t}[estimand]
    data = pd.DataFrame(x, columns=list("abcd")).assign(t=t, s=s)
    return data, X / np.sqrt(s @ X**2 / n), target / target.sum()


def moving(data, weights, estimand):
    for arm in {"ATE": (0, 1), "ATT": (0,), "ATC": (1,)}[estimand]:
        rows = np.flatnonzero(data.t == arm)
        own = weights.weights.to_numpy()[rows]
        yield arm, rows, own / own.sum()


def on_simplex(K, rows, target, ridge):
    quadratic = K[np.ix_(rows, rows)] + np.diag(ridge)
    return interior_point(quadratic, K[rows] @ target, np.ones((1, len(rows))), [1], 0, np.inf)


@pytest.mark.parametrize(("seed", "estimand"), CASES[:3])
@pytest.mark.parametrize("ridge", [0.01, 3.0])
@pytest.mark.parametrize("kernel", ["linear", "rbf", laplacian_kernel])
def test_kom(kernel, ridge, seed, estimand):
    data, X, target = study(seed, estimand)
    w = bk.balance(
        "t ~ .", data, "kom", estimand=estimand, sample_weight="s", kernel=kernel, ridge=ridge
    )
    K = (
        X @ X.T
        if kernel == "linear"
        else rbf_kernel(X, gamma=w.info["gamma"])
        if kernel == "rbf"
        else kernel(X)
    )
    square = 0.0
    for _, rows, x in moving(data, w, estimand):
        assert x == pytest.approx(
            on_simplex(K, rows, target, ridge / data.s.to_numpy()[rows]), abs=2e-6
        )
        gap = np.bincount(rows, x, len(X)) - target
        square += gap @ K @ gap
    assert w.info["worst_case_bias"] == pytest.approx(np.sqrt(square))
    assert w.info["kkt_violation"] < 1e-9


@pytest.mark.parametrize(("seed", "estimand"), CASES)
def test_energy(seed, estimand):
    data, X, target = study(seed, estimand)
    w = bk.balance("t ~ .", data, "energy", estimand=estimand, sample_weight="s")
    D = cdist(X, X)
    for arm, rows, x in moving(data, w, estimand):
        copies = D[np.ix_(rows, rows)] == 0
        expected = on_simplex(10 * D.max() - D, rows, target, np.zeros(len(rows)))
        assert copies @ x == pytest.approx(copies @ expected, abs=1e-5)
        energy = 2 * x @ D[rows] @ target - x @ D[np.ix_(rows, rows)] @ x - target @ D @ target
        assert w.info["mmd"][arm] ** 2 == pytest.approx(energy)


def wong_and_chan(K, s, rows, target, lam):
    """The optimum, and how far its largest eigenvalue lies above its floor, in units of λ₁.

    That eigenvalue is at most λ₁μ if Σ zⱼ²/(λ₁μ + Nλ₁/dⱼ) ≤ 1: one rotated cone for each j.
    """
    N, m, root = len(K), len(rows), np.sqrt(s)
    d, P = np.linalg.eigh(root[:, None] * K * root)
    d, P = d[d > 1e-10], P[:, d > 1e-10]
    r = len(d)
    Z = (P * np.sqrt(d / lam) / root[:, None]).T
    x, mu, t = np.split(np.eye(m + 1 + r), [m, m + 1])
    A, b = [-x, t.sum(axis=0)], [-target[rows], [1.0]]
    for j in range(r):
        slope = mu[0] * d[j] / N
        A += [-t[j] - slope, slope - t[j], -2 * Z[j, rows] @ x]
        b.append([1.0, -1.0, -2 * Z[j] @ target])
    cones = [clarabel.NonnegativeConeT(m + 1), *[clarabel.SecondOrderConeT(3)] * r]
    quadratic, A = (
        sparse.csc_matrix(np.diag(0.02 * N / s[rows] @ x)),
        sparse.csc_matrix(np.vstack(A)),
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    solver = clarabel.DefaultSolver(quadratic, mu[0], A, np.concatenate(b), cones, settings)
    found = np.array(solver.solve().x)
    return found[:m], found[m] + N / d[-1]


@pytest.mark.parametrize(("seed", "estimand"), CASES)
def test_kcb_is_optimal_at_the_first_lambda_that_reaches_the_floor(seed, estimand):
    data, X, target = study(seed, estimand)
    w = bk.balance("t ~ .", data, "kcb", estimand=estimand, sample_weight="s")
    K, s = rbf_kernel(X, gamma=w.info["gamma"]), data.s.to_numpy()
    for arm, rows, x in moving(data, w, estimand):
        lam = w.info["lambda1"][arm]
        expected, above = wong_and_chan(K, s, rows, target, lam)
        assert x == pytest.approx(expected / expected.sum(), abs=2e-5)
        assert above < 1e-6
        assert wong_and_chan(K, s, rows, target, GRID[lam > GRID][-1])[1] > 1e-6


@pytest.mark.parametrize(
    ("options", "estimate", "ess"),
    [
        ({"kernel": "linear"}, 0.065569, [2940.16, 1219.16]),
        ({"gamma": 0.007681192500972656}, 0.058805, [2920.03, 1340.05]),
    ],
)
def test_kom_on_rhc(rhc, options, estimate, ess):
    w = bk.balance(RHC, rhc, "kom", ridge=1, outcome="death", **options)
    assert w.effect(se="robust").estimate == pytest.approx(estimate, abs=1e-6)
    assert w.ess.sort_index().tolist() == pytest.approx(ess, abs=0.01)


def test_energy_on_rhc_agrees_with_weightit(rhc):
    w = bk.balance(RHC, rhc, "energy")
    assert w.effect("death", se="robust").estimate == pytest.approx(0.0532, abs=0.001)
