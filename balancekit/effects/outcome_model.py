"""The regression behind the linearized error."""

import numpy as np


def predict(problem, rows, weights, y, cluster):
    w = weights / weights.sum()
    X = problem.X
    x = X[rows]
    center, mean = w @ x, w @ y
    x -= center
    r = x * np.sqrt(w)[:, None]
    d, v = np.linalg.eigh(r.T @ r)
    inverse = (v / (d + 1e-3)) @ v.T
    beta = inverse @ (x.T @ (w[:, None] * (y - mean)))
    fitted = X @ beta + (mean - center @ beta)
    h = w * (1 + np.einsum("ij,ij->i", x @ inverse, x))
    return fitted, (y - fitted[rows]) / np.maximum(1 - h, 0.01)[:, None]
