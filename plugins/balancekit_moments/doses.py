"""Weights for a dose: the means are kept, and its correlation with each column is removed."""

from functools import partial

import numpy as np

import balancekit as bk
from balancekit.diagnostics import correlations
from balancekit.numerics import Floats, require_memory
from balancekit.numerics.rows import dose_design, target_of
from balancekit.numerics.tilting import ACCEPTED, Link, Tilt, apply_link
from balancekit.numerics.tolerances import missing_values_advice
from balancekit.support import listing


def decorrelate(problem: bk.Problem, link: Link, tolerances: Floats) -> bk.Solution:
    """The least change of the weights that brings every |correlation| within its tolerance."""
    dose, base, exact = problem.dose, target_of(problem), not tolerances.any()
    assert dose is not None
    require_memory(
        5.0 * problem.X.size, f"Balancing a dose on {len(dose):,} rows", "Use fewer columns."
    )
    basis = problem.regressor_basis[1:, 1:] if exact else np.eye(len(tolerances))
    design = dose_design(problem.regressors[:, 1:] if exact else problem.X, dose)
    tolerance = np.zeros(design.shape[1])
    if not exact:
        tolerance[-len(tolerances) :] = np.minimum(tolerances * correlation_scale(problem), 1e6)
    with problem.progress("Balancing") as bar:
        found = Tilt(link, np.eye(1, len(tolerance))[0], tolerance).solve(design, base, bar.update)
    if found.violation > ACCEPTED:
        raise _refusal(problem, dose, tolerances)
    coefficients, equations = found.point.coefficients, None
    if exact:
        scaled = base * len(base)
        kept = design[:, : basis.shape[1] + 2]  # these means are the sample's, and so estimates
        equations = bk.Equations(
            design,
            coefficients[:, None],
            partial(_residuals, link, scaled),
            partial(_weights, link, scaled),
            goals=kept * scaled[:, None] if np.ptp(base) else kept,
        )
    return bk.Solution(
        base * apply_link(link, design @ coefficients),
        info={"status": "optimal", "iterations": found.iterations, "violation": found.violation},
        equations=equations,
        rule=partial(_weigh, link, basis, coefficients, problem.sample_weight.sum()),
    )


def correlation_scale(problem: bk.Problem) -> Floats:
    """What the balance table divides each covariance by, in the units of the problem."""
    shares = target_of(problem)
    return np.asarray(problem.smd_scale * np.sqrt(1 - shares @ shares))


def _residuals(link: Link, base: Floats, index: Floats) -> Floats:
    return base[:, None] * apply_link(link, index)


def _weights(link: Link, base: Floats, index: Floats) -> Floats:
    return _residuals(link, base, index)[:, 0]


def _weigh(
    link: Link, basis: Floats, coefficients: Floats, total: float, rows: bk.NewRows
) -> Floats:
    assert rows.dose is not None
    index = dose_design(rows.X @ basis, rows.dose) @ coefficients
    return rows.sample_weight / total * apply_link(link, index)


def _refusal(problem: bk.Problem, dose: Floats, tolerances: Floats) -> bk.BalanceError:
    """A level whose units all lie on one side of the mean dose is to blame, if there is one."""
    one_sided = [
        j
        for j, (column, x) in enumerate(zip(problem.columns, problem.X.T, strict=True))
        if column.kind != "continuous" and not tolerances[j]
        if any(own.min() * own.max() > 0 for own in (dose[x > 0], dose[x < 0]))
    ]
    if one_sided:
        cause = (
            f"At one value of {listing(problem.columns[j].name for j in one_sided)}, every dose "
            "lies on the same side of the mean. Merge rare levels."
            + missing_values_advice(problem, np.array(one_sided))
        )
    else:
        before = np.abs(correlations(problem.X, dose, problem.sample_weight))
        cause = (
            f"The strongest is {before.max():.2f}, with {problem.columns[before.argmax()].name!r}, "
            f"among {len(before):,} columns on {len(dose):,} rows. Use fewer columns."
        )
    return bk.BalanceError(
        "No weights keep the covariates' means and remove their correlations with the dose. "
        f'{cause} Or allow some, by "sbw" with a larger tol=, or use "energy".'
    )
