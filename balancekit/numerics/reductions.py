"""Smaller programs with the same optimum, as long as a guess about the other units holds."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.linalg.blas import dsyrk, dtrsm

from balancekit.numerics.gram import Dense, product, quickest, submatrix, transposed_product
from balancekit.numerics.program import BoxQP
from balancekit.support.arrays import Floats, Ints

__all__: list[str] = []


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


@dataclass(frozen=True)
class Elimination:
    """The program over the `moving` units, with a core of free units solved for in closed form.

    The core's bounds are dropped, and its sum becomes the program's last variable. One Cholesky
    factor of the core then serves all the steps on the other units.
    """

    program: BoxQP
    start: Floats
    _core: Ints
    _moving: Ints
    _factor: Floats
    _coupling: Floats

    @classmethod
    def at(cls, qp: BoxQP, x: Floats, gradient: Floats, core: Ints, moving: Ints) -> Elimination:
        lower, upper, _, ridge, size = qp.arrays
        kernel = qp.gram.matrix
        block = submatrix(kernel, core, core, upper=True)
        # The small addition makes this a proximal step, so the core may be singular.
        pull = 1e-12 * np.sqrt(len(core)) * block.diagonal().max()
        block.flat[:: len(core) + 1] += ridge[core] + pull
        factor, _ = cho_factor(block.T, lower=True, overwrite_a=True, check_finite=False)
        sides = np.vstack([submatrix(kernel, moving, core), np.ones(len(core)), gradient[core]])
        coupling = dtrsm(1.0, factor, sides.T, lower=1, overwrite_b=1)
        products = dsyrk(1.0, coupling, trans=1)
        products += np.triu(products, 1).T
        count = len(moving)
        through_sum = np.append(products[count, :count], 1.0)
        reduced = np.outer(through_sum, through_sum / products[count, count])
        reduced[:count, :count] += submatrix(kernel, moving, moving) - products[:count, :count]
        slope = np.append(gradient[moving] - products[-1, :count], 0.0)
        slope += through_sum * (products[count, -1] / products[count, count])
        start, own_ridge = np.append(x[moving], 0.0), np.append(ridge[moving], 0.0)
        program = BoxQP(
            Dense(reduced),
            qp.total - x.sum() + start.sum(),
            np.append(lower[moving], -np.inf),
            np.append(upper[moving], np.inf),
            product(reduced, start) + own_ridge * start - slope,
            own_ridge,
            np.append(size[moving], size[core].sum()),
        )
        return cls(program, start, core, moving, factor, coupling)

    def expand(self, x: Floats, solved: Floats) -> Floats:
        """The full x, from the reduced program's solution. Its core may violate the bounds."""
        change, ones = solved - self.start, self._coupling[:, -2]
        pushed = product(self._coupling, np.append(change[:-1], [0.0, 1.0]))
        pushed -= ones * (change[-1] + ones @ pushed) / (ones @ ones)
        whole = x.copy()
        whole[self._moving] = solved[:-1]
        whole[self._core] -= solve_triangular(
            self._factor, pushed, lower=True, trans="T", check_finite=False
        )
        return whole
