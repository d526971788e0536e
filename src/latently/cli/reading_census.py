"""Decide which columns of text hold numbers, and how those numbers are written.

With each digit from 2 to 9 turned into a 1, a column of numbers has few distinct cells: its shapes.
The decisions are made on those, so that every row has a say and Python touches none of them.
"""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from latently._core.cached import cached_property
from latently.cli.cells import Cells, among, as_labels, translated, without
from latently.cli.reading_kinds import MINUS, MISSING, ORNAMENTS, PLACEHOLDERS, UNITS, Kind, kind_of

_GLANCE_ROWS = 20
_TO_SHAPE = str.maketrans("23456789", "11111111")
_BARE = re.compile(r" *-?\d*[.,]\d+([eE][-+]?\d+)? *")
_WHOLE_KINDS = {Kind.WHOLE, Kind.CODE}
_GAPS = {Kind.GAP, Kind.PLACEHOLDER}
_MARKED = {".": {Kind.POINT, Kind.POINT_OR_THOUSANDS}, ",": {Kind.COMMA, Kind.COMMA_OR_THOUSANDS}}


def glance(cells: Cells) -> list[str]:
    """A column's first cells."""
    return [cell for cell in cells[:_GLANCE_ROWS].to_pylist() if cell]


class Census:
    """The kinds of cell in one column. If `is_told_numbers`, none is a code, however it looks."""

    def __init__(self, name: str, cells: Cells, is_told_numbers: bool) -> None:
        self.name, self.cells, self.is_told_numbers = name, cells, is_told_numbers
        self.counts: Counter[Kind] = Counter()
        self.shapes: dict[Kind, list[str]] = {}
        self._doubles: Cells | None
        self._doubles, counts = self._at_a_glance() or (None, self._count_shapes())
        for shape, count in counts.items():
            kind = kind_of(shape)
            self.counts[kind] += count
            self.shapes.setdefault(kind, []).append(shape)
        self.kinds = self.counts.keys() - _GAPS

    @property
    def is_numbers(self) -> bool:
        """True even with stray words, provided that numbers outnumber them."""
        is_codes = Kind.CODE in self.kinds and self.kinds <= _WHOLE_KINDS | {Kind.WORD}
        words = self.counts[Kind.WORD]
        numbers = sum(self.counts[kind] for kind in self.kinds) - words
        return numbers > words and (self.is_told_numbers or not is_codes)

    def is_sure(self, decimal: str) -> bool:
        """Whether every cell is a gap, or a bare number that can be read in one way only."""
        sure = {Kind.GAP, Kind.WHOLE, Kind.UNMARKED} | _MARKED[decimal]
        is_signed = any(shape.lstrip()[0] == "+" for shape in self._number_shapes)  # as phones are
        is_bare = not (is_signed or self._ornaments(decimal))
        return is_bare and self.counts.keys() <= sure

    def holds(self, kind: Kind) -> str:
        """The start of a message on the column's first cell of this kind."""
        return f"column {self.name!r} has {self._example(self.shapes[kind][0])!r}"

    def numbers(self, decimal: str) -> Cells:
        """The column's numbers.

        Beside a stray word they stay text, but plain, so that the model sees them for what they
        are and names the word, instead of taking 1,5 for a category.
        """
        if self._doubles is not None:
            return self._doubles
        self._check()
        cells = without(self.cells, [shape for k in _GAPS for shape in self.shapes.get(k, ())])
        if any(s != s.strip() for kind in self.kinds for s in self.shapes[kind]):
            cells = pc.utf8_trim_whitespace(cells)
        plain = cells
        for ornament in self._ornaments(decimal):
            plain = pc.replace_substring(plain, ornament, "-" if ornament == MINUS else "")
        plain = translated(plain, ",", ".") if decimal == "," else plain
        if Kind.WORD in self.kinds:
            return pc.if_else(among(_shapes(self.cells), self.shapes[Kind.WORD]), cells, plain)
        if self.kinds <= _WHOLE_KINDS:
            with contextlib.suppress(pa.ArrowInvalid):  # too long
                return plain.cast(pa.int64())
        return plain.cast(pa.float64())

    def labels(self, gaps: Collection[str]) -> Cells:
        """The column as `as_labels` gives it."""
        shapes = (shape for some in self.shapes.values() for shape in some)
        is_clean = all(s.isascii() and s == s.strip() and s not in gaps for s in shapes)
        return self.cells if is_clean else as_labels(self.cells, gaps)

    def _count_shapes(self) -> dict[str, int]:
        found = pc.value_counts(_shapes(self.cells).drop_null())
        return dict(zip(*(part.to_pylist() for part in found.flatten()), strict=True))

    def _at_a_glance(self) -> tuple[Cells, dict[str, int]] | None:
        """The numbers, and shapes to speak for them, if an early cell shows the decimal mark.

        Arrow must then be able to read every cell that is no gap, so none could change the reading.
        """
        first = [cell.translate(_TO_SHAPE) for cell in glance(self.cells)]
        sure = next((s for s in first if kind_of(s) in (Kind.POINT, Kind.COMMA)), None)
        if sure is None or not _BARE.fullmatch(sure):
            return None
        is_padded = any(shape != shape.strip() for shape in first)
        cells = pc.ascii_trim_whitespace(self.cells) if is_padded else self.cells
        cells = translated(cells, ",.", ".,") if "," in sure else cells
        if (doubles := _doubles(cells)) is not None:
            return doubles, {sure: 1}
        is_gap = among(cells, MISSING | PLACEHOLDERS)
        gaps = pc.unique(self.cells.filter(is_gap)).to_pylist()
        doubles = _doubles(pc.if_else(is_gap, None, cells))
        return None if doubles is None else (doubles, dict.fromkeys([sure, *gaps], 1))

    @cached_property
    def _number_shapes(self) -> list[str]:
        return [s for kind, shapes in self.shapes.items() if kind < Kind.ODD_NUMBER for s in shapes]

    def _ornaments(self, decimal: str) -> set[str]:
        """The characters that keep the numbers from being bare."""
        thousands = "," if decimal == "." else "."
        return {*"".join(map(str.strip, self._number_shapes))} & {*ORNAMENTS, MINUS, thousands}

    def _example(self, shape: str) -> str:
        return self.cells[pc.index(_shapes(self.cells), shape).as_py()].as_py().strip()[:40]

    def _check(self) -> None:
        remedy = "write plain numbers, or name the column in --categorical if these are labels"
        if Kind.ODD_NUMBER in self.kinds:
            raise ValueError(f"{self.holds(Kind.ODD_NUMBER)}; {remedy}")
        by_unit = {frozenset(UNITS).intersection(s): s for s in reversed(self._number_shapes)}
        if len(by_unit) > 1:
            one, other = map(self._example, list(by_unit.values())[:2])
            raise ValueError(
                f"column {self.name!r} mixes units, as {one!r} and {other!r}; {remedy}"
            )


def _shapes(cells: Cells) -> Cells:
    return translated(cells, "23456789", "11111111")


def _doubles(cells: Cells) -> Cells | None:
    """The cells as Arrow reads them, unless any is a NaN, of which it knows more spellings."""
    try:
        doubles = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if math.isnan(pc.sum(doubles).as_py()) else doubles


def choose_decimal(censuses: Collection[Census], decimal: str | None, separator: str) -> str | None:
    """The one decimal mark under which every number column can be read. None if either will do."""

    def find(kind: Kind) -> Census | None:
        return next((c for c in censuses if kind in c.kinds and c.is_numbers), None)

    point, comma = find(Kind.POINT), find(Kind.COMMA)
    if point and comma:
        raise ValueError(
            f"decimal marks are mixed: {point.holds(Kind.POINT)} and {comma.holds(Kind.COMMA)}; "
            "use one mark, or name a column of labels in --categorical"
        )
    if decimal and (against := find(other := Kind.COMMA if decimal == "." else Kind.POINT)):
        raise ValueError(f"{against.holds(other)}, which is no number under --decimal {decimal!r}")
    if decimal or point or comma:
        return decimal or ("." if point else ",")
    # Semicolons come from places where a point groups thousands. Elsewhere it is a decimal point.
    for kind in [Kind.COMMA_OR_THOUSANDS] + [Kind.POINT_OR_THOUSANDS] * (separator == ";"):
        if doubt := find(kind):
            raise ValueError(
                f"{doubt.holds(kind)}, where the mark may start decimals or group thousands; "
                "pass the decimal mark as --decimal '.' or --decimal ','"
            )
    return "." if find(Kind.POINT_OR_THOUSANDS) else None


def passing_decimal(censuses: Collection[Census]) -> str | None:
    """The mark of the columns that only pass through, so that added numbers are written alike."""
    kinds = {kind for census in censuses if census.is_numbers for kind in census.kinds}
    return "." if Kind.POINT in kinds else "," if Kind.COMMA in kinds else None
