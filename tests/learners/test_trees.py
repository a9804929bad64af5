"""Boosting and the forest against scikit-learn's trees."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from balancekit.learners import Forest, Task, newton_trees, quantile_codes
from balancekit.learners.bins import bin_codes
from balancekit.learners.newton_trees import Examples, add_stages, grow_stages
from balancekit.learners.tree_loops import apply_tree, grow_random_tree

SHRINKAGE = 7.0


def coded(rows, classes, levels=(1, 2, 2, 3, 9, 40, 150)):
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(size, size=rows) for size in levels], dtype=np.uint8)
    signal = rng.normal(size=(classes, len(levels))) @ (codes / np.c_[list(levels)] - 0.5)
    return codes, (2 * signal + rng.gumbel(size=signal.shape)).argmax(axis=0), rng


def boosted(codes, rows, labels, weights, rates, depth):
    by_class = np.zeros((labels.max() + 1, codes.shape[1]))
    np.add.at(by_class, (labels, rows), weights)
    examples = Examples(codes, by_class, np.bincount(rows).astype(float))
    stages = list(grow_stages(examples, rates, depth, SHRINKAGE))
    scores = np.zeros((len(stages[0]), codes.shape[1]))
    add_stages(stages, codes, scores)
    return scores


@pytest.mark.parametrize(("classes", "depth"), [(2, 1), (2, 4), (3, 1), (3, 3)])
@pytest.mark.parametrize("piece", [2**16, 700], ids=["whole", "in_pieces"])
def test_boosting_grows_the_trees_of_scikit_learn(monkeypatch, classes, depth, piece):
    monkeypatch.setattr(newton_trees, "_PIECE", piece)
    codes, labels, rng = coded(1500, classes)
    # As in a correction, some rows are also examples of another class.
    rows = np.append(np.arange(1500), np.arange(400))
    labels = np.append(labels, (labels[:400] + 1) % classes)
    weights = rng.uniform(0.5, 2, len(rows))
    weights *= len(rows) / classes / np.bincount(labels, weights)[labels]
    rates = [0.5, 0.4, 0.3, 0.2]
    model = HistGradientBoostingClassifier(
        max_depth=depth,
        max_leaf_nodes=None,
        min_samples_leaf=5,
        l2_regularization=SHRINKAGE,
        warm_start=True,
    )
    for trees, rate in enumerate(rates, 1):
        model.set_params(max_iter=trees, learning_rate=rate).fit(codes.T[rows], labels, weights)
    expected = np.atleast_2d(model.decision_function(codes.T).T)
    found = boosted(codes, rows, labels, weights, rates, depth)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_screened_stumps_fit_as_well_as_all(monkeypatch):
    codes, labels, _ = coded(3000, 2, levels=[100] * 12)
    arguments = codes, np.arange(3000), labels, np.ones(3000), [0.5] * 40, 1
    [plain] = boosted(*arguments)
    monkeypatch.setattr(newton_trees, "_MOST_UNSCREENED_ROWS", 0)
    [screened] = boosted(*arguments)
    losses = [np.logaddexp(0, (1 - 2 * labels) * scores).mean() for scores in (plain, screened)]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.01)


def test_odds_stay_finite_however_large_the_steps():
    codes, labels, _ = coded(500, 3)
    scores = boosted(codes, np.arange(500), labels, np.full(500, 1e9), [50.0] * 20, 2)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(("classes", "least", "depth"), [(2, 40, 99), (3, 25, 99), (3, 1, 3)])
def test_a_tree_that_tries_every_column_is_that_of_scikit_learn(classes, least, depth):
    codes, labels, rng = coded(1500, classes)
    draws = rng.uniform(0.5, 2, 1500) * (rng.random(1500) < 0.7)
    tree = grow_random_tree(codes, labels, draws, classes, least, depth, len(codes), rng)
    apply_tree(tree, codes, found := np.zeros((classes, 1500)), 0, 1500, False)
    model = DecisionTreeClassifier(min_samples_leaf=least, max_depth=depth, random_state=0)
    expected = model.fit(codes.T, labels, draws).predict_proba(codes.T).T
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_out_of_bag_shares_agree_with_scikit_learn(make_problem):
    problem = make_problem(rows=120, arms=3)
    task = Task(np.arange(120), problem.arm, problem.sample_weight)
    found = softmax(Forest(problem, 1000, bounds=(7, 8)).fit(task)(0).logits, axis=0)
    model = RandomForestClassifier(300, min_samples_leaf=8, oob_score=True, random_state=0)
    expected = model.fit(problem.X, task.labels, task.weights).oob_decision_function_.T
    distinct = np.bincount(problem.duplicates)[problem.duplicates] == 1
    assert np.abs(found - expected)[:, distinct].mean() < 0.02


@pytest.mark.parametrize("count", [0, 1, 2, 127, 128, 255])
def test_a_code_counts_the_cuts_below(count):
    rng = np.random.default_rng(0)
    cuts = np.sort(rng.normal(size=count))
    values = np.concatenate([rng.normal(size=5000), cuts, [-np.inf, np.inf]])
    np.testing.assert_array_equal(bin_codes(cuts, values), np.searchsorted(cuts, values))


def test_quantile_codes_fill_many_bins_evenly():
    codes = quantile_codes(np.random.default_rng(0).normal(size=8192), 1024)
    assert np.bincount(codes).tolist() == [8] * 1024
