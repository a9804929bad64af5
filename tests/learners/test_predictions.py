"""What every learner promises: a model that reproduces its logits, and no leak across folds."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import balancekit as bk
from balancekit.learners import (
    Boosting,
    Classifier,
    ElasticNet,
    Forest,
    Logistic,
    Task,
    cross_fit,
    folds,
    log_probabilities,
)

LEARNERS = {
    "logistic": Logistic,
    "ridge": lambda problem: ElasticNet(problem, 0.0, [1.0, 0.1]),
    "elastic_net": lambda problem: ElasticNet(problem, 0.5, [0.2, 0.05]),
    "boosting": lambda problem: Boosting(problem, trees=3),
    "forest": lambda problem: Forest(problem, trees=5, bounds=(3, 4)),
    "classifier": lambda problem: Classifier(problem, LogisticRegression(), "alpha", [10.0, 1.0]),
}
SHAPES = {
    "two_arms": {},
    "three_arms": {"arms": 3},
    "wide": {"rows": 45, "columns": 60},
    "wide_three_arms": {"rows": 45, "columns": 60, "arms": 3},
}


def task_of(problem, rows):
    weights = problem.sample_weight[rows]
    return Task(rows, problem.arm[rows], weights / weights.mean())


@pytest.mark.parametrize("every", [1, 2], ids=["all_rows", "half_of_the_rows"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", LEARNERS)
def test_the_model_gives_the_logits_on_the_problems_rows(make_problem, name, shape, every):
    problem = make_problem(**SHAPES[shape])
    learner = LEARNERS[name](problem)
    path = learner.fit(task_of(problem, problem.order[::every]))
    for position in range(len(learner.values)):
        logits, model = path(position)
        assert logits.shape == (len(problem.arm_labels), len(problem.X))
        model = pickle.loads(pickle.dumps(model))
        for some in (slice(None), slice(None, None, -4)):
            rows = bk.NewRows(problem.X[some], problem.arm[some], problem.sample_weight[some])
            np.testing.assert_allclose(model(rows), logits[:, some], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("arms", [2, 3])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_cross_fitted_row_does_not_depend_on_its_folds_labels(make_problem, name, arms):
    problem = make_problem(arms=arms)
    learner, task = LEARNERS[name](problem), task_of(problem, problem.order)
    fold = folds(problem.order, problem.arm, 3)
    changed = replace(task, labels=(task.labels + (fold[task.rows] == 0)) % arms)
    before, after = (log_probabilities(cross_fit(learner, own, fold)) for own in (task, changed))
    np.testing.assert_array_equal(after[:, fold == 0], before[:, fold == 0])
    assert np.abs(np.exp(after) - np.exp(before))[:, fold != 0].max() > 0.01


@pytest.mark.parametrize("name", LEARNERS)
def test_the_tasks_labels_are_learnt_even_if_they_are_not_the_arms(make_problem, name):
    problem = make_problem()
    learner, task = LEARNERS[name](problem), task_of(problem, problem.order)
    last = len(learner.values) - 1
    own, flipped = (
        np.exp(log_probabilities(learner.fit(replace(task, labels=labels))(last).logits))
        for labels in (task.labels, 1 - task.labels)
    )
    np.testing.assert_allclose(flipped, own[::-1], atol=1e-3)


@pytest.mark.parametrize("change", ["weights", "rows"])
def test_logistic_refits_a_task_of_the_problems_size(make_problem, change):
    problem = make_problem()
    task = task_of(problem, problem.order)
    if change == "rows":
        task = task_of(problem, problem.order // 2)
    else:
        task = replace(task, weights=task.weights[::-1])
    model = LogisticRegression(alpha=1e-12, tol=1e-10)
    model.fit(problem.X[task.rows], task.labels, sample_weight=task.weights)
    found = Logistic(problem).fit(task)(0).logits[1]
    np.testing.assert_allclose(found, model.decision_function(problem.X), atol=1e-4)
