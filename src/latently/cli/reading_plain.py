"""A short cut for the commonest table, as a program writes it: bare numbers and words.

pandas parses one, in pieces on threads, several times faster than its cells can be counted by
kind. Whatever leaves any doubt is declined here, so the result is always that of the full count.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latently._core.arrays import Array
from latently._core.workers import Workers
from latently.cli.reading_layout import Layout
from latently.cli.reading_types import MISSING, Told, is_word

# Before 3.1, pandas' default parser could miss a number's last bit.
_EXACTLY: dict[str, Any] = (
    {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}
)
# Text that is no number in any reading: a letter first, a long word, a date, or a placeholder.
_LABEL = re.compile(
    r"(?!.*(?i:\b(inf|infinity|nan)\b))([^\W\d_].*|.*[^\W\d_]{4}.*|\d{4}-\d\d-\d\d.*|[-?])"
)
_FRACTION = re.compile(r"-?\d+([.,])(\d\d?|\d{4,})")  # whose mark cannot be grouping thousands
_MARK = re.compile("[.,]")
_NUMBERS = (np.dtype(np.float64), np.dtype(np.int64))
_TRUTHS = {"true", "True", "TRUE", "false", "False", "FALSE"}
_COMPACT_DATES = (19000101, 20991231)
_PIECE_LENGTH, _LEAST_PIECE_ROWS = 2**22, 4096
_GLANCE_LENGTH = 2**12
_END, _QUOTE, _ZERO = b'\n"0'


class Plain(NamedTuple):
    """A typed table, and its decimal mark."""

    frame: pd.DataFrame
    decimal: str

    @property
    def has_empty_row(self) -> bool:
        """Whether any row is all gaps, as a blank line is."""
        rows = np.flatnonzero(self.frame.iloc[:, 0].isna())
        return bool(len(rows) and self.frame.iloc[rows].isna().all(axis=1).any())


class _DoubtError(ValueError):
    pass


def read_plain(text: str, start: int, layout: Layout, names: list[str], told: Told) -> Plain | None:
    """The table whose rows fill `text` from `start` on, or None if it is in any doubt."""
    row_length = text.find("\n", start) + 1 - start
    glance = text[start : text.find("\n", start + _GLANCE_LENGTH) + 1 or None]
    try:
        parser = _Parser.after(glance, layout.separator, names, told)
        with Workers() as workers:
            spans = _spans(text, start, max(_PIECE_LENGTH, _LEAST_PIECE_ROWS * row_length))
            frame = _joined(workers.map(lambda span: parser.parse(text[span]), spans), names)
    except (ValueError, OverflowError, csv.Error):
        return None
    return None if _may_hold_dates(frame) else Plain(frame, parser.decimal)


def _evident_decimal(columns: Iterable[tuple[str, ...]]) -> str | None:
    fractions = (_FRACTION.fullmatch(cell) for cells in columns for cell in cells)
    return next((fraction[1] for fraction in fractions if fraction), None)


def _spans(text: str, start: int, length: int) -> list[slice]:
    """Runs of whole lines, less the last one's end."""
    spans, end = [], len(text)
    while end > start and text[end - 1] == "\n":
        end -= 1
    while (stop := text.find("\n", start + length, end)) >= 0:
        spans.append(slice(start, stop))
        start = stop + 1
    return [*spans, slice(start, end)]


@dataclass(frozen=True)
class _Parser:
    names: list[str]
    told: Told
    separator: str
    decimal: str
    doubts_points: bool  # which may be grouping thousands
    is_padded: bool  # with a space after each separator
    has_whole_column: bool
    text_places: list[int]  # of the columns that pandas might not take for text by itself

    @classmethod
    def after(cls, glance: str, separator: str, names: list[str], told: Told) -> "_Parser":
        """The parser for a table that starts with these lines."""
        rows = csv.reader(io.StringIO(glance), delimiter=separator, skipinitialspace=True)
        columns = dict(zip(names, zip(*filter(None, rows), strict=True), strict=True))
        numbers = {
            name: cells
            for name, cells in columns.items()
            if not (told.as_text(name) or any(map(is_word, cells[:2])))
        }
        used = (cells for name, cells in numbers.items() if not told.unused(name))
        decimal = told.decimal or ("." if separator == "," else _evident_decimal(used))
        if not decimal and _evident_decimal(numbers.values()) == ",":
            raise _DoubtError
        is_text = [told.as_text(name) or _TRUTHS & {*cells} for name, cells in columns.items()]
        return cls(
            names,
            told,
            separator,
            decimal=decimal or ".",
            doubts_points=not decimal and separator == ";",
            is_padded=f"{separator} " in glance,
            has_whole_column=not all(_MARK.search("".join(cells)) for cells in numbers.values()),
            text_places=[place for place, found in enumerate(is_text) if found],
        )

    def parse(self, lines: str) -> pd.DataFrame:
        """These lines as a table. Raises ValueError if they are in any doubt."""
        if self.is_padded and '"' not in lines:
            lines = lines.replace(f"{self.separator} ", self.separator)
        rows = f"\n{lines}\n".encode()
        n_separators = self._count_separators(rows)
        frame = pd.read_csv(
            io.BytesIO(rows),
            sep=self.separator,
            decimal=self.decimal,
            header=None,
            skiprows=1,
            skip_blank_lines=False,
            dtype=dict.fromkeys(self.text_places, "str") or None,
            na_values=MISSING,
            keep_default_na=False,
            low_memory=False,
            **_EXACTLY,
        )
        # pandas refuses a row that is too long, but pads one that is too short.
        if n_separators != len(frame) * (len(self.names) - 1):
            raise _DoubtError
        for place, (name, dtype) in enumerate(zip(self.names, frame.dtypes, strict=True)):
            if dtype not in _NUMBERS:
                self._check_labels(name, frame[place].dropna().unique().tolist())
        return frame.copy()  # which joins the columns of each type, so that models need no copy

    def _check_labels(self, name: str, labels: list[Any]) -> None:
        is_any_text = self.told.as_text(name) or self.told.unused(name)
        if not all(map(_is_trim if is_any_text else _is_label, labels)):
            raise _DoubtError

    def _count_separators(self, rows: bytes) -> int:
        """Those outside quotes. What pandas would read too leniently is declined on the way."""
        characters = np.frombuffer(rows, np.uint8)
        is_separator = characters == ord(self.separator)
        if b"\0" in rows or (self.doubts_points and b"." in rows):
            raise _DoubtError
        if self.has_whole_column or b'"' in rows:
            is_bound = is_separator | (characters == _END)
            if self.has_whole_column and _may_hold_codes(characters, is_bound, self.decimal):
                raise _DoubtError
            if b'"' in rows:
                is_separator &= ~_are_quoted(characters, is_bound)
        return int(np.count_nonzero(is_separator))


def _joined(pieces: list[pd.DataFrame], names: list[str]) -> pd.DataFrame:
    frame = pd.concat(pieces, ignore_index=True).set_axis(names, axis="columns")
    for name in frame.columns[frame.dtypes == "object"]:  # numbers in some pieces, text in others
        if pd.api.types.infer_dtype(frame[name]) != "string":
            raise _DoubtError
        frame[name] = frame[name].astype("str")
    return frame


def _are_quoted(characters: Array, is_bound: Array) -> Array:
    """Which characters lie within quotes. Each pair must hold a whole cell, unlike for pandas."""
    is_quote = characters == _QUOTE
    opening, closing = np.flatnonzero(is_quote).reshape(-1, 2).T
    if not (is_bound[opening - 1].all() and is_bound[closing + 1].all()):
        raise _DoubtError
    return np.logical_xor.accumulate(is_quote)


def _is_trim(cell: Any) -> bool:
    return isinstance(cell, str) and cell == unicodedata.normalize("NFC", cell).strip()


def _is_label(cell: Any) -> bool:
    return _is_trim(cell) and _LABEL.fullmatch(cell) is not None


def _may_hold_codes(characters: Array, is_bound: Array, decimal: str) -> bool:
    """Whether any cell starts with a space, a plus, a zero and a digit, or is minus zero."""
    before, first, second = characters[:-2], characters[1:-1], characters[2:]
    is_odd = (first == ord(" ")) | (first == ord("+")) | ((first == _ZERO) & (second - _ZERO < 10))
    is_zero = (first == ord("-")) & (second == _ZERO)
    is_odd[:-1] |= is_zero[:-1] & (characters[3:] != ord(decimal))
    return bool((is_odd & (is_bound[:-2] | (before == _QUOTE))).any())


def _may_hold_dates(frame: pd.DataFrame) -> bool:
    """Whether a column of whole numbers is all like 20240131, or is empty."""
    earliest, latest = _COMPACT_DATES
    numbers = frame.loc[:, frame.dtypes.isin(_NUMBERS).to_numpy()]

    def are_like_dates(rows: pd.DataFrame) -> Array:
        cells = rows.to_numpy(np.float64)
        return ~((cells < earliest) | (cells > latest) | (cells > np.floor(cells))).any(axis=0)

    return bool(are_like_dates(numbers.loc[:, are_like_dates(numbers[:100])]).any())
