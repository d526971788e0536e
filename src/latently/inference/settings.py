"""From an estimator's EM settings to the driver's arguments, and from its result to attributes."""

from collections.abc import Collection, Mapping
from typing import Any

from latently._core.errors import listing
from latently.inference.em import EMResult

_PASSED_ON = ("max_iter", "tol", "n_init", "accelerate", "random_state", "n_jobs", "verbose")


def em_settings(model: Any) -> dict[str, Any]:
    """Those of the model's settings that `em` takes."""
    return {name: getattr(model, name) for name in _PASSED_ON if hasattr(model, name)}


def named_values(
    values: Any, setting: str = "init", names: Collection[str] | None = None
) -> dict[str, Any]:
    """A setting that gives parameters by name, as a dict. `names` are those that it may give."""
    if values is not None and not isinstance(values, Mapping):
        raise ValueError(f"{setting} must be a dict of parameters by name; got {values!r}.")
    if names is not None and (unknown := [name for name in values or () if name not in names]):
        raise ValueError(
            f"{setting} names the unknown parameter {listing(unknown)}. "
            f"The parameters are {listing(names)}."
        )
    return dict(values or {})


def held_values(fixed: str | Collection[str] | None, init: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a `fixed` setting holds, which `init` must give."""
    if fixed is not None and not isinstance(fixed, Collection):
        raise ValueError(f"fixed must be the names of parameters; got {fixed!r}.")
    names = (fixed,) if isinstance(fixed, str) else tuple(fixed or ())
    absent = [name for name in names if name not in init]
    if absent:
        raise ValueError(f"fixed holds {listing(absent)}, but init gives no value to hold.")
    return {name: init[name] for name in names}


def diagnostics_of(result: EMResult[Any]) -> dict[str, Any]:
    """The attributes that every model fitted by EM has."""
    return {"history_": result.history, "n_iter_": result.n_iter, "converged_": result.converged}
