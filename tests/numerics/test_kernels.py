from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import balancekit as bk
from balancekit.design import Caller, read_study
from balancekit.numerics import kernels
from balancekit.numerics.gram import Dense, Features
from balancekit.numerics.kernels import build_kernel
from balancekit.numerics.polynomial import Polynomial


def frame(n=120, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"a": rng.normal(3, 2, n), "b": rng.exponential(size=n), "c": rng.integers(2, size=n)}
    return pd.DataFrame({"t": rng.integers(2, size=n), **columns})


def problem_of(data, formula="t ~ .", **options):
    return bk.Problem(read_study(formula, data, caller=Caller(), **options))


def whole(kernel):
    matrix = kernel.gram.matrix
    assert matrix.flags.c_contiguous
    assert matrix.dtype == np.float64
    return matrix if isinstance(kernel.gram, Dense) else matrix @ matrix.T


def test_kernels_match_their_definitions():
    problem = problem_of(frame())
    X = problem.X
    norms = np.linalg.norm(X, axis=1)
    for kernel, options, expected in [
        ("linear", {}, X @ X.T),
        ("rbf", {"gamma": 0.7}, rbf_kernel(X, gamma=0.7)),
        ("distance", {}, norms[:, None] + norms - cdist(X, X)),
        (laplacian_kernel, {}, laplacian_kernel(X)),
    ]:
        assert whole(build_kernel(problem, kernel, **options)) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("n", "degree", "form"), [(120, 2, Features), (120, 3, Features), (20, 3, Dense)]
)
def test_polynomial_is_linear_in_standardised_monomials(n, degree, form):
    data = frame(n)
    terms = [t for d in range(degree) for t in combinations_with_replacement("abc", d + 1)]
    raw = np.array([data[list(t)].prod(axis=1) for t in terms if t.count("c") < 2]).T
    features = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    kernel = build_kernel(problem_of(data), "poly", degree=degree)
    assert isinstance(kernel.gram, form)
    assert whole(kernel) == pytest.approx(features @ features.T, abs=1e-9)


def test_polynomial_drops_products_of_one_category_s_levels():
    data = frame().assign(c=np.resize(list("uvw"), 120))
    assert build_kernel(problem_of(data, "t ~ a + c"), "poly").info["features"] == 4 + 1 + 3


def test_polynomial_on_rhc_has_the_paper_s_columns(rhc):
    problem = problem_of(rhc, "swang1 ~ . - death")
    assert len(Polynomial.of(problem, 2).factors) == 2448


@pytest.mark.parametrize("n", [4, 5, 6, 7, 120])
def test_default_gamma_is_one_over_the_median_squared_distance(n):
    problem = problem_of(frame(n).assign(t=np.arange(n) % 2))
    median = np.median(pdist(problem.X, "sqeuclidean"))
    assert build_kernel(problem, "rbf").info["gamma"] == pytest.approx(1 / median, rel=1e-10)


def test_default_gamma_survives_heavy_ties():
    problem = problem_of(pd.DataFrame({"t": np.arange(100) % 2, "a": np.arange(100) < 4}))
    assert build_kernel(problem, "rbf").info["gamma"] == pytest.approx(0.04 * 0.96)


def test_sampling_weights_count_as_repeated_rows():
    data = frame().assign(s=np.arange(120) % 3 + 1)
    weighted = build_kernel(problem_of(data, sample_weight="s"), "rbf")
    repeated = build_kernel(problem_of(data.loc[data.index.repeat(data.s)], "t ~ . - s"), "rbf")
    assert weighted.info["gamma"] == pytest.approx(repeated.info["gamma"], rel=1e-10)


@pytest.mark.parametrize("kernel", ["rbf", "distance", "poly", laplacian_kernel])
def test_low_rank_reports_what_it_misses(kernel):
    problem, options = problem_of(frame(300)), {"degree": 6} if kernel == "poly" else {}
    exact = whole(build_kernel(problem, kernel, **options))
    approximate = build_kernel(problem, kernel, rank=40, **options)
    rest = exact - whole(approximate)
    assert np.linalg.eigvalsh(rest)[0] > -1e-6 * exact.diagonal().mean()
    assert approximate.missed == pytest.approx(rest.diagonal(), abs=1e-6)
    error = rest.diagonal().mean() / (exact.diagonal().mean() - exact.mean())
    assert approximate.info["approximation_error"] == pytest.approx(error, rel=0.01, abs=1e-7)
    assert error < 0.25
    assert "low-rank" in approximate.notes[0]


def test_low_rank_ignores_the_order_of_rows_and_columns():
    data = frame(300).round(1)
    order = np.random.default_rng(1).permutation(300)
    first = whole(build_kernel(problem_of(data), "rbf", rank=20))
    second = whole(build_kernel(problem_of(data.iloc[order, ::-1]), "rbf", rank=20))
    assert second == pytest.approx(first[np.ix_(order, order)], abs=1e-8)


def test_low_rank_finds_a_rare_category():
    problem = problem_of(frame(2000).assign(rare=np.arange(2000) < 3))
    assert build_kernel(problem, "rbf", rank=100).missed[:3].max() < 0.05


def test_large_data_switches_to_low_rank_and_few_distinct_rows_stay_exact():
    data = frame(kernels.DENSE_ROWS + 1).assign(a=lambda d: d.a > 3, b=lambda d: d.b > 1)
    kernel = build_kernel(problem_of(data), "rbf")
    assert kernel.gram.matrix.shape == (len(data), 8)
    assert kernel.info["approximation_error"] < 1e-10


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ("rfb", {}, "Did you mean 'rbf'"),
        ("linear", {"gamma": 1.0}, "gamma= applies only"),
        (laplacian_kernel, {"gamma": 1.0}, "gamma= applies only"),
        ("rbf", {"degree": 2}, "degree= applies only"),
        ("linear", {"rank": 5}, "always exact"),
        ("rbf", {"gamma": 0.0}, "above 0"),
        ("rbf", {"gamma": np.nan}, "above 0"),
        ("rbf", {"gamma": 1e-30}, "cannot tell"),
        ("rbf", {"rank": 0}, "at least 2"),
        ("poly", {"degree": 0}, "from 1 to 10"),
        (lambda a: a, {}, "two matrices"),
        (lambda a, b: a, {}, "shape"),
        (lambda a, b: a @ b.T * np.nan, {}, "NaN"),
        (lambda a, b: a @ b.T + a[:, :1], {}, "not symmetric"),
        (lambda a, b: np.ones((len(a), len(b))), {}, "constant"),
        (cdist, {}, "not positive semi-definite"),
    ],
)
def test_bad_options_are_named(kernel, options, message):
    with pytest.raises(bk.BalanceError, match=message):
        build_kernel(problem_of(frame()), kernel, **options)


def test_too_many_monomials_are_refused():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 40))).add_prefix("x")
    with pytest.raises(bk.BalanceError, match="Lower degree="):
        build_kernel(problem_of(data.assign(t=np.arange(20) % 2)), "poly", degree=5)
