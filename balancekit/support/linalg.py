"""Principal axes, whitening, and the rotation of a design with more columns than rows."""

import numpy as np

from balancekit.support.arrays import Floats

_RANK_CUTOFF = 1e-14


def principal_axes(
    X: Floats, cutoff: float, least: float = 0.0, centre: Floats | None = None
) -> tuple[Floats, Floats]:
    """The eigenvalues of XᵀX that are not negligible, in rising order, and their eigenvectors.

    With more columns than rows the axes come from XXᵀ, so that no columns² matrix is built.

    Args:
        X: Rows by columns.
        cutoff: Keep only eigenvalues above this share of the largest.
        least: Keep only eigenvalues above this value.
        centre: The columns' means, if they are to be subtracted first.

    Examples:
        >>> from balancekit.numerics import principal_axes
        >>> values, vectors = principal_axes(np.array([[1.0, 1.0], [2.0, 2.0]]), 1e-12)
        >>> values.round(6).tolist(), vectors.shape
        ([10.0], (2, 1))
    """
    if wide := X.shape[1] > len(X):
        X = X if centre is None else X - centre
        products = X @ X.T
    else:
        products = X.T @ X - (0.0 if centre is None else len(X) * np.outer(centre, centre))
    values, vectors = significant_axes(products, cutoff, least)
    return values, X.T @ (vectors / np.sqrt(values)) if wide else vectors


def significant_axes(products: Floats, cutoff: float, least: float) -> tuple[Floats, Floats]:
    """`principal_axes`, given XᵀX."""
    values, vectors = np.linalg.eigh(products)
    keep = values > max(cutoff * values.max(initial=0.0), least)
    return values[keep], vectors[:, keep]


def whitening(X: Floats, cutoff: float, least: float = 0.0, centre: Floats | None = None) -> Floats:
    """The matrix W for which X @ W has orthonormal columns.

    Args:
        X: Rows by columns.
        cutoff: Drop directions whose eigenvalue in XᵀX is at most this share of the largest.
        least: Drop directions whose eigenvalue is at most this value.
        centre: The columns' means, if W is to whiten `X - centre`.

    Examples:
        >>> from balancekit.numerics import whitening
        >>> X = data[["x2", "x4"]].to_numpy()
        >>> Z = X @ whitening(X, 1e-12)
        >>> np.allclose(Z.T @ Z, np.eye(2))
        True
    """
    values, vectors = principal_axes(X, cutoff, least, centre)
    return np.asarray(vectors / np.sqrt(values))


def row_space_axes(X: Floats) -> Floats | None:
    """Orthonormal axes that span the rows of X, or None if it has no more columns than rows."""
    return None if X.shape[1] <= len(X) else principal_axes(X, _RANK_CUTOFF)[1]


def row_space(X: Floats) -> Floats:
    """X itself; or, if it has more columns than rows, a rotation with at most one for each row.

    Args:
        X: Rows by columns. The inner products of its rows are preserved.

    Examples:
        >>> from balancekit.numerics import row_space
        >>> row_space(np.random.default_rng(0).normal(size=(3, 50))).shape
        (3, 3)
    """
    axes = row_space_axes(X)
    return X if axes is None else X @ axes


def row_keys(X: Floats, salt: Floats | float = 0.0) -> Floats:
    """A number that tells distinct rows apart, whatever the order and sign of the columns."""
    norms = np.einsum("ij,ij->i", X, X)
    direction = np.sin(norms + salt) @ X / np.sqrt(len(X))
    return np.asarray(norms + np.einsum("ij,j->i", X, direction))
