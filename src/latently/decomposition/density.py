"""A factor model once it has its parameters: its scores, its factors, its gaps and its draws."""

import copy
from collections.abc import Collection, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory, sample_size
from latently._core.projection import PROJECTED_CELLS
from latently._core.schema import Schema, given_schema
from latently._core.table import Block
from latently._core.workers import Workers
from latently.decomposition.factors import Factors
from latently.decomposition.parameters import Parameters, count_parameters
from latently.decomposition.reducer import Reducer

_EDITABLE = ("components_", "mean_", "noise_variance_", "factor_correlation_")


class FactorDensity(Reducer):
    """Each parameter is an attribute, such as `mean_`, and an edit to one takes effect."""

    _shares_noise: ClassVar[bool]
    noise_variance_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _install(self, schema: Schema, fitted: dict[str, Any], held: Collection[str]) -> None:
        count, size = fitted["components_"].shape
        n_parameters = count_parameters(count, size, self._shares_noise, held)
        counts = {"n_components_": count, "n_parameters_": n_parameters}
        self._publish(schema, fitted | counts | {"_cache": {}})

    @classmethod
    def from_params(
        cls,
        *,
        components: Any,
        mean: Any,
        noise_variance: Any,
        columns: Sequence[Hashable] | None = None,
        **values: Any,
    ) -> Self:
        """A ready model from its parameters, and any of its settings. There is no fit."""
        schema = given_schema(columns, np.size(mean))
        size = len(schema.names)
        count = max(np.size(components) // size, 1)
        model = cls(values.pop("n_components", count), **cls._take_settings(values))
        values |= {"components": components, "mean": mean, "noise_variance": noise_variance}
        checked = Parameters(count, size, cls._shares_noise).checked(
            by_label(values, schema), "from_params"
        )
        model._install(schema, {f"{name}_": value for name, value in checked.items()}, ())
        return model

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name, as `from_params` and `init` take them."""
        self._require_fit()
        names = ("components", "mean", "noise_variance")
        return {name: copy.copy(vars(self)[f"{name}_"]) for name in names}

    def _factors(self) -> Factors:
        """The density in terms of uncorrelated factors. `_turn` leads to the reported ones."""
        self._require_fit()
        own, cache = vars(self), self.__dict__.setdefault("_cache", {})
        key = [np.asarray(own[name]).tobytes() for name in _EDITABLE if name in own]
        last = cache.get("factors")
        if last is None or last[0] != key:
            shape = len(self.components_), len(self._schema.names)
            fields = Parameters(*shape, self._shares_noise).as_fields(self.parameters_, "The model")
            last = cache["factors"] = key, Factors(**fields)
        return last[1]

    def _turn(self) -> Array:
        """A matrix (q, q) that takes rows of uncorrelated factors to the reported ones."""
        return np.eye(len(self.components_))

    def transform(self, X: Any) -> Array:
        """The factors' posterior means given each row's observed cells, (n, q)."""
        table, factors, turn = self._read_new(X), self._factors(), self._turn()
        project = factors.projection(turn)
        means = self._gather_rows(
            lambda block: project(block.X), table.views(len(turn), PROJECTED_CELLS)
        )
        return self._mend(means, table, lambda X: factors.infer(X).means @ turn)

    def latent_posterior(self, X: Any) -> tuple[Array, Array]:
        """The factors' posterior given each row's observed cells: means (n, q) and (n, q, q)."""
        table, factors, turn = self._read_new(X), self._factors(), self._turn()
        what = f"The covariances of {len(table):,} rows"
        fits_in_memory(len(table) * turn.size, what, "Ask for them in parts.")
        self._scan(table)

        def infer(block: Block) -> Array:
            means, covariances, _ = factors.infer(block.X)
            return np.concatenate([means[:, None], turn.T @ covariances], axis=1) @ turn

        both = self._gather_rows(infer, table.blocks(3 * turn.size))
        return both[:, 0], both[:, 1:]

    def inverse_transform(self, X: Any) -> Array:
        """The mean of the modelled columns given the factors in X (n, q), as an array (n, d)."""
        self._require_fit()
        return self._restore(X, self.components_)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell with its mean given the rest of its row.

        Returns
        -------
        filled : the same kind of container as X
            Observed cells and ignored columns are untouched.
        std : the same kind of container, if `return_std`
            The conditional standard deviation: 0 where observed, and NaN in an ignored column.
        """
        factors, columns = self._factors(), self._columns(X)
        table = self._read(self._schema, columns)
        gaps = np.isnan(table.values)
        values, spreads = np.empty(gaps.shape), np.zeros(gaps.shape) if return_std else None

        def fill(block: Block) -> None:
            rows = block.rows.start + np.flatnonzero(gaps[block.rows].any(axis=1))
            if len(rows):
                values[rows], variances = factors.cell_moments(factors.infer(table.read(rows)))
                if spreads is not None:
                    spreads[rows] = np.sqrt(variances) * gaps[rows]

        with Workers(self.n_jobs) as workers:
            workers.map(fill, table.views(3 * len(self.components_) ** 2))
        return containers.imputed(self._schema, columns, gaps, values, spreads)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> tuple[Any, Array]:
        """Draw rows, and return them with their factors. The seed defaults to the model's."""
        factors, rng = self._factors(), self._rng(random_state)
        count, size = factors.components.shape
        n_samples = sample_size(n_samples, 2 * (count + size))
        latent, rows = (rng.standard_normal((n_samples, width)) for width in (count, size))
        rows *= np.sqrt(factors.noise)
        rows += latent @ factors.components
        rows += factors.mean
        return containers.new_rows(self._schema, rows), latent @ self._turn()
