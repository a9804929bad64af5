"""Small studies against enumeration, and larger ones against a linear program."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, milp
from scipy.spatial.distance import cdist

import balancekit as bk

KINDS = ("score", "mahalanobis", "covariate caliper")


def case(seed, kind, most=9):
    """A frame, options, and the treated × control distances: infinite where a pair is barred."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(7, most + 1))
    t = rng.permutation(np.arange(n) < rng.integers(2, n - 1)).astype(int)
    tied = seed % 2 == 0
    s, x = rng.integers(0, n // 2 + 1, (2, n)) if tied else rng.normal(size=(2, n)) * n / 4
    x[np.flatnonzero(t == 0)[:2]] = 0, 1  # so that something varies within an arm
    data = pd.DataFrame({"t": t, "s": s, "x": x, "g": rng.integers(0, 2, n)})
    one, other = data[t == 1], data[t == 0]
    gaps = {
        name: np.abs(np.subtract.outer(*(d[name].to_numpy() for d in (one, other))))
        for name in "sxg"
    }
    distances, options = gaps["s"].astype(float), {"distance": "s", "std_caliper": False}
    if kind == "mahalanobis":
        within = data[["s", "x"]] - data.groupby("t")[["s", "x"]].transform("mean")
        inverse = np.linalg.pinv(within.T @ within / (n - 2), rcond=1e-9)
        distances = np.nan_to_num(
            cdist(one[["s", "x"]], other[["s", "x"]], "mahalanobis", VI=inverse)
        )
        options["distance"] = "mahalanobis"
    widths = {"s": float(rng.integers(0, 4))} if rng.random() < 0.6 else {}
    widths |= {"x": float(rng.integers(1, 4))} if kind == "covariate caliper" else {}
    options["caliper"] = widths
    if rng.random() < 0.4:
        options["exact"], widths = "g", widths | {"g": 0}
    for name, width in widths.items():
        distances[gaps[name] > width] = np.inf
    return data, options, distances


def fit(data, method, options, distances, **more):
    """None if no pair is allowed, which must be refused."""
    if np.isinf(distances).all():
        with pytest.raises(bk.BalanceError, match=r"No unit has a match\. Loosen"):
            bk.balance("t ~ s + x", data, method, **options, **more)
        return None
    return bk.balance("t ~ s + x", data, method, **options, **more)


def links(w):
    """Treated × controls: who shares a set."""
    frame = w.to_frame()
    one, other = (frame.pair[frame.t == arm].to_numpy(float, na_value=np.nan) for arm in (1, 0))
    return np.equal.outer(one, other)


def best_pairs(distances):
    """Over all matchings: the most pairs, and their least total."""
    best = (0, 0.0)
    for choice in product(*([-1, *np.flatnonzero(np.isfinite(row))] for row in distances)):
        chosen = [(i, j) for i, j in enumerate(choice) if j >= 0]
        if len({j for _, j in chosen}) == len(chosen):
            best = max(best, (len(chosen), -sum(distances[pair] for pair in chosen)))
    return best[0], -best[1]


def program(distances, by_treated, by_control, reward=0.0):
    """The least-cost choice of allowed pairs, with bounds on the number that each unit is in."""
    rows, columns = np.nonzero(np.isfinite(distances))
    constraints = [
        LinearConstraint(np.equal.outer(np.unique(units), units).astype(float), *bounds)
        for units, bounds in ((rows, by_treated), (columns, by_control))
    ]
    costs = distances[rows, columns]
    found = milp(costs - reward, constraints=constraints, bounds=(0, 1))
    return round(found.x.sum()), costs @ found.x


@pytest.mark.parametrize("kind", KINDS)
def test_optimal_pairs_are_the_best_of_all_matchings(kind):
    for seed in range(60):
        data, options, distances = case(seed, kind)
        if w := fit(data, "optimal", options, distances):
            found = links(w)
            assert (found.sum(), distances[found].sum()) == pytest.approx(best_pairs(distances))
            assert w.info["total_distance"] == pytest.approx(distances[found].sum(), abs=1e-7)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ratio", [1, 2, 3])
def test_optimal_sets_solve_the_linear_program(kind, ratio):
    for seed in range(30):
        data, options, distances = case(seed, kind, most=60)
        if w := fit(data, "optimal", options, distances, ratio=ratio):
            found = links(w)
            assert found.any(axis=1).sum() == program(distances, (0, 1), (0, 1), 1e4)[0]
            assert found.sum(axis=0).max() == 1
            counts = found.sum(axis=1)[np.isfinite(distances).any(axis=1)]
            assert counts.max() <= ratio
            least = program(distances, (counts, counts), (0, 1))[1]
            assert distances[found].sum() == pytest.approx(least, abs=1e-6)
            most, total = program(distances, (0, ratio), (0, 1), 1e4)
            if ratio == 1 or most == ratio * len(distances):
                assert (found.sum(), distances[found].sum()) == pytest.approx((most, total))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("most", [9, 60])
def test_full_matching_is_the_least_edge_cover(kind, most):
    for seed in range(50):
        data, options, distances = case(seed, kind, most)
        if w := fit(data, "full", options, distances):
            found, allowed = links(w), np.isfinite(distances)
            least = program(distances, (1, np.inf), (1, np.inf))[1]
            assert distances[found].sum() == pytest.approx(least, abs=1e-6)
            for axis in (0, 1):
                assert np.array_equal(found.any(axis=axis), allowed.any(axis=axis))
            assert (pd.crosstab(w.to_frame().pair, data.t).min(axis=1) == 1).all()


@pytest.mark.parametrize("kind", ["score", "covariate caliper"])
@pytest.mark.parametrize("ratio", [1, 3])
def test_greedy_matching_is_the_plain_loop(kind, ratio):
    for seed in range(1, 60, 2):  # without ties
        data, options, distances = case(seed, kind, most=120)
        if w := fit(data, "nearest", options, distances, ratio=ratio):
            expected, left = np.zeros(distances.shape, bool), distances.copy()
            for i in np.tile(np.argsort(-data.s[data.t == 1].to_numpy()), ratio):
                if np.isfinite(left[i, j := left[i].argmin()]):
                    expected[i, j], left[:, j] = True, np.inf
            assert np.array_equal(links(w), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_no_free_control_is_nearer_than_a_greedy_match(kind):
    for seed in range(40):
        data, options, distances = case(seed, kind, most=150)
        if w := fit(data, "nearest", options, distances):
            found = links(w)
            own = np.where(found, distances, np.inf).min(axis=1)
            assert np.isfinite(distances[found]).all()
            assert (distances[:, ~found.any(axis=0)] >= own[:, None] - 1e-9).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ratio", [1, 3])
def test_with_replacement_ties_share_the_last_place(kind, ratio):
    for seed in range(30):
        data, options, distances = case(seed, kind, most=150)
        if w := fit(data, "nearest", options, distances, ratio=ratio, replace=True):
            shares = np.zeros(distances.shape)
            for own, row in zip(shares, distances, strict=True):
                if places := min(ratio, np.isfinite(row).sum()):
                    tied = np.isclose(row, last := np.sort(row)[places - 1], rtol=0, atol=1e-9)
                    own[(row < last) & ~tied] = 1 / places
                    own[tied] = (1 - own.sum()) / tied.sum()
            found = w.weights[data.t == 0].to_numpy()
            np.testing.assert_allclose(found / found.sum(), shares.sum(axis=0) / shares.sum())
            sets = w.to_frame().pair.map(lambda own: set(own or ()))
            shared = [[bool(a & b) for b in sets[data.t == 0]] for a in sets[data.t == 1]]
            assert np.array_equal(shared, shares > 0)
