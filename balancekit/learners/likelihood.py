"""Newton's method for a logistic or probit likelihood, over blocks of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, islice
from typing import NamedTuple

import numpy as np

from balancekit.data.basis import Regressors
from balancekit.learners.links import LINKS, LinkName, Logit
from balancekit.learners.propensity import of_own_class
from balancekit.numerics.products import Square, assembled, plus_diagonal, solve, weighted_gram
from balancekit.support.arrays import Bools, Floats, Ints, row_blocks
from balancekit.support.blocks import Blocks
from balancekit.support.errors import BalanceError

ROUNDING = 1e-14
"""A rise of the mean loss up to this is rounding error."""

_MOST_STEPS = 200
# Newton's decrement below which a fit stops: after that step, or with a ridge, before it.
_CONVERGED, _CONVERGED_WITH_RIDGE = 1e-11, 1e-15
_ALL_BUT_ZERO = -12  # a log probability
_FALL = 0.1  # of a log probability in the last step, that suggests separation


class Examples(NamedTuple):
    """One block's rows."""

    design: Regressors
    labels: Ints
    weights: Floats
    """Over all blocks they sum to 1."""


class _Sums(NamedTuple):
    loss: float
    scores: Floats
    information: Square | None
    sudden: int
    """The probabilities that the step took straight to zero, which would hide separation."""
    fallen: float
    """The probability, before the step, of those that fell in it."""
    falling: Ints
    """Classes by the rows' own classes: the number of those."""
    rarity: float
    """At least 1 over the least product of a row's weight and a probability."""


@dataclass(frozen=True, eq=False)
class Maximum:
    """The fit, or where the classes are separated, a point near the likelihood's limit.

    Examples:
        >>> from balancekit.learners import fit_classes
        >>> found = fit_classes(problem, "logit", lambda: None)
        >>> found.coefficients.shape, found.separated.tolist()
        ((11, 1), [[0, 0], [0, 0]])
    """

    coefficients: Floats
    """Columns of the design by classes, less the first class."""
    before: Floats
    """The coefficients before the last step."""
    steps: int
    """The number of Newton steps."""
    separated: Ints
    """Classes by the rows' own classes: the rows whose probability separation drives to zero."""


def maximise(
    examples: Blocks[Examples],
    pilot: Blocks[Examples] | None,
    totals: Floats,
    width: int,
    tick: Callable[[], object],
    name: LinkName,
) -> Maximum:
    """`totals` holds each class's weight, and `width` is that of the design."""
    if name == "probit" and len(totals) > 2:
        raise BalanceError(
            'link="probit" is for two arms, without an outside target. Leave it out for a '
            "multinomial logistic model."
        )
    link, start = LINKS[name], np.zeros((width, len(totals) - 1))
    start[0] = link.index(totals)
    shares, starts = totals / totals.sum(), [start]
    rough = pilot and _converged(_newton_steps(pilot, starts, np.inf, 0.0, link), tick)
    if rough and not rough.separated.any():
        starts.insert(0, rough.coefficients)
    steps = _newton_steps(examples, starts, -float(shares @ np.log(shares)), 0.0, link)
    if (found := _converged(steps, tick)) is None:
        raise BalanceError(
            f"The logistic fit did not converge in {_MOST_STEPS} steps. Look for extreme values "
            'among the covariates, or use model="elastic_net".'
        )
    return found


def maximise_with_ridge(examples: Blocks[Examples], width: int, ridge: float) -> Floats:
    """For two classes."""
    steps = _newton_steps(examples, [np.zeros((width, 1))], np.inf, ridge, Logit())
    for step in islice(steps, _MOST_STEPS):
        if step.gain < _CONVERGED_WITH_RIDGE:
            break
    return step.before[:, 0]


def impossible(found: Maximum, design: Regressors, log_p: Floats, link: Logit) -> Bools:
    """Classes by rows: the probabilities that separation drives to zero."""
    if not found.separated.any():
        return np.zeros(log_p.shape, dtype=bool)
    return np.asarray(log_p < link.log_p(design @ found.before) - _FALL)


class _Step(NamedTuple):
    before: Floats
    after: Floats
    sums: _Sums
    gain: float
    """Newton's decrement."""


def _converged(steps: Iterator[_Step], tick: Callable[[], object]) -> Maximum | None:
    for count, (before, after, sums, gain) in enumerate(islice(steps, _MOST_STEPS), 1):
        tick()
        if gain < _CONVERGED:
            # At a maximum the last step is tiny. Under separation it still divides some
            # probabilities by e. Unlike an outlier's, they then account for the step's decrement.
            return Maximum(after, before, count, sums.falling * (sums.fallen > 0.01 * gain))
    return None


def _newton_steps(
    examples: Blocks[Examples], starts: Sequence[Floats], enough: float, ridge: float, link: Logit
) -> Iterator[_Step]:
    """From the first of `starts` whose loss is below `enough`, or else from the last."""

    def evaluate(coefficients: Floats, before: Floats | None, curved: bool = True) -> _Sums:
        sums = examples.reduce(partial(_sums, link, coefficients, before, curved))
        return sums._replace(loss=sums.loss + ridge / 2 * float(np.square(coefficients).sum()))

    for point in starts:
        if (sums := evaluate(point, None)).loss < enough:
            break
    while True:
        gradient = (sums.scores - ridge * point.T).ravel()
        step = _newton_step(sums.information, gradient, ridge)
        gain, step = float(gradient @ step), step.reshape(-1, len(point)).T
        # A probability that fell would add more than this to the decrement, so none can have.
        if not ridge and gain < min(_CONVERGED, _FALL**2 / 10 / sums.rarity):
            yield _Step(point, point + step, sums._replace(falling=0 * sums.falling), gain)
            return
        while True:
            reached = evaluate(point + step, point, ridge > 0 or gain >= _CONVERGED)
            if reached.loss <= sums.loss + ROUNDING and (ridge > 0 or not reached.sudden):
                break
            step = step / 2
        yield _Step(point, point + step, reached, gain)
        point, sums = point + step, reached


def _newton_step(information: Square, gradient: Floats, ridge: float) -> Floats:
    if not isinstance(information, np.ndarray):  # one category may lie within another
        diagonal = information.diagonal()
        floor = 1e-11 * diagonal + 1e-15 * diagonal.max()
        return solve(plus_diagonal(information, ridge + floor), gradient)
    values, vectors = np.linalg.eigh(information)
    values = np.maximum(values + ridge, 1e-15 * values[-1] + 1e-300)
    return np.asarray(vectors @ (gradient @ vectors / values))


def _sums(
    link: Logit, coefficients: Floats, before: Floats | None, curved: bool, examples: Examples
) -> _Sums:
    """With `curved`, the information too."""
    others, loss, sudden, fallen, least = coefficients.shape[1], 0.0, 0, 0.0, 0.0
    scores, falling = np.zeros(coefficients.shape[::-1]), np.zeros((others + 1,) * 2, np.intp)
    pairs = list(combinations_with_replacement(range(others), 2))
    curvature = np.empty((len(pairs), len(examples.labels) * curved))
    for span in row_blocks(examples.design):
        design, labels, weights = (
            examples.design[span],
            examples.labels[span],
            examples.weights[span],
        )
        log_p = link.log_p(index := design @ coefficients)
        loss -= float(weights @ of_own_class(log_p, labels))
        scores += link.residuals(labels, weights, index, log_p) @ design
        if curved:
            curvature[:, span] = link.curvature(labels, weights, index, log_p)
        least = min(least, lowest := float(log_p.min()))
        # No probability fell suddenly unless it is now near zero. Falls count in the last step.
        if before is not None and (not curved or lowest < _ALL_BUT_ZERO):
            earlier = link.log_p(design @ before)
            sudden += int(np.count_nonzero((earlier > np.log(0.1)) & (log_p < _ALL_BUT_ZERO)))
            if (fell := log_p < earlier - _FALL).any():
                fallen += float((np.exp(earlier) * fell).sum(axis=0) @ weights)
                falling += np.array([np.bincount(labels[own], None, others + 1) for own in fell])
    information = None
    if curved:
        parts = dict(
            zip(pairs, (weighted_gram(examples.design, w) for w in curvature), strict=True)
        )
        information = assembled(
            [
                [parts[a, a] if a == b else -parts[min(a, b), max(a, b)] for b in range(others)]
                for a in range(others)
            ]
        )
    rarity = 1 / max(float(np.exp(least) * examples.weights.min()), 1e-300)
    return _Sums(loss, scores, information, sudden, fallen, falling, rarity)
