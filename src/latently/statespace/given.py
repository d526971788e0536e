"""A caller's parameters, in any of the forms that they may take, as checked arrays."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from latently._core.arrays import Array, everywhere
from latently._core.checks import one_of
from latently._core.errors import listing
from latently.inference import settings
from latently.inference.kalman.system import correlations, is_diagonal
from latently.statespace.parameters import COVARIANCES, OF_START, Parameters

_NEEDED = ("transition", "observation", "transition_cov", "observation_cov")
_SLACK = 1e-8  # how far a typed-in correlation matrix may be from symmetric and semi-definite


class Sizes(NamedTuple):
    """The lengths of the state, the outputs, the state's noise and the control inputs."""

    n: int
    p: int
    r: int
    k: int

    @classmethod
    def infer(cls, values: Mapping[str, Any], n: int | None, p: int | None) -> "Sizes":
        """The sizes that these parameters imply, where they are not known."""
        shapes = {name: _numbers(name, value).shape for name, value in values.items()}

        def length(name: str, axis: int, least_axes: int = 2) -> int | None:
            return shapes[name][axis] if len(shapes.get(name, ())) >= least_axes else None

        def width(name: str, otherwise: int) -> int:
            if name not in shapes:
                return otherwise
            vector = shapes[name][0] if n == 1 and shapes[name] else 1
            return length(name, -1) or (vector if shapes[name] else size)

        size = n = (
            n
            or length("transition", -2)
            or length("observation", -1)
            or length("initial_mean", 0, 1)
            or length("initial_cov", 0, 1)
            or length("noise_loading", -2)
            or length("transition_cov", -1)
            or 1
        )
        vector = length("observation", 0, 1)
        p = p or length("observation", -2) or (size if not vector else vector if n == 1 else 1)
        return cls(size, p, width("noise_loading", size), width("control", 0))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape at one step."""
        n, p, r, k = self
        return {
            "transition": (n, n),
            "observation": (p, n),
            "transition_cov": (r, r),
            "observation_cov": (p, p),
            "initial_mean": (n,),
            "initial_cov": (n, n),
            "noise_loading": (n, r),
            "control": (n, k),
            "transition_offset": (n,),
            "observation_offset": (p,),
        }


NAMES = tuple(Sizes(0, 0, 0, 0).shapes)


def named_values(values: Any, names: Collection[str], setting: str) -> dict[str, Any]:
    """The values that are not None, which must go by these names."""
    values = settings.named_values(values, setting, names)
    return {name: value for name, value in values.items() if value is not None}


def diagonal_names(diagonal: Any) -> tuple[str, ...]:
    """The `diagonal` setting, which must name covariances."""
    names = (diagonal,) if isinstance(diagonal, str) else diagonal or ()
    if not isinstance(names, Collection):
        raise ValueError(f"diagonal must list some of {listing(COVARIANCES)}; got {names!r}.")
    return tuple(one_of("diagonal", name, COVARIANCES) for name in names)


def checked(values: Mapping[str, Any], sizes: Sizes) -> dict[str, Array]:
    """Fresh arrays of full shape."""
    shapes = sizes.shapes
    return {name: _checked(name, value, shapes[name]) for name, value in values.items()}


def complete(values: Any, n: int | None, p: int | None, setting: str) -> Parameters:
    """A whole model. The start is diffuse, and its mean zero, unless they are given."""
    values = named_values(values, NAMES, setting)
    if absent := [name for name in _NEEDED if name not in values]:
        raise ValueError(f"{setting} needs {listing(absent)}.")
    if "initial_mean" in values and "initial_cov" not in values:
        raise ValueError(f"{setting} needs 'initial_cov' to go with 'initial_mean'.")
    values = {"initial_mean": 0.0, "initial_cov": "diffuse"} | values
    return Parameters(**checked(values, Sizes.infer(values, n, p)))


def mapped(mapping: Any, rest: dict[str, Any], n: int, p: int, theta: Array) -> Parameters:
    """The whole model that a caller's mapping gives at `theta`, with the `rest` as they are."""
    values = named_values(mapping(theta.copy()), NAMES, "The mapping's result")
    return complete(rest | values, n, p, "The mapping")


def public(values: Mapping[str, Array]) -> dict[str, Any]:
    """Copies of the parameters as a caller would give them."""
    return {name: as_written(name, value.copy()) for name, value in values.items()}


def as_written(name: str, value: Any) -> Any:
    """The value itself, or the word that stands for it."""
    is_diffuse = name == "initial_cov" and everywhere(np.isinf(value.diagonal()))
    return "diffuse" if is_diffuse else value


def _numbers(name: str, value: Any) -> Array:
    if name == "initial_cov" and isinstance(value, str) and value == "diffuse":
        value = np.inf
    try:
        array = np.asarray(value)
        if array.dtype.kind == "c" or not array.size:
            raise TypeError
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError):
        other = ', or "diffuse"' * (name == "initial_cov")
        raise ValueError(f"{name} must be an array of real numbers{other}.") from None


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """A fresh array of full shape, whose numbers are not yet checked."""
    return _shaped(name, _numbers(name, value), shape)


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    finite = array = shaped(name, value, shape)
    if name == "initial_cov":
        known = array.diagonal() != np.inf
        if (array[~known] != 0).sum() > (~known).sum():
            raise ValueError("initial_cov must be zero in the rest of a diffuse state's row.")
        finite = np.where(np.diag(~known), 0.0, array)
    if not np.isfinite(finite).all():
        raise ValueError(f"{name} must be finite.")
    if not name.endswith("cov"):
        return array
    _check_covariance(name, finite)
    return array / 2 + array.mT / 2


def _shaped(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    may_vary, is_square = name not in OF_START, len(shape) == 2 and shape[0] == shape[1]
    if array.shape == shape or (may_vary and array.shape[1:] == shape):
        return array
    if array.ndim == 0 and len(shape) == 1:
        return np.full(shape, array)
    if is_square and (array.ndim == 0 or (name.endswith("cov") and array.shape == shape[:1])):
        return np.diag(np.full(shape[0], array))
    cells = math.prod(shape)
    if array.ndim == 1 and len(array) == cells == max(shape):
        return array.reshape(shape)
    if may_vary and array.ndim in (1, 2) and array[0].size == cells == max(shape):
        return array.reshape(-1, *shape)
    varying = f", or (steps, {', '.join(map(str, shape))}) to vary with time" * may_vary
    raise ValueError(f"{name} must have shape {shape}{varying}; got {array.shape}.")


def _check_covariance(name: str, cov: Array) -> None:
    variances, scaled = np.diagonal(cov, axis1=-2, axis2=-1), correlations(cov)
    if abs(scaled - scaled.mT).max() > 1e-5:
        raise ValueError(f"{name} must be symmetric.")
    if is_diagonal(cov) and variances.min() >= 0:
        return
    stray = (cov != 0).any(axis=-1) & (variances <= 0)
    if stray.any() or np.linalg.eigvalsh(scaled).min() < -_SLACK:
        raise ValueError(f"{name} must be positive semi-definite, as a covariance is.")
