"""The dual of `dual_newton` in the features' own space, for programs with many more rows.

There the dual variables are a classifier: the features' coefficients and an offset. A step need
not solve Newton's equations exactly, so one approximate Hessian serves many steps and programs.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import get_blas_funcs
from scipy.linalg.lapack import dpotrf, dpotrs

from balancekit.numerics.compiled import compiled
from balancekit.numerics.dual_newton import line_search, respond
from balancekit.numerics.gram import WIDE, Gram, product, transposed_product
from balancekit.support.arrays import Floats, Ints

__all__: list[str] = []

_STALE = 1.5  # a row's term in the Hessian is renewed once its weight is off by this factor
_ROWS_PER_FEATURE = 3  # the least in a sampled Hessian
_BLOCK = 2048
_LONGEST = 16.0  # in Newton steps
_PROBES = 500  # rows that tell by how much all the weights were scaled


@compiled
def _stale_rows(held: Floats, side: Floats, ridge: Floats, scale: float) -> tuple[Ints, int]:
    """The rows whose weight in the Hessian is out of date, and the number of free rows."""
    rows, count, free = np.empty(len(held), np.intp), 0, 0
    for i in range(len(held)):
        ratio, inside = scale * held[i] * ridge[i], side[i] == 0
        rows[count] = i
        count += (ratio > _STALE * inside) | (_STALE * ratio < inside)
        free += inside
    return rows[:count], free


@compiled
def _fill(block: Floats, matrix: Floats, rows: Ints, roots: Floats) -> None:
    for i in range(len(rows)):
        row, out = matrix[rows[i]], block[i]
        for j in range(len(row)):
            out[j] = roots[i] * row[j]
        out[len(row)] = roots[i]


class _Hessian:
    """Σ weight·φφᵀ over the free rows, with a 1 appended to φ, kept up to date by its changes."""

    def __init__(self, rows: int, width: int) -> None:
        # Summing a wide Hessian dominates a step, and single precision halves that.
        self.precision = np.float32 if width >= WIDE else np.float64
        self.held, self.scale = np.zeros(rows), 1.0
        self.sum = np.zeros((width + 1, width + 1), order="F")
        self.handled = np.zeros(width + 1)  # the diagonal of all terms, which bounds their rounding
        self.factor: Floats | None = None

    def update(self, matrix: Floats, side: Floats, free: Ints, ridge: Floats) -> None:
        probes = free[:: len(free) // _PROBES + 1]
        probes = probes[self.held[probes] > 0]
        scale = 1 / float(np.median(self.held[probes] * ridge[probes])) if len(probes) else 1.0
        rows, count = _stale_rows(self.held, side, ridge, scale)
        if self.factor is not None and not len(rows) and scale == self.scale:
            return
        if len(rows) >= count:
            rows, scale = free, 1.0
            self.held[:], self.sum[:], self.handled[:] = 0.0, 0.0, 0.0
        weights = (side[rows] == 0) / (scale * ridge[rows])
        changes = weights - self.held[rows]
        self.held[rows], self.scale = weights, scale
        for sign in (1.0, -1.0):
            self._add(matrix, rows[own := sign * changes > 0], sign, sign * changes[own])
        self.factor = self._factorised()

    def _add(self, matrix: Floats, rows: Ints, sign: float, weights: Floats) -> None:
        if not len(rows):
            return
        largest = weights.max()  # taken out, to stay within single precision's range
        roots = np.sqrt(weights / largest)
        block = np.empty((min(_BLOCK, len(rows)), len(self.sum)), self.precision)
        terms = np.zeros(self.sum.shape, self.precision, order="F")
        syrk = get_blas_funcs("syrk", (block,))
        for start in range(0, len(rows), _BLOCK):
            some = rows[start : start + _BLOCK]
            _fill(own := block[: len(some)], matrix, some, roots[start:])
            if len(terms) > WIDE:
                syrk(1.0, own.T, 1.0, terms, lower=1, overwrite_c=1)
            else:  # quicker on NumPy's one thread
                terms += own.T @ own
        self.sum += (sign * largest) * terms
        self.handled += largest * terms.diagonal()

    def _factorised(self) -> Floats:
        damping = 10 * float(np.finfo(self.precision).eps) * self.scale * self.handled
        identity = np.append(np.ones(len(damping) - 1), 0.0)
        while True:
            system = self.scale * self.sum
            system[np.diag_indices_from(system)] += identity + damping
            factor, failed = dpotrf(system, lower=1, clean=0, overwrite_a=1)
            if not failed:
                return np.asarray(factor)
            damping = 100 * damping + np.finfo(float).tiny


_hessians: WeakKeyDictionary[Gram, _Hessian] = WeakKeyDictionary()


class Descent:
    """Preconditioned conjugate gradients on the dual of one strictly convex program.

    x is clip(slack / ridge), where slack is the linear term less the classifier's values. With
    `rough`, a wide Hessian comes from a sample of the rows, which suits the first few digits.
    """

    def __init__(
        self,
        gram: Gram,
        slack: Floats,
        ridge: Floats,
        box: tuple[Floats, Floats],
        total: float,
        coefficients: Floats,
        rough: bool = False,
    ) -> None:
        self._rough = rough and gram.matrix.shape[1] >= WIDE
        self.matrix, self.total, self.coefficients = gram.matrix, total, coefficients
        self.slack, self.ridge, self.box = slack, ridge, box
        if gram not in _hessians:
            _hessians[gram] = _Hessian(*gram.matrix.shape)
        self._hessian = _hessians[gram]
        self.x, self._side = np.empty(len(slack)), np.zeros(len(slack))
        self.free, _ = respond(slack, ridge, *box, self.x, self._side)
        self.sum = transposed_product(self.matrix, self.x)
        self._last: tuple[Floats, Floats, float] | None = None

    @property
    def gap(self) -> float:
        """How far the coefficients are from the features' sum, which they equal at the optimum."""
        return float(np.linalg.norm(self.sum - self.coefficients))

    @property
    def excess(self) -> float:
        return float(self.x.sum() - self.total)

    def _update_hessian(self) -> None:
        side, free, ridge = self._side, self.free, self.ridge
        spare = len(free) // (_ROWS_PER_FEATURE * len(self.sum))
        if self._rough and spare > 1:
            stride = 1 << (spare.bit_length() - 1)  # so that successive samples are nested
            if len(sample := free[free % stride == 0]):
                side, ridge = np.ones(len(side)), ridge * (len(sample) / len(free))
                side[free := sample] = 0.0
        self._hessian.update(self.matrix, side, free, ridge)

    def step(self) -> Floats:
        """Take one step, and return the change in the classifier's values."""
        downhill = np.append(self.sum - self.coefficients, self.excess)
        if len(self.free):
            self._update_hessian()
            direction = newton = dpotrs(self._hessian.factor, downhill, lower=1)[0]
            if self._last is not None:  # Polak and Ribière's rule
                last, last_downhill, last_gain = self._last
                direction = newton + max(newton @ (downhill - last_downhill) / last_gain, 0) * last
                direction = direction if direction @ downhill > 0 else newton
            self._last = (direction, downhill, gain) if (gain := newton @ downhill) > 0 else None
        else:  # the dual is then linear in the offset
            direction, self._last = downhill.copy(), None
            direction[-1] = np.sign(downhill[-1]) * np.abs(self.slack).mean()
        change = product(self.matrix, turn := direction[:-1])
        change += direction[-1]
        lower, upper = self.box
        longest = _LONGEST if len(self.free) else np.inf
        line = (change, -float(direction @ downhill), float(turn @ turn), 1e-3, longest, -np.inf)
        length, _ = line_search(self.slack, self.ridge, lower, upper, self.x, *line)
        change *= length
        self.slack -= change
        self.coefficients = self.coefficients + length * turn
        before, self.x = self.x, np.empty(len(change))
        self.free, changes = respond(self.slack, self.ridge, *self.box, self.x, self._side)
        self.sum += transposed_product(self.matrix, np.subtract(self.x, before, out=before))
        if _PROBES * changes > len(self.free):  # the Hessian changes too much to stay conjugate
            self._last = None
        return change
