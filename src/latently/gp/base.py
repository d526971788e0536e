"""What the regressor and the classifier share: their inputs, their search, and their report."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from latently._core.arrays import Array, generator
from latently._core.checks import not_negative, whole_number
from latently._core.column_values import DATE_PROBLEM
from latently._core.columns import Columns
from latently._core.errors import ColumnError, warn_unconverged
from latently._core.partitioned.partitions import is_partitioned
from latently._core.progress import progress
from latently._core.schema import Schema
from latently._core.supervised import SupervisedEstimator
from latently._core.table import Table
from latently._core.text import text_table
from latently._core.workers import thread_count
from latently.gp.ascent import Summit
from latently.gp.inputs import DatedColumns, DatedPartitions, Features
from latently.gp.kernels import Elementary, Kernel, Matern, Radial
from latently.gp.kernels.columnwise import deviations
from latently.gp.search import Search
from latently.gp.solver import GRADIENT, VALUE, Objective
from latently.gp.space import Prospect, Space

_STARTS_OF_A_COMPOSITE = 3
_USUAL_SEED = np.random.SeedSequence(0)


class GaussianProcess(SupervisedEstimator):
    """Whatever is factorised lies in `_caches`, and can be rebuilt from the fitted attributes."""

    kernel: Kernel | None
    optimize: bool
    n_init: Any
    max_iter: int
    tol: float
    ignore: Any
    handle_unknown: str
    random_state: Any
    n_jobs: int | None
    verbose: bool

    kernel_: Kernel
    theta_: Array
    log_evidence_: float
    date_columns_: list[Hashable]
    length_scales_: dict[str, float]
    relevance_: dict[str, float]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_caches"}

    def _cached(self, key: Hashable, build: Callable[[], Any]) -> Any:
        caches = self.__dict__.setdefault("_caches", {})
        if key not in caches:
            caches[key] = build()
        return caches[key]

    def _columns(self, X: Any) -> DatedColumns:
        if isinstance(X, DatedColumns):
            return X
        if self._fits_partitions and is_partitioned(X):
            return DatedPartitions(X, self.ignore)
        return DatedColumns(X, may_be_on_device=self._runs_on_devices)

    def _read(self, schema: Schema, columns: Columns, *args: Any, **options: Any) -> Table:
        """A partition comes as plain columns, which would refuse its dates."""
        columns = columns if isinstance(columns, DatedColumns) else self._columns(columns.data)
        return super()._read(schema, columns, *args, **options)

    def _learn_schema(self, columns: Columns, names: Sequence[Hashable]) -> Schema:
        try:
            return super()._learn_schema(columns, names)
        except ColumnError as error:
            if error.problem != DATE_PROBLEM:
                raise
            problem = "holds dates as text. Parse them first, and they are read as days"
            raise ColumnError(error.column, problem, ("ignore",)) from None

    def _read_new(self, X: Any, *args: Any, **options: Any) -> Table:
        columns = self._columns(X)
        table = super()._read_new(columns, *args, **options)
        self._match_dates(columns)
        return table

    def _match_dates(self, columns: DatedColumns) -> None:
        needs_dates = self.date_columns_ and columns.frame is not None
        if not (columns.dates or needs_dates):
            return
        sources = self._schema.locate(columns, "the model")
        for name, source in zip(self._schema.names, sources, strict=True):
            if source in columns.dates and name not in self.date_columns_:
                raise ColumnError(name, "holds dates, but the fit saw numbers there")
            if needs_dates and name in self.date_columns_ and not columns.holds_dates(source):
                raise ColumnError(name, "must hold dates, as it did in the fit")

    def _fills_labels(self, schema: Schema) -> bool:
        return True

    @property
    def _features(self) -> Features:
        return self._cached("features", lambda: Features(self._schema))

    @property
    def _kernel(self) -> Kernel:
        """The fitted kernel, ready for the features."""
        return self._cached("kernel", lambda: self.kernel_.reading(self._features))

    def _given_kernel(self, features: Features) -> Kernel:
        if not isinstance(self.kernel, Kernel | None):
            raise TypeError(f"kernel must be one of lt.kernels, or None; got {self.kernel!r}.")
        return (Matern() if self.kernel is None else self.kernel).reading(features)

    def _fitting_rng(self) -> np.random.Generator:
        """Without a seed, a fit still repeats: chance only picks the rows that it starts from."""
        seed = self.random_state
        return np.random.default_rng(_USUAL_SEED) if seed is None else generator(seed)

    @contextmanager
    def _searching(self, prospect: Prospect) -> Iterator[Search]:
        is_composite = len(prospect.space.kernel.parts) > 1
        n_init = _STARTS_OF_A_COMPOSITE if is_composite else 1
        n_init = n_init if self.n_init == "auto" else whole_number("n_init", self.n_init)
        limits = whole_number("max_iter", self.max_iter), not_negative("tol", self.tol)
        thread_count(self.n_jobs)  # which a small fit would never check
        with progress("Gaussian process", self.verbose, "log evidence") as report:
            yield Search(prospect, n_init, *limits, report)

    def _describe(
        self, space: Space, summit: Summit, features: Features, X: Array, dates: Sequence[Any]
    ) -> dict[str, Any]:
        """The fitted attributes that come from the kernel."""
        if not summit.converged:
            warn_unconverged("The search for hyperparameters", self.max_iter)
        lengths = np.full(X.shape[1], math.inf)
        for part in space.kernel.parts:
            if isinstance(part, Radial):
                own = features.find(part.columns)
                lengths[own] = np.minimum(lengths[own], part.length_scale)
        columns = zip(features.names, lengths.tolist(), deviations(X).tolist(), strict=True)
        scaled = [(name, length, spread) for name, length, spread in columns if length < math.inf]
        return {
            "kernel_": space.kernel,
            "theta_": Space(space.kernel, space.noise, space.frees_noise).theta,
            "length_scales_": {name: length for name, length, _ in scaled},
            "relevance_": {name: spread / length for name, length, spread in scaled},
            "date_columns_": [name for name in dates if name in features.schema.names],
            "n_iter_": max(summit.n_iter, 1),
            "converged_": summit.converged,
        }

    def _evidence_at(
        self, space: Space, objective: Objective, theta: Any, eval_gradient: bool, offset: float
    ) -> Any:
        theta = self.theta_ if theta is None else np.asarray(theta, dtype=np.float64)
        if theta.shape != self.theta_.shape or not (abs(theta) < 700).all():
            raise ValueError(
                f"theta must be {len(self.theta_)} logarithms, laid out as theta_; got {theta!r}."
            )
        value, gradient, *_ = space.evaluate(objective, theta, GRADIENT if eval_gradient else VALUE)
        return (value + offset, gradient) if eval_gradient else value + offset

    def _report(self, title: str, further: Sequence[tuple[str, str]] = ()) -> str:
        rows = [["", "", "value", "relevance"]]
        for part in self._kernel.parts:
            rows += self._rows_of(part)
        rows += [[name, "", value, ""] for name, value in further]
        if not any(row[3] for row in rows[1:]):
            rows = [row[:3] for row in rows]
        return f"{title}, log evidence {self.log_evidence_:.6g}\n{text_table(rows, left=2)}"

    def _rows_of(self, part: Elementary) -> Iterator[list[str]]:
        kind = type(part).__name__ + (f" {2 * part.nu:g}/2" if isinstance(part, Matern) else "")
        own, features = self._features.find(part.columns), self._features
        is_dated = [features.schema.names[j] in self.date_columns_ for j in features.sources[own]]
        for name in part.hyperparameters:
            values = np.atleast_1d(getattr(part, name))
            is_each = name in part.by_column and len(values) == len(own)
            is_length = isinstance(part, Radial) and name == "length_scale"
            for j, value in enumerate(values):
                column = features.names[own[j]] if is_each else ""
                in_days = is_each and is_dated[j] and (is_length or name == "period")
                label = name.replace("_", " ") + (f", {column}" if is_each else "")
                relevance = ""
                if is_each and is_length:
                    spread = self.relevance_[column] * self.length_scales_[column]
                    relevance = f"{spread / value:.3g}"
                yield [kind, label, f"{value:.4g}" + " days" * in_days, relevance]
                kind = ""
