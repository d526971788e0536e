"""The estimator interface of a density over independent rows: a family, or a mixture of one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np

from latently._core import containers
from latently._core.arrays import Array, draw_categories
from latently._core.checks import sample_size
from latently._core.columns import Columns
from latently._core.row_scores import RowScores
from latently._core.table import Block, Table, even_spans
from latently._core.workers import Workers
from latently.distributions.components import ComponentModel, check_family
from latently.distributions.mixing import Mixing
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.priors import Dirichlet
from latently.distributions.summary import describe_components
from latently.inference.domains import off_edges

_DRAWN_CELLS = 2**16  # at a time, each from a generator of its own, so that threads can share them


class DensityModel(ComponentModel, RowScores):
    """Scores, imputation and sampling. Missing cells are integrated out, as missing at random."""

    _runs_on_devices = _fits_partitions = True
    _has_device_path = False  # of a family, whose arithmetic is then all in the primitives

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = True
        return tags

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch of rows. The first call is `fit`, which settles the columns.

        One component of an exponential family ends exactly as `fit` would on all the complete rows.
        Anything else takes a step of stepwise EM, so give the batches in random order.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        table = self._as_next_batch(self._read_new(X, sample_weight))
        problem = self._batch_problem(table.without_weightless())
        self._learn_batch(problem, problem.n_components == 1 == problem.family.usual_starts())
        return self

    def _batch_problem(self, table: Table) -> MixtureProblem:
        """The problem of these rows, whose `init` is the fitted model."""
        mixing, mixed = self._current()
        start = off_edges(mixing.domains, mixing.export(mixed), {})
        return MixtureProblem(Mixing(self.prepare(table), 1), table, start, (), None, {})

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell from the rest of its row.

        A number becomes its conditional mean, and a label the likeliest one. To get the
        conditional of some columns given others, blank them.

        Returns
        -------
        filled : the same kind of container as X
            Observed cells and ignored columns are untouched.
        std : the same kind of container, if `return_std`
            The conditional standard deviation: 0 where observed, and NaN for a filled label or an
            ignored column.
        """
        columns = Columns(X)
        table = self._read_new(columns)
        mixing, mixed = self._current()
        gaps = np.isnan(table.values)
        values, spreads = np.empty(gaps.shape), np.zeros(gaps.shape if return_std else 0)

        def fill(block: Block) -> None:
            here = gaps[block.rows]
            if here.any():
                shares = mixing.responsibilities(mixed, block)
                best, variances = mixing.family.fill_gaps(mixed.components, block.X, shares)
                values[block.rows][here] = best
                if return_std:
                    spreads[block.rows][here] = np.sqrt(variances)

        with Workers(getattr(self, "n_jobs", None)) as workers:
            workers.map(fill, table.blocks(mixing.n_components))
        return containers.imputed(
            self._schema, columns, gaps, values, spreads if return_std else None
        )

    def summary(self) -> str:
        """A readable table of each column's mean ± standard deviation, or its labels' shares."""
        mixing, mixed = self._current()
        heading = [type(self).__name__]
        return describe_components(mixing.family, mixed.components, self._schema, heading, {})

    def _weighed_rows(self, X: Any, sample_weight: Any) -> tuple[Array, Array | None]:
        table = self._read_new(X, sample_weight)
        return self._score_rows(table), table.weights

    def _score_rows(self, table: Table) -> Array:
        mixing, mixed = self._current()
        return self._by_row(lambda block: mixing.posterior(mixed, block).log_totals, table)

    def _by_row(self, function: Callable[[Block], Array], table: Table) -> Array:
        return self._gather_rows(function, self._mixing.blocks(table))

    def _sample(self, n_samples: int, rng: np.random.Generator) -> tuple[Any, Array]:
        rows, components = self._draw(n_samples, rng)
        return containers.new_rows(self._schema, rows), components

    def _draw(self, n_samples: int, rng: np.random.Generator) -> tuple[Array, Array]:
        mixing, mixed = self._current()
        n_samples = sample_size(n_samples, 2 * mixing.family.n_columns + 2)
        components = draw_categories(mixed.weights[None], np.zeros(n_samples, np.intp), rng)
        draw = functools.partial(mixing.family.draw, mixed.components)
        first, *later = even_spans(n_samples, _DRAWN_CELLS // mixing.family.n_columns + 1)
        head = draw(components[first], rng)
        if not later:
            return head, components
        rows, seed = np.empty((n_samples, head.shape[1]), head.dtype), int(rng.integers(2**63))
        rows[first] = head

        def fill(span: slice) -> None:
            quickest = np.random.SFC64([seed, span.start])
            rows[span] = draw(components[span], np.random.Generator(quickest))

        with Workers(getattr(self, "n_jobs", None)) as workers:
            workers.map(fill, later)
        return rows, components

    def _read_new(self, X: Any, sample_weight: Any = None, *, scan: bool = True) -> Table:
        table = super()._read_new(X, sample_weight, scan=scan)
        check_family(self._mixing.family, table)
        return table

    def _fit_mixing(
        self,
        mixing: Mixing,
        table: Table,
        *,
        init: Mapping[str, Any] | None = None,
        fixed: Collection[str] = (),
        labels: Array | None = None,
        priors: Mapping[str, Dirichlet] | None = None,
        **settings: Any,
    ) -> None:
        start = mixing.checked(init or {}, "init")
        if labels is not None and table.weights is not None:
            labels = labels[np.flatnonzero(table.weights)]
        table = table.without_weightless()
        self._solve(MixtureProblem(mixing, table, start, fixed, labels, priors or {}), settings)
