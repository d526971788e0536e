"""The covariance of coefficients, in a form that suits wide data too."""

from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.devices import beside, namespace

_NEAR = 1e-8


class Spread(NamedTuple):
    """For output k: B diag(variances[:, k]) B' + outside[k] (I − B B'), where B is `basis`.

    `outside` is the variance in the directions that no row has probed. Where it is not zero, the
    basis is orthonormal. With `units`, all that is of the coefficients times those.
    """

    basis: Array  # (d, r)
    variances: Array  # (r, m)
    outside: Array  # (m,)
    units: Array | None = None  # (d,)

    def along(self, rows: Centred) -> Any:
        """The variance of rows @ coefficients, (n, m), on the rows' device."""
        units, rest = self.units, None
        inside = rows.times(self.basis if units is None else self.basis / units[:, None])
        if self.outside.any():
            whole = rows.whole() if units is None else rows.whole() / beside(inside, units)
            rest = whole - inside @ beside(inside, self.basis).T
        inside *= inside
        variances = inside @ beside(inside, self.variances)
        if rest is None:
            return variances
        squares = namespace(rest).sum(rest * rest, axis=1, keepdims=True)
        return variances + squares * beside(rest, self.outside)

    def diagonal(self) -> Array:
        """Each coefficient's variance, (d, m)."""
        variances = np.square(self.basis) @ self.variances
        if self.outside.any():
            variances += np.outer(unspanned(self.basis), self.outside)
        return variances if self.units is None else variances / self.units[:, None] ** 2

    def matrices(self) -> Array:
        """The covariance matrices, (m, d, d)."""
        matrices = (self.basis * self.variances.T[:, None, :]) @ self.basis.T
        if self.outside.any():
            rest = np.eye(len(self.basis)) - self.basis @ self.basis.T
            np.fill_diagonal(rest, unspanned(self.basis))
            rest = rest @ rest  # the same projection, but with its rounding squared
            matrices += self.outside[:, None, None] * rest
        return matrices if self.units is None else matrices / np.outer(self.units, self.units)


def unspanned(basis: Array) -> Array:
    """Each axis's squared distance from the span of an orthonormal basis, (d,)."""
    squares = 1 - np.vecdot(basis, basis)
    near = np.flatnonzero(squares < _NEAR)  # where that is rounding, which large units would show
    rest = basis[near] @ basis.T
    rest[np.arange(len(near)), near] = 0.0  # the residual's own entry is of second order
    squares[near] = np.vecdot(rest, rest)
    return squares
