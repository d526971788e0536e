"""A short cut for the commonest table, as a program writes it: bare numbers and words.

pandas parses one several times faster than its cells can be counted by kind. Whatever leaves any
doubt is declined here, so the result is always that of the full count.
"""

import io
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from latently.cli.reading_layout import Layout
from latently.cli.reading_types import MISSING, is_word

# Before 3.1, pandas' default parser could miss a number's last bit.
_EXACTLY: dict[str, Any] = (
    {"float_precision": "round_trip"} if pd.__version__.startswith("3.0.") else {}
)
_LABEL = re.compile(r"(?!(?i:inf|nan))[A-Za-z](.*\S)?|\d{4}-\d\d-\d\d(.*\S)?")
_COMPACT_DATES = (19000101, 20991231)


def read_plain(
    rows: bytes, layout: Layout, names: list[str], as_text: Callable[[str], bool]
) -> pd.DataFrame | None:
    """The typed table of `rows`, in which a point is the decimal mark; or None if in doubt."""
    separator = layout.separator.encode()
    first = rows[: rows.find(b"\n")].decode().split(layout.separator)
    if len(first) != len(names) or b'"' in rows or b"\0" in rows:
        return None
    is_text = [as_text(name) or is_word(cell) for name, cell in zip(names, first, strict=True)]
    try:
        frame = pd.read_csv(
            io.BytesIO(rows),
            sep=layout.separator,
            header=None,
            dtype={place: "str" for place, found in enumerate(is_text) if found} or None,
            na_values=MISSING,
            keep_default_na=False,
            low_memory=False,
            **_EXACTLY,
        ).set_axis(names, axis="columns")
    except (ValueError, OverflowError):
        return None
    # pandas refuses a row that is too long, but pads one that is too short.
    if rows.count(separator) != len(frame) * (len(names) - 1):
        return None
    is_numbers = frame.dtypes.isin([np.dtype(np.int64), np.dtype(np.float64)]).to_numpy()
    labels = (
        (name, column.dropna().unique()) for name, column in frame.loc[:, ~is_numbers].items()
    )
    if not all(all(map(_is_trim if as_text(n) else _is_label, some)) for n, some in labels):
        return None
    return None if _may_be_codes(frame.loc[:, is_numbers], rows, separator) else frame


def _is_trim(cell: Any) -> bool:
    return isinstance(cell, str) and cell == unicodedata.normalize("NFC", cell).strip()


def _is_label(cell: Any) -> bool:
    return _is_trim(cell) and _LABEL.fullmatch(cell) is not None


def _may_be_codes(numbers: pd.DataFrame, rows: bytes, separator: bytes) -> bool:
    """Whether a column of whole numbers might hold dates, or codes with leading zeros."""
    values = numbers.to_numpy(np.float64)
    unsettled = values[:, ~(values[:100] > np.floor(values[:100])).any(axis=0)]
    whole = unsettled[:, ~(unsettled > np.floor(unsettled)).any(axis=0)]
    if not whole.size:
        return False
    earliest, latest = _COMPACT_DATES
    if not ((whole < earliest) | (whole > latest)).any(axis=0).all():  # as if it is empty, too
        return True
    starts = (re.escape(start) + rb"(?:[ +]|0\d|-0(?!\.))" for start in (separator, b"\n"))
    return any(re.search(start, b"\n" + rows) for start in starts)
