"""What estimators with K components of a family share: their fit, and their parameters by name."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from latently._core.arrays import Array, identical
from latently._core.columns import Columns
from latently._core.devices import is_on_device
from latently._core.errors import CollapseWarning, listing, warn
from latently._core.estimator import TableEstimator
from latently._core.schema import Schema, label_array
from latently._core.table import Table
from latently.distributions.mixing import Mixed, Mixing
from latently.distributions.mixing_em import MixtureProblem
from latently.distributions.scales import sample_rows
from latently.inference.em import EMResult, em
from latently.inference.settings import diagnostics_of
from latently.inference.stepwise import learn_batch, plain

if TYPE_CHECKING:
    from latently.distributions.family import Family

_KEPT_BETWEEN_BATCHES = ("family_", "component_labels_", "n_parameters_")


class ComponentModel(TableEstimator):
    """Each parameter is an attribute, such as `means_`, and an edit to one takes effect."""

    _mixing: Mixing
    _mixed: Mixed

    @property
    def parameters_(self) -> dict[str, Any]:
        """The parameters by name, as `from_params` and `init` take them."""
        return self._public_values(*self._current())

    def _count_parameters(self) -> int:
        self._require_fit()
        if "n_parameters_" not in vars(self):
            raise self._mixing.family._lacks("domains", "counting its parameters")
        return vars(self)["n_parameters_"]

    def _read_for_fit(
        self, family: Family, columns: Columns, names: Sequence[Hashable], sample_weight: Any
    ) -> Table:
        types = family.column_types(names)
        schema = Schema.learn(columns, types, family.declared_categories(list(types)))
        table = self._read(schema, columns, sample_weight)
        check_family(family, table)
        table.refuse_empty_columns()
        return table

    def _solve(self, problem: MixtureProblem, settings: Mapping[str, Any]) -> None:
        result = em(problem, init=problem.whole_init, **settings)
        if result.degenerate and problem.lacks_rows:
            warn(
                f"{len(problem.table):,} rows are too few for these covariance matrices, so the "
                'fit has collapsed. Use covariance_type="diag", a prior, or fewer components.',
                CollapseWarning,
            )
        elif result.degenerate:
            warn(
                "A component has collapsed onto a few rows, or onto a value that many rows share, "
                "so the likelihood means little. Use fewer components or a prior, or treat columns "
                "with few distinct values as categorical.",
                CollapseWarning,
            )
        self._install_result(problem, result, {})

    def _install_result(
        self, problem: MixtureProblem, result: EMResult[Mixed], fitted: dict[str, Any]
    ) -> None:
        """Publish a fit, with what `partial_fit` needs to go on from it."""
        mixing, mixed, order = problem.mixing, result.params, np.arange(problem.n_components)
        if len(order) > 1 and problem.is_symmetric:
            order = np.argsort(-mixed.weights, kind="stable")
            mixed = mixing.reordered(mixed, order)
        fitted = fitted | _progress(problem, plain(result.statistics), order, 0.0, None)
        fitted |= diagnostics_of(result) | {"collapsed_": result.degenerate}
        self._install(problem.table.schema, mixing, mixed, problem.fixed, fitted)

    def _learn_batch(self, problem: MixtureProblem, is_exact: bool) -> None:
        """Go on from the fitted parameters, which `problem.init` holds, with one more batch."""
        earlier, mixing = getattr(self, "statistics_", {}), problem.mixing
        if earlier and earlier["values"] is None:
            raise TypeError("partial_fit needs statistics that are arrays, or dataclasses of them.")
        # The statistics are in the order that the components had before they were sorted.
        order = earlier.get("order", np.arange(mixing.n_components))
        seen = getattr(self, "n_samples_seen_", 0.0)
        start = mixing.assemble(problem.init) if mixing.names else self._current()[1]
        mixed, statistics = learn_batch(
            problem,
            mixing.reordered(start, np.argsort(order)),
            earlier.get("values"),
            seen,
            is_exact=is_exact,
            n_jobs=getattr(self, "n_jobs", None),
        )
        kept = {name: vars(self)[name] for name in _KEPT_BETWEEN_BATCHES if name in vars(self)}
        kept |= _progress(problem, statistics, order, seen, earlier.get("range"))
        self._install(self._schema, mixing, mixing.reordered(mixed, order), problem.fixed, kept)

    def _as_next_batch(self, table: Table) -> Table:
        """The rows, with what earlier batches say of columns that do not vary in this one."""
        return replace(table, earlier_range=getattr(self, "statistics_", {}).get("range"))

    def _install(
        self,
        schema: Schema,
        mixing: Mixing,
        mixed: Mixed,
        fixed: Collection[str],
        diagnostics: dict[str, Any],
    ) -> None:
        fitted = {f"{name}_": value for name, value in self._public_values(mixing, mixed).items()}
        if mixing.has_every_domain:
            free = (domain for name, domain in mixing.domains.items() if name not in fixed)
            fitted["n_parameters_"] = sum(domain.n_free for domain in free)
        self._publish(schema, fitted | diagnostics | {"_mixing": mixing, "_mixed": mixed})

    def _public_values(self, mixing: Mixing, mixed: Mixed) -> dict[str, Any]:
        return copies(mixing.export(mixed))

    def _current(self) -> tuple[Mixing, Any]:
        """The model as its attributes now stand: a caller may have edited `means_`, say."""
        self._require_fit()
        edited = {
            name: vars(self)[f"{name}_"]
            for name, value in self._mixing.export(self._mixed).items()
            if not _same(vars(self).get(f"{name}_", value), value)
        }
        if not edited:
            return self._mixing, self._mixed
        return self._mixing, self._mixing.overlay(
            self._mixed, self._mixing.checked(edited, "The model")
        )

    # Building from parameters

    def _adopt_values(
        self,
        structure: Mixing,
        values: Mapping[str, Any],
        names: Sequence[Hashable] | None,
        categories: Mapping[Hashable, Sequence[Any]] | None,
    ) -> None:
        family, n_components = structure.family, structure.n_components
        names = None if names is None else [names] if isinstance(names, str) else list(names)
        layout = family.layout(values, n_components, names)
        declared = family.declared_categories(list(layout)) | dict(categories or {})
        labels = {
            name: label_array(list(declared.get(name, range(count))))
            for name, count in layout.items()
            if count
        }
        named = any(not isinstance(name, int) for name in layout)
        width = 1 + max((name for name in layout if isinstance(name, int)), default=0)
        input_names = tuple(names if names is not None else layout if named else range(width))
        schema = Schema(tuple(layout), input_names, labels, "pandas" if named else None)
        mixing = replace(structure, family=family.prepare(Table.empty(schema)))
        checked = mixing.checked(values, "from_params")
        if not mixing.is_complete(checked):
            absent = [name for name in mixing.names if name not in checked]
            raise ValueError(f"from_params needs {listing(absent)}.")
        self._install(schema, mixing, mixing.assemble(checked), (), {})


def _progress(
    problem: MixtureProblem, statistics: Any, order: Array, seen: float, earlier_range: Array | None
) -> dict[str, Any]:
    """The attributes from which `partial_fit` goes on."""
    if problem.family._is_discrete:  # the range serves only to measure scales
        rows = problem.table.read(np.arange(1))
    else:
        rows = sample_rows(problem.table, any_layout=True)
    ends = np.array([np.fmin.reduce(rows), np.fmax.reduce(rows)])
    if earlier_range is not None:
        ends = np.array([np.fmin(ends[0], earlier_range[0]), np.fmax(ends[1], earlier_range[1])])
    return {
        "statistics_": {"values": statistics, "order": order, "range": ends},
        "n_samples_seen_": seen + problem.total_weight,
    }


def check_family(family: Family, table: Table) -> None:
    """Refuse rows that the family cannot model, or cannot model where they lie."""
    if not is_on_device(table.values):
        family.check(table)
    elif not family._has_device_path:
        raise TypeError(
            f"X lies on a device, but {type(family).__name__} runs on the CPU only. Copy X first, "
            "with X.get() for CuPy or X.cpu() for PyTorch."
        )


def copies(values: Mapping[str, Any]) -> dict[str, Any]:
    """Named values that share no memory with these."""
    return {n: v.copy() if type(v) is np.ndarray else copy.deepcopy(v) for n, v in values.items()}


def _same(left: Any, right: Any) -> bool:
    if isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return identical(left, right)
