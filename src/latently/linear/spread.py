"""The covariance of coefficients, in a form that suits wide data too."""

from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array
from latently._core.devices import beside, namespace


class Spread(NamedTuple):
    """For output k: B diag(variances[:, k]) B' + outside[k] (I − B B'), where B is `basis`.

    `outside` is the variance in the directions that no row has probed. Where it is not zero, the
    basis is orthonormal.
    """

    basis: Array  # (d, r)
    variances: Array  # (r, m)
    outside: Array  # (m,)

    def along(self, rows: Any) -> Any:
        """The variance of rows @ coefficients, (n, m), on the rows' device."""
        basis = beside(rows, self.basis)
        inside = rows @ basis
        rest = rows - inside @ basis.T if self.outside.any() else None
        inside *= inside
        variances = inside @ beside(rows, self.variances)
        if rest is None:
            return variances
        squares = namespace(rows).sum(rest * rest, axis=1, keepdims=True)
        return variances + squares * beside(rows, self.outside)

    def diagonal(self) -> Array:
        """Each coefficient's variance, (d, m)."""
        squares = np.square(self.basis)
        rest = np.maximum(1 - squares.sum(axis=1, keepdims=True), 0.0)
        return squares @ self.variances + rest * self.outside

    def matrices(self) -> Array:
        """The covariance matrices, (m, d, d)."""
        inside = (self.basis * (self.variances - self.outside).T[:, None, :]) @ self.basis.T
        return inside + self.outside[:, None, None] * np.eye(len(self.basis))
