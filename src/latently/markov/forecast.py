"""A hidden Markov model's forecast: at each step, a mixture of the states' emissions."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.forecast import Forecast
from latently._core.schema import Schema
from latently._core.sequences import Arrangement
from latently._core.timing import Timing
from latently.distributions.family import Family
from latently.distributions.summary import moments_by_column
from latently.markov.quantiles import mixture_quantiles


@dataclass(frozen=True)
class StateForecast(Forecast):
    """A `Forecast`, whose intervals are the mixture's own quantiles.

    Attributes
    ----------
    state_probs : ndarray of shape (steps, K), or (sequences, steps, K)
    label_probs : dict
        For each categorical column, (steps, labels) likewise. Its `mean` and `std` are NaN.
    """

    state_probs: Array
    label_probs: dict[Hashable, Array]
    _family: Family = field(repr=False)
    _components: Any = field(repr=False)
    _state_names: Array | None = field(default=None, repr=False)  # if the states are hidden

    @classmethod
    def of(
        cls,
        state_probs: Array,
        family: Family,
        components: Any,
        schema: Schema,
        arrangement: Arrangement,
        timing: Timing,
    ) -> "StateForecast":
        """The forecast under these probabilities of the states."""
        moments = moments_by_column(family, components, schema)
        mean, std = np.full((2, *state_probs.shape[:-1], len(moments)), np.nan)
        label_probs = {}
        for place, (name, (means, spreads)) in enumerate(moments.items()):
            if name in schema.categories:
                label_probs[name] = np.tensordot(state_probs, means, 1)
                continue
            mean[..., place] = state_probs @ means[:, 0]
            squares = spreads[:, 0] ** 2 + (means[:, 0] - mean[..., place, None]) ** 2
            std[..., place] = np.sqrt((state_probs * np.where(state_probs > 0, squares, 0)).sum(-1))
        return cls(
            mean, std, schema, arrangement, timing, state_probs, label_probs, family, components
        )

    def _quantile(self, share: float) -> Array:
        if np.isnan(self.mean).all():
            return self.mean.copy()
        weights = self.state_probs.reshape(-1, self.state_probs.shape[-1])
        cdf = partial(self._family.cdf, self._components)
        ends = mixture_quantiles(cdf, weights, len(self._schema.names), share)
        ends = ends[:, list(self._schema.places.values())].reshape(self.mean.shape)
        return np.where(np.isnan(self.mean), np.nan, ends)

    def _figure_columns(self, level: float) -> dict[Hashable, Any]:
        cells = super()._figure_columns(level)
        by_label = [
            (name, self._schema.categories[name], p) for name, p in self.label_probs.items()
        ]
        if self._state_names is not None:
            by_label.append(("probability", self._state_names, self.state_probs))
        for prefix, labels, probs in by_label:
            for label, shares in zip(labels, np.moveaxis(probs, -1, 0), strict=True):
                title = f"{prefix}_{label}"
                while title in cells:
                    title += "_"
                cells[title] = shares.ravel()
        return cells
