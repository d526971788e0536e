"""What the linear regressions share: fitting from statistics that merge, and predicting."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from latently._core.arrays import Array
from latently._core.devices import beside, namespace
from latently._core.roots import column_squares, refuse_tiny
from latently._core.sparse import is_sparse
from latently._core.supervised import Regressor
from latently._core.table import Table
from latently._core.weightless import without_weightless_labels
from latently._core.workers import Workers
from latently.linear.base import LinearModel
from latently.linear.features import MANY_LABELS, Features
from latently.linear.root import Root, Scatter, scatter_of, summarise
from latently.linear.sparse import sparse_ridge
from latently.linear.spread import Spread

Fitted = dict[str, Any]

_WORTH_THREADS = 2**20  # cells
_MOST_DIRECT_INDICATORS = 1000
_ITERATION_WORK = 10_000  # a stored cell and output, in the units of a factorisation's d³
_QUICK_FACTORISATION = 2000**3


class LinearRegressor(Regressor, LinearModel):
    """A subclass solves for its coefficients from a `Root`, which `statistics_` keeps."""

    n_jobs: int | None
    statistics_: dict[str, Any] | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y`: one output, several, or the name of a column of `X`."""
        self._check_settings()
        table, fitted = self._read_training(X, y, sample_weight, scan=False)
        table = without_weightless_labels(table)
        design = Features(table.schema, self._drops_first())
        if self._iterates(table, design):
            self._scan(table)
            solved = self._solve_sparse(table, design)
        else:
            solved = self._solve_dense(table, design, self._scatter(table, design))
        self._publish(table.schema, _shaped(solved, fitted))
        return self

    @available_if(lambda model: model._can_add_rows)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, which may bring new labels. The result equals one fit to all rows so far."""
        self._check_settings()
        table, fitted = self._read_batch(X, y, sample_weight, new_labels=True, scan=False)
        is_first = not self.__sklearn_is_fitted__()
        table = without_weightless_labels(table, None if is_first else self._schema)
        if not is_first and self.statistics_ is None:
            raise ValueError(
                "fit kept no statistics of so many sparse features, so there is nothing to add to. "
                "Use partial_fit from the first batch on."
            )
        design = Features(table.schema, self._drops_first())
        root = self._summarise(table, design, self._scatter(table, design))
        with self._threads_for(root.rows):
            if not is_first:
                root = self._earlier_root(design) + root
            solved = self._solve(root, design.width)
        self._publish(table.schema, _shaped(solved, fitted))
        return self

    def predict(self, X: Any) -> Any:
        """The expected target, (n,) or (n, outputs)."""
        scores = self._scores(X)
        return scores if self.target_shape_ else scores[:, 0]

    def _predict_with_spread(self, X: Any, spread: Spread, noise: Any, include_noise: bool) -> Any:
        """A prediction and its standard deviation. The intercept is uncertain too."""
        assert self.statistics_ is not None
        share = float(include_noise) + self.has_intercept_ / self.statistics_["weight"]
        floor, coef = np.ravel(noise) * share, np.atleast_2d(self.coef_).T

        def side_by_side(means: Any, variances: Any) -> Any:
            xp = namespace(means)
            return xp.concat([means, xp.sqrt(variances + beside(means, floor))], axis=1)

        both, count = self._over_uncertain_scores(X, side_by_side, spread.along, coef), len(floor)
        parts = (
            (both[:, :count], both[:, count:]) if self.target_shape_ else (both[:, 0], both[:, 1])
        )
        return tuple(namespace(both).asarray(part, copy=True) for part in parts)

    def _scatter(self, table: Table, design: Features) -> Scatter | None:
        with Workers(self.n_jobs) as workers:
            return scatter_of(table, design, workers)

    def _summarise(self, table: Table, design: Features, scatter: Scatter | None) -> Root:
        with Workers(self.n_jobs) as workers:
            root = summarise(table, design, workers, scatter, self._least_penalty())
            is_usable = root.is_usable  # its product must not wake BLAS's threads either
        if not is_usable:
            self._scan(table)
            if not np.isfinite(root.rows).all() or np.abs(root.mean).max() > 1e140:
                raise ValueError("y, or its weights, hold numbers past the limit of 1e140.")
        means = root.mean[: design.width]
        if not self._least_penalty() and np.abs(means).min(initial=1.0) < 1e-140:
            refuse_tiny(
                design.names, means, column_squares(root.rows)[: design.width] / root.weight
            )
        return root

    def _threads_for(self, matrix: Array) -> AbstractContextManager[Any]:
        """Large factorisations are left to BLAS's own threads, unless `n_jobs` sets a number."""
        is_large = matrix.size > _WORTH_THREADS
        return nullcontext() if is_large and self.n_jobs is None else Workers(self.n_jobs)

    def _earlier_root(self, design: Features) -> Root:
        assert self.statistics_ is not None
        root, earlier = Root.restored(self.statistics_), self._design
        return root.mapped(*design.derive(earlier)) if design.schema.categories else root

    def _line(self, root: Root, coef: Array) -> Fitted:
        """The fitted attributes for these coefficients (d, m)."""
        return self._through(root.mean, coef) | {"statistics_": vars(root)}

    def _through(self, mean: Array, coef: Array) -> Fitted:
        features, targets = mean[: len(coef)], mean[len(coef) :]
        intercept = targets - features @ coef if self.fit_intercept else np.zeros(len(targets))
        by_output = {"coef_": np.ascontiguousarray(coef.T), "intercept_": intercept}
        return {"centre_": features.copy(), "by_output": by_output}

    def _iterates(self, table: Table, design: Features) -> bool:
        most = self._most_direct_features()
        if is_sparse(table):
            return design.width > most
        has_many_labels = table.is_in_memory and design.is_sparse
        if not has_many_labels or design.width <= max(most, _MOST_DIRECT_INDICATORS):
            return False
        if design.has_more_labels_than(MANY_LABELS):
            return True
        # Fuller rows make the steps dear, and without a penalty they may be very many.
        assert table.targets is not None
        steps = _ITERATION_WORK * table.targets.size * len(table.schema.names)
        direct = design.width * min(len(table), design.width) ** 2
        return self._least_penalty() > 0 and direct > max(steps, _QUICK_FACTORISATION)

    def _iterate(self, table: Table, design: Features, penalties: Array) -> Fitted:
        """The fitted attributes for a sparse table with too many columns for a factorisation."""
        with Workers(self.n_jobs) as workers:
            mean, coef = sparse_ridge(table, design, penalties, bool(self.fit_intercept), workers)
        return self._through(mean, coef) | {"statistics_": None}

    def _output_names(self) -> Sequence[Hashable]:
        return self.target_names_ or range(np.size(self.intercept_))

    @property
    def _can_add_rows(self) -> bool:
        return True

    def _check_settings(self) -> None:
        """Refuse bad settings before any work."""

    def _drops_first(self) -> bool:
        """Under a penalty every label keeps its indicator, so that none is special."""
        return False

    def _least_penalty(self) -> float:
        return 0.0

    def _most_direct_features(self) -> float:
        """The widest sparse matrix that is not solved by iteration."""
        return np.inf

    def _solve(self, root: Root, n_features: int) -> Fitted:
        """The fitted attributes. Those under "by_output" have the output on their first axis."""
        raise NotImplementedError

    def _solve_dense(self, table: Table, design: Features, scatter: Scatter | None) -> Fitted:
        root = self._summarise(table, design, scatter)
        with self._threads_for(root.rows):
            return self._solve(root, design.width)

    def _solve_sparse(self, table: Table, design: Features) -> Fitted:
        raise NotImplementedError


def _shaped(solved: Fitted, fitted: Fitted) -> Fitted:
    """All the fitted attributes, without an axis for outputs if `y` had none."""
    by_output = solved.pop("by_output")
    if not fitted["target_shape_"]:
        by_output = {name: v[0] if v.ndim > 1 else v[0].item() for name, v in by_output.items()}
    return fitted | solved | by_output
