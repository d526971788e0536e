"""Columns that are seldom meant for a model, and that one would take without a word."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from latently._core.column_types import infer_type
from latently._core.columns import MOST_NUMBER_LABELS
from latently._core.errors import ColumnError
from latently._core.spellings import ID_NAME, spells_date
from latently.cli.job import Job
from latently.cli.messages import note
from latently.cli.reading_kinds import Kind, kind_of

_PARQUET_INDEX = "__index_level_"
_GLANCE_ROWS = 200
_FEWEST_REPEATS = 5  # in which a label occurs on average, unlike a measurement
_MOST_SERIAL_LABELS = 100  # as many as weeks, districts or diagnoses may be
_SERIAL = re.compile(r"[\da-fA-F-]{16,}|[^@\s]+@[^@\s]+|(?P<stem>[^\W\d]\D*)\d[\d-]*")
_EITHER_WAY = ("ignore", "categorical", "numeric")


def refuse_doubtful(job: Job) -> None:
    """Whatever the model, neither ids nor misspelled numbers are modelled by default."""
    are_named = [bool(name.strip()) for name in job.source.cells.column_names]
    first = None if are_named[0] else job.frame.columns[0]
    index = (job.source.cells.schema.pandas_metadata or {}).get("index_columns", ())
    types = dict(zip(job.frame, job.source.typed.schema.types, strict=True))
    for name in job.unchosen if job.data.shape[1] > 1 else ():
        if name in index and job.frame[name].dtype.kind != "M":
            raise ColumnError(name, "is pandas' index", _EITHER_WAY)
        if types[name] not in (pa.int64(), pa.string()):
            continue
        column = job.frame[name]
        # pandas and R write the rows' numbers without a name, unless told not to.
        is_index = name == first or name.startswith(_PARQUET_INDEX)
        may_restart = types[name] == pa.int64() and any(are_named)  # as after concat
        if is_index and (may_restart or column.is_unique) and len(column) > 2:
            problem = "has no name in the file, and looks like an id: it numbers the rows"
            raise ColumnError(name, problem, ("time", "ignore", "numeric"))
        if ID_NAME.fullmatch(name):
            raise ColumnError(name, "looks like an id, by its name", _EITHER_WAY)
        if types[name] == pa.string() and (example := _serial_label(column)):
            problem = f"looks like an id: it holds {column.nunique():,} codes such as {example!r}"
            raise ColumnError(name, problem, _EITHER_WAY[:2])
        if types[name] == pa.string() and (example := _misspelled_number(column)):
            problem = f"holds {example!r} and the like, which are not plain numbers"
            is_code = kind_of(example) == Kind.CODE
            raise ColumnError(name, problem, _EITHER_WAY[: 3 if is_code else 2])


def _serial_label(column: pd.Series) -> str | None:
    """One of them, if the labels are many, and are addresses, hashes or one stem with a number."""
    first = column[:_GLANCE_ROWS].dropna()
    if not (len(first) and (found := _SERIAL.fullmatch(first.iloc[0]))):
        return None
    labels = column.dropna().unique()
    others = (_SERIAL.fullmatch(label) for label in labels[:_GLANCE_ROWS])
    are_alike = all(other and other["stem"] == found["stem"] for other in others)
    return found[0] if are_alike and len(labels) > _MOST_SERIAL_LABELS else None


def _misspelled_number(column: pd.Series) -> str | None:
    """One of them, if the labels start with digits and hardly repeat, as `3.1 ± 0.2` or `037`."""
    labels = column[:_GLANCE_ROWS].dropna().unique().tolist()
    if len(labels) <= MOST_NUMBER_LABELS or not all(t.lstrip("-")[:1].isdigit() for t in labels):
        return None
    odd = [text for text in labels if kind_of(text) in (Kind.CODE, Kind.WORD)]
    if not odd or (kind_of(odd[0]) == Kind.WORD and 2 * len(odd) < len(labels)):
        return None  # the model names a stray word, and its row
    is_measured = not spells_date(odd[0]) and _FEWEST_REPEATS * column.nunique() > column.count()
    return odd[0] if is_measured else None


def note_doubtful(job: Job, model: Any) -> None:
    """Tell of what may be meant, but often is not."""
    types = dict(zip(job.source.frame, job.source.typed.schema.types, strict=True))
    for name in job.unchosen:
        is_measured = types[name] == pa.int64() and model.column_types_.get(name) == "numeric"
        if is_measured and job.data.shape[1] > 1 and _numbers_the_rows(job.frame[name]):
            note(  # as a year or a dose may, too
                f"column {name!r} numbers the rows, and is modelled as a measurement; "
                "if it is an id, name it in --ignore"
            )
        labels = list(map(str, model.categories_.get(name, ())))
        if {*map(kind_of, labels)} - {Kind.WHOLE} == {Kind.CODE} and types[name] == pa.string():
            note(f"column {name!r} has codes, such as {min(labels)!r}, so it is read as labels")
    is_classifier = hasattr(model, "classes_")
    classes = dict.fromkeys(model.target_names_, model.classes_) if is_classifier else {}
    for name, known in (model.categories_ | classes).items():
        _note_near_twins(name, known)


def _numbers_the_rows(column: pd.Series) -> bool:
    try:
        infer_type(0, column.to_numpy(np.float64))
    except ColumnError:
        return True
    return False


def _note_near_twins(name: Any, labels: Any) -> None:
    """Labels stay as written, but `Male` beside `male` is seldom meant."""
    seen: dict[str, str] = {}
    for label in map(str, labels):
        visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label)))
        if (twin := seen.setdefault(visible.casefold().removesuffix("."), label)) != label:
            note(f"column {name!r} has both {twin!r} and {label!r}, as two labels")
            return
