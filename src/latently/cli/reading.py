"""Read the command line's tables: CSV, TSV and Parquet. docs/files.md gives the rules."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from latently.cli.reading_blanks import BlankRows
from latently.cli.reading_layout import BLANK, find_layout
from latently.cli.reading_rows import read_cells
from latently.cli.reading_strays import refuse_footer, refuse_repeated_header
from latently.cli.reading_types import Told, with_types

PARQUET_SUFFIXES = (".parquet", ".pq")
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".gz", ".zip")
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Source:
    """A table, both typed for models and as it was written.

    Attributes
    ----------
    path : Path
    cells : Arrow table
        As it was written, under names that may be empty or repeat.
    typed : Arrow table
        Numbers as float64 or int64, and labels trimmed, under distinct names.
    frame : DataFrame
        The same, for models.
    notes : tuple of str
        What the reader decided that the user should hear of, a line each.
    separator, decimal : str
        The file's marks; a comma and a point for Parquet.
    has_byte_order_mark : bool
    unused : frozenset of str
        The columns that are only passed through.
    """

    path: Path
    cells: pa.Table
    typed: pa.Table
    frame: pd.DataFrame
    notes: tuple[str, ...]
    separator: str
    decimal: str
    has_byte_order_mark: bool
    unused: frozenset[str]


def read_table(
    path: Path,
    *,
    separator: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    blank_rows: BlankRows = "skip",
    **of_cells: Any,
) -> Source:
    """Read a CSV, TSV or Parquet file.

    Parameters
    ----------
    path : Path
    separator, skip_rows, skip_footer, header : optional
        The character between cells (or ``"tab"``), the number of lines above the table and of rows
        below it, and whether its first row holds names. ``None`` finds each from the file.
    encoding : str
    blank_rows : {"skip", "missing", "refuse"}
        What to do with a row that may be a spacer, or may be a row of gaps.
    **of_cells
        The fields of `Told`.

    Raises
    ------
    ValueError
        With one line that names the cause, if the file is unreadable or ambiguous.
    """
    separator, told = "\t" if separator in ("tab", r"\t") else separator, Told(**of_cells)
    _check_options(separator, told.decimal, skip_rows)
    notes: list[str] = []
    with _naming(path):
        if is_parquet(path):
            cells, separator, has_mark = _read_parquet(path), ",", False
            cells = cells[: max(len(cells) - (skip_footer or 0), 0)]
        else:
            text = _read_text(path, encoding)
            has_mark, text = text.startswith(BYTE_ORDER_MARK), text.removeprefix(BYTE_ORDER_MARK)
            text = _without_footer(text, skip_footer) if skip_footer else text
            if separator == " ":
                text = re.sub(r'(?m)("[^"]*")|^ +| +$|( ) +', r"\1\2", text)  # Aligned columns.
            layout = find_layout(
                text, separator=separator, decimal=told.decimal, skip_rows=skip_rows, header=header
            )
            cells, notes = read_cells(text, layout, blank_rows)
            separator, notes = layout.separator, layout.notes + notes
            if header is None:
                refuse_repeated_header(cells)
        if not (len(cells) and cells.num_columns):
            raise ValueError("has no rows of data")
        names, on_names = _names(cells.column_names, told)
        typed, decimal, on_cells = with_types(cells.rename_columns(names), told, separator)
        frame = typed.to_pandas()
        if skip_footer is None:
            refuse_footer(frame)
    all_notes = (*notes, *on_names, *on_cells)
    unused = frozenset(filter(told.unused, names))
    return Source(path, cells, typed, frame, all_notes, separator, decimal, has_mark, unused)


def is_parquet(path: Path) -> bool:
    """Whether the name says so."""
    return path.suffix.lower() in PARQUET_SUFFIXES


def distinct_names(names: Iterable[str]) -> list[str]:
    """Give repeats the suffix ``_2``, ``_3``, ..., never taking another column's name."""
    wanted = list(names)
    reserved = set(wanted)
    given: dict[str, None] = {}
    for name in wanted:
        candidate, number = name, 1
        while candidate in given or (number > 1 and candidate in reserved):
            number += 1
            candidate = f"{name}_{number}"
        given[candidate] = None
    return list(given)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _check_options(separator: str | None, decimal: str | None, skip_rows: int | None) -> None:
    if separator is not None and not re.fullmatch(r"[\t !#-~]", separator):
        raise ValueError(f"--separator takes one character, such as ';', or 'tab': {separator!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal takes '.' or ',': {decimal!r}")
    if skip_rows is not None and skip_rows < 0:
        raise ValueError(f"--skip-rows cannot be negative: {skip_rows}")


def _read_text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in _UNREAD_SUFFIXES:
        raise ValueError(f"{path.suffix} files are not read; save the table as CSV or Parquet")
    try:
        return path.read_text(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not a known encoding") from None
    except UnicodeError:
        raise ValueError(
            f"not {encoding} text; pass its --encoding, such as cp1252 or utf-16"
        ) from None


def _read_parquet(path: Path) -> pa.Table:
    # Until its types are registered, pandas' periods are read as bare integers.
    import pandas.core.arrays.arrow.extension_types  # noqa: F401
    from pyarrow import parquet

    path.open("rb").close()  # for the system's own word on a file that cannot be read
    try:
        with pa.memory_map(str(path)) as file:
            return parquet.ParquetFile(file).read()
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError("not a Parquet file, or a damaged one") from error


def _without_footer(text: str, n_rows: int) -> str:
    """The text less its last lines that are not blank, and the blank ones about them."""
    for _ in range(min(n_rows, len(text))):
        text = text.rstrip(BLANK).rpartition("\n")[0]
    end = text.find("\n", len(text.rstrip(BLANK)))
    return text if end < 0 else text[:end]


def _names(header: list[str], told: Told) -> tuple[list[str], list[str]]:
    """A name for each column, and a note on each that is in use and stands twice."""
    wanted = [name.strip() or f"column{place}" for place, name in enumerate(header, 1)]
    names = distinct_names(wanted)
    return names, [
        f"two columns are called {name!r}, so the later one is {given!r}"
        for name, given in zip(wanted, names, strict=True)
        if name != given and not told.unused(name)
    ]
