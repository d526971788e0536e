"""Which columns are measurements, which are labels, and which are neither."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, Literal

import numpy as np

from latently._core.arrays import Array
from latently._core.column_values import (
    DATE_PROBLEM,
    Column,
    Labelled,
    as_float,
    is_boolean,
    is_whole,
    refusal_of_dates,
)
from latently._core.columns import MOST_NUMBER_LABELS, Columns
from latently._core.errors import ColumnError
from latently._core.spellings import (
    ID_NAME,
    MAY_BE_MORE_THAN_A_LABEL,
    spells_date,
    spells_number,
    unit_of,
)

ColumnType = Literal["numeric", "categorical"]

_GLANCE = 200  # cells that settle most columns without reading the rest
_STRAY_SHARE = 0.05
_ROW_NUMBERS = "looks like an id: it numbers the rows"
_STRAY = " among numbers. Correct that cell, or empty it"
_EITHER_WAY = ("ignore", "categorical")


def infer_type(name: Hashable, column: Column) -> ColumnType:
    """The type of a column that the caller has not typed. Dates and evident ids are refused."""
    if isinstance(column, Labelled):
        if column.declared:
            return "categorical"
        if len(column.labels) > MOST_NUMBER_LABELS and set(map(type, column.labels)) == {int}:
            return infer_type(name, as_numbers(name, column))  # too long to have been floats
        _check_text(name, column)
        return "categorical"
    if not (is_whole(column[:_GLANCE]) and (len(column) <= _GLANCE or is_whole(column))):
        return "numeric"
    if _has_few_values(column):
        if 2 < len(column) <= MOST_NUMBER_LABELS and _count_distinct(column) == len(column):
            _refuse_by_name(name)
        return "categorical"
    _refuse_by_name(name)
    if _numbers_the_rows(column):
        raise ColumnError(name, _ROW_NUMBERS, ("ignore", "numeric"))
    return "numeric"


def refuse_named_ids(columns: Columns, names: Iterable[Hashable]) -> None:
    """For models that take every column as numbers: refuse an id by both name and content."""
    for name in names:
        if isinstance(name, str) and ID_NAME.fullmatch(name):
            column = as_numbers(name, columns[name])
            if is_whole(column) and _count_distinct(column) == len(column) > MOST_NUMBER_LABELS:
                raise ColumnError(name, "looks like an id", ("ignore",))


def refuse_measurements(name: Hashable, column: Column) -> None:
    """For models that take a column as labels: refuse one that evidently holds measurements."""
    if not (isinstance(column, Labelled) or is_whole(column)):
        n_values = _count_distinct(column)
        if n_values > max(MOST_NUMBER_LABELS, len(column) / 2):
            raise ColumnError(name, f"holds {n_values} different measurements, where labels belong")


def with_time_advice(error: ColumnError) -> ColumnError:
    """For sequences, where a refused column of dates or row numbers may well be the time."""
    could_be_time = error.problem in (DATE_PROBLEM, _ROW_NUMBERS)
    return ColumnError(error.column, error.problem, ("time", "ignore")) if could_be_time else error


def as_numbers(name: Hashable, column: Column) -> Array:
    """The column for a model that needs numbers. Booleans count as 0 and 1."""
    if not isinstance(column, Labelled):
        return column
    values = [as_float(label) for label in column.labels]
    words = [label for label, value in zip(column.labels, values, strict=True) if value is None]
    if not words:
        return column.recode(values)
    if all(map(spells_date, words[:_GLANCE])):
        raise refusal_of_dates(name)
    is_stray = len(words) < len(values) / 2
    problem = f"holds {words[0]!r}{_STRAY if is_stray else ', but the model needs numbers there'}"
    raise ColumnError(name, problem, ("ignore",), column.first_row(words[0]))


def _check_text(name: Hashable, column: Labelled) -> None:
    labels, glance = column.labels, column.labels[:_GLANCE]
    if MAY_BE_MORE_THAN_A_LABEL.search("\n".join(map(str, glance))):
        counts = column.counts()
        if 2 * counts[:_GLANCE][list(map(spells_date, glance))].sum() > counts[:_GLANCE].sum():
            raise ColumnError(name, DATE_PROBLEM, _EITHER_WAY)
        if any(map(_is_number, glance)):
            _check_numbers_in_text(name, column, counts)
        _check_quantities(name, glance)
    if len(labels) > MOST_NUMBER_LABELS:
        if len(labels) > 0.9 * np.count_nonzero(column.codes >= 0):
            raise ColumnError(name, "looks like an id: its values hardly repeat", _EITHER_WAY)
        _refuse_by_name(name)
    elif len(labels) == len(column.codes) > 2:
        _refuse_by_name(name)


def _refuse_by_name(name: Hashable) -> None:
    if isinstance(name, str) and ID_NAME.fullmatch(name):
        raise ColumnError(name, "looks like an id, by its name", _EITHER_WAY)


def _check_quantities(name: Hashable, labels: list[Any]) -> None:
    """Refuse measurements that are written with their unit. A few, such as doses, may be labels."""
    if len(labels) > MOST_NUMBER_LABELS:
        unit, count = Counter(map(unit_of, labels)).most_common(1)[0]
        if unit and count > max(MOST_NUMBER_LABELS, 0.8 * len(labels)):
            example = next(label for label in labels if unit_of(label) == unit)
            problem = f"holds numbers as text, such as {example!r}. Write them as plain numbers"
            raise ColumnError(name, problem, _EITHER_WAY)


def _check_numbers_in_text(name: Hashable, column: Labelled, counts: Array) -> None:
    """Refuse measurements that have become text, through a stray word or their spelling."""
    numeric = np.array([_is_number(label) for label in column.labels])
    numbers = [label for label, number in zip(column.labels, numeric, strict=True) if number]
    n_numbers, n_words = counts[numeric].sum(), counts[~numeric].sum()
    measured = len(numbers) > MOST_NUMBER_LABELS or (
        len(numbers) > 2 and any(re.search(r"[.,]\d*[1-9]", str(label)) for label in numbers)
    )
    if not n_words:
        codes = any(re.fullmatch(r"0\d+", str(label)) for label in numbers[:_GLANCE])
        if measured and not codes:
            problem = f"holds numbers written as text, such as {numbers[0]!r}"
            raise ColumnError(name, problem, ("numeric", "categorical"))
        return
    stray = n_numbers > n_words and n_words <= max(_STRAY_SHARE * n_numbers, 1)
    if stray or (measured and (n_numbers > n_words or numeric.mean() > 0.5)):
        word = column.labels[int(np.argmin(numeric))]
        raise ColumnError(name, f"holds {word!r}{_STRAY}", _EITHER_WAY, column.first_row(word))


def _has_few_values(whole: Array) -> bool:
    glance = whole[:_GLANCE]
    if len(set(glance[glance == glance].tolist())) > MOST_NUMBER_LABELS:
        return False
    if len(whole) <= _GLANCE:
        return True
    span = float(np.fmax.reduce(whole)) - float(np.fmin.reduce(whole))
    return span < MOST_NUMBER_LABELS or _count_distinct(whole) <= MOST_NUMBER_LABELS


def _count_distinct(numbers: Array) -> int:
    import pandas as pd

    return int(np.count_nonzero(~np.isnan(pd.unique(numbers))))


def _numbers_the_rows(column: Array) -> bool:
    """Whether the column holds each number of a range once, or counts up with a few left out."""
    span = float(column.max()) - float(column.min()) + 1
    if span == len(column):
        return _count_distinct(column) == len(column)
    return span < 1.5 * len(column) and bool((column[1:] > column[:-1]).all())


def _is_number(label: Any) -> bool:
    if isinstance(label, str):
        return spells_number(label)
    return not is_boolean(label) and as_float(label) is not None
