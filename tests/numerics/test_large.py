"""The routes that only large programs and kernels take, with their thresholds lowered."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import balancekit as bk
from balancekit.design import Caller, read_study
from balancekit.numerics import low_rank, tall
from balancekit.numerics.box_qp import BoxQP, solve_box_qp
from balancekit.numerics.gram import Dense, Features
from balancekit.numerics.kernels import build_kernel
from balancekit.numerics.polynomial import Polynomial, Quadratic
from balancekit.numerics.reductions import Elimination
from balancekit_svm import watched


def problem_of(x, seed=0):
    treat = np.random.default_rng(seed).integers(2, size=len(x))
    data = pd.DataFrame(x).add_prefix("x").assign(t=treat)
    return bk.Problem(read_study("t ~ .", data, caller=Caller()))


def assert_optimal(qp, x):
    lower, upper, linear, ridge, _ = qp.arrays
    features = qp.gram.matrix
    gradient = features @ (x @ features) - linear + ridge * x
    assert ((lower <= x) & (x <= upper)).all()
    assert x.sum() == pytest.approx(qp.total, rel=1e-9)
    assert gradient[x > lower].max() - gradient[x < upper].min() < 1e-10 * np.abs(x).sum()


@pytest.mark.parametrize("width", [6, 110])
@pytest.mark.parametrize("kind", ["ridge", "bounded", "dependent"])
def test_tall_programs_have_the_general_solver_s_optimum(monkeypatch, width, kind):
    rng = np.random.default_rng(width)
    features = (rng.normal(size=(5000, width)) + 0.4) / np.arange(1, width + 1)
    if kind == "dependent":
        features[:, -1] = features[:, 0]
    size = rng.uniform(0.5, 2, 5000)
    if kind == "ridge":
        linear, gram = rng.normal(size=5000) * 1e-4, Features(features)
        programs = [BoxQP(gram, 1.0, 0.0, np.inf, linear, r / size, size) for r in (3.0, 0.1, 0.2)]
    else:  # the narrow ones reach the target at the last two shares
        shares, gram = (0.95, 0.9, 0.85, 0.3, 0.01)[: 5 if width < 100 else 3], Features(features)
        programs = [BoxQP(gram, share * size.sum(), 0.0, size, size=size) for share in shares]
    expected, x = [solve_box_qp(qp).x for qp in programs], None
    monkeypatch.setattr(tall, "_LEAST_VALUES", 25_000)
    for qp, other in zip(programs, expected, strict=True):
        assert_optimal(qp, x := solve_box_qp(qp, x).x)
        assert x == pytest.approx(other, abs=1e-6 * other.max())


def test_a_unit_of_the_core_regains_its_bounds():
    rng = np.random.default_rng(0)
    root, linear = rng.normal(size=(12, 20)), rng.normal(size=12) * 9
    kernel, x = root @ root.T, np.full(12, 0.5)
    qp = BoxQP(Dense(kernel), 6.5, 0.4, 0.6, linear, 0.3)
    reduced = Elimination(qp, np.arange(7))
    reduced.add(np.array([8, 9]))
    reduced.add(np.array([2, 10, 5]))
    found = reduced.step(x, kernel @ x + 0.3 * x - linear, lambda own: solve_box_qp(own).x)
    bounds = [
        (0.4, 0.6) if i in reduced.units else (None, None) if i < 7 else (0.5, 0.5)
        for i in range(12)
    ]
    expected = minimize(
        lambda v: v @ (kernel @ v + 0.3 * v) / 2 - linear @ v,
        x,
        bounds=bounds,
        constraints={"type": "eq", "fun": lambda v: v.sum() - 6.5},
        tol=1e-13,
    )
    assert found == pytest.approx(expected.x, abs=1e-5)


def test_watching_the_margin_leaves_the_subset_s_frontier_as_it_is(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(16_000, 3))).add_prefix("x")
    data["t"] = rng.logistic(size=len(data)) < data.x0 - 0.7
    expected = bk.balance("t ~ .", data, "svm", kernel="linear").frontier
    monkeypatch.setattr(watched, "_LEAST_UNITS", 0)
    found = bk.balance("t ~ .", data, "svm", kernel="linear").frontier
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4, abs=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "distance"])
def test_single_precision_changes_a_low_rank_kernel_only_by_rounding(monkeypatch, kernel):
    problem = problem_of(np.random.default_rng(0).normal(size=(1100, 8)))
    double = build_kernel(problem, kernel, rank=60)
    monkeypatch.setattr(low_rank, "_LEAST_SINGLE_WORK", 0)
    single = build_kernel(problem, kernel, rank=60)
    assert 0 < np.abs(single.gram.matrix - double.gram.matrix).max() < 1e-4
    assert single.missed == pytest.approx(double.missed, abs=1e-4)


def test_a_wide_quadratic_kernel_weights_each_term_within_a_tenth():
    x = np.random.default_rng(0).normal(size=(6000, 110))
    x[:, 80:] = x[:, 80:] > 0.3
    x[:, -1] *= 1 - x[:, -2]  # their product is constant
    problem = problem_of(x)
    exact, rows = Polynomial.of(problem, 2), problem.X[:300]
    near = Quadratic.near(exact)
    whitening = np.linalg.inv(np.linalg.cholesky(exact(rows, rows)))
    ratios = np.linalg.eigvalsh(whitening @ near(rows, rows) @ whitening.T)
    assert 0.9 < ratios[0] < ratios[-1] < 1.1
