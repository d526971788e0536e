"""Find a text table's separator and header from its first lines.

No library's sniffer is used, because they skip lines and settle doubts without saying so.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from latently._core.cached import cached_property
from latently.cli.reading_kinds import is_number, is_word

# In order of preference: on a tie, the commas in a semicolon file are decimal marks.
SEPARATORS = "\t;,|"
BLANK = f" \n{SEPARATORS}"
SAMPLE_LINES = 200
_MOST_SAMPLE_TEXT = 2**18
_MOST_SAMPLE_CELLS = 5000
_MOST_TITLE_LINES = 20
_MOST_CELL_TEXT = 2**30


@dataclass(frozen=True)
class Row:
    """A row's cells, and the first and last line that it takes up, counted from 1."""

    cells: list[str]
    line: int
    last_line: int

    @cached_property
    def filled(self) -> dict[int, str]:
        """The trimmed cells that hold something, by position."""
        return {i: cell.strip() for i, cell in enumerate(self.cells) if cell.strip()}

    @property
    def reach(self) -> int:
        """The number of cells, not counting empty ones at the end."""
        return max(self.filled, default=-1) + 1


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its file."""

    separator: str
    first_row: Row
    has_header: bool
    has_title: bool
    width: int
    n_cells: int  # in a row of data, where those beyond the width are empty

    @property
    def lines_above_data(self) -> int:
        return self.first_row.last_line if self.has_header else self.first_row.line - 1

    @property
    def header(self) -> tuple[str, ...]:
        """The columns' names as written, or by their places."""
        cells = enumerate(self.first_row.cells[: self.width], 1)
        return tuple(cell if self.has_header else f"column{place}" for place, cell in cells)

    @property
    def notes(self) -> list[str]:
        """What the user should hear of."""
        title = [f"skipped what is above line {self.first_row.line} as a title"]
        unnamed = ["found no header, so the columns are column1, column2, ..."]
        return title * self.has_title + unnamed * (not self.has_header)


def find_layout(
    text: str,
    *,
    separator: str | None,
    decimal: str | None,
    skip_rows: int | None,
    header: bool | None,
) -> Layout:
    """Work out whatever the options leave open, or raise where the file is ambiguous."""
    skipped = skip_rows or 0
    if declared := re.match(r'"?sep=(.)"?[,;\t ]*\n', text, re.IGNORECASE):
        separator = separator or declared[1]
        skipped = max(skipped, 1)
    lines = first_lines(text, skipped + SAMPLE_LINES)[skipped:]
    if sum(map(len, lines)) > _MOST_SAMPLE_TEXT:  # a wide table, whose every cell would be tested
        lines = lines[: SAMPLE_LINES // 5]
    separator = separator or _find_separator(lines, decimal)
    rows = list(parse_rows(lines, separator, skipped))
    if not rows:
        raise ValueError(
            f"nothing is left after --skip-rows {skip_rows}" if skip_rows else "is empty"
        )

    if header is not False and _lacks_a_name_for_row_numbers(rows, lines):
        rows[0] = replace(rows[0], cells=["", *rows[0].cells])
    body = _typical_rows(rows)
    numeric = _number_columns(body)
    start = 0 if skip_rows is not None or header is False else _find_start(rows, body, numeric)
    if header is None:
        header = _is_header(rows[start], rows[start + 1 :], numeric)
    # Empty cells at the end of the first row are columns only if the other rows have them too.
    width = max(rows[start].reach, min(len(row.cells) for row in rows[start:]))
    return Layout(separator, rows[start], header, start > 0, width, max(width, len(body[0].cells)))


def first_lines(text: str, count: int) -> list[str]:
    """The first lines of ``text`` with their ends, at no cost for the rest."""
    return [line[0] for line in islice(re.finditer(r".*\n|.+", text), count)]


def parse_rows(
    lines: Iterable[str], separator: str, skipped: int = 0, *, strict: bool = False
) -> Iterator[Row]:
    """Yield the rows that are not blank, numbered as if ``skipped`` lines came first."""
    csv.field_size_limit(_MOST_CELL_TEXT)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            row = Row(cells, line, skipped + reader.line_num)
            line = row.last_line + 1
            if any(cell.strip() for cell in cells):
                yield row
    except csv.Error:
        raise ValueError(f"line {line} has a quote that does not close at a cell's end") from None


def describe_bad_row(body: str, layout: Layout) -> str:
    """Name the row that spoils the table. This walks the file, so it is for failures only."""
    first = layout.first_row
    for row in parse_rows(
        io.StringIO(body), layout.separator, layout.lines_above_data, strict=True
    ):
        if not row.reach <= layout.width <= len(row.cells):
            below = body.split("\n")[row.line - layout.lines_above_data - 1 :]
            n_below = sum(bool(line.strip(BLANK)) for line in below)
            advice = ", or --skip-rows if it is above the table" * (row.line <= _MOST_TITLE_LINES)
            advice += f", or --skip-footer {n_below} if it is below" * (
                n_below <= _MOST_TITLE_LINES
            )
            return (
                f"{_unequal(row, first)}; mend the line, or pass --separator if it is not "
                f"{layout.separator!r}{advice}"
            )
    return "the rows do not form a table; check their quotes, and --separator"


def _unequal(row: Row, other: Row) -> str:
    shown = repr(row.filled[min(row.filled)][:40])
    cells = "1 cell" if len(row.cells) == 1 else f"{len(row.cells)} cells"
    return (
        f"line {row.line} (starting {shown}) has {cells} "
        f"but line {other.line} has {len(other.cells)}"
    )


def _find_separator(lines: list[str], decimal: str | None) -> str:
    """The separator that cuts the most rows into the same number of cells."""
    texts = [line.strip() for line in lines if line.strip()]
    if decimal == "," and not any(map(is_word, texts[1:])):
        return ";"  # One column of numbers, whose commas separate nothing.

    def agreeing_rows(separator: str) -> int:
        if not any(separator in text for text in lines):
            return 0
        widths = Counter(len(row.cells) for row in parse_rows(lines, separator))
        return max((count for width, count in widths.items() if width > 1), default=0)

    tabs_are_padding = all(re.search(r"[,;]\t", text) for text in texts)
    candidates = SEPARATORS.replace("\t", "") if tabs_are_padding else SEPARATORS
    counts = {separator: agreeing_rows(separator) for separator in candidates}
    if counts[best := max(counts, key=counts.__getitem__)]:
        return best
    words = [text.split() for text in texts[len(texts) // 2 :]]
    n_names = len(texts[0].split()) if texts else 0  # or one more, where rows have names too
    if (
        n_names > 1
        and is_word(texts[-1])
        and all(len(row) - n_names in (0, 1) and any(map(is_number, row)) for row in words)
    ):
        raise ValueError(
            f"{texts[-1][:40]!r} may be several cells; pass --separator ' ' if so, "
            "or --separator ',' if it is one"
        )
    return ","


def _lacks_a_name_for_row_numbers(rows: list[Row], lines: list[str]) -> bool:
    """As in what R's `write.table` saves. Without its quotes, the last name could be missing."""
    names, is_quoted = rows[0].cells, len(lines) > 1 and lines[1].startswith('"1"')
    is_short = all(row.reach == len(names) + 1 for row in rows[1:])
    return is_quoted and is_short and len(names) > 1 and all(map(is_word, names))


def _typical_rows(rows: list[Row]) -> list[Row]:
    """Rows that are surely data: those of the usual length in the sample's second half."""
    later = rows[len(rows) // 2 :]
    [(width, _)] = Counter(len(row.cells) for row in later).most_common(1)
    return [row for row in later if len(row.cells) == width]


def _number_columns(body: list[Row]) -> set[int]:
    n_rows = max(_MOST_SAMPLE_CELLS // len(body[0].cells), 5)
    columns = zip(*(row.cells for row in body[:n_rows]), strict=True)
    return {
        i
        for i, cells in enumerate(columns)
        if sum(map(is_number, cells)) > sum(map(is_word, cells))
    }


def _find_start(rows: list[Row], body: list[Row], numeric: set[int]) -> int:
    """The index of the table's first row, below any title."""
    used = {i for row in body for i in row.filled}
    width = max(used) + 1

    def is_full(row: Row) -> bool:
        return row.reach >= width and len(row.filled) > len(used) / 2

    def follows_blank(index: int) -> bool:
        return index > 0 and rows[index].line > rows[index - 1].last_line + 1

    # Words above columns of numbers mark a header. Of several such rows take the first, as the
    # rest may be units or data, unless a blank line sets a later one apart from a title.
    headers = []
    for index, row in enumerate(rows):
        if is_full(row):
            cells = [cell for i, cell in row.filled.items() if i in numeric]
            if any(map(is_number, cells)):
                break
            if any(map(is_word, cells)):
                headers.append(index)
    # In one column, a title is as full as the header, so the two cannot be told apart.
    if headers and (width > 1 or len(headers) == 1 or any(map(follows_blank, headers))):
        return max(filter(follows_blank, headers), default=headers[0])

    first = rows[0]
    start = headers[-1] if headers else next((i for i, row in enumerate(rows) if is_full(row)), 0)
    looks_like_title = len(first.cells) < width or list(first.filled) == [0]
    if start == 0 or not looks_like_title or is_number(first.cells[0]):
        return 0
    if follows_blank(start):
        return start
    skip = f"pass --skip-rows {rows[start].line - 1} if the table starts on line {rows[start].line}"
    if len(first.cells) >= width:
        raise ValueError(
            f"line {first.line} may be a title or the header; {skip}, "
            f"or else --skip-rows {first.line - 1}"
        )
    one_column = ", or --separator ';' if it has one column" if len(first.cells) == 1 else ""
    is_short = len(first.cells) == width - 1
    unnamed = ", or add the name that it lacks if it is the header" if is_short else ""
    raise ValueError(f"{_unequal(first, rows[start])}; {skip}{one_column}{unnamed}")


def _is_header(first: Row, rest: list[Row], numeric: set[int]) -> bool:
    cells = [cell for i, cell in first.filled.items() if i in numeric]
    numbers = [cell for cell in cells if is_number(cell)]
    if not numeric:
        # Among text alone, only a name that comes again as a value casts doubt on a header.
        below = {item for row in rest for item in row.filled.items()}
        if not below.issuperset(first.filled.items()):
            return True
    elif any(map(is_word, cells)):
        if not numbers or _could_be_names(numbers):
            return True
    elif not _could_be_names(numbers):
        return False
    raise ValueError(
        f"line {first.line} (starting {next(iter(first.filled.values()))[:40]!r}) may be names "
        "or data; pass --header or --no-header"
    )


def _could_be_names(numbers: list[str]) -> bool:
    """Whether these run like numbered columns: 0, 1, ..., or even steps, or years."""
    if not numbers or not all(number.isdecimal() for number in numbers):
        return False
    values = [int(number) for number in numbers]
    steps = {later - earlier for earlier, later in pairwise(values)}
    if values == list(range(len(values))):
        return True
    are_years = all(1800 <= value <= 2100 for value in values)
    return min(steps, default=0) > 0 and (are_years or (len(values) > 2 and len(steps) == 1))
