"""Write a table back with the model's columns added. docs/files.md gives the rules."""

import csv
import io
import shutil
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
import pandas as pd

from latently._core.files import check_destination, replacing
from latently.cli.reading import BYTE_ORDER_MARK, PARQUET_SUFFIXES, Source, distinct_names
from latently.cli.reading_engine import duckdb, identifier, literal, matches

# Cells that a spreadsheet would run, and those among them that it takes as they are.
_FORMULA = r"(?s)\s*[-=+@].*"
_HARMLESS = r"\s*(-+|[-+][\d.,\s\pZ]+([eE][-+]?\d+)?)\s*"


def check_table_format(path: Path) -> None:
    """Raise ValueError unless ``write_rows`` knows the extension of ``path``."""
    if path.suffix.lower() not in (".csv", ".tsv", *PARQUET_SUFFIXES):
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
    names = distinct_names([*source.frame.columns, *added])
    extra = {f"added{i}": values for i, values in enumerate(added.values())}
    suffix = path.suffix.lower() if path else ".csv"
    write = _write_parquet if suffix in PARQUET_SUFFIXES else _write_text
    try:
        with (
            TemporaryDirectory() as scratch,
            replacing(path) if path else nullcontext(sys.stdout.buffer) as file,
        ):
            write(source, extra, names, Path(scratch, f"rows{suffix}"), file)
    except (OSError, duckdb.IOException) as error:
        if isinstance(error, BrokenPipeError):
            raise
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise ValueError(f"{path or 'The output'}: cannot be written: {cause}") from error


def write_new_rows(like: Source, frame: pd.DataFrame, path: Path | None) -> None:
    """Write a table that has none of the source's rows, with the source's marks."""
    columns = {
        name: (cells.astype(str) if cells.dtype.kind == "M" else cells).to_numpy()
        for name, (_, cells) in zip(distinct_names(map(str, frame)), frame.items(), strict=True)
    }
    write_rows(replace(like, frame=frame.iloc[:, :0], header=()), columns, path)


def with_gaps_filled(source: Source, filled: Mapping[str, pd.Series]) -> Source:
    """The source with each gap in these columns taken from `filled`.

    Every other cell stays as it was written.
    """
    table, frame = _table(source), source.frame.copy(deep=False)
    extra: dict[str, np.ndarray] = {}
    cells = {column: column for column in table.columns}
    for name, column, dtype in zip(source.frame, table.columns, table.types, strict=True):
        if name in filled and (gaps := frame[name].isna()).any():
            is_numbers = frame[name].dtype.kind in "if"
            new = filled[name] if is_numbers else filled[name].astype(str)
            frame[name] = frame[name].astype(np.float64 if is_numbers else object).fillna(new)
            extra[fill := f"fill{len(extra)}"] = new.where(gaps).to_numpy()
            typed = _typed_like(fill, new[gaps], str(dtype), source.decimal, gaps.all())
            cells[column] = f"{typed if gaps.all() else f'coalesce({typed}, {column})'} AS {column}"
    _beside(source, extra).select(", ".join(cells.values())).create_view("filled")
    return replace(source, frame=frame, table="filled")


def _typed_like(fill: str, values: pd.Series, kind: str, decimal: str, is_empty: bool) -> str:
    """SQL for new cells in the type of their column, where that can hold them."""
    is_numbers = values.dtype.kind in "if"
    is_whole = is_numbers and (abs(values) < 2**53).all() and not (values % 1).any()
    fill += "::BIGINT" * bool(is_whole)
    if kind == "VARCHAR" and is_numbers:
        return f"replace({fill}::VARCHAR, '.', {literal(decimal)})"
    # A column without a value may be of any type at all.
    fits = not is_empty and (not is_numbers or is_whole or kind == "FLOAT")
    return f"{fill}::{kind}" if fits else fill


def _table(source: Source) -> "duckdb.DuckDBPyRelation":
    return source.cells.sql(f"FROM {source.table}")


def _beside(source: Source, extra: Mapping[str, np.ndarray]) -> "duckdb.DuckDBPyRelation":
    """The source's cells with the ``extra`` columns, in which NaN and None become NULL."""
    if not extra:
        return _table(source)
    # DuckDB reads text from object columns under every version of pandas.
    columns = {
        name: pd.Series(values, dtype=object if values.dtype.kind in "OUT" else None, copy=False)
        for name, values in extra.items()
    }
    source.cells.register(name := f"beside_{source.table}", pd.DataFrame(columns, copy=False))
    return source.cells.sql(
        f"FROM {source.table} POSITIONAL JOIN {name}" if source.header else f"FROM {name}"
    )


def _write_parquet(
    source: Source, extra: Mapping[str, np.ndarray], names: list[str], scratch: Path, file: BinaryIO
) -> None:
    table, is_typed = _table(source), source.path.suffix.lower() in PARQUET_SUFFIXES
    columns, numbers = table.columns[: len(source.header)], {}
    # Numbers that came as text go out as numbers. Doubles that are at hand are not read again.
    for i, ((_, values), kind) in enumerate(zip(source.frame.items(), table.types, strict=False)):
        is_same = kind.id == "double" and values.dtype.kind == "f" and not values.hasnans
        if is_same if is_typed else values.dtype.kind in "if":
            columns[i] = f"number{i}"
            numbers[columns[i]] = values.to_numpy()
    renamed = (
        f"{column} AS {identifier(name)}"
        for column, name in zip([*columns, *extra], names, strict=True)
    )
    _beside(source, {**numbers, **extra}).select(", ".join(renamed)).create_view("written")
    # By default, a dictionary is built for a column until it has 24,000 entries.
    source.cells.execute(
        f"COPY written TO {literal(str(scratch))} (FORMAT parquet, DICTIONARY_SIZE_LIMIT 2048)"
    )
    _append(scratch, file)


def _write_text(
    source: Source, extra: Mapping[str, np.ndarray], names: list[str], scratch: Path, file: BinaryIO
) -> None:
    if scratch.suffix == ".tsv":
        separator = "\t"
    elif source.path.suffix.lower() == ".csv" or source.separator in ",;":
        separator = source.separator
    else:
        separator = ";" if source.decimal == "," else ","

    rows = _beside(source, extra)
    holds_numbers = [dtype.kind in "if" for dtype in source.frame.dtypes]
    holds_numbers += [values.dtype.kind in "iuf" for values in extra.values()]
    cells = []
    for column, dtype, is_numbers in zip(rows.columns, rows.types, holds_numbers, strict=True):
        if dtype.id in ("float", "double"):
            cells.append(f"replace({column}::VARCHAR, '.', {literal(source.decimal)})")
        else:
            cells.append(column if is_numbers else _defused(f"{column}::VARCHAR"))
    rows.select(", ".join(cells)).write_csv(str(scratch), sep=separator, header=False)

    # DuckDB would rename empty and repeated names, so the header is written here.
    header = source.cells.execute(
        f"SELECT {_defused('name')} FROM unnest(?) AS header(name)",
        [[*source.header, *names[len(source.header) :]]],
    ).fetchall()
    line = io.StringIO()
    line.write(BYTE_ORDER_MARK if source.has_byte_order_mark else "")
    csv.writer(line, delimiter=separator, lineterminator="\n").writerow(name for (name,) in header)
    file.write(line.getvalue().encode())
    _append(scratch, file)


def _defused(text: str) -> str:
    """SQL for ``text`` behind an apostrophe wherever a spreadsheet would run it."""
    return (
        f"CASE WHEN {matches(text, _FORMULA)} AND NOT {matches(text, _HARMLESS)} "
        f"THEN '''' || {text} ELSE {text} END"
    )


def _append(path: Path, file: BinaryIO) -> None:
    with path.open("rb") as part:
        shutil.copyfileobj(part, file)
