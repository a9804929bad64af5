"""An independent answer to the box QP, from an interior-point solver."""

import clarabel
import numpy as np
from scipy import sparse


def interior_point(quadratic, linear, equalities, totals, lower, upper):
    """Minimise ½xᵀPx − linearᵀx subject to equalities @ x = totals and the box."""
    count = len(linear)
    lower, upper = np.broadcast_to(lower, count), np.broadcast_to(upper, count)
    capped, identity = np.isfinite(upper), np.eye(count)
    rows = np.vstack([equalities, -identity, identity[capped]])
    sides = np.concatenate([totals, -lower, upper[capped]])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    cones = [clarabel.ZeroConeT(len(totals)), clarabel.NonnegativeConeT(count + capped.sum())]
    matrices = sparse.csc_matrix(np.triu(quadratic)), -linear, sparse.csc_matrix(rows), sides
    return np.array(clarabel.DefaultSolver(*matrices, cones, settings).solve().x)


def most_even(kernel, x, lower, upper, size, linear=None):
    """Of all points with the same K·x, sum and linear term as x, the one of least Σx²/size."""
    fixed = [kernel / max(np.abs(kernel).max(), 1e-300), np.ones(len(x))]
    fixed += [] if linear is None or not linear.any() else [linear / np.abs(linear).max()]
    _, values, vectors = np.linalg.svd(np.vstack(fixed))
    basis = vectors[: (values > 1e-10 * values[0]).sum()]
    return interior_point(np.diag(1 / size), np.zeros(len(x)), basis, basis @ x, lower, upper)
