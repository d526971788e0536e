"""Give each of a table's columns its type: numbers, dates or labels."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from latently.cli.cells import Cells, among, as_labels, as_text, each, without
from latently.cli.reading_census import Census, choose_decimal, glance, passing_decimal
from latently.cli.reading_kinds import MISSING, Kind, is_word

_COMPACT_DATES = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by length
_FEWEST_MONTHS = 4  # below which prices may pass for months by chance
_UNKNOWN = "?"
_ONE_CODE_OR_TWO = re.compile(r"\d,\d")


class Told(NamedTuple):
    """What the caller has said of the cells. The functions take a column's name.

    Attributes
    ----------
    as_text, as_numbers : function
        Whether that column keeps its labels even if these are numbers, and whether it holds
        numbers even if they look like codes or dates.
    unused : function
        Whether that column is only passed through. If it is in any doubt, it stays text.
    labels : function
        That column's known labels, which are no gaps even if they are spelled `NA`.
    decimal, date_format : str, optional
    missing : collection of str
        More ways of writing a gap.
    """

    as_text: Callable[[str], bool] = lambda name: False
    as_numbers: Callable[[str], bool] = lambda name: False
    unused: Callable[[str], bool] = lambda name: False
    labels: Callable[[str], Collection[str]] = lambda name: ()
    decimal: str | None = None
    date_format: str | None = None
    missing: Collection[str] = ()

    def refuse_split_codes(self, are_written: Callable[[list[str]], bool]) -> None:
        """Refuse a `missing` such as `-999,0`, which may be one code or two, if the file has it."""
        codes = sorted(filter(_ONE_CODE_OR_TWO.search, self.missing))
        if codes and are_written(codes):
            raise ValueError(
                f"--missing {codes[0]} may be one number or a list. Give each code its own "
                "--missing, written with a decimal point and no commas"
            )


class Typed(NamedTuple):
    """A table with its types, its decimal mark, and what the user should hear of."""

    table: pa.Table
    decimal: str
    notes: list[str]


def with_types(cells: pa.Table, told: Told, separator: str) -> Typed:
    """Type the columns, whose names must be distinct."""
    names, n_rows = cells.column_names, len(cells)
    pairs = zip(names, cells.columns, strict=True)
    surveyed = list(each(lambda pair: _surveyed(pair[0], pair[1], told), pairs, n_rows))
    censuses = [column for column in surveyed if isinstance(column, Census)]
    used = [census for census in censuses if not told.unused(census.name)]
    shown = choose_decimal(used, told.decimal, separator) or passing_decimal(censuses)
    decimal = shown or "."
    told.refuse_split_codes(lambda _: decimal == ",")
    doubts = {Kind.POINT_OR_THOUSANDS} if separator == ";" and not shown else set()
    held = [census for census in used if Kind.PLACEHOLDER in census.shapes]
    notes = [f"{c.holds(Kind.PLACEHOLDER)}, which is read as missing" for c in held if c.is_numbers]
    # A file that has it for an unknown number has it for an unknown label too.
    unknowing = [c for c in held if _UNKNOWN in map(str.strip, c.shapes[Kind.PLACEHOLDER])]
    gaps = MISSING | {_UNKNOWN for census in unknowing if census.is_numbers}
    if unknowing and _UNKNOWN not in gaps:
        notes += [f"column {unknowing[0].name!r} has '?' as a label; --missing '?' makes it a gap"]

    def typed(column: Census | Cells) -> Cells:
        if not isinstance(column, Census):
            return column
        if not column.counts.keys() - {Kind.GAP}:
            return pa.chunked_array([pa.nulls(n_rows, pa.float64())])
        if told.unused(column.name):
            is_sure = column.is_sure(decimal) and not doubts & column.kinds
            return _without_codes(column.numbers(decimal), told) if is_sure else column.cells
        if not column.is_numbers:
            return column.labels(gaps)
        numbers = _without_codes(column.numbers(decimal), told)
        return numbers if column.is_told_numbers else _compact_dates(numbers) or numbers

    return Typed(pa.table(list(each(typed, surveyed, n_rows)), names), decimal, notes)


def _surveyed(name: str, cells: Cells, told: Told) -> Census | Cells:
    """The column in its type if that is evident, or else its census."""
    kind, types = cells.type, pa.types
    if not told.as_text(name):
        if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
            return _stored_numbers(name, cells, told)
        if types.is_date(kind):
            return cells.cast(pa.timestamp("us"))
        if types.is_timestamp(kind) or types.is_duration(kind):
            return cells
        if told.unused(name) and types.is_nested(kind):
            return pa.chunked_array([pa.nulls(len(cells), pa.string())])
    text = as_text(cells)
    if told.missing:
        text = pc.utf8_trim_whitespace(text)
        told.refuse_split_codes(lambda codes: pc.any(among(text, codes)).as_py())
        # pandas writes whole numbers beside a gap as 1.0.
        whole = filter(re.compile(r"-?\d+").fullmatch, told.missing)
        text = without(text, {*told.missing, *(f"{code}.0" for code in whole)})
    if told.as_text(name):
        return as_labels(text, MISSING.difference(told.labels(name)))
    if told.unused(name):
        return text if any(map(is_word, glance(text))) else Census(name, text, False)
    if told.date_format and not told.as_numbers(name):
        return _dates(name, text, told.date_format) or Census(name, text, False)
    return Census(name, text, told.as_numbers(name))


def _stored_numbers(name: str, cells: Cells, told: Told) -> Cells:
    is_whole = pa.types.is_integer(cells.type) and cells.type != pa.uint64()
    if pa.types.is_decimal(cells.type):
        cells = as_text(cells)  # as the direct cast does not give the nearest double
    precision = cells.type.to_pandas_dtype() if pa.types.is_floating(cells.type) else np.float64
    numbers = cells.cast(pa.int64() if is_whole else pa.float64(), safe=False)
    numbers = _without_codes(numbers, told, precision)
    is_open = not (told.as_numbers(name) or told.unused(name))
    return (is_open and _compact_dates(numbers)) or numbers


def _without_codes(cells: Cells, told: Told, precision: type = np.float64) -> Cells:
    """Numbers, with nulls for those that `missing` names by value, as stored in this precision."""
    if not told.missing or cells.type == pa.string():
        return cells
    with np.errstate(over="ignore"):
        codes = pd.to_numeric(list(told.missing), errors="coerce").astype(precision)
    is_code = pc.is_in(cells.cast(pa.float64(), safe=False), pa.array(codes.astype(np.float64)))
    return pc.if_else(is_code, None, cells)


def _compact_dates(numbers: Cells) -> Cells | None:
    """The dates that whole numbers such as 20240131 spell, if they all do."""
    if numbers.type != pa.int64() or numbers.null_count == len(numbers):
        return None
    least, most = (str(end.as_py()) for end in pc.min_max(numbers).values())
    spelling = _COMPACT_DATES.get(len(most))
    if not spelling or len(least) != len(most) or not "1900" <= least <= most < "2100":
        return None
    distinct = pc.unique(numbers).drop_null()
    dates = pd.to_datetime(distinct.cast(pa.string()).to_pandas(), format=spelling, errors="coerce")
    if dates.hasnans or (spelling == "%Y%m" and len(distinct) < _FEWEST_MONTHS):
        return None
    return pc.take(pa.chunked_array([dates]), pc.index_in(numbers, distinct))


def _dates(name: str, cells: Cells, spelling: str) -> Cells | None:
    """The column's dates, if most of its cells are in this spelling."""
    texts = as_labels(cells, MISSING).to_pandas()
    dates = pd.to_datetime(texts, format=spelling, errors="coerce")
    if 2 * dates.count() <= texts.count():
        return None
    if len(strays := texts[dates.isna()].dropna()):
        stray = strays.iloc[0][:40]
        raise ValueError(f"column {name!r} has {stray!r}, which is no date under --date-format")
    return pa.chunked_array([dates])
