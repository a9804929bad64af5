"""Smaller programs with the same optimum, as long as a guess about the other units holds."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cholesky, solve_triangular
from scipy.linalg.blas import dgemm, dsyrk, dtrsm, dtrsv

from balancekit.numerics.gram import (
    Dense,
    mirrored,
    product,
    quickest,
    submatrix,
    transposed_product,
)
from balancekit.numerics.program import BoxQP
from balancekit.support.arrays import Floats, Ints

__all__: list[str] = []

_LEAST_PIVOT = 1e-6  # of the kernel's diagonal: a core that is nearer to singular is not reused
_CORE_PER_ADDED = 4


def restricted(qp: BoxQP, x: Floats, moving: Ints) -> BoxQP:
    """The program over `moving`, with all other units held where they are in x."""
    lower, upper, linear, ridge, size = (values[moving] for values in qp.arrays)
    held = x.copy()
    held[moving] = 0.0
    gram = qp.gram.take(moving)
    if isinstance(gram, Dense):
        linear -= qp.gram.dot(held)[moving]
    else:
        linear -= product(gram.matrix, transposed_product(qp.gram.matrix, held))
    return BoxQP(quickest(gram), qp.total - held.sum(), lower, upper, linear, ridge, size)


class Elimination:
    """The program over some `units`, with a core of free units solved for in closed form.

    The core's bounds are dropped, and its sum becomes the program's last variable. One Cholesky
    factor of the core then serves all the steps on the other units. A unit of the core can join
    `units` later, and regain its bounds, without a new factor.
    """

    def __init__(self, qp: BoxQP, core: Ints) -> None:
        block = submatrix(qp.gram.matrix, core, core, upper=True)
        level = block.diagonal().max()
        # The small addition makes this a proximal step, so the core may be singular.
        block.flat[:: len(core) + 1] += qp.arrays.ridge[core] + 1e-12 * np.sqrt(len(core)) * level
        self._factor, _ = cho_factor(block.T, lower=True, overwrite_a=True, check_finite=False)
        self._regular = bool(self._factor.diagonal().min() ** 2 > _LEAST_PIVOT * level)
        self._qp, self._core, self.units = qp, core, core[:0]
        self._coupling, self._products = np.empty((len(core), 0), order="F"), np.empty((0, 0))

    def missing(self, moving: Ints, free: Ints) -> Ints | None:
        """The units to add so that both kinds can move, or None if a new factor is better."""
        new = np.setdiff1d(np.union1d(moving, np.setdiff1d(free, self._core)), self.units)
        few = _CORE_PER_ADDED * (len(new) + np.isin(self.units, self._core).sum()) < len(self._core)
        return new if self._regular and few else None

    def add(self, units: Ints) -> None:
        if not len(units):
            return
        sides, inside = (
            submatrix(self._qp.gram.matrix, units, self._core),
            np.isin(units, self._core),
        )
        sides[inside] = units[inside, None] == self._core
        coupling = dtrsm(1.0, self._factor, sides.T, lower=1, overwrite_b=1)
        products = mirrored(dsyrk(1.0, coupling, trans=1, lower=1).T)
        if len(self.units):
            cross = dgemm(1.0, self._coupling, coupling, trans_a=1)
            products = np.block([[self._products, cross], [cross.T, products]])
            coupling = np.vstack([self._coupling.T, coupling.T]).T
        self.units, self._coupling, self._products = (
            np.append(self.units, units),
            coupling,
            products,
        )

    def step(self, x: Floats, gradient: Floats, solve: Callable[[BoxQP], Floats]) -> Floats:
        """The full x at the optimum that `solve` finds. Its core may violate the bounds."""
        qp, core, units, count = self._qp, self._core, self.units, len(self.units)
        lower, upper, _, ridge, size = qp.arrays
        inside, rest = np.isin(units, core), ~np.isin(core, units)
        ones, pushed = (
            self._divided(side, 0) for side in (rest.astype(np.float64), gradient[core])
        )
        by_sum = np.append(product(self._coupling.T, ones), ones @ ones)
        by_gradient = np.append(product(self._coupling.T, pushed), ones @ pushed)
        # Each of the core's own variables, and its sum, is a constraint on the closed form.
        fixed = np.append(np.flatnonzero(inside), count)
        through = np.vstack(
            [np.column_stack([self._products[inside], by_sum[:-1][inside]]), by_sum]
        )
        root = cholesky(through[:, fixed], lower=True, check_finite=False)
        through[:, fixed] = np.eye(len(fixed))
        scaled = dtrsm(1.0, root, np.column_stack([through, by_gradient[fixed]]), lower=1)
        through, shift = scaled[:, :-1], scaled[:, -1]
        reduced = np.zeros((count + 1, count + 1))
        np.subtract(submatrix(qp.gram.matrix, units, units), self._products, out=reduced[:-1, :-1])
        slope = np.append(gradient[units] - by_gradient[:-1], 0.0)
        reduced[fixed], reduced[:, fixed], slope[fixed] = 0.0, 0.0, 0.0
        dgemm(1.0, through, through, 1.0, reduced.T, trans_a=1, overwrite_c=1)
        start, own_ridge = np.append(x[units], 0.0), np.append(ridge[units] * ~inside, 0.0)
        program = BoxQP(
            Dense(reduced),
            qp.total - x.sum() + start.sum(),
            np.append(lower[units], -np.inf),
            np.append(upper[units], np.inf),
            product(reduced, start) + own_ridge * start - slope - shift @ through,
            own_ridge,
            np.append(size[units], size[core[rest]].sum()),
        )
        change = (solved := solve(program)) - start
        change[fixed] = -solve_triangular(root, through @ change + shift, lower=True, trans="T")
        whole = x.copy()
        whole[core] -= self._divided(
            pushed + product(self._coupling, change[:-1]) + change[-1] * ones, 1
        )
        whole[units] = solved[:-1]
        return whole

    def _divided(self, side: Floats, transposed: int) -> Floats:
        return np.asarray(dtrsv(self._factor, side, lower=1, trans=transposed))
