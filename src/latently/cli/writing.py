"""Write a table back with the model's columns added. docs/files.md gives the rules."""

import json
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latently._core.files import check_destination, replacing
from latently.cli.cells import Cells, as_text, each, joined, translated
from latently.cli.reading import BYTE_ORDER_MARK, Source, distinct_names, is_parquet

# Cells that a spreadsheet would run, and those among them that it takes as they are.
_FORMULA = r"^\s*[-=+@]"
_HARMLESS = r"^\s*(-+|[-+][\d.,\s\pZ]+([eE][-+]?\d+)?)\s*$"
# Cells that a double would spoil: codes such as 007.1 or 12E4, and more digits than it holds.
_NO_DOUBLE = r"^\s*-?(0\d|\d+[eE]\d|\d{16})"
_GLANCE_ROWS, _BATCH_ROWS, _GROUP_ROWS = 2**13, 2**15, 2**19


def check_table_format(path: Path) -> None:
    """Raise ValueError unless ``write_rows`` knows the extension of ``path``."""
    if path.suffix.lower() not in (".csv", ".tsv") and not is_parquet(path):
        raise ValueError(f"{path}: the name must end in .csv, .tsv or .parquet")


def write_rows(source: Source, added: Mapping[str, np.ndarray], path: Path | None) -> None:
    """Write the source's rows and then the ``added`` columns, in the format of the extension.

    Each added array has one value a row. A name that the source has already gets a suffix.
    Without a path, CSV goes to standard output.
    """
    if path:
        check_table_format(path)
        check_destination(path, source.path)
    for name, values in added.items():
        if values.shape != (len(source.frame),):
            raise ValueError(
                f"column {name!r} has shape {values.shape}, but there are {len(source.frame)} rows"
            )
    names = distinct_names([*source.typed.column_names, *added])[source.typed.num_columns :]
    extra = dict(zip(names, map(_cells, added.values()), strict=True))
    try:
        with replacing(path) if path else nullcontext(sys.stdout.buffer) as file:
            if path and is_parquet(path):
                _write_parquet(source, extra, file)
            else:
                _write_text(source, extra, _separator(source, path), file)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise ValueError(f"{path or 'The output'}: cannot be written: {cause}") from error


def write_new_rows(like: Source, frame: pd.DataFrame, path: Path | None) -> None:
    """Write a table that has none of the source's rows, with the source's marks."""
    is_text = not (path and is_parquet(path))
    columns = {
        name: (cells.astype(str) if is_text and cells.dtype.kind == "M" else cells).to_numpy()
        for name, (_, cells) in zip(distinct_names(map(str, frame)), frame.items(), strict=True)
    }
    write_rows(replace(like, cells=pa.table({}), typed=pa.table({}), frame=frame), columns, path)


def with_gaps_filled(source: Source, filled: Mapping[str, pd.Series]) -> Source:
    """The source with each gap in these columns taken from `filled`.

    Every other cell stays as it was written.
    """
    frame, cells, typed = source.frame.copy(deep=False), source.cells, source.typed
    for place, name in enumerate(source.frame):
        if name in filled and (gaps := frame[name].isna().to_numpy()).any():
            is_numbers = frame[name].dtype.kind in "if" and filled[name].dtype.kind in "if"
            new = filled[name] if is_numbers else filled[name].astype(str)
            frame[name] = frame[name].astype(np.float64 if is_numbers else object).fillna(new)
            fills = _cells(new[gaps].to_numpy())
            typed = _with_fills(typed, place, gaps, fills, source.decimal)
            cells = _with_fills(cells, place, gaps, fills, source.decimal)
    return replace(source, cells=cells, typed=typed, frame=frame)


def _with_fills(table: pa.Table, place: int, gaps: Any, fills: Cells, decimal: str) -> pa.Table:
    """The column keeps its type, where that can hold the new cells."""
    old, kind = table[place], table[place].type
    if pa.types.is_dictionary(kind) or pa.types.is_string_view(kind):
        old = old.cast(getattr(kind, "value_type", pa.string()))
    if old.type in (pa.string(), pa.large_string()):
        with suppress(pa.ArrowInvalid):
            fills = fills.cast(pa.int64()) if _is_numbers(fills) else fills
        fills = _spelled(fills, decimal)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        fills = fills.cast(old.type)
    if fills.type != old.type:
        old = pa.nulls(len(old), fills.type) if gaps.all() else old.cast(fills.type, safe=False)
    column = pc.replace_with_mask(old, pa.array(gaps), fills.combine_chunks())
    if pa.types.is_dictionary(kind) and column.type == kind.value_type:
        column = _as_categories(column, table[place])
    field = table.field(place)
    if column.type != kind:
        table = _retyped_for_pandas(table, field.name, column)
    # Polars lists an Enum's labels with the field, and could not read any other.
    is_alike = column.type == kind and _n_categories(column) <= _n_categories(table[place])
    return table.set_column(place, field if is_alike else field.name, column)


def _n_categories(cells: Cells) -> int:
    return max(len(getattr(chunk, "dictionary", ())) for chunk in cells.chunks)


def _as_categories(cells: Cells, like: Cells) -> Cells:
    """The cells under the other column's categories, in their order, and then any new ones."""
    labels = pc.unique(pa.chunked_array([*(c.dictionary for c in like.chunks), *cells.chunks]))
    codes = pc.index_in(cells, labels := labels.drop_null()).combine_chunks()
    with suppress(pa.ArrowInvalid):  # too many for that type
        codes = codes.cast(like.type.index_type)
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(codes, labels, ordered=like.type.ordered)]
    )


def _retyped_for_pandas(table: pa.Table, name: str, column: Cells) -> pa.Table:
    """Mend one column in pandas' own metadata, which also holds the index and the others' types."""
    if not (described := table.schema.pandas_metadata):
        return table
    [new] = pa.Schema.from_pandas(column[:0].to_pandas().to_frame()).pandas_metadata["columns"]
    for old in described["columns"]:
        if old.get("field_name") == name:
            old |= {key: new[key] for key in ("pandas_type", "numpy_type", "metadata")}
    return _described(table, described)


def _described(table: pa.Table, for_pandas: dict[str, Any]) -> pa.Table:
    metadata = table.schema.metadata | {b"pandas": json.dumps(for_pandas)}
    return table.replace_schema_metadata(metadata)


def _with_metadata(table: pa.Table, like: pa.Schema) -> pa.Table:
    """The table with what that schema says of its first columns, and of itself."""
    fields = list(table.schema)
    fields[: len(like)] = (
        f.with_metadata(old.metadata or {}) for f, old in zip(fields, like, strict=False)
    )
    table = pa.table(table.columns, schema=pa.schema(fields, like.metadata))
    described = like.pandas_metadata or {}
    levels = [level.get("pandas_type") for level in described.get("column_indexes", ())]
    if levels not in ([], ["unicode"]) and table.num_columns > len(like):
        return _described(table, described | {"column_indexes": []})  # the added names are text
    return table


def _cells(values: np.ndarray) -> Cells:
    """NaN and None become null, and labels of several types become text."""
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        cells = pa.array(pd.Series(values).map(str, na_action="ignore"))
    return pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells


def _write_parquet(source: Source, extra: Mapping[str, Cells], file: BinaryIO) -> None:
    from pyarrow import parquet

    columns, names = source.cells.columns, source.typed.column_names
    if not is_parquet(source.path):
        is_unused = map(source.unused.__contains__, names)
        triples = zip(columns, source.typed.columns, is_unused, strict=True)
        columns = list(each(lambda triple: _stored(*triple), triples, len(source.frame)))
    elif len({*source.cells.column_names}) == len(names):
        names = source.cells.column_names
    names = [*names, *extra]
    table = _with_metadata(pa.table([*columns, *extra.values()], names), source.cells.schema)
    # Measurements seldom repeat, and then a dictionary or compression only costs time.
    others = [name for name in names if not _is_dense(table[name])]
    is_flat = not any(map(pa.types.is_nested, table.schema.types))  # whose parts have other names
    packing = dict.fromkeys(others, "snappy") if is_flat else "snappy"
    with (
        parquet.ParquetWriter(
            file, table.schema, use_dictionary=others, compression=packing, write_batch_size=2**15
        ) as writer,
        ThreadPoolExecutor(1) as disk,  # which stores one group while the next is encoded
    ):
        syncs = []
        for start in range(0, len(table), _GROUP_ROWS):
            if start:
                syncs.append(disk.submit(os.fsync, file.fileno()))
            writer.write_table(table[start : start + _GROUP_ROWS])
        for sync in syncs:
            sync.result()


def _stored(text: Cells, typed: Cells, is_unused: bool) -> Cells:
    """Text goes out as its numbers, unless it only passes through and that would spoil it."""
    is_numbers = _is_numbers(typed)
    if is_unused and typed.type == pa.float64():
        pattern = r"\S" if typed.null_count == len(typed) else _NO_DOUBLE  # as NA may be a label
        is_numbers = not pc.any(pc.match_substring_regex(text, pattern)).as_py()
    return typed if is_numbers else pc.if_else(pc.equal(text, ""), None, text)


def _is_dense(cells: Cells) -> bool:
    """Whether these are doubles whose first ones do not compress."""
    if cells.type != pa.float64() or len(cells) < _GLANCE_ROWS:
        return False
    first = cells[:_GLANCE_ROWS].to_numpy()
    return len(pa.compress(first, "snappy")) > 0.9 * first.nbytes


def _separator(source: Source, path: Path | None) -> str:
    if path and path.suffix.lower() == ".tsv":
        return "\t"
    if source.path.suffix.lower() == ".csv" or source.separator in ",;":
        return source.separator
    return ";" if source.decimal == "," else ","


def _write_text(source: Source, extra: Mapping[str, Cells], separator: str, file: BinaryIO) -> None:
    columns = [*source.cells.columns, *extra.values()]
    are_numbers = list(map(_is_numbers, [*source.typed.columns, *extra.values()]))

    def lines(start: int) -> bytes:
        texts = (_spelled(cells[start : start + _BATCH_ROWS], source.decimal) for cells in columns)
        pairs = zip(texts, are_numbers, strict=True)
        *others, last = (_quoted(t if safe else _defused(t), separator) for t, safe in pairs)
        last = pc.binary_join_element_wise(last, "", "\n", null_handling="replace")
        rows = pc.binary_join_element_wise(*others, last, separator, null_handling="replace")
        return b"".join(map(joined, rows.chunks))

    header = _quoted(_defused(pa.chunked_array([[*source.cells.column_names, *extra]])), separator)
    mark = BYTE_ORDER_MARK if source.has_byte_order_mark else ""
    file.write(f"{mark}{separator.join(header.to_pylist())}\n".encode())
    n_rows = len(source.frame)
    file.writelines(each(lines, range(0, n_rows, _BATCH_ROWS), n_rows))


def _is_numbers(cells: Cells) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def _spelled(cells: Cells, decimal: str) -> Cells:
    if cells.type not in (pa.float32(), pa.float64()):
        return as_text(cells)
    text = as_text(cells)
    is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53))
    if pc.any(is_whole).as_py():  # which Arrow writes as 1, or as 1.2345678901e+10
        digits = as_text(cells.cast(pa.int64(), safe=False))
        text = pc.if_else(is_whole, pc.binary_join_element_wise(digits, ".0", ""), text)
    return text if decimal == "." else translated(text, ".", decimal)


def _defused(text: Cells) -> Cells:
    """The text behind an apostrophe wherever a spreadsheet would run it."""
    if not _holds(text, "-=+@"):
        return text
    runs, is_harmless = (pc.match_substring_regex(text, p) for p in (_FORMULA, _HARMLESS))
    behind = pc.binary_join_element_wise("'", text, "")
    return pc.if_else(pc.and_not(runs, is_harmless), behind, text)


def _quoted(text: Cells, separator: str) -> Cells:
    if not _holds(text, f'{separator}"\r\n'):
        return text
    needs = pc.match_substring_regex(text, rf'[\x{ord(separator):02x}"\r\n]')
    within = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs, within, text)


def _holds(text: Cells, characters: str) -> bool:
    content = b"".join(joined(chunk) for chunk in text.chunks if len(chunk))
    return any(byte in content for byte in characters.encode())
