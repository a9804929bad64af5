"""Cross-fitted predictions of the outcome under each arm."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
lazy from sklearn.base import is_classifier

from balancekit.contract.problem import Problem
from balancekit.learners.classifiers import seeded_clone
from balancekit.learners.outcome_stack import Stack
from balancekit.numerics.rows import rank_within
from balancekit.numerics.threads import in_threads
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.linalg import row_keys

_FOLDS = 5
_MOST_ROWS = 10_000  # of each arm, that the built-in model learns from
_CELLS_AT_ONCE = 400_000


def predict_outcome(
    problem: Problem,
    y: Floats,
    arms: Sequence[int],
    *,
    groups: Ints | None = None,
    columns: Floats | None = None,
    estimator: Any = None,
) -> Floats:
    """For each of `arms`, every row's expected outcome, from a fit that left out the row's fold.

    The result follows `problem.seed`, and not the order of the rows.

    Args:
        problem: Its columns are the predictors.
        y: The outcome of each of its rows. NaN marks a row that is only to be predicted.
        arms: The codes of the arms to predict under.
        groups: Codes from 0 up, by row. The rows of one group share a fold.
        columns: Further predictors, standardised, by row.
        estimator: A scikit-learn regressor, or a classifier for a 0/1 outcome, which is fitted in
            each arm. By default, an average of ridge regressions and boosted trees.

    Examples:
        >>> from balancekit.learners import predict_outcome
        >>> control, treated = predict_outcome(problem, data["y"].to_numpy(), [0, 1])
        >>> round(float(np.mean(treated - control)), 1)
        -0.4
    """
    X = problem.X if columns is None else np.hstack([problem.X, columns])
    units = Units(X, problem.arm, problem.sample_weight, y, groups)
    if estimator is None:
        model = OutcomeModel(units, arms, problem.seed, linear=problem.target_is_means)
        return model(X, model.fold)
    known, fold = _split(units, problem.seed)
    found, kind = np.empty((len(arms), len(X))), _Kind.of(units, known, arms)
    for code, predicted in zip(arms, found, strict=True):
        for k in np.unique(fold):
            rows = known[(problem.arm[known] == code) & (fold[known] != k)]
            own = seeded_clone(estimator, problem.seed % 2**32)
            predicted[fold == k] = _fit_and_predict(
                own, X[rows], y[rows], X[fold == k], kind.binary
            )
    return kind.bounded(found)


class Units(NamedTuple):
    """Rows to learn from, as in the arguments of `predict_outcome`."""

    X: Floats
    arm: Ints
    sample_weight: Floats
    y: Floats
    groups: Ints | None


class _Kind(NamedTuple):
    binary: bool
    constants: list[float | None]
    """The outcome of each arm in which it does not vary."""

    @classmethod
    def of(cls, units: Units, known: Ints, arms: Sequence[int]) -> Self:
        y, arm = units.y[known], units.arm[known]
        constants = [None if np.ptp(own := y[arm == code]) else own[0] for code in arms]
        return cls(bool(np.isin(y, (0, 1)).all()), constants)

    def bounded(self, found: Floats) -> Floats:
        for predicted, constant in zip(found, self.constants, strict=True):
            if constant is not None:
                predicted[:] = constant
        return found.clip(0.0, 1.0) if self.binary else found


class OutcomeModel:
    """The built-in model, fitted once without each fold."""

    def __init__(self, units: Units, arms: Sequence[int], seed: int, *, linear: bool) -> None:
        """With `linear` it is a line, whose average a row of published means can give."""
        known, fold = _split(units, seed)
        self._kind = _Kind.of(units, known, arms)
        known = known[rank_within(units.arm[known]) < _MOST_ROWS]
        self.fold = np.minimum(fold, fold[known].max())
        """That of each of the units."""
        own = units.X[known], units.y[known], units.arm[known], self.fold[known]
        self._stack = Stack(*own, arms, linear=linear)

    def __call__(self, X: Floats, fold: Ints) -> Floats:
        """Arms by rows, each from the fit that left out its fold."""
        found = np.empty((len(self._kind.constants), len(X)))

        def predict(k: int) -> None:
            rows, size = np.flatnonzero(fold == k), max(_CELLS_AT_ONCE // X.shape[1], 1_000)
            for start in range(0, len(rows), size):
                some = rows[start : start + size]
                found[:, some] = self._stack.predict(X[some], k)

        list(in_threads(predict, range(fold.max() + 1), worthwhile=X.size > _CELLS_AT_ONCE))
        return self._kind.bounded(found)


def _fit_and_predict(model: Any, X: Floats, y: Floats, new: Floats, binary: bool) -> Floats:
    if (classifies := is_classifier(model)) and not (binary and hasattr(model, "predict_proba")):
        raise BalanceError(
            f"adjust={model!r} is a classifier, which needs predict_proba and a yes/no outcome. "
            "Pass a regressor."
        )
    if len(y) and np.ptp(y) == 0:
        return np.full(len(new), y[0])
    try:
        model.fit(X, y)
        found = model.predict_proba(new)[:, 1] if classifies else np.ravel(model.predict(new))
    except ValueError as error:
        raise BalanceError(f"adjust={model!r} failed: {error}") from error
    if not np.isfinite(found).all():
        raise BalanceError(f"adjust={model!r} predicted values that are NaN or infinite.")
    return np.asarray(found, dtype=np.float64)


def _split(units: Units, seed: int) -> tuple[Ints, Ints]:
    """The rows with an outcome, shuffled by their values; and folds that spread each arm evenly."""
    X, arm, sample_weight, y, groups = units
    keys, observed, rng = row_keys(X), np.isfinite(y), np.random.default_rng(seed)
    # The outcome only orders rows that are otherwise alike, so that it barely steers the folds.
    keys += np.pi * sample_weight
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        sizes = np.bincount(arm + 1)[arm + 1]
        order = np.lexsort((y, arm, sizes, keys))
    order = order[rng.permutation(len(order))]
    kind = np.where(observed, arm + 1, 0)
    fold = np.empty(len(order), dtype=np.intp)
    if groups is None:
        fold[order] = rank_within(kind[order]) % _FOLDS
        return order[observed[order]], fold
    # A group is known by its contents, and counts with the arm of most of its outcomes.
    scaled = np.where(observed, y - y[observed].mean(), 0.0) / (y[observed].std() or 1.0)
    contents = (
        np.bincount(groups, np.cos(keys)).round(7),
        np.bincount(groups, np.cos(keys) * scaled).round(7),
    )
    present = np.flatnonzero(np.bincount(groups))
    ranked = present[np.lexsort([own[present] for own in contents[::-1]])][
        rng.permutation(len(present))
    ]
    counts = [np.bincount(groups, kind == code + 1) for code in range(arm.max() + 1)]
    main = np.where(np.any(counts, axis=0), np.argmax(counts, axis=0), len(counts))
    of_group = np.zeros(groups.max() + 1, dtype=np.intp)
    of_group[ranked[np.argsort(main[ranked], kind="stable")]] = np.arange(len(ranked)) % _FOLDS
    return order[observed[order]], of_group[groups]
