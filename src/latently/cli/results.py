"""A command's figure and JSON."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from latently._core.files import check_destination, replacing

_FIGURE_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def check_figure(path: Path, *inputs: Path) -> None:
    """Raise ValueError, before any long work, unless a figure can be saved at `path`."""
    if path.suffix.lower() not in _FIGURE_FORMATS:
        raise ValueError(f"{path}: the name must end in .png, .svg, .pdf or .jpg")
    check_destination(path, *inputs)


def save_figure(draw: Callable[[Any], Any], path: Path) -> None:
    """Let `draw` fill a pair of axes, and write the figure in the format of the extension."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
    draw(figure.add_subplot())
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())


def print_json(figures: Mapping[str, Any]) -> None:
    """Print one object, on one line."""
    print(json.dumps(plain(figures), allow_nan=False))


def plain(value: Any) -> Any:
    """The value in JSON's own types. Numbers that are not finite become null, and labels text."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and np.isfinite(value).all():
        return value.tolist()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
