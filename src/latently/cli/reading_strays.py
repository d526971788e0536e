"""Rows that are not data: a header that comes again, and totals or a remark at the end."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_MOST_FOOTER_ROWS = 4
_GLANCE_ROWS = 100
_FEWEST_TERMS = 10  # below which a row without a label may add up the others by chance
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum)\b")
_MEAN = re.compile(r"(?i)(mean|average|avg)\b")
_REMARK = re.compile(r"(?i)[#*©]+ ?\w+ |(data )?(source|note)s? ?:|(exported|generated) ")


def refuse_repeated_header(cells: pa.Table) -> None:
    """As where two files have been joined."""
    rows = None
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        is_same = pc.equal(column, name)
        rows = is_same if rows is None else pc.and_(rows, is_same)
        if not pc.any(rows).as_py():
            return
    row = pc.index(rows, True).as_py() + 1
    raise ValueError(f"row {row} repeats the header; delete it, or pass --header if it is data")


def refuse_footer(frame: pd.DataFrame) -> None:
    """Refuse a table whose last rows sum up the others, or remark on them."""
    is_numbers = np.array([dtype.kind in "if" for dtype in frame.dtypes])
    numbers = frame.loc[:, is_numbers]
    others = frame.loc[:, ~is_numbers]
    last, usual = (
        others[-_MOST_FOOTER_ROWS:].to_numpy(object),
        others[:-_MOST_FOOTER_ROWS][:_GLANCE_ROWS],
    )
    labels = {*usual.to_numpy(object).ravel()}  # among which Average may be a grade
    for count in range(min(_MOST_FOOTER_ROWS, len(frame) - 1), 0, -1):
        words = [
            cell.strip() for cell in last[-count] if isinstance(cell, str) and cell not in labels
        ]
        words = list(filter(None, words))
        if problem := _fault(words, numbers, len(frame) - count):
            row = "the last row" if count == 1 else f"row {len(frame) - count + 1}"
            label = f" ({words[0][:40]!r})" if words else ""
            raise ValueError(
                f"{row}{label} {problem}; pass --skip-footer {count} to end the table above it, "
                "or --skip-footer 0 if it is data"
            )


def _fault(words: list[str], numbers: pd.DataFrame, place: int) -> str | None:
    row = numbers.iloc[place].to_numpy(np.float64)
    if np.isnan(row).all():
        is_alone = len(words) == 1 and len(row) > 0
        return "is a remark" if is_alone and _REMARK.match(words[0]) else None
    is_total, is_mean = (any(map(pattern.match, words)) for pattern in (_TOTAL, _MEAN))
    # A total is larger than its terms, which the first few nearly always disprove.
    first = abs(numbers.iloc[:place][:_GLANCE_ROWS].to_numpy(np.float64))
    is_larger = ~(first >= abs(row)).any(axis=0) & (np.sum(first > 0, axis=0) >= _FEWEST_TERMS)
    if not (is_total or is_mean or is_larger.any()):
        return None
    above = numbers.iloc[:place]
    with np.errstate(all="ignore"):
        sums, means = above.sum().to_numpy(np.float64), above.mean().to_numpy(np.float64)
    if is_mean and (np.isclose(row, means, rtol=1e-2) | np.isnan(row)).all():
        return "averages the others"
    adds_up = np.isclose(row, sums, rtol=1e-3) & (sums != 0)
    # Without a label, every number in the row must be a total.
    is_evident = (adds_up & is_larger).any() and (adds_up | np.isnan(row) | (row == 0)).all()
    return "adds up the others" if (is_total and adds_up.any()) or is_evident else None
