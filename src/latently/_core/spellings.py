"""Text that spells a date, a number or a quantity, and names that mean an id."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

# For `fullmatch`. Endings are read from behind, as a search would try every place in every name.
ID_NAME = re.compile(
    r"(?si:|id|[ug]uid|index|idx|key|row|row_?(?:names?|id|num(?:ber)?)|unnamed: \d+|id[\W_].*)"
    r"|(?s:.*+)(?:(?<=[\W_](?i:id))|(?<=[\W_](?i:[ug]uid))|(?<=[a-z]I[dD])"
    r"|(?<=[a-z][ _][Nn][or])|(?<=[a-z][ _][Nn][or]\.))"
)
# Every date, number and quantity has one of these, and most labels have neither.
MAY_BE_MORE_THAN_A_LABEL = re.compile(r"\b\d|\d{4}")

_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:\.([0-9]+))?")  # 007 is a code
_DIGITS = r"[-+−]?[$€£]?(?:\d[\d,' ]*\.?[\d,]*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"\s*{_DIGITS}\s*%?\s*")
# Before the number stands a currency, or what a spreadsheet writes to keep it text.
_QUANTITY = re.compile(
    r"""\s*(['~]|="|[A-Z]{0,2}[$¥₹]|(?:USD|EUR|GBP|CHF|JPY|INR|CAD|AUD|CNY|Rs\.?|kr\.?))?\s*"""
    rf"""{_DIGITS}\s*("|(?:[^\W\d_]|[°/€$£])[^\d_]{{0,12}}?)?s?\s*"""
)

_YEAR, _YEARS = r"(1[89]|2[01])\d\d", r"(\d\d){1,2}"
_DAY, _MONTH_NUMBER = r"([0-2]?\d|3[01])(st|nd|rd|th)?", r"(0?[1-9]|1[0-2])"
_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|jun[ei]?|jul[yi]?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|(nov|dec)(ember)?)\.?"
)
_WEEKDAY = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?"
_ZONE = r"\s*(z|utc|[a-z]{2,3}t)?\s*([-+]\d\d(:?\d\d)?)?"
_DAYS = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?",  # 2024-01-31
    rf"\d\d?(?P<b>[-/]|\. ?)\d\d?(?P=b){_YEARS}",  # 31.01.2024
    rf"(\d\d?[-\s./]*)?{_MONTH}[-\s/]*({_DAY},?[-\s]+)?{_YEARS}",  # 31 Jan 2024, Jan-24
    rf"{_YEAR}[-\s/]{_MONTH}([-\s/]{_DAY})?",  # 2024-Jan-31
    rf"{_DAY}\.?\s+(de\s+)?[^\W\d]{{3,11}}\.?\s+(de\s+)?{_YEAR}",  # 31. Januar 2024
    rf"{_DAY}[-\s]{_MONTH}|{_MONTH}\s+{_DAY}\s+{_CLOCK}{_ZONE}\s+{_YEAR}",
    rf"{_YEAR}[年년]\s*\d\d?[月월](\s*\d\d?[日일])?",
)
_PERIODS = (
    rf"{_YEAR}([-/](0[1-9]|1[0-2])|[-\s]?(q[1-4]|m\d\d?|w\d\d))",  # 2024-01, 2024Q1
    rf"({_MONTH_NUMBER}/|q[1-4][-\s/]?){_YEAR}",
)
_DATE = re.compile(
    rf"\s*(({_WEEKDAY})?({'|'.join(_DAYS)})([t\s,]+({_CLOCK}|\d\d?\.\d\d){_ZONE})?"
    rf"|{'|'.join(_PERIODS)}|{_YEAR}\d{{4}}t\d{{4,6}}z?|{_CLOCK}{_ZONE})\s*",
    re.IGNORECASE,
)


def spells_date(label: Any) -> bool:
    """Whether the label is a date, a period such as a quarter, or a time of day."""
    return isinstance(label, str) and _DATE.fullmatch(label) is not None


def spells_number(text: str) -> bool:
    """Whether the text is a number, under either decimal mark."""
    return _NUMBER.fullmatch(text) is not None


def texts_by_number(labels: Iterable[Any]) -> dict[float, str]:
    """The label that spells each number. Of "7" and "7.0" it is "7"; of "1.1" and "1.10", none."""
    found = defaultdict[float, list[str]](list)
    for label in labels:
        if isinstance(label, str) and (plain := _PLAIN_NUMBER.fullmatch(label)):
            is_whole = not (plain[1] or "").strip("0")
            found[int(label.partition(".")[0]) if is_whole else float(label)].append(label)
    return {
        number: str(number) if len(texts) > 1 else texts[0]
        for number, texts in found.items()
        if len(texts) == 1 or (isinstance(number, int) and str(number) in texts)
    }


def unit_of(label: Any) -> tuple[str | None, ...] | None:
    """What stands before and after the number in `25 years` or `EUR 3.50`, less a plural's s."""
    found = _QUANTITY.fullmatch(label) if isinstance(label, str) else None
    return found.groups() if found and any(found.groups()) else None
