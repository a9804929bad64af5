"""The logistic fits against statsmodels and scikit-learn."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

from balancekit.learners import fit_logistic, ridge_logistic


def study(rows=200, columns=3, classes=2):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns))])
    labels = (design[:, 1 : 1 + classes] + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    return design, labels, rng.integers(1, 4, rows)


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_act_as_repeated_rows_in_statsmodels(classes):
    design, labels, counts = study(classes=classes)
    expected = sm.MNLogit(labels.repeat(counts), design.repeat(counts, axis=0)).fit(disp=False)
    fit = fit_logistic(design, labels, counts / 7)
    np.testing.assert_allclose(fit.coefficients, expected.params, atol=1e-8)
    np.testing.assert_allclose(np.exp(fit.log_p.T), expected.predict(design), atol=1e-8)
    assert not fit.impossible.any()


def test_a_large_fit_that_starts_from_a_subsample_is_exact():
    design, labels, _ = study(rows=80_000)
    fit = fit_logistic(design, labels, np.ones(len(labels)))
    expected = sm.Logit(labels, design).fit(disp=False).params
    np.testing.assert_allclose(fit.coefficients[:, 0], expected, atol=1e-8)


def test_separated_rows_are_marked_and_leave_the_others_fit_alone():
    design, labels, _ = study()
    marked = (labels == 1) & (np.arange(len(labels)) < 20)
    fit = fit_logistic(np.column_stack([design, marked]), labels, np.ones(len(labels)))
    np.testing.assert_array_equal(fit.impossible, [marked, np.zeros_like(marked)])
    expected = sm.Logit(labels[~marked], design[~marked]).fit(disp=False).params
    np.testing.assert_allclose(fit.coefficients[:-1, 0], expected, atol=1e-7)


@pytest.mark.parametrize("ridge", [1e-3, 1.0])
@pytest.mark.parametrize(("rows", "columns"), [(200, 3), (30, 50)])
def test_ridge_agrees_with_scikit_learn(rows, columns, ridge):
    design, labels, weights = study(rows, columns)
    model = LogisticRegression(
        alpha=ridge * weights.sum(), fit_intercept=False, solver="newton-cg", tol=1e-10
    )
    expected = model.fit(design, labels, sample_weight=weights).coef_[0]
    found = ridge_logistic(design, labels, weights.astype(float), ridge)
    np.testing.assert_allclose(found, expected, atol=1e-5)
