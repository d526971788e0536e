"""Principal component analysis."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from latently._core.arrays import Array, Seed, divide
from latently._core.axes import Axes, suits_krylov, with_fixed_signs
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory, one_of
from latently._core.devices import namespace
from latently._core.linalg import threads_for
from latently._core.partitioned.table import PartitionedTable
from latently._core.projection import PROJECTED_CELLS, Projection, is_finite
from latently._core.roots import is_wide, root_of
from latently._core.scatter import block_moments
from latently._core.schema import given_schema
from latently._core.table import Table
from latently._core.workers import Workers
from latently.decomposition.batches import Batches
from latently.decomposition.dimension import likeliest_dimension
from latently.decomposition.factors import LEAST_SHARED_NOISE, Factors
from latently.decomposition.parameters import count_parameters
from latently.decomposition.reducer import Reducer
from latently.decomposition.spread import Spread, usable_moments, wide_spread
from latently.decomposition.tables import describe_loadings
from latently.inference import domains

_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
_BROAD = 600  # columns
_DOUBTFUL = 1e-8  # of the first variance; a scatter matrix holds few digits of smaller ones
_SOLVED = {
    *("components_", "mean_", "var_", "explained_variance_", "explained_variance_ratio_"),
    *("singular_values_", "noise_variance_", "n_components_", "n_parameters_", "moments_"),
}


class _Owed(NamedTuple):
    """The solve that `partial_fit` has put off, with the settings that it had."""

    batches: Batches
    n_axes: int
    n_components: Any


class PCA(Reducer):
    """The orthogonal directions of greatest variance: scores = (x - mean) @ components'.

    A fit is exact, and costs O(n d min(n, d)): one pass, unless columns are nearly collinear.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A number; a share of the variance to keep, between 0 and 1; or "mle" to choose by the
        evidence. By default min(n, d).
    whiten : bool
        Scale the scores to unit variance. The likelihood stays as it is.
    ignore : list of column names, optional
    svd_solver, random_state
        Accepted as in scikit-learn, and without effect: the one solver is exact.
    n_jobs : int, optional
        Threads; every core by default.

    Attributes
    ----------
    components_ : ndarray of shape (q, d)
        Orthonormal, each with its largest entry positive.
    mean_, var_ : ndarray of shape (d,)
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (q,)
        Variances have the divisor n - 1.
    noise_variance_ : float
        The mean variance of the d - q directions that are left out.
    n_components_, n_samples_, n_parameters_ : int
    moments_ : Moments or None
        What `partial_fit` adds to. None after a `fit` to very many columns.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> X = np.random.default_rng(0).normal(size=(200, 3)) * [3, 2, 1]
    >>> lt.PCA().fit(X + 1e8).explained_variance_.round(3)
    array([9.306, 4.008, 0.944])
    """

    _runs_on_devices = True
    _owed: _Owed | None = None
    explained_variance_: Array
    explained_variance_ratio_: Array
    noise_variance_: float
    var_: Array
    n_samples_: int

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        whiten: bool = False,
        ignore: Sequence[Hashable] | None = None,
        svd_solver: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.ignore = ignore
        self.svd_solver = svd_solver
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Find the components. `y` is ignored."""
        self._fit_table(self._read_training(X, sample_weight))
        return self

    def fit_transform(self, X: Any, y: None = None, sample_weight: Any = None) -> Any:
        """`fit`, then `transform`."""
        table = self._read_training(X, sample_weight)
        self._fit_table(table)
        return self.transform(X) if isinstance(table, PartitionedTable) else self._scores(table)

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Add these rows to those seen so far. The result is that of one `fit` to them all.

        The components are found when they are next used, so that short batches cost little.
        """
        if not self.__sklearn_is_fitted__():
            table, n_rows, batches = self._read_training(X, sample_weight), 0, Batches()
        else:
            table, n_rows = self._read_new(X, sample_weight), self.n_samples_
            batches = self._owed.batches if self._owed else Batches(self._earlier_moments())
        count = self._count_to_find(n_rows + len(table), len(table.schema.names), False)
        with Workers(self.n_jobs) as workers:
            batches = batches.plus(table, workers) or self._refuse(table)
        self._publish(table.schema, {"n_samples_": n_rows + len(table)})
        self._owed = _Owed(batches, count, self.n_components)
        return self

    def _settle(self) -> None:
        if owed := self._owed:
            with threads_for(len(self._schema.names)):
                moments = owed.batches.moments()
                spread = Spread.of_moments(moments)
                axes = spread.axes(owed.n_axes, self.n_jobs)
            fitted = _attributes(spread, axes, owed.n_components) | {"moments_": moments}
            self.__dict__.update(fitted | vars(self), _owed=None)

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            if name in _SOLVED:
                self._settle()
            return object.__getattribute__(self, name)

    def _fit_table(self, table: Table) -> None:
        size = len(table.schema.names)
        count = self._count_to_find(len(table), size, True)
        side = round((min(len(table), size) ** 2 * size) ** (1 / 3))
        with threads_for(side // 2):  # eigenvectors gain less from threads than a factor does
            if _goes_by_rows(table, count):
                with Workers(self.n_jobs) as workers:
                    moments, spread = None, wide_spread(table, workers) or self._refuse(table)
            else:
                with Workers(self.n_jobs) as workers:
                    moments = usable_moments(table, workers) or self._refuse(table)
                spread = Spread.of_moments(moments)
            axes = spread.axes(count, self.n_jobs)
            if moments is not None and _is_doubtful(axes, spread):
                axes = self._refined(table, spread).axes(count, self.n_jobs)
        fitted = {"n_samples_": len(table), "moments_": moments, "_owed": None}
        self._publish(table.schema, _attributes(spread, axes, self.n_components) | fitted)

    def _refuse(self, table: Table) -> Any:
        self._scan(table)
        raise ValueError("The weighted squares of X overflow. Scale sample_weight down.")

    def _refined(self, table: Table, spread: Spread) -> Spread:
        """From a second pass along the axes found so far, where nothing cancels any more."""
        turn = spread.axes(len(spread.mean)).directions
        project = Projection(spread.mean, np.zeros(len(turn)), turn.T)
        with Workers(self.n_jobs) as workers:
            moments = workers.fold(lambda b: block_moments(project(b.X), b.weights), table.views())
        return replace(spread, root=root_of(moments.scatter[0] / spread.weight) @ turn)

    def _count_to_find(self, n_rows: int, size: int, is_final: bool) -> int:
        """Before the last rows have come, there may be more components than rows."""
        one_of("svd_solver", self.svd_solver, _SOLVERS)
        given, most = self.n_components, min(n_rows, size)
        if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
            if int(given) > (most if is_final else size):
                raise ValueError(
                    f"n_components={given} is more than the data has: "
                    f"n_samples={n_rows}, n_features={size}."
                )
            return int(given)
        if given == "mle" and is_final and n_rows <= size:
            raise ValueError('n_components="mle" needs more rows than columns.')
        if given is None or given == "mle" or (isinstance(given, Real) and 0 < float(given) < 1):
            return most
        raise ValueError(
            "n_components must be a whole number of at least 1, a share between 0 and 1, "
            f'"mle" or None; got {given!r}.'
        )

    @classmethod
    def from_params(
        cls,
        *,
        components: Any,
        mean: Any,
        explained_variance: Any,
        noise_variance: float = 0.0,
        columns: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """A ready model from orthonormal `components` (q, d), and any settings. There is no fit."""
        schema, count = given_schema(columns, np.size(mean)), np.size(explained_variance)
        size = len(schema.names)
        components, mean = by_label(components, schema), by_label(mean, schema)
        axes = domains.Real((count, size)).check("components", components)
        if abs(axes @ axes.T - np.eye(count)).max() > 1e-4:
            raise ValueError("components must be orthonormal rows.")
        variances = domains.NonNegative((count,)).check("explained_variance", explained_variance)
        noise = float(domains.NonNegative(()).check("noise_variance", noise_variance))
        by_column = np.maximum(variances - noise, 0) @ axes**2 + noise
        fitted = {
            "components_": axes,
            "mean_": domains.Real((size,)).check("mean", mean),
            "var_": by_column,
            "explained_variance_": variances,
            "explained_variance_ratio_": divide(variances, by_column.sum()),
            "noise_variance_": noise,
            "n_components_": count,
            "n_parameters_": count_parameters(count, size, True, ()),
            "moments_": None,
        }
        model = cls(settings.pop("n_components", count), **settings)
        model._publish(schema, fitted)
        return model

    def transform(self, X: Any) -> Any:
        """Each row's scores, (n, q). They are float32 if X is."""
        return self._scores(self._read_new(X))

    def _scores(self, table: Table) -> Any:
        count = len(self.components_)
        fits_in_memory(len(table) * count, "The scores", "Ask for them in parts.")
        matrix = self.components_.T
        if self.whiten:
            matrix = divide(matrix, self._deviations())
        single = table.values.dtype == namespace(table.values).float32
        project = Projection(self.mean_, np.sqrt(self.var_), matrix, single=single)
        scores = self._gather_rows(
            lambda block: project(block.X), table.views(count, PROJECTED_CELLS)
        )
        if not is_finite(scores):
            self._scan(table)
        return scores

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have these scores (n, q), as an array (n, d) of the modelled columns."""
        self._require_fit()
        scale = self._deviations()[:, None] if self.whiten else 1.0
        return self._restore(X, self.components_ * scale)

    def _deviations(self) -> Array:
        """Of each score, with 0 for one that holds only the rounding of the columns."""
        rounding = abs(self.components_) @ (abs(self.mean_) + 16 * np.sqrt(self.var_))
        deviations = np.sqrt(self.explained_variance_)
        return np.where(deviations > np.finfo(np.float64).eps * rounding, deviations, 0.0)

    def _factors(self) -> Factors:
        self._require_fit()
        variances, size = self.explained_variance_, len(self.mean_)
        noise = self.noise_variance_ if len(variances) < size else variances[-1]
        if not noise > LEAST_SHARED_NOISE * variances[0] > 0:
            noise = max(
                noise, LEAST_SHARED_NOISE * min(variances[self._deviations() > 0], default=1.0)
            )
        lengths = np.sqrt(np.maximum(variances - noise, 0))
        return Factors(self.components_ * lengths[:, None], self.mean_, np.full(size, noise))

    def score_samples(self, X: Any) -> Any:
        """Each row's log-density under a Gaussian with the covariance of `get_covariance`, (n,)."""
        return self._score_rows(self._read_new(X))

    def summary(self) -> str:
        """A readable table of the components."""
        self._require_fit()
        shares = self.explained_variance_ratio_
        first = {
            "variance": [f"{variance:.4g}" for variance in self.explained_variance_],
            "share": [f"{share:.1%}" for share in shares],
            "cumulative": [f"{share:.1%}" for share in np.cumsum(shares)],
        }
        return describe_loadings(self._schema, "component", self.components_.T, "z.3f", first)


def _count_to_keep(spread: Spread, axes: Axes, n_components: Any) -> int:
    if n_components == "mle":
        n_varying = max(np.count_nonzero(spread.variances), 1)  # a constant is no sign of no noise
        return likeliest_dimension(axes.variances[:n_varying], spread.weight)
    if n_components is None or isinstance(n_components, Integral):
        return len(axes.variances)
    kept = np.cumsum(axes.variances)
    return int(np.searchsorted(kept, n_components * kept[-1])) + 1


def _attributes(spread: Spread, axes: Axes, n_components: Any) -> dict[str, Any]:
    count, size = _count_to_keep(spread, axes, n_components), len(spread.mean)
    variances, rest = axes.variances[:count], axes.rest + axes.variances[count:].sum()
    # Weights that sum to about 1 are shares and not counts, so they have no row to give up.
    unbiased = spread.weight / (spread.weight - 1) if spread.weight > 1.5 else 1.0
    return {
        "components_": with_fixed_signs(axes.directions[:count]),
        "mean_": spread.mean,
        "var_": spread.variances * unbiased,
        "explained_variance_": variances * unbiased,
        "explained_variance_ratio_": divide(variances, spread.variances.sum()),
        "singular_values_": np.sqrt(variances * spread.weight),
        "noise_variance_": float(rest * unbiased / max(size - count, 1)),
        "n_components_": count,
        "n_parameters_": count_parameters(count, size, True, ()),
    }


def _goes_by_rows(table: Table, count: int) -> bool:
    """Whether a few passes over a centred copy of the rows cost less than their scatter matrix."""
    n_rows, size = len(table), len(table.schema.names)
    margin = 1 if n_rows < 3 * size else 2  # a failed search is followed by a Gram matrix
    is_broad = _BROAD <= size > n_rows / 20 and suits_krylov((n_rows, size), margin * count)
    return not isinstance(table, PartitionedTable) and (is_broad or is_wide(n_rows, size))


def _is_doubtful(axes: Axes, spread: Spread) -> bool:
    """Whether a variance to be reported is so small that its digits may have cancelled."""
    count, n_varying = len(axes.variances), np.count_nonzero(spread.variances)
    least = axes.rest / (n_varying - count) if count < n_varying else axes.variances[n_varying - 1]
    return bool(least < _DOUBTFUL * axes.variances[0])
