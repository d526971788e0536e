"""Read the command line's tables: CSV, TSV and Parquet. docs/files.md gives the rules."""

import functools
import glob
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from latently.cli.reading_blanks import BlankRows, settle_blank_rows
from latently.cli.reading_engine import Connection, connect, duckdb, trimmed
from latently.cli.reading_layout import Layout, describe_bad_row, find_layout, first_lines
from latently.cli.reading_plain import read_plain
from latently.cli.reading_types import (
    Kind,
    Told,
    as_labels,
    as_typed,
    choose_decimal,
    passing_decimal,
    take_census,
)

PARQUET_SUFFIXES = (".parquet", ".pq")
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".gz", ".zip")
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Source:
    """A table, both typed for models and as it was written.

    Attributes
    ----------
    path : Path
    frame : DataFrame
        Numbers as float64 or int64, and text trimmed, under distinct names.
    notes : tuple of str
        What the reader decided that the user should hear of, a line each.
    header : tuple of str
        The names as written, which may be empty or repeat.
    open_cells : function
        Gives a database, the same each time, with the cells as written in a table ``cells``, whose
        columns match ``header``. Only a command that writes rows may have to pay for it.
    separator, decimal : str
        The file's marks; a comma and a point for Parquet.
    has_byte_order_mark : bool
    table : str
        What the table is called, if it is no longer ``cells``.
    """

    path: Path
    frame: pd.DataFrame
    notes: tuple[str, ...]
    header: tuple[str, ...]
    open_cells: Callable[[], Connection]
    separator: str
    decimal: str
    has_byte_order_mark: bool = False
    table: str = "cells"

    @property
    def cells(self) -> Connection:
        """That database."""
        return self.open_cells()


def read_table(
    path: Path,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    blank_rows: BlankRows = "skip",
    as_text: Callable[[str], bool] = lambda name: False,
    as_numbers: Callable[[str], bool] = lambda name: False,
    unused: Callable[[str], bool] = lambda name: False,
) -> Source:
    """Read a CSV, TSV or Parquet file.

    Parameters
    ----------
    path : Path
    separator, decimal, skip_rows, header : optional
        The character between cells (or ``"tab"``), the decimal mark, the number of lines above
        the table, and whether its first row holds names. ``None`` finds each from the file.
    encoding : str
    blank_rows : {"skip", "missing", "refuse"}
        What to do with a row that may be a spacer, or may be a row of gaps.
    as_text, as_numbers : function of a column's name
        Whether that column keeps its labels even if these are numbers, and whether it holds
        numbers even if they look like codes or dates.
    unused : function of a column's name
        Whether that column is only passed through. If it is in any doubt, it stays text.

    Raises
    ------
    ValueError
        With one line that names the cause, if the file is unreadable or ambiguous.
    """
    separator = "\t" if separator in ("tab", r"\t") else separator
    _check_options(separator, decimal, skip_rows)
    told = Told(as_text, as_numbers, unused, decimal)
    with _naming(path):
        if path.suffix.lower() in PARQUET_SUFFIXES:
            connection = connect()
            source = _counted(path, connection, _load_parquet(connection, path), told, ",")
        else:
            text = _read_text(path, encoding)
            has_mark, text = text.startswith(BYTE_ORDER_MARK), text.removeprefix(BYTE_ORDER_MARK)
            if separator == " ":
                text = re.sub(r'(?m)("[^"]*")|^ +| +$|( ) +', r"\1\2", text)  # Aligned columns.
            layout = find_layout(
                text, separator=separator, decimal=decimal, skip_rows=skip_rows, header=header
            )
            source = _from_text(path, text, layout, blank_rows, told)
            source = replace(source, has_byte_order_mark=has_mark)
        _check_rows(source.frame)
    return source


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
    except duckdb.Error as error:
        raise ValueError(f"{path}: {str(error).splitlines()[0]}") from error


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


def _load_parquet(connection: Connection, path: Path) -> list[str]:
    """Make ``cells`` a view of the file, and return its columns' names."""
    path.open("rb").close()  # for the system's own word on a file that cannot be read
    exact = glob.escape(str(path.resolve()))
    try:
        table = connection.read_parquet(exact, hive_partitioning=False)
        names = table.columns
        renamed = ", ".join(f"#{i + 1} AS c{i}" for i in range(len(names)))
        table.select(renamed).create_view("cells")
        schema = connection.execute("SELECT name FROM parquet_schema(?)", [exact]).fetchall()
    except duckdb.Error as error:
        raise ValueError("not a Parquet file, or a damaged one") from error
    # DuckDB renames the second of x and X. Unless columns nest, the schema lists them as written.
    return [name for (name,) in schema[1:]] if len(schema) == len(names) + 1 else names


def _from_text(path: Path, text: str, layout: Layout, blank_rows: BlankRows, told: Told) -> Source:
    """The table that lies in `text`, by the short cut if that is sure of it."""
    start = sum(map(len, first_lines(text, layout.lines_above_data)))
    header, separator, notes = layout.header, layout.separator, tuple(layout.notes)
    plain = read_plain(text, start, layout, _names(header), told)
    if plain and not plain.has_empty_row:
        cells = functools.cache(lambda: _load_rows(text[start:].rstrip("\n"), layout))
        return Source(path, plain.frame, notes, header, cells, separator, plain.decimal)
    body = text[start:]
    rows, notes_on_blanks = settle_blank_rows(body, layout, blank_rows)
    notes += tuple(notes_on_blanks)
    cells = functools.cache(lambda: _load_rows(rows, layout, body))
    if plain := plain if rows == body else read_plain(rows, 0, layout, _names(header), told):
        return Source(path, plain.frame, notes, header, cells, separator, plain.decimal)
    source = _counted(path, cells(), _drop_void_columns(cells(), layout), told, separator)
    return replace(source, notes=(*notes, *source.notes))


def _drop_void_columns(connection: Connection, layout: Layout) -> list[str]:
    """Drop those with neither name nor values, and return the header of the others."""
    kept = []
    for i, name in enumerate(layout.header):
        has_values = f"SELECT 1 FROM cells WHERE {trimmed(f'c{i}')} != '' LIMIT 1"
        if layout.first_row.cells[i].strip() or connection.execute(has_values).fetchall():
            kept.append(name)
        else:
            connection.execute(f"ALTER TABLE cells DROP c{i}")
    return kept


def _load_rows(rows: str, layout: Layout, body: str | None = None) -> Connection:
    """A database with the table ``cells``. `body` is the rows with their blank lines."""
    connection = connect()
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, "cells.csv")
        copy.write_bytes(rows.encode())
        try:
            # Nothing lenient is on: each of DuckDB's ways round a bad row can lose cells silently.
            connection.execute(
                """CREATE TABLE cells AS FROM read_csv(
                    ?, columns = ?, sep = ?, quote = '"', escape = '"', header = false,
                    auto_detect = false, strict_mode = true, hive_partitioning = false)""",
                [
                    glob.escape(str(copy)),
                    {f"c{i}": "VARCHAR" for i in range(layout.width)},
                    layout.separator,
                ],
            )
        except duckdb.Error as error:
            raise ValueError(describe_bad_row(body or rows, layout)) from error
    return connection


def _names(header: Iterable[str]) -> list[str]:
    return distinct_names(name.strip() or f"column{i}" for i, name in enumerate(header, 1))


def _counted(
    path: Path, connection: Connection, header: list[str], told: Told, separator: str
) -> Source:
    """The table ``cells``, with each column typed by a count of the kinds of its cells."""
    names, (as_text, as_numbers, unused, decimal) = _names(header), told
    table = connection.table("cells")
    types = {column: dtype.id for column, dtype in zip(table.columns, table.types, strict=True)}
    named = dict(zip(types, names, strict=True))
    censuses = take_census(
        connection,
        {c: name for c, name in named.items() if types[c] == "varchar" and not as_text(name)},
    )
    for census in censuses.values():
        census.is_told_numbers = as_numbers(census.name)
    used = [census for census in censuses.values() if not unused(census.name)]
    decimal = choose_decimal(used, decimal, separator) or passing_decimal(censuses.values())
    censuses = {key: c for key, c in censuses.items() if not unused(c.name) or c.is_sure(decimal)}

    def typed(column: str) -> str:
        if column in censuses:
            return as_typed(column, censuses[column], decimal)
        if not as_text(named[column]):
            if types[column] in ("float", "double", "decimal", "ubigint"):
                return f"{column}::DOUBLE"
            if types[column].endswith(("int", "integer")):
                return f"{column}::BIGINT"
            if types[column].startswith(("date", "timestamp")):
                return f"make_timestamp(epoch_us({column}))"
        return as_labels(f"{column}::VARCHAR")

    columns = table.select(", ".join(f"{typed(c)} AS {c}" for c in types)).fetchnumpy().values()
    frame = pd.DataFrame(dict(zip(names, map(_with_gaps, columns), strict=True)))
    notes = [
        f"{census.holds(Kind.PLACEHOLDER)}, which is read as missing"
        for census in censuses.values()
        if census.is_numbers and Kind.PLACEHOLDER in census.counts
    ]
    return Source(path, frame, tuple(notes), tuple(header), lambda: connection, separator, decimal)


def _with_gaps(column: Any) -> Any:
    """A column as DuckDB gives it, whose gaps are masked, as pandas should hold it."""
    if column.dtype == object:
        return pd.array(np.where(np.ma.getmask(column), np.nan, np.ma.getdata(column)), "str")
    if not np.ma.is_masked(column):
        return np.asarray(column)
    gap = np.datetime64("NaT") if column.dtype.kind == "M" else np.nan
    return np.where(column.mask, gap, column.data)


def _check_rows(frame: pd.DataFrame) -> None:
    """Refuse a table with no rows, or one that ends in its own totals."""
    if frame.empty:
        raise ValueError("has no rows of data")
    for cell in frame.iloc[-1:].select_dtypes(exclude="number").to_numpy().ravel():
        if isinstance(cell, str) and re.match(r"(?i)(grand )?(totals?|sum)\b", cell):
            numbers = frame.select_dtypes("number")
            sums = numbers.iloc[:-1].sum()
            if (np.isclose(numbers.iloc[-1], sums, rtol=1e-3) & (sums != 0)).any():
                raise ValueError(f"the last row ({cell!r}) adds up the others; delete it")
