"""The Bayesian Interchange Format, as JavaBayes, bnlearn and aGrUM write it."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import listing
from latently.bayesnet.network import Network, describe_row
from latently.io.draft import Draft, Family, counted_numbers, unsupported
from latently.io.spelling import spell
from latently.io.text import FormatError, Passage, number_rows, parse

NAME = "BIF"

_COMMENT = r"\/\/[^\n]*|\/\*[\s\S]*?\*\/"
_WORD = r'"[^"\n]*"|(?:[^\s,;|(){}"\/]|\/(?![\/*]))++'
_WORDS = rf"(?:[\s,]++|{_COMMENT}|{_WORD})*+"
_NUMBERS = rf'(?:[^;(){{}}"\/]++|{_COMMENT})*+'

# A list of words, and a run of rows, are one token each: token by token, a large file would take
# ten times as long.
_GRAMMAR = rf"""
start: (_network | variable | probability)*
_network: "network" _TITLE? "{{" _PROPERTY* "}}"
variable: "variable" WORD "{{" (_PROPERTY | type)* "}}"
type: "type" KIND (SIZE LABELS)? ";"
probability: "probability" HEADING "{{" (_PROPERTY | table | default | rows)* "}}"
table: "table" NUMBERS
default: "default" NUMBERS
rows: ROWS

WORD: /{_WORD}/
_TITLE: /(?!\/[\/*])(?:"[^"\n]*"|[^\s{{}}"])(?:"[^"\n]*"|[^\n{{}}"\/])*+/
KIND: /[a-z]+/
SIZE: /\[\s*\d{{1,9}}\s*\]/
LABELS: /\{{{_WORDS}\}}/
HEADING: /\({_WORDS}(?:\|{_WORDS})?\)/
NUMBERS: /(?![\s\/]){_NUMBERS};/
ROWS: /(?:\({_WORDS}\){_NUMBERS};\s*+)++/
_PROPERTY: /property\b(?:"[^"\n]*"|"[^"]*"(?=\s*;)|[^;\n])*+(?:\s*;)?/
%ignore /(?:\s++|{_COMMENT})++/
"""

_COMMENTS, _ROWS = re.compile(_COMMENT), re.compile(rf"\(({_WORDS})\)({_NUMBERS});")
_WORD_OR_COMMENT = re.compile(f"{_COMMENT}|({_WORD})")
_BEFORE_BAR = re.compile(rf"\({_WORDS}(?=\|)")
_KEYWORDS = (
    "network",
    "variable",
    "probability",
    "property",
    "type",
    "discrete",
    "default",
    "table",
)


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    blocks, draft = parse(_GRAMMAR, Passage.decode(content, encoding)), Draft()
    for block in blocks:
        if block.data == "variable":
            _declare(draft, *block.children)
    for block in blocks:
        if block.data == "probability":
            _define(draft, *block.children)
    return draft


def _words(text: str) -> list[str]:
    return [word.strip('"') for word in _WORD_OR_COMMENT.findall(text) if word]


def _without_marks(numbers: str) -> str:
    """Blanks for the commas and comments among some numbers. Line breaks stay."""
    bare = Passage(numbers, 0).without(_COMMENTS).text if "/" in numbers else numbers
    return bare.replace(",", " ")


def _declare(draft: Draft, word: Any, *types: Any) -> None:
    name = word.strip('"')
    if len(types) != 1:
        raise FormatError(word.line, f"{name!r} must have one type; it has {len(types)}.")
    kind, *states = types[0].children
    if kind != "discrete":
        raise unsupported(kind.line, name, kind)
    size, labels = (int(states[0][1:-1]), _words(states[1])) if states else (0, [])
    if len(labels) != size:
        problem = f"{name!r} should have {size} states, but has {len(labels)}: {listing(labels)}."
        raise FormatError(kind.line, problem)
    draft.declare(name, labels, word.line)


def _define(draft: Draft, heading: Any, *entries: Any) -> None:
    names, before_bar = _words(heading), _BEFORE_BAR.match(heading)
    if not names or (before_bar and len(_words(before_bar[0])) != 1):
        raise FormatError(heading.line, "A table must be that of exactly one variable.")
    family = draft.family(names[0], names[1:], heading.line)
    rows = _Rows(draft, family)
    for entry in entries:
        (token,) = entry.children
        if entry.data == "rows":
            rows.add_listed(Passage(token, token.line))
        else:
            numbers = Passage(_without_marks(token[:-1]), token.line)
            (rows.add_whole if entry.data == "table" else rows.add_default)(numbers)
    rows.finish()


class _Rows:
    """A table that comes whole, or row by row with a default for the rows left out."""

    def __init__(self, draft: Draft, family: Family) -> None:
        self._draft, self._family = draft, family
        self._labels = {parent: draft.states[parent] for parent in family.parents}
        self._codes = [
            {label: code for code, label in enumerate(some)} for some in self._labels.values()
        ]
        self._cells = np.empty((math.prod(family.shape[:-1]), family.shape[-1]))
        self._lines = np.zeros(len(self._cells), np.int64)  # 0 until a row is given
        self._default: Passage | None = None

    def add_whole(self, numbers: Passage) -> None:
        """Here the variable itself is slowest."""
        cells = counted_numbers(self._family, numbers, self._cells.size)
        count = len(self._cells)
        self._store(range(count), cells.reshape(-1, count).T, [numbers.line] * count)

    def add_default(self, numbers: Passage) -> None:
        if self._default:
            raise FormatError(numbers.line, f"{self._family.name!r} has a second default.")
        self._default = numbers

    def add_listed(self, run: Passage) -> None:
        width, rows, lines, texts = self._family.shape[-1], [], [], []
        line, offset = run.line, 0
        for found in _ROWS.finditer(run.text):
            line, offset = line + run.text.count("\n", offset, found.start()), found.start()
            text = _without_marks(found[2])
            rows.append(self._row_of(_words(found[1]), line))
            if len(text.split()) != width:
                counted_numbers(self._family, Passage(text, line), width)
            lines.append(line)
            texts.append(text)
        try:
            cells = Passage(" ".join(texts), run.line).numbers()
        except FormatError:  # again, row by row, for the line
            cells = np.array([Passage(*row).numbers() for row in zip(texts, lines, strict=True)])
        self._store(rows, cells.reshape(-1, width), lines)

    def finish(self) -> None:
        family, absent = self._family, self._lines == 0
        if self._default:
            self._cells[absent] = counted_numbers(family, self._default, family.shape[-1])
            self._lines[absent] = self._default.line
        elif absent.any():
            raise FormatError(family.line, f"{self._describe(int(absent.argmax()))} is missing.")
        self._draft.fill(family, self._cells, self._lines.item)

    def _row_of(self, labels: list[str], line: int) -> int:
        parents, row = self._family.parents, 0
        if len(labels) != len(parents):
            problem = (
                f"A row needs a state for each of ({listing(parents)}); got ({listing(labels)})."
            )
            raise FormatError(line, problem)
        for parent, label, codes in zip(parents, labels, self._codes, strict=True):
            if label not in codes:
                problem = f"{parent!r} has no state {label!r}. Its states are {listing(codes)}."
                raise FormatError(line, problem)
            row = row * len(codes) + codes[label]
        return row

    def _store(self, rows: Sequence[int], cells: Array, lines: Sequence[int]) -> None:
        for row, line in zip(rows, lines, strict=True):
            if self._lines[row]:
                raise FormatError(line, f"{self._describe(row)} is given twice.")
            self._lines[row] = line
        self._cells[rows] = cells

    def _describe(self, row: int) -> str:
        return describe_row(self._family.name, self._labels, row)


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    rule = "a word cannot have a quotation mark. XMLBIF allows that"
    texts, all_labels = spell(network, NAME, lambda text: '"' not in text, rule)
    names, graph = list(map(_quoted, texts)), network.graph
    labels = [list(map(_quoted, some)) for some in all_labels]
    yield "network unknown {\n}"
    for name, some in zip(names, labels, strict=True):
        yield f"variable {name} {{\n  type discrete [ {len(some)} ] {{ {', '.join(some)} }};\n}}"
    for variable, parents in enumerate(graph.parents):
        given = " | " + ", ".join(names[parent] for parent in parents) if parents else ""
        yield f"probability ( {names[variable]}{given} ) {{"
        rows = number_rows(graph.table(network.cells, variable), ", ")
        for states, row in zip(itertools.product(*(labels[p] for p in parents)), rows, strict=True):
            yield f"  ({', '.join(states)}) {row};" if parents else f"  table {row};"
        yield "}"


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[\w.-]+", text, re.ASCII) and text not in _KEYWORDS
    return text if is_plain else f'"{text}"'
