"""A factor model's parameters by name: their checks, and how many of them are free."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently.inference.domains import Domain, Positive, PositiveDefinite, Real
from latently.inference.settings import named_values

_FIELDS = {"components": "components", "mean": "mean", "noise_variance": "noise"}


@dataclass(frozen=True)
class Parameters:
    """The public parameters of `count` factors of `size` columns, and the fields of `Factors`."""

    count: int
    size: int
    shared_noise: bool

    def checked(self, values: Mapping[str, Any], source: str) -> dict[str, Any]:
        """A caller's values as fresh arrays. One noise variance may stand for every column's."""
        domains: dict[str, Domain] = {
            "components": Real((self.count, self.size)),
            "mean": Real((self.size,)),
            "noise_variance": Positive(() if self.shared_noise else (self.size,)),
        }
        if not self.shared_noise:
            domains["factor_correlation"] = PositiveDefinite((self.count, self.count))
            if np.ndim(values.get("noise_variance", [])) == 0:
                values = {**values, "noise_variance": [values["noise_variance"]] * self.size}
        values = named_values(values, source, domains)
        return {name: domains[name].check(name, value)[()] for name, value in values.items()}

    def as_fields(self, values: Mapping[str, Any], source: str) -> dict[str, Array]:
        """The same as fields of `Factors`, whose factors are uncorrelated."""
        checked = self.checked(values, source) if values else {}
        fields = {field: checked[name] for name, field in _FIELDS.items() if name in checked}
        if "noise" in fields:
            fields["noise"] = np.full(self.size, fields["noise"])
        if "components" in fields and "factor_correlation" in checked:
            factor = np.linalg.cholesky(checked["factor_correlation"])
            fields["components"] = factor.T @ fields["components"]
        return fields

    def field_names(self, names: Collection[str]) -> tuple[str, ...]:
        """The fields that hold these parameters."""
        return tuple(field for name, field in _FIELDS.items() if name in names)


def count_parameters(count: int, size: int, shared_noise: bool, held: Collection[str]) -> int:
    """Rotations do not count, and no model has more freedom than a full covariance."""
    of_components = 0 if "components" in held else count * size - count * (count - 1) // 2
    of_noise = 0 if "noise_variance" in held else 1 if shared_noise else size
    return min(of_components + of_noise, size * (size + 1) // 2) + size * ("mean" not in held)
