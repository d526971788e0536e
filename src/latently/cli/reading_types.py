"""Decide which text columns hold numbers, and how those numbers are written.

One pass sorts every cell into a kind. The decisions are made on the counts of kinds, so that
every row has a say and Python touches none of them.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from latently.cli.reading_engine import Connection, literal, matches, trimmed

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "-nan", "NAN", "null", "NULL", "#N/A", "<NA>")
# Missing among numbers, but real labels among words.
PLACEHOLDERS = (
    *("None", "none", "NONE", "Null", "na", "N/a", "n.a.", "N.A."),
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", ".."),
)

GLANCE_ROWS = 1000

_MINUS = "\N{MINUS SIGN}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPERS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
_UNIT = "[%$€£¥₹]"


def _digits(decimal: str, thousands: str) -> str:
    """The pattern of an unsigned number. Groups of two are India's, as in 12,34,567."""
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPERS}]\d{{3}})+"
    if thousands == ",":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    return rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


def _number(digits: str) -> str:
    """The pattern of ``digits`` with a sign, and a currency or percent sign."""
    sign, space = f"[-+{_MINUS}]?", f"[{_SPACES}]?"
    return f"(?:{sign}{_UNIT}{space}|{_UNIT}{space}{sign}|{sign})(?:{digits})(?:{space}{_UNIT})?"


_WITH_POINT = _number(_digits(".", ",") + "|(?i:inf|infinity)")
_WITH_COMMA = _number(_digits(",", ".") + "|(?i:inf|infinity)")
_NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}"
_is_number = re.compile(_NUMBER).fullmatch
_MEASURE = r"-?[\d.,]+ ?([cmk]?m|[mk]?g|m?[lLs]|min|h|lbs?|ft|°[CF]?)"
_FULL_WIDTH = r"-?[\x{ff10}-\x{ff19}\x{ff0e}]+"
# (12), 12-, 12 mm and the like: meant as numbers, but not safe to guess at.
_ODD_NUMBER = rf"\((?:{_NUMBER})\)|(?:{_NUMBER})-|{_MEASURE}|{_FULL_WIDTH}"
_ONE_GROUP = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"


class Told(NamedTuple):
    """What the caller has said of the cells: the arguments of `read_table` by these names."""

    as_text: Callable[[str], bool]
    as_numbers: Callable[[str], bool]
    unused: Callable[[str], bool]
    decimal: str | None


class Kind(IntEnum):
    """What a cell that is not missing holds. The kinds above ODD_NUMBER can be read as numbers."""

    WHOLE = auto()  # 12
    ZERO_LED = auto()  # 02134
    COMPACT_DATE = auto()  # 20240131
    UNMARKED = auto()  # 1 234
    POINT = auto()  # 1.5 or 1,234.5
    COMMA = auto()  # 1,5 or 1.234,5
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()  # 1,234
    ODD_NUMBER = auto()  # (12)
    PLACEHOLDER = auto()
    WORD = auto()


_WHOLE_KINDS = {Kind.WHOLE, Kind.ZERO_LED, Kind.COMPACT_DATE}


def _among(expression: str, texts: tuple[str, ...]) -> str:
    return f"list_contains([{', '.join(map(literal, texts))}], {expression})"


# Casts settle the common cells, being far cheaper than patterns. Alone they are too lenient:
# they read 2024_01 as 202401.
_CASTS = "try_cast(replace(cell, ',', '.') AS DOUBLE) IS NOT NULL AND NOT contains(cell, '_')"
_KIND = f"""CASE
    WHEN casts AND contains(cell, '.') THEN
        CASE WHEN cell LIKE '%.___' AND {matches("cell", _ONE_GROUP)}
        THEN {Kind.POINT_OR_THOUSANDS} ELSE {Kind.POINT} END
    WHEN casts AND contains(cell, ',') THEN
        CASE WHEN cell LIKE '%,___' AND {matches("cell", _ONE_GROUP)}
        THEN {Kind.COMMA_OR_THOUSANDS} ELSE {Kind.COMMA} END
    WHEN casts AND try_cast(cell AS BIGINT)::VARCHAR = cell THEN
        CASE WHEN strlen(cell) = 8 AND {matches("cell", _COMPACT_DATE)}
             AND try_strptime(cell, '%Y%m%d') IS NOT NULL
        THEN {Kind.COMPACT_DATE} ELSE {Kind.WHOLE} END
    WHEN cell IS NULL OR {_among("cell", MISSING)} THEN NULL
    WHEN {_among("cell", PLACEHOLDERS)} THEN {Kind.PLACEHOLDER}
    WHEN NOT casts AND cell >= 'A' AND cell < '{{' THEN {Kind.WORD}
    WHEN {matches("cell", _WITH_POINT)} THEN CASE
        WHEN NOT {matches("cell", _WITH_COMMA)} THEN {Kind.POINT}
        WHEN contains(cell, '.') THEN {Kind.POINT_OR_THOUSANDS}
        WHEN contains(cell, ',') THEN {Kind.COMMA_OR_THOUSANDS}
        WHEN {matches("cell", "0[0-9]+")} THEN {Kind.ZERO_LED}
        ELSE {Kind.UNMARKED} END
    WHEN {matches("cell", _WITH_COMMA)} THEN {Kind.COMMA}
    WHEN {matches("cell", _ODD_NUMBER)} THEN {Kind.ODD_NUMBER}
    ELSE {Kind.WORD} END"""


def is_number(cell: str) -> bool:
    """Whether one cell is a number under either decimal mark."""
    return _is_number(cell.strip()) is not None


def is_word(cell: str) -> bool:
    """Whether one cell is neither a number nor any way of writing a gap."""
    return cell.strip() not in MISSING + PLACEHOLDERS and not is_number(cell)


@dataclass
class Census:
    """The kinds of cell in one column."""

    name: str
    counts: Counter[Kind] = field(default_factory=Counter)
    examples: dict[Kind, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # Sign, or "" for none: an example.
    is_plain: bool = True  # Every number is bare digits with at most a sign and one mark.
    is_told_numbers: bool = False  # So they are neither codes nor dates, however they look.

    @property
    def kinds(self) -> set[Kind]:
        return self.counts.keys() - {Kind.PLACEHOLDER}

    @property
    def is_codes(self) -> bool:
        looks_so = Kind.ZERO_LED in self.kinds and self.kinds <= _WHOLE_KINDS | {Kind.WORD}
        return looks_so and not self.is_told_numbers

    @property
    def is_numbers(self) -> bool:
        """True even with stray words, provided that numbers outnumber them."""
        words = self.counts[Kind.WORD]
        numbers = sum(self.counts[kind] for kind in self.kinds) - words
        return numbers > words and not self.is_codes

    def is_sure(self, decimal: str) -> bool:
        """Whether every cell is a plain number that can be read in one way only."""
        marked = (
            {Kind.POINT, Kind.POINT_OR_THOUSANDS}
            if decimal == "."
            else {Kind.COMMA, Kind.COMMA_OR_THOUSANDS}
        )
        sure = {Kind.WHOLE, Kind.UNMARKED} | marked
        return self.is_plain and self.counts.keys() <= sure

    def holds(self, kind: Kind) -> str:
        return f"column {self.name!r} has {self.examples[kind][:40]!r}"


def take_census(connection: Connection, names: Mapping[str, str]) -> dict[str, Census]:
    """Count kinds in the columns of ``cells`` given as ``{column in SQL: its name}``.

    In a long table, the first rows speak for a column if no later cell could change its reading.
    """
    if connection.table("cells").shape[0] <= 4 * GLANCE_ROWS:
        return _count_kinds(connection, names, "cells")
    censuses = _count_kinds(connection, names, f"(FROM cells LIMIT {GLANCE_ROWS})")
    tests = [
        f"bool_and({_is_alike(column, census)} OR {_among(column, MISSING)})"
        for column, census in censuses.items()
    ]
    [settled] = connection.execute(
        f"SELECT {', '.join([*tests, 'count(*)'])} FROM cells"
    ).fetchall()
    rest = {column: names[column] for column, ok in zip(names, settled, strict=False) if not ok}
    return censuses | _count_kinds(connection, rest, "cells")


def _is_alike(column: str, census: Census) -> str:
    """Cheap SQL for a cell that leaves a column to be read as its census has it."""
    kinds = census.counts.keys()
    if kinds == {Kind.WORD}:
        return f"({column} >= 'A' AND {column} < '{{' AND try_cast({column} AS DOUBLE) IS NULL)"
    if not census.is_plain or max(kinds, default=Kind.WORD) >= Kind.ODD_NUMBER:
        return "false"
    if kinds == {Kind.WHOLE}:
        return f"coalesce(try_cast({column} AS BIGINT)::VARCHAR = {column}, {column} IS NULL)"
    if Kind.POINT in kinds:
        number, other = column, "false"
    elif Kind.COMMA in kinds:
        number, other = f"replace({column}, ',', '.')", f"contains({column}, '.')"
    else:
        return "false"
    return (
        f"(try_cast({number} AS DOUBLE) IS NOT NULL AND NOT (contains({column}, '_') OR {other}))"
    )


def _count_kinds(connection: Connection, names: Mapping[str, str], rows: str) -> dict[str, Census]:
    censuses = {column: Census(name) for column, name in names.items()}
    if not names:
        return censuses
    groups = connection.execute(f"""
        WITH long AS (
            SELECT unnest(range({len(names)})) AS i, unnest([{", ".join(names)}]) AS raw FROM {rows}
        ), clean AS (SELECT *, {trimmed("raw")} AS cell FROM long
        ), tried AS (SELECT *, {_CASTS} AS casts FROM clean
        ), sorted AS (SELECT *, {_KIND} AS kind FROM tried)
        SELECT i, kind, count(*), min(cell), bool_and(casts AND strlen(raw) = strlen(cell)),
            CASE WHEN casts OR kind >= {Kind.ODD_NUMBER} THEN ''
            ELSE regexp_extract(cell, '{_UNIT}') END AS unit
        FROM sorted WHERE kind IS NOT NULL GROUP BY i, kind, unit ORDER BY i, kind, unit
    """).fetchall()
    in_order = list(censuses.values())
    for i, code, count, example, is_plain, unit in groups:
        census, kind = in_order[i], Kind(code)
        census.counts[kind] += count
        census.examples.setdefault(kind, example)
        if kind < Kind.ODD_NUMBER:
            census.is_plain &= is_plain
            census.units.setdefault(unit, example)
    return censuses


def choose_decimal(censuses: Collection[Census], decimal: str | None, separator: str) -> str | None:
    """The one decimal mark under which every number column can be read. None if either will do."""

    def find(kind: Kind) -> str | None:
        return next((c.holds(kind) for c in censuses if c.is_numbers and kind in c.kinds), None)

    point, comma = find(Kind.POINT), find(Kind.COMMA)
    if point and comma:
        raise ValueError(
            f"decimal marks are mixed: {point} and {comma}; use one mark, "
            "or name a column of labels in --categorical"
        )
    if against := {".": comma, ",": point, None: None}[decimal]:
        raise ValueError(f"{against}, which is no number under --decimal {decimal!r}")
    if decimal or point or comma:
        return decimal or ("." if point else ",")
    # Semicolons come from places where a point groups thousands. Elsewhere it is a decimal point.
    doubt = find(Kind.COMMA_OR_THOUSANDS) or (separator == ";" and find(Kind.POINT_OR_THOUSANDS))
    if doubt:
        raise ValueError(
            f"{doubt}, where the mark may start decimals or group thousands; "
            "pass the decimal mark as --decimal '.' or --decimal ','"
        )
    return "." if find(Kind.POINT_OR_THOUSANDS) else None


def passing_decimal(censuses: Collection[Census]) -> str:
    """The mark of the columns that only pass through, so that added numbers are written alike."""
    kinds = {kind for census in censuses if census.is_numbers for kind in census.kinds}
    return "," if Kind.COMMA in kinds and Kind.POINT not in kinds else "."


def as_labels(column: str) -> str:
    """SQL for a column as trimmed text, NULL where it is missing, with accents in one form."""
    cell = trimmed(column)
    return f"CASE WHEN NOT {_among(cell, MISSING)} THEN nfc_normalize({cell}) END"


def as_typed(column: str, census: Census, decimal: str) -> str:
    """SQL for a column as the numbers, dates or labels that its census shows."""
    if not census.counts:
        return "NULL::DOUBLE"
    if not census.is_numbers:
        return as_labels(column)
    _check_numbers(census)
    cell = column if census.is_plain and Kind.WORD not in census.kinds else trimmed(column)
    if census.kinds == {Kind.COMPACT_DATE} and not census.is_told_numbers:
        return f"try_strptime({cell}, '%Y%m%d')"
    if census.kinds <= _WHOLE_KINDS:
        return f"try_cast({cell} AS BIGINT)"

    number = cell
    if not census.is_plain:
        ornaments = literal(f"[{_GROUPERS}]|{_UNIT}")
        number = f"regexp_replace(replace({number}, '{_MINUS}', '-'), {ornaments}, '', 'g')"
    if decimal == ",":
        number = f"replace(replace({number}, '.', ''), ',', '.')"
    elif not census.is_plain or Kind.COMMA_OR_THOUSANDS in census.kinds:
        number = f"replace({number}, ',', '')"
    if Kind.WORD not in census.kinds:
        return f"try_cast({number} AS DOUBLE)"
    # The column stays text, but with plain numbers, so that the model sees it for what it is
    # and names the stray word instead of taking 1,5 for a category.
    return (
        f"CASE WHEN {matches(cell, _NUMBER)} THEN {number} "
        f"WHEN NOT {_among(cell, MISSING + PLACEHOLDERS)} THEN {cell} END"
    )


def _check_numbers(census: Census) -> None:
    remedy = "write plain numbers, or name the column in --categorical if these are labels"
    if Kind.ODD_NUMBER in census.kinds:
        raise ValueError(f"{census.holds(Kind.ODD_NUMBER)}; {remedy}")
    if len(census.units) > 1:
        one, other, *_ = census.units.values()
        raise ValueError(f"column {census.name!r} mixes units, as {one!r} and {other!r}; {remedy}")
