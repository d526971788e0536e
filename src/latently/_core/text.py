"""Tables as plain text."""

import math
import unicodedata
from collections.abc import Sequence


def text_table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Aligned columns: the first `left` of them to the left, and the rest to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        room = " " * (widths[place] - _width(cell))
        return cell + room if place < left else room + cell

    lines = ("  ".join(padded(*cell) for cell in enumerate(row)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def _width(text: str) -> int:
    """The cells of a terminal that text fills: two for a Chinese sign, and none for an accent."""
    if text.isascii():
        return len(text)
    letters = (letter for letter in text if unicodedata.category(letter) != "Mn")
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters)


def printable(text: str) -> str:
    """The text, with line breaks and terminal codes spelled out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def resolved(value: float, spread: float, digits: int = 6) -> str:
    """The value to so many digits, or to more where an offset would hide three of `spread`."""
    if 0 < spread < abs(value) < math.inf:
        digits = max(digits, min(math.ceil(math.log10(abs(value)) - math.log10(spread)) + 3, 15))
    return f"{value:.{digits}g}"


def percentage(share: float) -> str:
    """To one decimal, or to as many as four where that would make it look certain."""
    nearest = round(min(share, 1 - share), 6)
    return f"{share:.{1 if not 0 < nearest < 5e-4 else 3 if nearest >= 1e-5 else 4}%}"


def with_spread(centre: float, spread: float, step: float) -> str:
    """ "centre ± spread", to the digits that show two of `step`."""
    decimals = 1 - math.floor(math.log10(step)) if 0 < step < math.inf else 2
    if abs(decimals) > 6 or abs(centre) >= 1e15:
        digits = math.floor(math.log10(abs(centre))) + decimals if centre else 1
        return f"{centre:.{min(max(digits, 1), 15)}e} ± {spread:.1e}"
    return f"{centre:z.{max(decimals, 0)}f} ± {spread:.{max(decimals, 0)}f}"
