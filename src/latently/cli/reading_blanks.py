"""Blank rows, which may be spacers or may be rows whose cells are all missing."""

import re
from typing import Literal

from latently.cli.reading_layout import Layout

BlankRows = Literal["skip", "missing", "refuse"]

QUOTED = '"[^"]*(?:""[^"]*)*"'  # a cell
_FEWEST_SPACERS = 5  # below which gaps may alternate with values by chance


def settle_blank_rows(body: str, layout: Layout, policy: BlankRows) -> tuple[str, list[str]]:
    """The rows' text with each blank line cut out or made a proper row, and notes for the user.

    A line could be a row if it has a separator or, in a table of one column, data below it. Any
    other blank line is cut out under every policy. Those that are evidently spacers, such as the
    rows that spreadsheets leave below the data, are never refused.
    """
    text, separator = f"\n{body}\n", layout.separator
    filler = re.escape(f" \t\N{NO-BREAK SPACE}{separator}")
    # Alone on its line, "" is how a gap is written in a table of one column.
    pattern = f'\n(?!""\n)(?:[{filler}]|"")*+(?=\n)'
    if '"' in text:  # so that the lines within a cell are passed over
        pattern += f"|(?<![^{re.escape(separator)}\n]) *{QUOTED}"
    blanks = [found for found in re.finditer(pattern, text) if found[0][0] == "\n"]
    start, end = _extent_of_data(blanks, len(text))
    is_one_column = layout.first_row.reach == 1
    has_spacers = is_one_column and _is_double_spaced(text[start:end])
    gaps = '\n""' + separator * (layout.width - 1)
    pieces, position, n_skipped = [], 0, 0
    for blank in blanks:
        pieces.append(text[position : blank.start()])
        is_inside, position = blank.start() < end, blank.end()
        could_be_row = separator in blank[0] or (is_one_column and is_inside)
        is_spacer = has_spacers or not is_inside or (is_one_column and blank.start() < start)
        if could_be_row and policy == "missing":
            pieces.append(gaps)
        elif could_be_row and policy == "refuse" and not is_spacer:
            line = layout.lines_above_data + text.count("\n", 0, blank.start() + 1)
            raise ValueError(
                f"line {line} is blank, and may be a row of gaps or only a spacer; "
                "pass --blank-rows missing or --blank-rows skip"
            )
        else:
            n_skipped += could_be_row and (is_inside or policy == "refuse")
    notes = [f"blank rows skipped: {n_skipped}; --blank-rows missing reads them as gaps"]
    return "".join([*pieces, text[position:]]).removeprefix("\n"), notes if n_skipped else []


def _extent_of_data(blanks: list[re.Match[str]], length: int) -> tuple[int, int]:
    """Where the first line that is not blank starts, and where the last one ends."""
    start, end = 0, length - 1
    for blank in blanks:
        start = blank.end() if blank.start() == start else start
    for blank in reversed(blanks):
        end = blank.start() if blank.end() == end else end
    return start, end


def _is_double_spaced(lines: str) -> bool:
    """As Python's csv module writes on Windows, unless it is told not to."""
    n_gaps = lines.count("\n\n")
    return n_gaps >= _FEWEST_SPACERS and lines.count("\n") == 2 * n_gaps + 1
