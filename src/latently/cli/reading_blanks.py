"""Blank rows, which may be spacers or may be rows whose cells are all missing."""

import re
from typing import Literal

from latently.cli.reading_layout import Layout

BlankRows = Literal["skip", "missing", "refuse"]


def settle_blank_rows(body: str, layout: Layout, policy: BlankRows) -> tuple[str, list[str]]:
    """The rows' text with each blank line cut out or made a proper row, and notes for the user.

    A line could be a row if it has a separator or, in a table of one column, data below it. Any
    other blank line is cut out under every policy.
    """
    text, separator = f"\n{body}\n", layout.separator
    filler = f" \t\N{NO-BREAK SPACE}{separator}"
    end_of_data = len(text.rstrip(filler + "\n"))
    gaps = '\n""' + separator * (layout.width - 1)
    pieces, position, quotes, n_skipped = [], 0, 0, 0
    for blank in re.finditer(f"\n[{re.escape(filler)}]*(?=\n)", text):
        pieces.append(text[position : blank.start()])
        quotes, position = quotes + pieces[-1].count('"'), blank.end()
        is_inside = blank.start() < end_of_data
        could_be_row = separator in blank[0] or (layout.first_row.reach == 1 and is_inside)
        if quotes % 2 and is_inside:
            pieces.append(blank[0])  # of a quoted cell
        elif could_be_row and policy == "missing":
            pieces.append(gaps)
        elif could_be_row and policy == "refuse":
            line = layout.lines_above_data + text.count("\n", 0, blank.start() + 1)
            raise ValueError(
                f"line {line} is blank, and may be a row of gaps or only a spacer; "
                "pass --blank-rows missing or --blank-rows skip"
            )
        else:
            n_skipped += could_be_row and is_inside
    notes = [f"blank rows skipped: {n_skipped}; --blank-rows missing reads them as gaps"]
    return "".join([*pieces, text[position:]]).removeprefix("\n"), notes if n_skipped else []
