"""What mixtures and hidden Markov models share: a family that is given, or chosen by column."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

from sklearn.base import clone

from latently._core.arrays import Array
from latently._core.checks import whole_number
from latently._core.columns import Columns
from latently._core.labels import read_labels
from latently._core.table import Table
from latently.distributions.automatic import choose_family, fitted_groups
from latently.distributions.components import ComponentModel, check_family
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.mixing import Mixing
from latently.distributions.summary import describe_components
from latently.inference.domains import off_edges
from latently.inference.settings import held_values, named_values


class ChosenFamilyModel(ComponentModel):
    """Needs the settings `n_components`, `family`, `init`, `fixed` and `warm_start`."""

    family_: Family
    component_labels_: Array

    @property
    def families_(self) -> dict[str, Any]:
        mixing, mixed = self._current()
        return fitted_groups(mixing.family, mixed.components, self._schema)

    def _given_family(self) -> Family | None:
        return self.family and clone(self.family)

    def _choose_family(self, columns: Columns, names: Sequence[Hashable]) -> Family:
        return choose_family(self.family, columns, names, self.categorical, self.numeric)

    def _init(self) -> dict[str, Any]:
        return named_values(self.init)

    def _held(self) -> dict[str, Any]:
        return held_values(self.fixed, self._init()) if self.fixed else {}

    def _begin(
        self, columns: Columns, names: Sequence[Hashable], sample_weight: Any = None
    ) -> tuple[Family, Table, dict[str, Any], Array | None]:
        """The family, the rows, where to start, and any names that the components must keep."""
        count = whole_number("n_components", self.n_components)
        if not self._is_warm:
            family = self._choose_family(columns, names)
            return (
                family,
                self._read_for_fit(family, columns, names, sample_weight),
                self._init(),
                None,
            )
        if count != self._mixing.n_components:
            raise ValueError("warm_start needs the same n_components as the last fit.")
        family, table = (
            self._given_family() or self.family_,
            self._read(self._schema, columns, sample_weight),
        )
        check_family(family, table)
        return family, table, self._last_fit(), self.component_labels_

    def _last_fit(self) -> dict[str, Any]:
        """The fitted parameters as a start, under which no new row is impossible by chance."""
        return off_edges(self._mixing.domains, self.parameters_, self._init()) | self._held()

    def _check_room(self, n_rows: int) -> None:
        if self.n_components > n_rows:
            raise ValueError(
                f"n_components={self.n_components} is more than the rows: n_samples={n_rows}."
            )

    @classmethod
    def _from_values(
        cls,
        structure: type[Mixing],
        count: int,
        values: dict[str, Any],
        columns: Sequence[Hashable] | None,
        categories: Mapping[Hashable, Sequence[Any]] | None,
    ) -> Self:
        settings = cls._take_settings(values)
        model = cls(settings.pop("n_components", count), **settings)
        if model._given_family() is None and "means" not in values:
            raise ValueError("from_params needs family=, unless the components are Gaussian.")
        family = model._given_family() or Gaussian()
        model._adopt_values(structure(family, model.n_components), values, columns, categories)
        model.family_, model.component_labels_ = family, read_labels(None, 0, model.n_components)[1]
        return model

    def _describe(self, noun: str, first_rows: Mapping[str, Sequence[str]]) -> str:
        mixing, mixed = self._current()
        headings = [f"{noun} {label}" for label in self.component_labels_]
        return describe_components(
            mixing.family, mixed.components, self._schema, headings, first_rows
        )
