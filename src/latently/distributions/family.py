"""What a family of distributions is: the base class of ours, and of a user's own."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np

from latently._core.arrays import Array, Seed, divide, generator
from latently._core.column_types import ColumnType
from latently._core.columns import Columns
from latently._core.errors import ColumnError
from latently._core.moments import column_moments
from latently._core.quadratic import has_gaps
from latently._core.schema import Schema
from latently._core.table import Table
from latently.distributions.components import copies
from latently.distributions.density import DensityModel
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_posterior import sample_mixture
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.domains import Domain
from latently.inference.lumps import Shape
from latently.inference.posterior import Posterior

Gather = Callable[[Array], Any]
Stacker = Callable[[Sequence[Any]], Any]

# A user's subclass that overrides any of these methods does not inherit what spares calls of them.
_SHORTCUTS = {
    "evaluate": {"log_density", "statistics"},
    "_statistics_are_sufficient": {"statistics"},
    "_has_closed_form": {"statistics", "estimate"},
    "_summed_log_density": {"log_density", "evaluate", "statistics"},
    "_log_odds": {"log_density"},
    "_is_discrete": {"check"},
}


class Family(DensityModel):
    """A family of distributions, which models use K at a time. Alone, it fits as one component.

    A family of your own needs four methods: `log_density`, `statistics`, `estimate` and `draw`.
    Its parameters are a frozen dataclass whose arrays have the component on their first axis, and
    its statistics are anything that merges with `+`. `X` is a block of rows, (n, d) float64.
    The other methods are optional, and whatever needs one of them names it.

    Attributes
    ----------
    parameter_type : type
        The dataclass. `from_params` needs it.
    allows_missing : bool
        Set it if the methods integrate NaN cells out. Otherwise such cells are refused.
    """

    parameter_type: ClassVar[type | None] = None
    allows_missing: ClassVar[bool] = False
    _takes_any_layout: ClassVar[bool] = False  # of X, which then need not be copied
    _is_discrete: ClassVar[bool] = False  # if so, cells have no scale, and `check` bounds them
    n_columns: int  # set by `prepare`
    _prepared_for: Schema | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for shortcut, methods in _SHORTCUTS.items():
            last = next(base for base in cls.__mro__ if {shortcut, *methods} & vars(base).keys())
            if shortcut not in vars(last) and not last.__module__.startswith("latently."):
                setattr(cls, shortcut, getattr(Family, shortcut))

    def log_density(self, params: Any, X: Array) -> Array:
        """The log-density of each row under each component, as a new array (n, K)."""
        raise self._lacks("log_density", "any model")

    def statistics(self, X: Array, weights: Array, params: Any) -> Any:
        """Sufficient statistics under `weights` (n, K). `params` is None before the first step."""
        raise self._lacks("statistics", "fitting")

    def estimate(self, statistics: Any, current: Any, fixed: Collection[str]) -> Any:
        """The best parameters, given that those named in `fixed` stay as in `current`."""
        raise self._lacks("estimate", "fitting")

    def draw(self, params: Any, components: Array, rng: np.random.Generator) -> Array:
        """One row from each of `components`, (n, d)."""
        raise self._lacks("draw", "sampling")

    # What a family may add

    def domains(self, *components: int) -> dict[str, Domain]:
        """Each parameter's domain. This gives checks, acceleration, and the count for BIC."""
        return {}

    def moments(self, params: Any = None) -> tuple[Array, Array]:
        """Each column's mean and variance, both (K, d). `params` defaults to the fitted ones."""
        raise self._lacks("moments", "summarising")

    def cdf(self, params: Any, X: Array) -> Array:
        """The probability that each column is at most its cell in X, (n, K, d)."""
        raise self._lacks("cdf", "forecast intervals")

    def conditional_moments(self, params: Any, X: Array) -> tuple[Array, Array]:
        """Mean and variance of each NaN cell given its row, both (cells, K), row by row."""
        raise self._lacks("conditional_moments", "impute")

    def log_prior(self, params: Any) -> float:
        """The log prior density, if `estimate` gives the MAP."""
        return 0.0

    def is_collapsed(self, params: Any, sizes: Array, fixed: Collection[str]) -> bool:
        """Whether a component owes its likelihood to a singularity. `sizes` (K,) are in rows."""
        return False

    def _log_odds(self, params: Any, X: Array) -> Array:
        """`log_density`, less any number a row."""
        return self.log_density(params, X)

    def _statistics_are_sufficient(self) -> bool:
        """Whether those of complete rows are the same whatever the parameters."""
        return False

    def _has_closed_form(self) -> bool:
        """Whether one `estimate` from complete rows is the best fit of one component."""
        return False

    def _summed_log_density(self, params: Any, statistics: Any) -> float | None:
        """That of the rows in the statistics of a closed form, if no more than those is needed."""
        return None

    def _overfit(self, size: float, count: int) -> float:
        """What `count` components of so few rows in all gain by chance, beyond large ones."""
        return 0.0

    def _least_rows(self, count: int) -> int:
        """With fewer, `count` components are sure to collapse."""
        return 0

    def _stacker(self) -> Stacker | None:
        """What joins the statistics of single components into those of them all, if it is known."""
        return None

    def _gaussian_shape(self) -> Shape | None:
        """That of the covariances, if each component is a Gaussian in its `features`."""
        return None

    def _precisions(self, X: Array) -> Array | float:
        """How much each row's `features` tell, (n, 1), in any units."""
        return 1.0

    def _abreast(self, count: int) -> Self | None:
        """The family for several starts of `count` components, in which each has every parameter.

        With S starts, component k of start s has the place k S + s.
        """
        return None if self.shared_names() else self

    def check(self, table: Table) -> None:
        """Refuse data that lies outside the support."""
        if not self.allows_missing:
            table.refuse_cells(np.isnan, f"{type(self).__name__} does not allow missing cells")

    def prepare(self, table: Table) -> Self:
        """A copy that knows the table's columns. In `from_params` the table has no rows."""
        prepared = type(self)(**self.get_params(deep=False))
        prepared.n_columns, prepared._prepared_for = len(table.schema.names), table.schema
        return prepared

    def start(self, X: Array, weights: Array, rng: np.random.Generator) -> Any:
        """Parameters from a partition, in which each row has all its weight in one component."""
        blurred = 0.9 * weights + 0.1 * weights.mean(axis=1, keepdims=True)
        return self.estimate(self.statistics(X, np.asfortranarray(blurred), None), None, ())

    def usual_starts(self) -> int:
        """How many starts one component needs: more than 1 if its likelihood has local optima."""
        return 1

    def features(self, X: Array, weights: Array) -> Array:
        """The rows as unit-free points without gaps, in which starts look for clusters."""
        moments = column_moments(X, weights[:, None])
        spread = np.sqrt(divide(moments.scatter, moments.weight))
        varies = spread > 1e-15 * abs(moments.mean)
        features = (X - moments.mean) * divide(varies, spread)
        return np.nan_to_num(features, copy=False) if has_gaps(X) else features

    def evaluate(self, params: Any, X: Array) -> tuple[Array, Gather]:
        """`log_density`, and `statistics` as a function of the weights, to share their work."""
        return self.log_density(params, X), lambda weights: self.statistics(X, weights, params)

    def fill_gaps(self, params: Any, X: Array, responsibilities: Array) -> tuple[Array, Array]:
        """The best value of each NaN cell over all components, and its variance, row by row."""
        means, variances = self.conditional_moments(params, X)
        shares = responsibilities[np.nonzero(np.isnan(X))[0]]
        mean = (shares * means).sum(axis=1)
        spread = np.where(shares > 0, variances + (means - mean[:, None]) ** 2, 0.0)
        return mean, (shares * spread).sum(axis=1)

    def constrain(self, params: Any) -> Any:
        """Extrapolated parameters, brought back within the bounds that `estimate` keeps."""
        return params

    def with_prior(self, prior: Any) -> Self | None:
        """A copy under this prior, or None if it is not of a kind that the family takes."""
        return None

    def _with_some_prior(self) -> Self:
        """The family under the weak prior, wherever it takes one and has none."""
        return self.with_prior("weak") or self

    # Sampling the posterior

    def draw_parameters(
        self, statistics: Any, current: Any, fixed: Collection[str], rng: np.random.Generator
    ) -> Any:
        """Parameters from their posterior, given that those in `fixed` stay as in `current`.

        A component may have no rows, and is then drawn from the prior.
        """
        raise self._lacks("draw_parameters", "sample_posterior")

    def draw_gaps(
        self, params: Any, X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        """A copy of X, with each NaN cell drawn given its row and that row's component."""
        raise self._lacks("draw_gaps", "sample_posterior with missing cells")

    def _check_sampling(self) -> None:
        """Refuse a family whose parameters cannot be drawn."""
        if type(self).draw_parameters is Family.draw_parameters:
            raise ValueError(
                f"{type(self).__name__} has no conjugate prior (no `draw_parameters`), so its "
                "posterior cannot be sampled. Use fit."
            )

    def _mute_thin_directions(self, table: Table) -> None:
        """Before sampling several components: see that columns which never vary favour none."""

    def _gaps_drop_out(self) -> bool:
        """Whether `statistics` leaves missing cells out exactly, so that none need be drawn."""
        return False

    def _completed(
        self, params: Any, X: Array, components: Array, rng: np.random.Generator
    ) -> Array:
        """X with those gaps drawn that do not drop out."""
        return X if self._gaps_drop_out() else self.draw_gaps(params, X, components, rng)

    def _log_priors(self, params: Any) -> Array | None:
        """`log_prior` by component, (K,), if the family can part it so."""
        return None

    def _axis_labels(self, values: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
        """What lies along each axis of these parameters, as `Posterior.labels` has it."""
        shared, width = self.shared_names(), len(schema.names)
        return {
            name: [
                schema.names if size == width and (axis or name in shared) else None
                for axis, size in enumerate(np.shape(value))
            ]
            for name, value in values.items()
            if not isinstance(value, list)
        }

    # Columns

    def column_types(self, names: Sequence[Hashable]) -> dict[Hashable, ColumnType]:
        """The columns that the family models, and how it needs them read."""
        return dict.fromkeys(names, "numeric")

    def declared_categories(self, names: Sequence[Hashable]) -> dict[Hashable, Sequence[Any]]:
        """The labels of those columns for which a setting gives them."""
        return {}

    def layout(
        self, values: Mapping[str, Any], count: int, names: Sequence[Hashable] | None
    ) -> dict[Hashable, int]:
        """The columns that `count` components with these values model: name, and label count."""
        first = next(iter(self.parameter_names()), None)
        if first is None:
            raise self._lacks("parameter_type", "from_params")
        if first not in values:
            raise ValueError(f"from_params needs {first}.")
        return dict.fromkeys(names or range(max(np.size(values[first]) // count, 1)), 0)

    # Parameters by name

    def parameter_names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return _field_names(self.parameter_type) if self.parameter_type else ()

    def location_names(self) -> tuple[str, ...]:
        """The parameters that say where a component lies: by default, the first."""
        return self.parameter_names()[:1]

    def shared_names(self) -> tuple[str, ...]:
        """The parameters that all components share, which have no component axis."""
        return ()

    def export(self, params: Any) -> dict[str, Any]:
        """The parameters by name."""
        return {name: getattr(params, name) for name in _field_names(params.__class__)}

    def assemble(self, values: Mapping[str, Any], like: Any = None) -> Any:
        """The inverse of `export`."""
        return (self.parameter_type or type(like))(**values)

    def rearrange(
        self, values: Mapping[str, Any], change: Callable[[Array], Array]
    ) -> dict[str, Any]:
        """Named values, with `change` applied to every array that has a component axis."""
        shared = self.shared_names()
        return {
            name: value if name in shared else _each(change, value)
            for name, value in values.items()
        }

    # As an estimator

    def fit(
        self, X: Any, y: None = None, sample_weight: Any = None, *, random_state: Seed = 0
    ) -> Self:
        """Fit one component by maximum likelihood, or by MAP if the family has a prior."""
        table = self._read_alone(self._columns(X), sample_weight)
        self._fit_mixing(Mixing(self.prepare(table), 1), table, random_state=random_state)
        return self

    def sample_posterior(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        n_draws: int = N_DRAWS,
        n_chains: int = N_CHAINS,
        n_warmup: int | None = None,
        thin: int = 1,
        keep_latent: bool = False,
        random_state: Seed = None,
    ) -> Posterior:
        """Draws of one component's parameters, as in `Mixture.sample_posterior`."""
        schedule = Schedule.of(self, n_draws, n_chains, n_warmup, thin, random_state)
        table = self._read_alone(Columns(X), sample_weight)
        mixing = Mixing(self._with_some_prior().prepare(table), 1)
        return sample_mixture(mixing, table, schedule, keep_latent, alone=True).checked()

    def _read_alone(self, columns: Columns, sample_weight: Any) -> Table:
        try:
            return self._read_for_fit(self, columns, columns.names, sample_weight)
        except ColumnError as error:
            raise self._with_sound_advice(error) from None

    @classmethod
    def from_params(
        cls,
        *,
        columns: Sequence[Hashable] | None = None,
        **values: Any,
    ) -> Self:
        """A ready distribution from its parameters, and any of its settings. There is no fit."""
        family = cls(**cls._take_settings(values))
        family._adopt_values(Mixing(family, 1), values | {"weights": [1.0]}, columns, None)
        return family

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Any:
        """Draw rows: a frame if the columns have names, and otherwise an array."""
        return self._sample(n_samples, generator(random_state))[0]

    def __sklearn_clone__(self) -> Self:
        """Every fit clones its family, and scikit-learn's way costs as much as half a step."""
        settings = self.get_params(deep=False)
        is_plain = all(
            isinstance(value, (str, float, int, NoneType)) for value in settings.values()
        )
        if is_plain and len(settings) == len(vars(self)):
            return type(self)(**settings)
        return super().__sklearn_clone__()

    def _summary_rows(self, params: Any) -> dict[str, list[str]]:
        """What the columns' moments leave unsaid of each component."""
        return {}

    def _own(self, params: Any) -> tuple[Self, Any]:
        """This family and `params` or, without them, the prepared family and its fit."""
        if params is not None:
            return self, params
        mixing, mixed = self._current()
        return mixing.family, mixed.components

    def _public_values(self, mixing: Mixing, mixed: Any) -> dict[str, Any]:
        return copies(mixing.family.export(mixed.components))

    def _lacks(self, ability: str, purpose: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} needs `{ability}` for {purpose}.")


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    if not dataclasses.is_dataclass(kind):
        raise TypeError(f"A family's parameters must be a dataclass; got {kind.__name__}.")
    return tuple(field.name for field in dataclasses.fields(kind) if field.name[0] != "_")


def _each(change: Callable[[Array], Array], value: Any) -> Any:
    return [change(part) for part in value] if isinstance(value, list) else change(value)
