"""A model as sections of named values, and the model again from those.

Every model has `settings`. A fitted one adds `columns` and `attributes`, and some a `structure`.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import latently
from latently._core.checks import one_of
from latently._core.errors import listing
from latently._core.schema import Schema
from latently.io.ltm.archive import Refusal
from latently.io.ltm.classes import lineage
from latently.io.ltm.structures import structures_of

Sections = Mapping[str, dict[str, Any]]

OUTPUT_CONFIG = "_sklearn_output_config"  # where `set_output` keeps its choice

_CONTAINERS = ("default", "pandas", "polars")
_FROM_COLUMNS = ("n_features_in_", "feature_names_in_", "column_types_", "categories_")
_FRAME_LIBRARIES = (None, "pandas", "polars", "pyarrow")
_MOST_LISTED = 100


def describe(model: Any) -> Sections:
    """All that a file holds of an estimator, a kernel or a prior."""
    getattr(model, "_settle", lambda: None)()
    sections = {"settings": _settings(model)}
    if output := vars(model).get(OUTPUT_CONFIG):
        sections["output"] = dict(output)
    schema = vars(model).get("_schema", vars(model).get("_about"))
    if schema is not None:
        sections["columns"] = _describe_columns(schema)
    attributes = {
        name: value
        for name, value in vars(model).items()
        if _is_fitted_name(name) and (schema is None or name not in _FROM_COLUMNS)
    }
    if attributes:
        structure: dict[str, Any] = {}
        for part in structures_of(type(model)):
            attributes |= {f"{name}_": value for name, value in part.parameters(model).items()}
            structure |= part.describe(model)
        sections |= {"attributes": attributes} | ({"structure": structure} if structure else {})
    return sections


def build(kind: type, sections: Sections) -> Any:
    """The inverse of `describe`."""
    settings, attributes = sections["settings"], sections.get("attributes", {})
    _check_settings(kind, settings)
    if strays := [name for name in attributes if not _is_fitted_name(name)]:
        raise ValueError(f"{listing(strays)} is no fitted attribute")
    schema = _read_columns(sections["columns"]) if "columns" in sections else None
    if schema is not None and "Prior" in lineage(kind):
        return kind(**settings, _about=schema)  # a posterior, which serves as a prior
    model = kind(**settings)
    if "output" in sections:
        container = one_of("output", sections["output"]["transform"], _CONTAINERS)
        setattr(model, OUTPUT_CONFIG, {"transform": container})
    if schema is not None:
        model._publish(schema, attributes)
    vars(model).update(attributes)  # over any that came from settings, which may postdate the fit
    for part in structures_of(kind) if schema is not None else ():
        part.restore(model, sections.get("structure", {}))
    return model


@lru_cache
def _setting_names(kind: type) -> tuple[str, ...]:
    return tuple(name for name in inspect.signature(kind).parameters if name[0] != "_")


def _settings(model: Any) -> dict[str, Any]:
    if hasattr(model, "get_params"):
        return model.get_params(deep=False)
    kind: type = type(model)  # a prior
    return {name: getattr(model, name) for name in _setting_names(kind)}


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _check_settings(kind: type, settings: Mapping[str, Any]) -> None:
    if unknown := sorted(settings.keys() - _setting_names(kind)):
        raise Refusal(
            f"The file gives {kind.__name__} the setting {listing(unknown)}, which it lacks in "
            f"latently {latently.__version__}. If a newer release wrote it, upgrade latently."
        )


def _describe_columns(schema: Schema) -> dict[str, Any]:
    return {
        "input": _compact(schema.input_names),
        "modelled": _compact(schema.names),
        "categories": schema.categories,
        "frame": schema.library if schema.library in _FRAME_LIBRARIES else "pandas",
    }


def _compact(names: tuple[Any, ...]) -> Sequence[Any]:
    """A wide array's columns are a range, and listing them would be most of the manifest."""
    numbers = range(len(names))
    is_wide = len(names) > _MOST_LISTED
    if is_wide and names == tuple(numbers) and set(map(type, names)) == {int}:
        return numbers
    return list(names)


def _read_columns(columns: Mapping[str, Any]) -> Schema:
    # `sample` imports the library, so a file must not be free to name any.
    if columns["frame"] not in _FRAME_LIBRARIES:
        raise ValueError(f"{columns['frame']!r} is no library of frames")
    names, input_names = tuple(columns["modelled"]), tuple(columns["input"])
    if not {*columns["categories"]} <= {*names} <= {*input_names}:
        raise ValueError("its lists of columns disagree")
    return Schema(names, input_names, columns["categories"], columns["frame"])
