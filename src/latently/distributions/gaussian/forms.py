"""The five forms of covariance, and the parameters of K Gaussians in one of them."""

from dataclasses import dataclass, field

import numpy as np

from latently._core.arrays import Array
from latently._core.cached import cached_property
from latently._core.checks import one_of
from latently.distributions.gaussian.ellipsoids import Dense, Diagonal
from latently.inference.domains import Domain, Positive, PositiveDefinite


@dataclass(frozen=True)
class Form:
    """A layout, (K, d, d) or (K, d), with one value shared along some of its axes."""

    dense: bool
    tied: bool = False  # across components
    spherical: bool = False  # across columns

    @cached_property
    def _shared_axes(self) -> tuple[int, ...]:
        return (0,) * self.tied + (1,) * self.spherical

    def domain(self, components: tuple[int, ...], spread: Array) -> Domain:
        """Where the covariances lie."""
        leading, size = () if self.tied else components, len(spread)
        if self.dense:
            return PositiveDefinite((*leading, size, size), spread)
        return Positive(leading if self.spherical else (*leading, size))

    def pool(self, values: Array) -> Array:
        """Sum over what is shared, keeping the axes."""
        return values.sum(self._shared_axes, keepdims=True) if self._shared_axes else values

    def compact(self, covariances: Array) -> Array:
        """From the layout, with shared axes of length one, to the public shape."""
        return covariances.squeeze(self._shared_axes) if self._shared_axes else covariances

    def expand(self, covariances: Array) -> Array:
        """The inverse of `compact`."""
        return np.expand_dims(covariances, self._shared_axes) if self._shared_axes else covariances

    def align(self, weight: Array) -> Array:
        """The weight of some moments, shaped to multiply their scatter."""
        return weight[:, None, None] if self.dense else weight

    def from_variances(self, variances: Array) -> Array:
        """Independent columns, (K, d), in this layout."""
        return variances[:, :, None] * np.eye(variances.shape[1]) if self.dense else variances


FORMS = {
    "full": Form(dense=True),
    "tied": Form(dense=True, tied=True),
    "diag": Form(dense=False),
    "spherical": Form(dense=False, spherical=True),
    "tied_spherical": Form(dense=False, tied=True, spherical=True),
}


def form_named(covariance_type: str) -> Form:
    """The form that a `covariance_type` setting names."""
    return FORMS[one_of("covariance_type", covariance_type, FORMS)]


@dataclass(frozen=True)
class GaussianParameters:
    """Means (K, d), and covariances in the shape of their form."""

    means: Array
    covariances: Array
    _form: Form = field(repr=False)

    @cached_property
    def ellipsoids(self) -> Dense | Diagonal:
        """The same, factorised for use."""
        layout = Dense if self._form.dense else Diagonal
        return layout(self.means, self._form.expand(self.covariances))
