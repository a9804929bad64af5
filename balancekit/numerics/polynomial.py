"""The polynomial kernel: exact from its monomials, or for very many, nearly so without them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import Self

import numpy as np
from scipy.linalg.blas import dgemm

from balancekit.contract.problem import Problem
from balancekit.numerics.compiled import compiled
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError

__all__: list[str] = []

_MOST_MONOMIALS = 100_000
_LEAST_MONOMIALS = 5_000  # with fewer, the exact kernel is quick enough
_WEIGHT_ERROR = 0.1  # so a monomial's scale is within about 5% of its standard deviation
_MOST_LAYERS = 12
_LEAST_SAVING = 3.0
_MOST_OFF_CENTRE = 1e3  # in standard deviations: further out, centring afterwards loses precision


@dataclass(frozen=True, eq=False)
class Polynomial:
    """The linear kernel on the standardised monomials of the design in the data's own units."""

    origin: Floats
    """Where each column's own zero lies, on the standardised scale."""
    factors: Ints
    """For each monomial, the columns that it multiplies; -1 stands for the constant 1."""
    center: Floats
    scale: Floats

    @classmethod
    def of(cls, problem: Problem, degree: int) -> Self:
        X, share = problem.X, problem.sample_weight / problem.sample_weight.sum()
        factors = _monomials([column.kind != "continuous" for column in problem.columns], degree)
        # Zeros of the data stay exact, so that the product of two levels is exactly constant.
        origin = -problem.center / problem.scale
        first = _products(X[:1] - origin, factors)[0]
        mean, square, size = np.zeros((3, len(factors)))
        step = max(1, 2**20 // len(factors))
        for start in range(0, len(X), step):
            block = _products(X[start : start + step] - origin, factors)
            size = np.maximum(size, np.abs(block).max(axis=0))
            block -= first
            mean += share[start : start + step] @ block
            square += share[start : start + step] @ np.square(block, out=block)
        scale = np.sqrt(np.maximum(square - mean**2, 0.0))
        varies = scale > 1e-14 * size
        return cls(origin, factors[varies], (first + mean)[varies], scale[varies])

    def features(self, rows: Floats, part: slice = slice(None)) -> Floats:
        features = _products(rows - self.origin, self.factors[part])
        features -= self.center[part]
        features /= self.scale[part]
        return features

    def __call__(self, a: Floats, b: Floats) -> Floats:
        matrix = np.zeros((len(a), len(b)))
        for start in range(0, len(self.factors), 512):
            part = slice(start, start + 512)
            left = self.features(a, part)
            right = left if b is a else self.features(b, part)
            dgemm(1.0, right.T, left.T, 1.0, matrix.T, trans_a=True, overwrite_c=True)
        return matrix


def _monomials(binary: list[bool], degree: int) -> Ints:
    two_valued, others = sum(binary), len(binary) - sum(binary)
    most = min(degree, two_valued)
    count = sum(
        math.comb(two_valued, k) * math.comb(others + degree - k, others) for k in range(most + 1)
    )
    if count > _MOST_MONOMIALS:
        raise BalanceError(
            f"The polynomial kernel of degree={degree} on {len(binary)} columns has {count - 1:,} "
            f'terms, and the limit is {_MOST_MONOMIALS:,}. Lower degree=, or use kernel="rbf".'
        )

    def terms() -> Iterator[tuple[int, ...]]:
        for term in combinations_with_replacement(range(-1, len(binary)), degree):
            if term[-1] >= 0 and not any(i == j >= 0 and binary[i] for i, j in pairwise(term)):
                yield term

    return np.array(list(terms()), dtype=np.intp)


@compiled
def _products(rows: Floats, factors: Ints) -> Floats:
    products, row = np.empty((len(rows), len(factors))), np.ones(rows.shape[1] + 1)
    for i in range(len(rows)):
        row[:-1] = rows[i]
        for k in range(len(factors)):
            product = 1.0
            for f in range(factors.shape[1]):
                product *= row[factors[k, f]]
            products[i, k] = product
    return products


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Nearly a `Polynomial` of degree 2, at a cost that grows with the columns, not their pairs.

    That kernel weights each product of two columns by 1 over its variance. Here the matrix of
    weights is replaced by a few layers of rank 1, each the square of a linear kernel. The terms
    whose weight this gets wrong by over `_WEIGHT_ERROR` are corrected one by one.
    """

    origin: Floats
    layers: Floats
    """Layers by columns: the weights of each linear kernel."""
    strengths: Floats
    means: Floats
    """Columns by columns: each product's mean, times its weight in the layers."""
    constant: float
    factors: Ints
    """The corrected terms, with their means and corrections below."""
    center: Floats
    corrections: Floats

    @classmethod
    def near(cls, exact: Polynomial) -> Self | None:
        """None if it would save little."""
        factors, count = exact.factors, len(exact.origin)
        off_centre = (np.abs(exact.center) > _MOST_OFF_CENTRE * exact.scale).any()
        if factors.shape[1] != 2 or len(factors) < _LEAST_MONOMIALS or off_centre:
            return None
        # The last row and column stand for the constant 1.
        weights, center = np.zeros((2, count + 1, count + 1))
        for place in (tuple(factors.T), tuple(factors.T[::-1])):
            weights[place], center[place] = exact.scale**-2.0, exact.center
        pairs = weights[:-1, :-1] * (1 - np.eye(count))
        known = pairs > 0
        logs = np.log(np.where(known, pairs, 1.0)).sum(axis=1) / np.maximum(known.sum(axis=1), 1)
        typical = np.exp(logs - logs.mean() / 2)
        values, vectors = np.linalg.eigh(np.where(known, pairs / np.outer(typical, typical), 1.0))
        order = np.argsort(-np.abs(values))[:_MOST_LAYERS]
        layers, strengths = vectors[:, order].T * typical, values[order] / 2

        def fitted(depth: int) -> tuple[Floats, Ints]:
            """Each term's weight in so many layers, and the terms that need a correction."""
            own = np.pad(2 * (layers[:depth].T * strengths[:depth]) @ layers[:depth], (0, 1))
            own[np.diag_indices(count)] /= 2  # a product occurs twice in a square, a power once
            return own, np.argwhere(np.triu(np.abs(own - weights) > _WEIGHT_ERROR * weights))

        costs = [2 * count * depth + len(fitted(depth)[1]) for depth in range(1, len(order) + 1)]
        if _LEAST_SAVING * min(costs) > len(factors):
            return None
        own, wrong = fitted(depth := int(np.argmin(costs)) + 1)
        means = (own * center)[:-1, :-1] * (1 + np.eye(count)) / 2
        at, constant = tuple(wrong.T), float((means * center[:-1, :-1]).sum())
        corrected = wrong, center[at], (weights - own)[at]
        return cls(exact.origin, layers[:depth], strengths[:depth], means, constant, *corrected)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        a, b = a - self.origin, b - self.origin
        left, right = (_products(rows, self.factors) - self.center for rows in (a, b))
        matrix: Floats = (left * self.corrections) @ right.T
        for layer, strength in zip(self.layers, self.strengths, strict=True):
            linear = (a * layer) @ b.T
            linear *= linear
            linear *= strength
            matrix += linear
        matrix -= np.einsum("ij,ij->i", a @ self.means, a)[:, None] - self.constant
        matrix -= np.einsum("ij,ij->i", b @ self.means, b)
        return matrix
