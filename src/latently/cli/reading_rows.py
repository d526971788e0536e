"""Cut a table's text into cells, with Arrow's parser. None is lost, and none is changed."""

import contextlib
import re

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from latently.cli.reading_blanks import QUOTED, BlankRows, settle_blank_rows
from latently.cli.reading_layout import Layout, describe_bad_row, first_lines

_BLOCK_BYTES, _BLOCK_ROWS = (2**21, 2**30), 4096


def read_cells(text: str, layout: Layout, blank_rows: BlankRows) -> tuple[pa.Table, list[str]]:
    """The table as text under its header, and notes for the user."""
    start = sum(map(len, first_lines(text, layout.lines_above_data)))
    notes: list[str] = []
    table = _parse(text.encode(), len(text[:start].encode()), layout, layout.n_cells)
    if table is None or _has_blank_row(table):
        rows, notes = settle_blank_rows(text[start:], layout, blank_rows)
        table = _parse(rows.encode(), 0, layout, layout.n_cells)
        if table is None:
            table = _parse(_tidied(rows, layout).encode(), 0, layout, layout.width)
    if table is None or not all(map(_is_empty, table.columns[layout.width :])):
        raise ValueError(describe_bad_row(text[start:], layout))
    written, header = layout.first_row.cells, layout.header
    kept = [i for i in range(layout.width) if written[i].strip() or not _is_empty(table[i])]
    return table.select(kept).rename_columns([header[i] for i in kept]), notes


def _parse(content: bytes, start: int, layout: Layout, n_cells: int) -> pa.Table | None:
    """The rows from `start` on, or None unless they are regular."""
    end, names = len(content), list(map(str, range(n_cells)))
    while end > start and content[end - 1] == ord("\n"):
        end -= 1
    if end == start:
        raise ValueError("has no rows of data")
    rows, has_quotes = pa.py_buffer(content)[start : end + 1], content.find(b'"', start) >= 0
    if has_quotes and not _has_sound_quotes(rows, layout.separator):
        return None
    least, most = _BLOCK_BYTES
    block = min(max(_BLOCK_ROWS * (content.find(b"\n", start) - start), least), most)
    with contextlib.suppress(pa.ArrowInvalid):
        return csv.read_csv(
            rows,
            csv.ReadOptions(column_names=names, block_size=block),
            csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    return None


def _has_sound_quotes(rows: pa.Buffer, separator: str) -> bool:
    """Arrow would let a quote that never closes swallow the rows below it."""
    ends = rf"\x{ord(separator):02x}\n"
    cell = f'(?:{QUOTED}| *(?:[^ "{ends}][^{ends}]*)?)'
    whole = pa.array([memoryview(rows)], pa.large_binary())
    return pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py()


def _tidied(rows: str, layout: Layout) -> str:
    """The rows without spaces around quoted cells, and without empty cells beyond the last."""
    separator = re.escape(layout.separator)
    if layout.separator != " ":
        rows = re.sub(rf"(?<![^{separator}\n]) *({QUOTED}) *", r"\1", rows)
    cell = rf"(?>{QUOTED}|[^{separator}\n]*)"
    row = rf"(?:{cell}{separator}){{{layout.width - 1}}}{cell}"
    return re.sub(rf'(?m)^({row})(?:{separator} *(?:"")?)*$', r"\1", rows)


def _has_blank_row(table: pa.Table) -> bool:
    for place in range(table.num_columns):
        is_blank = pc.equal(pc.utf8_trim_whitespace(table[place]), "")
        if not pc.any(is_blank).as_py():
            return False
        table = table if pc.all(is_blank).as_py() else table.filter(is_blank)
    return True


def _is_empty(cells: pa.ChunkedArray) -> bool:
    return pc.all(pc.equal(pc.utf8_trim_whitespace(cells), "")).as_py()
