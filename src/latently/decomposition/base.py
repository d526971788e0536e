"""What probabilistic PCA and factor analysis share, which is all but the shape of the noise."""

import copy
import math
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, Seed
from latently._core.checks import fits_in_memory, one_of, whole_number
from latently._core.errors import CollapseWarning, ConvergenceWarning
from latently._core.projection import is_finite
from latently._core.row_scores import weighted_total
from latently._core.schema import Schema
from latently._core.table import Block, Table
from latently._core.workers import Workers
from latently.decomposition.factors import Factors
from latently.decomposition.gaps import pose
from latently.decomposition.learning import FactorProblem, Form, Rows
from latently.decomposition.parameters import Parameters, count_parameters
from latently.decomposition.reducer import Reducer, given_schema
from latently.inference.em import MAX_ITER, EMResult, em
from latently.inference.selection import folds
from latently.inference.settings import diagnostics_of, em_settings, held_values, named_values

_PATIENCE = 3  # further factors that must all fail to improve BIC


class FactorModel(Reducer):
    """Each parameter is an attribute, such as `mean_`, and an edit to one takes effect."""

    _shares_noise: ClassVar[bool]
    noise_variance_: Any

    def __init__(
        self,
        n_components: int | Literal["bic"] | None = None,
        *,
        solver: Literal["auto", "em"] = "auto",
        ignore: Sequence[Hashable] | None = None,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        max_iter: int = MAX_ITER,
        tol: float | None = None,
        n_init: int | Literal["auto"] = "auto",
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.ignore = ignore
        self.init = init
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Maximise the likelihood of the observed cells. `y` is ignored."""
        init = named_values(self.init)
        held = held_values(self.fixed, init)
        if self.warm_start and self.__sklearn_is_fitted__():
            if self.n_components not in (None, "bic", len(self.components_)):
                raise ValueError("warm_start needs the same n_components as the last fit.")
            table, init = self._read_new(X, sample_weight), self.parameters_ | held
        else:
            table = self._read_training(X, sample_weight)
        self._fit_table(table, init, held)
        return self

    def _fit_table(self, table: Table, init: dict[str, Any], held: Collection[str]) -> None:
        with Workers(self.n_jobs) as workers:
            rows = Rows.measure(table, workers)
        counts = self._counts_to_try(table, init)
        count = counts[0] if len(counts) == 1 else self._best_by_bic(rows, counts, init, held)
        problem, result = self._solve(rows, count, init, held)
        collapsed = _has_collapsed(problem, result.params)
        if collapsed:
            warnings.warn(
                "The factors fit some columns exactly, so the likelihood means little. Use fewer "
                "components, or leave out columns that follow from others.",
                CollapseWarning,
                stacklevel=3,
            )
        fitted = self._describe(table.schema, result.params, problem)
        fitted |= diagnostics_of(result) | {"collapsed_": collapsed}
        self._install(table.schema, fitted, held)

    def _counts_to_try(self, table: Table, init: Mapping[str, Any]) -> Sequence[int]:
        size = len(table.schema.names)
        if self.n_components in (None, "bic") and "components" in init:
            return [max(np.size(init["components"]) // size, 1)]
        most = max(min(size, len(table) - 2), 1)  # more would fit every row exactly
        if self.n_components is None:
            return [most]
        if isinstance(self.n_components, str):
            one_of("n_components", self.n_components, ("bic",))
            return range(1, max(min(most, len(table) // 3), 1) + 1)
        if whole_number("n_components", self.n_components) > size:
            raise ValueError(
                f"n_components={self.n_components} is more than the columns: n_features={size}."
            )
        return [int(self.n_components)]

    def _solve(
        self, rows: Rows, count: int, init: Mapping[str, Any], held: Collection[str]
    ) -> tuple[FactorProblem, EMResult[Factors]]:
        by_em = one_of("solver", self.solver, ("auto", "em")) == "em"
        parameters = Parameters(count, len(rows.variances), self._shares_noise)
        start, fixed = parameters.as_fields(init, "init"), parameters.field_names(held)
        form = Form(count, self._shares_noise, start, fixed, by_em or not self.accelerate, by_em)
        problem = pose(rows, form)
        whole = Factors(**start) if len(start) == 3 else None
        return problem, em(problem, init=whole, **em_settings(self))

    def _best_by_bic(
        self, rows: Rows, counts: Sequence[int], init: Mapping[str, Any], held: Collection[str]
    ) -> int:
        """Each count gets one start, unless `n_init` asks for more."""
        scores, size = [], len(rows.variances)
        scout = copy.copy(self).set_params(n_init=1 if self.n_init == "auto" else self.n_init)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            for count in counts:
                log_likelihood = scout._solve(rows, count, init, held)[1].history[-1]
                n_parameters = count_parameters(count, size, self._shares_noise, held)
                penalty = math.log(max(rows.spread.weight, 1.0)) * n_parameters
                scores.append(round(penalty - 2 * log_likelihood, 4))
                if len(scores) > np.argmin(scores) + _PATIENCE:
                    break
        return counts[int(np.argmin(scores))]

    def _describe(self, schema: Schema, factors: Factors, problem: FactorProblem) -> dict[str, Any]:
        """The fitted attributes, with the factors turned to where they are reported."""
        raise NotImplementedError

    def _install(self, schema: Schema, fitted: dict[str, Any], held: Collection[str]) -> None:
        count, size = fitted["components_"].shape
        n_parameters = count_parameters(count, size, self._shares_noise, held)
        counts = {"n_components_": count, "n_parameters_": n_parameters}
        self._publish(schema, fitted | counts | {"_cache": {}})

    def _cross_validate(self, X: Any, n_folds: int, seed: Any, sample_weight: Any = None) -> float:
        """The mean log-likelihood of held-out rows."""
        table, init = self._read_new(X, sample_weight), named_values(self.init)
        fold_of, total, model = folds(len(table), n_folds, seed), 0.0, copy.copy(self)
        for fold in range(n_folds):
            model._fit_table(table.take(fold_of != fold), init, held_values(self.fixed, init))
            held = table.take(fold_of == fold)
            total += weighted_total(model._score_rows(held), held.weights)
        return total / table.total_weight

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
        schema = given_schema(mean, columns)
        size = len(schema.names)
        count = max(np.size(components) // size, 1)
        model = cls(values.pop("n_components", count), **cls._take_settings(values))
        values |= {"components": components, "mean": mean, "noise_variance": noise_variance}
        checked = Parameters(count, size, cls._shares_noise).checked(values, "from_params")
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
        values, cache = self.parameters_, self.__dict__.setdefault("_cache", {})
        key = [np.asarray(value).tobytes() for value in values.values()]
        last = cache.get("factors")
        if last is None or last[0] != key:
            shape = len(self.components_), len(self._schema.names)
            fields = Parameters(*shape, self._shares_noise).as_fields(values, "The model")
            last = cache["factors"] = key, Factors(**fields)
        return last[1]

    def _turn(self) -> Array:
        """A matrix (q, q) that takes rows of uncorrelated factors to the reported ones."""
        return np.eye(len(self.components_))

    def transform(self, X: Any) -> Array:
        """The factors' posterior means given each row's observed cells, (n, q)."""
        table, factors, turn = self._read_new(X), self._factors(), self._turn()
        project = factors.projection(turn)
        means = self._gather_rows(lambda block: project(block.X), table.views(len(turn)))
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

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        table = self._read_new(X, sample_weight)
        return self._score_rows(table), table.weights

    def _score_rows(self, table: Table) -> Array:
        factors = self._factors()
        scores = self._gather_rows(lambda b: factors.score_complete(b.X), table.views(cells=2**16))
        return self._mend(scores, table, lambda X: factors.infer(X).log_likelihoods)

    def _mend(self, results: Array, table: Table, of_gaps: Any) -> Array:
        """Results for complete rows, with those of the other rows worked out afresh."""
        if not is_finite(results):
            self._scan(table)
            rows = np.flatnonzero(np.isnan(results.reshape(len(results), -1)[:, 0]))
            blocks = replace(table, weights=None).take(rows).blocks(3 * len(self.components_) ** 2)
            if len(rows):
                results[rows] = self._gather_rows(lambda block: of_gaps(block.X), blocks)
        return results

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
        cells = whole_number("n_samples", n_samples) * 2 * (count + size)
        fits_in_memory(cells, f"A sample of {n_samples:,} rows", "Draw it in parts.")
        latent, rows = (rng.standard_normal((n_samples, width)) for width in (count, size))
        rows *= np.sqrt(factors.noise)
        rows += latent @ factors.components
        rows += factors.mean
        return containers.new_rows(self._schema, rows), latent @ self._turn()


def _has_collapsed(problem: FactorProblem, factors: Factors) -> bool:
    """Whether the columns without noise are more than the factors can keep apart."""
    exact = problem.on_floor(factors.noise)
    if "noise" in problem.form.fixed or not exact.any():
        return False
    loadings = factors.components[:, exact] / np.sqrt(factors.variances[exact])
    return bool(np.linalg.matrix_rank(loadings, tol=1e-4) < exact.sum())
