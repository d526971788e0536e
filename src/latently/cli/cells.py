"""Work on Arrow's columns of text, in which Python touches no single cell."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray
Result = TypeVar("Result")

_FEWEST_ROWS_FOR_THREADS = 10_000


def each(function: Callable[[Any], Result], items: Iterable[Any], n_rows: int) -> Iterator[Result]:
    """The function's results in order, from threads if the items have enough rows to pay."""
    if n_rows < _FEWEST_ROWS_FOR_THREADS:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield from pool.map(function, items)


def joined(chunk: pa.StringArray) -> bytes:
    """All the cells' bytes, end to end."""
    offsets = _offsets(chunk)
    return chunk.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()


def translated(cells: Cells, old: str, new: str) -> Cells:
    """The cells with each ASCII character of `old` replaced by that of `new`."""
    table = bytes.maketrans(old.encode(), new.encode())

    def translate(chunk: pa.StringArray) -> pa.StringArray:
        offsets = _offsets(chunk)
        is_there = chunk.is_valid().buffers()[1] if chunk.null_count else None
        parts = map(pa.py_buffer, (offsets - offsets[0], joined(chunk).translate(table)))
        return pa.Array.from_buffers(pa.string(), len(chunk), [is_there, *parts])

    return pa.chunked_array([translate(chunk) for chunk in cells.chunks if len(chunk)], pa.string())


def among(cells: Cells, texts: Collection[str]) -> Cells:
    """Which of the cells are one of these texts."""
    return pc.is_in(cells, pa.array(list(texts), pa.string()))


def without(cells: Cells, gaps: Collection[str]) -> Cells:
    """The cells with nulls for these texts."""
    return pc.if_else(among(cells, gaps), None, cells) if gaps else cells


def as_labels(cells: Cells, gaps: Collection[str]) -> Cells:
    """Trimmed text, null where it is one of the `gaps`, with accents in one form."""
    labels = without(pc.utf8_trim_whitespace(cells), gaps)
    is_ascii = pc.all(pc.string_is_ascii(labels), min_count=0).as_py()
    return labels if is_ascii else pc.utf8_normalize(labels, "NFC")


def as_text(cells: Cells) -> Cells:
    """A column of any type as text."""
    if (kind := cells.type) == pa.string():
        return cells
    if pa.types.is_dictionary(kind):
        return as_text(cells.cast(kind.value_type))
    if getattr(kind, "extension_name", "").startswith("pandas."):  # periods, and intervals
        return pa.chunked_array([cells.to_pandas().astype("string")]).cast(pa.string())
    if (pa.types.is_timestamp(kind) or pa.types.is_time(kind)) and not _has_fractions(cells):
        is_time = pa.types.is_time(kind)
        cells = cells.cast(pa.time32("s") if is_time else pa.timestamp("s", kind.tz))
    if not (pa.types.is_duration(kind) or isinstance(kind, pa.BaseExtensionType)):
        try:
            return cells.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # such as lists, or raw bytes
            pass
    texts = [None if cell is None else str(cell) for cell in cells.to_pylist()]
    return pa.chunked_array([texts], pa.string())


def _has_fractions(times: Cells) -> bool:
    return bool(pc.max(pc.subsecond(times)).as_py())


def _offsets(chunk: pa.StringArray) -> Any:
    return np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)
