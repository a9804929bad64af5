from dataclasses import dataclass

import numpy as np
import pytest

import balancekit as bk

DATA = bk.datasets.simulation_b(400)
FORMULA = DATA.attrs["formula"]


@pytest.fixture(scope="module")
def w():
    return bk.balance(FORMULA, DATA, kernel="rbf")


def test_the_default_is_the_point_farthest_from_the_chord(w):
    curve = w.frontier[["weight_sum", "imbalance"]].to_numpy()
    (run, rise), points = curve[-1] - curve[0], curve - curve[0]
    farthest = np.abs(points[:, 0] * rise - points[:, 1] * run).argmax()
    after = w.frontier.iloc[farthest:]
    assert w.info["lam"] == after[after.max_smd <= 0.1].lam.iloc[0]
    assert w.select("elbow").weights.equals(w.weights)


def test_the_ends(w):
    largest, balanced = w.select("largest"), w.select("balanced")
    smaller = DATA.treat.value_counts().idxmin()
    assert (largest.weights[DATA.treat == smaller] == 1).all()
    assert balanced.info["imbalance"] == pytest.approx(w.frontier.imbalance.min())


@pytest.mark.parametrize("bound", [0.3, 0.1, 0.05])
def test_the_largest_within_a_bound(w, bound):
    point = w.select(max_smd=bound)
    assert point.balance_table().smd.abs().max() == pytest.approx(bound, rel=1e-3)
    assert point.balance_table().smd.abs().max() <= bound
    assert (w.frontier[w.frontier.lam > point.info["lam"]].max_smd > bound).all()


def test_the_nearest_to_a_figure(w):
    assert w.select(ess=250).ess.sum() == pytest.approx(250, rel=1e-3)
    assert w.select(imbalance=0.1).info["imbalance"] == pytest.approx(0.1, rel=1e-3)
    assert w.select(ess=1e6).ess.sum() == pytest.approx(w.frontier.ess.max())


def test_balance_takes_the_same_choices(w):
    for select, chosen in (("largest", w.select("largest")), ({"ess": 250}, w.select(ess=250))):
        direct = bk.balance(FORMULA, DATA, kernel="rbf", select=select)
        assert direct.weights.to_numpy() == pytest.approx(chosen.weights.to_numpy())
    assert w.select(lam=0.5).options["lam"] == 0.5


@dataclass(frozen=True)
class Drawn:
    """A frontier of a given shape; the chosen point shows in `info`."""

    name = "drawn"
    estimands = ("subset",)
    table: dict

    def solve(self, problem):
        def point(k):
            return bk.Solution(np.ones(len(problem.X)), info={"k": k})

        count = len(self.table["ess"])
        return bk.Frontier("k", lambda: {"k": range(count), "max_smd": 0.0, **self.table}, point)


@pytest.mark.parametrize(
    ("table", "chosen"),
    [
        ({"ess": [100, 90, 50, 10], "imbalance": [1, 0.2, 0.15, 0.1]}, 1),
        ({"ess": [100, 90, 80, 70], "imbalance": [1, 0.7, 0.4, 0.1]}, 3),
        ({"ess": [100, 95, 80, 70], "imbalance": [1, 0.2, 0.1, 0.0]}, 3),
        (
            {"ess": [100, 90, 50, 10], "imbalance": [1, 0.2, 0.15, 0.1], "max_smd": [1, 0.3, 0, 0]},
            2,
        ),
        ({"ess": [9000, 600, 300, 200, 20], "imbalance": [1, 0.04, 0.01, 0.005, 0.004]}, 2),
        ({"ess": [100, 60, 70, 75], "imbalance": [1, 1e-16, 1e-15, 1e-14]}, 3),
    ],
    ids=["elbow", "straight", "cheap balance", "unbalanced elbow", "hidden elbow", "plateau"],
)
def test_the_default_on_curves_of_each_shape(table, chosen):
    assert bk.balance(FORMULA, DATA, Drawn(table)).info["k"] == chosen


@pytest.mark.parametrize(
    ("rule", "by_value", "message"),
    [
        ("elbo", {}, "Did you mean 'elbow'"),
        (None, {}, "exactly one way"),
        ("elbow", {"lam": 1}, "exactly one way"),
        (None, {"tol": 0.1}, "'lam'"),
        (None, {"ess": -1}, "not negative"),
        (None, {"max_smd": 1e-6}, "the best is"),
    ],
)
def test_bad_choices_are_named(w, rule, by_value, message):
    with pytest.raises(bk.BalanceError, match=message):
        w.select(rule, **by_value)


def test_a_method_without_a_frontier_says_so():
    raw = bk.from_weights(FORMULA, DATA)
    assert raw.frontier is None
    with pytest.raises(bk.BalanceError, match="no frontier"):
        raw.select("elbow")
