"""K-means."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin

from latently._core.arrays import Array, Seed, divide, generator
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory, not_negative, one_of, whole_number
from latently._core.devices import is_on_device, to_host
from latently._core.errors import ConvergenceWarning, warn, warn_unconverged
from latently._core.estimator import TableEstimator
from latently._core.partitioned.methods import TransformerMixin
from latently._core.progress import Report, progress
from latently._core.schema import given_schema
from latently._core.table import Table
from latently._core.text import resolved, text_table
from latently._core.workers import Workers
from latently.inference.domains import Real
from latently.inference.lloyd import Assignment, iterate
from latently.inference.lloyd_elsewhere import Elsewhere, nearest_in
from latently.inference.starts import squared_distances
from latently.mixture.kmeans_distances import distances
from latently.mixture.kmeans_start import Start, Starts

_MOST_SKETCHES = 3
_FEW_ROWS = 8  # which are compared with every centre sooner than the centres are laid out


class _Run(NamedTuple):
    inertia: float
    state: Assignment | Elsewhere
    n_iter: int
    converged: bool


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, TableEstimator):
    """Centres that minimise Σ weight * |x - nearest centre|², by Lloyd's algorithm.

    A step costs at most O(n K d), and less as the centres settle. Distances mix the columns, so
    give them one unit. Missing cells are refused.

    Parameters
    ----------
    n_clusters : int
    init : {"k-means++", "random"} or array of shape (K, d)
        An array also sets the order of the clusters, which is otherwise by falling weight.
    n_init : int or "auto"
        The number of starts, which large data compares on a subsample, and wide data along its
        leading axes. "auto" is 3, but 2 if those agree, and 1 for more than 20 clusters. The best
        is then improved by moving centres from crowded places. If all the rows then have much more
        inertia than the subsample had, another one favours the costly rows.
    max_iter : int
    tol : float
        Stop when the centres' squared moves sum to at most `tol` times the mean variance of the
        columns within clusters, or when no row changes cluster.
    ignore : list of column names, optional
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads; every core by default. The result does not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (K, d)
    cluster_sizes_ : ndarray of shape (K,)
        The weight of each cluster's rows.
    labels_ : ndarray of shape (n,)
        Absent after a fit to `Chunks` or a Dask collection.
    inertia_ : float
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import latently as lt
    >>> lt.KMeans(2, random_state=0).fit([[0, 0], [0, 2], [0, 4], [9, 1]]).cluster_centers_
    array([[0., 2.],
           [9., 1.]])
    """

    _runs_on_devices = _fits_partitions = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        ignore: Sequence[Hashable] | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.ignore = ignore
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Find the centres. `y` is ignored."""
        count = whole_number("n_clusters", self.n_clusters)
        whole_number("max_iter", self.max_iter)
        not_negative("tol", self.tol)
        table = self._read_numbers(X, sample_weight, scan=True)
        schema = table.schema
        if count > len(table):
            raise ValueError(f"n_clusters={count} is more than the rows: n_samples={len(table)}.")
        with Workers(self.n_jobs) as workers, progress("k-means", self.verbose, "moved") as report:
            runs = self._runs(table, workers, report)
            inertia, state, n_iter, converged = min(runs, key=lambda run: run.inertia)
        labels = state.labels if isinstance(state, Assignment) else None
        sizes = (
            state.tallies[:, -2] if labels is None else np.bincount(labels, table.weights, count)
        )
        order = (
            np.argsort(-sizes, kind="stable") if isinstance(self.init, str) else np.arange(count)
        )
        if not sizes.all():
            message = f"Only {np.count_nonzero(sizes)} of {count} clusters have rows; rows repeat."
            warn(message, ConvergenceWarning)
        if not converged and self.tol:
            warn_unconverged("K-means", self.max_iter)
        fitted: dict[str, Any] = {"cluster_centers_": state.centres[order]}
        fitted["cluster_sizes_"] = sizes[order] * 1.0
        if labels is not None:
            is_moved = isinstance(self.init, str)
            fitted["labels_"] = np.argsort(order).astype(np.int32)[labels] if is_moved else labels
        elif is_on_device(table.values):
            fitted["labels_"] = to_host(self._nearest(table, state.centres[order]))
        self._publish(
            schema, fitted | {"inertia_": inertia, "n_iter_": n_iter, "converged_": converged}
        )
        return self

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Move each centre to the mean of all the rows that it has had. The first call is `fit`.

        `labels_` and `inertia_` are then of this batch.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        table, centres = self._with_centres(X, sample_weight)
        with Workers(self.n_jobs) as workers:
            state = _steps(table, centres, workers)
            state.assign()
            sizes = getattr(self, "cluster_sizes_", 0.0) + state.tallies[:, -2]
            centres = centres + divide(state.tallies[:, :-2], sizes[:, None])
            state = _steps(table, centres, workers)
            state.assign()
            fitted = {
                "cluster_centers_": centres,
                "cluster_sizes_": sizes,
                "inertia_": state.inertia(),
            }
        labels = {"labels_": state.labels} if isinstance(state, Assignment) else {}
        self._publish(self._schema, fitted | labels | {"n_iter_": getattr(self, "n_iter_", 0) + 1})
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: Any = None) -> Any:
        """`fit`, then each row's cluster."""
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if is_on_device(X) or not hasattr(self, "labels_") else self.labels_

    def _runs(self, table: Table, workers: Workers, report: Report) -> Iterator[_Run]:
        """On all the rows. There is one, unless they prove unlike the sketch behind its start."""

        def run(centres: Array) -> _Run:
            state = _steps(table, centres, workers)
            course = iterate(state, self.max_iter, self.tol, report)
            return _Run(state.inertia(), state, *course)

        if not isinstance(self.init, str):
            given = Real((self.n_clusters, len(table.schema.names)))
            yield run(given.check("init", by_label(self.init, table.schema)))
            return
        style = one_of("init", self.init, ("k-means++", "random"))
        n_starts = None if self.n_init == "auto" else whole_number("n_init", self.n_init)
        rng = generator(self.random_state)
        starts = Starts(table, self.n_clusters, style == "k-means++", n_starts, rng, workers)
        start: Start | None = starts.first()
        for left in reversed(range(_MOST_SKETCHES)):
            if start is not None:
                yield (last := run(start.centres))
                found = last.state.centres, last.state.tallies[:, -2], last.inertia
                start = starts.after(start, *found) if left else None

    @classmethod
    def from_params(
        cls, *, cluster_centers: Any, columns: Sequence[Hashable] | None = None, **settings: Any
    ) -> Self:
        """A ready model from its centres, (K, d), and any of its settings. There is no fit."""
        count = len(cluster_centers)
        schema = given_schema(columns, np.size(cluster_centers) // max(count, 1))
        centres = Real((count, len(schema.names))).check(
            "cluster_centers", by_label(cluster_centers, schema)
        )
        model = cls(**settings).set_params(n_clusters=whole_number("n_clusters", count))
        model._publish(schema, {"cluster_centers_": centres})
        return model

    def _with_centres(
        self, X: Any, sample_weight: Any = None, scan: bool = True
    ) -> tuple[Table, Array]:
        """Without `scan`, rows in memory are left for the assignment to check as it goes."""
        table = self._read_new(X, sample_weight, scan=False)
        if scan or not table.is_in_memory:
            self._scan(table)
        shape = (len(self.cluster_centers_), len(self._schema.names))
        return table, Real(shape).check("cluster_centers_", self.cluster_centers_)

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre, (n,)."""
        return self._nearest(*self._with_centres(X, scan=False))

    def _nearest(self, table: Table, centres: Array) -> Array:
        if not table.is_in_memory:
            return self._gather_rows(lambda b: nearest_in(b, centres), table.views(len(centres)))
        if len(table) <= _FEW_ROWS:
            self._scan(table)
            return cdist(table.values, centres, "sqeuclidean").argmin(axis=1).astype(np.int32)
        with Workers(self.n_jobs) as workers:
            state = Assignment(table.values, None, centres, workers)
            if not state.label():
                self._scan(table)
        return state.labels

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, (n, K)."""
        table, centres = self._with_centres(X)
        fits_in_memory(len(table) * len(centres), "The distances", "Ask for them in parts.")
        if not table.is_in_memory:
            blocks = table.blocks(len(centres))
            return self._gather_rows(lambda b: squared_distances(b.X, centres) ** 0.5, blocks)
        with Workers(self.n_jobs) as workers:
            return distances(table.values, centres, workers)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres."""
        table, centres = self._with_centres(X, sample_weight, scan=False)
        with Workers(self.n_jobs) as workers:
            state = _steps(table, centres, workers)
            if isinstance(state, Elsewhere):
                state.assign()
                return -state.inertia()
            inertia, is_sound = state.score()
        if not is_sound:
            self._scan(table)
        return -inertia

    def summary(self) -> str:
        """A readable table of the centres."""
        self._require_fit()
        centres = self.cluster_centers_
        rows = [["", *(f"cluster {k}" for k in range(len(centres)))]]
        if hasattr(self, "cluster_sizes_"):
            rows.append(["rows", *(f"{size:.10g}" for size in self.cluster_sizes_)])
        for name, values in zip(self._schema.names, centres.T, strict=True):
            gaps = np.diff(np.unique(values))
            step = float(np.median(gaps)) if len(gaps) else 0.0
            rows.append([self._schema.title(name), *(resolved(value, step) for value in values)])
        return text_table(rows)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


def _steps(table: Table, centres: Array, workers: Workers) -> Assignment | Elsewhere:
    if table.is_in_memory:
        return Assignment(table.values, table.weights, centres, workers)
    return Elsewhere(table, centres, workers)
