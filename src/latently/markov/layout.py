"""A visible chain's shape: its parameters as users see them, and as the tables hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.by_label import by_label
from latently._core.checks import fits_in_memory, whole_number
from latently._core.schema import Schema
from latently._core.sequence_estimator import Steps
from latently.inference.domains import Domain, Simplex
from latently.inference.settings import named_values
from latently.markov.tallies import Tallies

_HIGHEST_ORDER = 30


def by_state(values: Any, schema: Schema) -> Any:
    """Parameters or priors, with each axis that names the states in their order."""
    return by_label(values, None, *schema.categories.values())


@dataclass(frozen=True)
class Layout:
    """`n_matrices` is None unless the matrix differs at each step."""

    n_labels: int
    order: int
    n_matrices: int | None

    @classmethod
    def of(cls, schema: Schema, order: int, n_matrices: int | None) -> Self:
        """The checked layout for a schema of one column."""
        count = len(schema.categories[schema.names[0]])
        if whole_number("order", order) > _HIGHEST_ORDER:
            raise ValueError(f"order={order} is past the limit of {_HIGHEST_ORDER}.")
        if n_matrices is not None and order > 1:
            raise ValueError("A chain whose matrix differs at each step must be of order 1.")
        what = f"A chain of order {order} over {count:,} labels"
        fits_in_memory(
            12 * (n_matrices or 1) * count ** (int(order) + 1), what, "Use a lower order."
        )
        return cls(count, int(order), n_matrices)

    @property
    def public(self) -> dict[str, Domain]:
        """The parameters, with an axis for each label of a history."""
        history = (self.n_labels,) * self.order
        steps = () if self.n_matrices is None else (self.n_matrices,)
        return {"startprob": Domain(history), "transmat": Domain((*steps, *history, self.n_labels))}

    @property
    def domains(self) -> dict[str, Domain]:
        """The parameters, with one axis for a whole history."""
        n_states = self.n_labels**self.order
        rows = (self.n_matrices or 1, n_states, self.n_labels)
        return {"startprob": Simplex((n_states,)), "transmat": Simplex(rows)}

    def inner(self, values: Mapping[str, Any], source: str) -> dict[str, Array]:
        """A caller's values, checked and reshaped for the tables."""
        public, domains = self.public, self.domains
        values = named_values(values, source, public)
        return {
            name: domain.check(name, public[name].check(name, values[name]).reshape(domain.shape))
            for name, domain in domains.items()
            if name in values
        }

    def check_length(self, length: int) -> None:
        """Refuse more steps than there are matrices for."""
        if self.n_matrices is not None and length > self.n_matrices + 1:
            raise ValueError(
                f"This chain has {self.n_matrices + 1} steps, and {length} are needed."
            )

    def no_tallies(self) -> Tallies:
        """Those of one complete sequence, to stand in for steps that lie elsewhere."""
        codes, bounds = np.zeros(self.order, np.intp), np.array([0, self.order])
        return Tallies(codes, bounds, self.n_labels, self.order, self.n_matrices or 1)

    def tallies(self, steps: Steps) -> Tallies:
        """The steps, ready to be counted."""
        bounds = steps.arrangement.bounds
        if self.n_matrices is not None:
            self.check_length(int(np.diff(bounds).max()))
        codes = np.fmax(steps.table.values[:, 0], -1.0).astype(np.intp)
        return Tallies(codes, bounds, self.n_labels, self.order, self.n_matrices or 1)
