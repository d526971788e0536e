"""Our own format, `.ltm`, which holds any of the estimators. docs/saved-models.md defines it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from latently.io.ltm import archive
from latently.io.ltm.classes import is_derived
from latently.io.ltm.values import Reader, Writer


def write(model: Any, file: BinaryIO) -> None:
    """Write an estimator, fitted or not."""
    if not _is_model(model):
        raise TypeError(f"A .ltm file holds a model of latently's; got {type(model).__name__}.")
    writer = Writer()
    content = writer.write(model, "model")
    archive.write(file, {"needs": writer.needs, "model": content}, writer.arrays)


def read(path: Path, supplied: Mapping[str, Any]) -> Any:
    """Read an estimator. `supplied` are the caller's own functions and classes, by name."""
    with archive.opened(path) as (manifest, read_array):
        _check_supplied(manifest["needs"], supplied)
        model = Reader(read_array, supplied).read(manifest["model"])
        if not _is_model(model):
            raise ValueError("it holds no model")
        return model


def _is_model(value: Any) -> bool:
    kind: type = type(value)  # or mypy doubts that it can be hashed
    return is_derived(kind)


def _check_supplied(needs: Mapping[str, str], supplied: Mapping[str, Any]) -> None:
    if absent := [name for name in needs if name not in supplied]:
        what = " and ".join(f"{name} ({needs[name]})" for name in absent)
        call = ", ".join(f"{name}=..." for name in needs)
        raise archive.Refusal(
            f"The model needs your own {what}, as a file holds no code. Use lt.load(path, {call})."
        )
    if spare := [name for name in supplied if name not in needs]:
        raise archive.Refusal(f"The model has no use for {', '.join(spare)}.")
