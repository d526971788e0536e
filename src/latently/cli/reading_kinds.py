"""What one cell of text holds: a number in some spelling, a gap or a word."""

import functools
import re
from enum import IntEnum, auto

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NaT"}
    | {"null", "NULL", r"\N"}
)
# In any case, these are missing among numbers, but real labels among words.
PLACEHOLDERS = frozenset(
    {"none", "null", "na", "n/a", "n.a.", "nan", "?", ".", ".."}
    | {"-", "--", "\N{EN DASH}", "\N{EM DASH}"}
)

MINUS = "\N{MINUS SIGN}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUPERS = _SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
UNITS = "%$€£¥₹"
ORNAMENTS = _GROUPERS + UNITS
_UNIT = f"[{UNITS}]"


def _digits(decimal: str, thousands: str) -> str:
    """The pattern of an unsigned number. Groups of two are India's, as in 12,34,567."""
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPERS}]\d{{3}})+"
    if thousands == ",":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"
    return rf"(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


def _number(digits: str) -> str:
    """The pattern of ``digits`` with a sign, and a currency or percent sign."""
    sign, space = f"[-+{MINUS}]?", f"[{_SPACES}]?"
    return f"(?:{sign}{_UNIT}{space}|{_UNIT}{space}{sign}|{sign})(?:{digits})(?:{space}{_UNIT})?"


_with_point = re.compile(_number(_digits(".", ",") + "|(?i:inf|infinity)")).fullmatch
_with_comma = re.compile(_number(_digits(",", ".") + "|(?i:inf|infinity)")).fullmatch
_MEASURE = re.compile(r"-?[\d.,]+ ?([cmk]?m|[mk]?g|m?[lLs]|min|h|lbs?|ft|°[CF]?)")
_OTHER_DIGITS = re.compile(r"[^\D0-9]|^-?\d+\N{FULLWIDTH FULL STOP}\d+$")
_MOST_DIGITS = 18  # that 64 bits always hold


class Kind(IntEnum):
    """What a cell holds. The kinds above ODD_NUMBER can be read as numbers."""

    WHOLE = auto()  # 12
    CODE = auto()  # 02134, or too long for an integer
    UNMARKED = auto()  # 1 234
    POINT = auto()  # 1.5 or 1,234.5
    COMMA = auto()  # 1,5 or 1.234,5
    POINT_OR_THOUSANDS = auto()  # 1.234
    COMMA_OR_THOUSANDS = auto()  # 1,234
    ODD_NUMBER = auto()  # (12), 12- or 12 mm: meant as a number, but not safe to guess at
    PLACEHOLDER = auto()
    GAP = auto()
    WORD = auto()


@functools.lru_cache(2**14)
def kind_of(cell: str) -> Kind:
    """The kind of a cell, in which the digits from 1 to 9 all count alike."""
    cell = cell.strip()
    if cell in MISSING:
        return Kind.GAP
    if cell.lower() in PLACEHOLDERS:
        return Kind.PLACEHOLDER
    if not cell.isascii() and _OTHER_DIGITS.search(cell):
        return Kind.ODD_NUMBER if is_number(cell.replace("\uff0e", ".")) else Kind.WORD
    if (digits := cell.removeprefix("-")).isdecimal():
        is_code = len(digits) > _MOST_DIGITS or (cell[0] == "0" and len(cell) > 1)
        return Kind.CODE if is_code else Kind.WHOLE
    point, comma = _with_point(cell), _with_comma(cell)
    if point and comma:
        is_sure = "e" in cell.lower()  # as nobody groups thousands before an exponent
        if "." in cell:
            return Kind.POINT if is_sure else Kind.POINT_OR_THOUSANDS
        if "," in cell:
            return Kind.COMMA if is_sure else Kind.COMMA_OR_THOUSANDS
        return Kind.UNMARKED
    if point or comma:
        return Kind.POINT if point else Kind.COMMA
    inner = cell[1:-1] if cell[0] + cell[-1] == "()" else cell.removesuffix("-")
    return Kind.ODD_NUMBER if is_number(inner) or _MEASURE.fullmatch(cell) else Kind.WORD


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_with_point(cell.strip()) or _with_comma(cell.strip()))


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor any way of writing a gap."""
    return not is_number(cell) and kind_of(cell) not in (Kind.GAP, Kind.PLACEHOLDER)
