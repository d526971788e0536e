"""The Bayesian Interchange Format, as JavaBayes, bnlearn and aGrUM write it."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import listing
from latently.bayesnet.network import Network, describe_row
from latently.io.draft import Draft, Family, counted_numbers, unsupported
from latently.io.spelling import spell
from latently.io.text import FormatError, Passage, Scanner, as_numbers, statements, table_texts

NAME = "BIF"

_COMMENT = r"//[^\n]*+|/\*[\s\S]*?\*/"
_BLANK = rf"\s*+(?:(?:{_COMMENT})\s*+)*+"
_WORD = r'"[^"\n]*+"|(?:[^\s,;|(){}"/]++|/(?![/*]))++'
_WORDS = rf'(?:[^;|(){{}}"/]++|"[^"\n]*+"|{_COMMENT}|/(?!\*))*+'
_NUMBERS = rf'(?:[^;(){{}}"/]++|{_COMMENT})*+'
_TITLE = r'(?:"[^"\n]*+"|[^\s{}"])(?:"[^"\n]*+"|[^\n{}"/])*+'
_PROPERTY = r'property\b(?:"[^"\n]*+"|"[^"]*+"(?=\s*;)|[^;\n])*+(?:\s*+;)?'
_ROW = rf"\(({_WORDS})\)({_NUMBERS});"

_one_of = functools.partial(statements, _BLANK)
_HEADING = _one_of(
    rf"(?P<network>network) (?:{_TITLE} )?\{{",
    rf"variable (?P<variable>{_WORD}) \{{",
    rf"probability \((?P<head>{_WORDS})(?:\|(?P<given>{_WORDS}))?\) \{{",
)
_NOTHING = _one_of()
_IN_NETWORK = _one_of(r"\}", _PROPERTY)
_IN_VARIABLE = _one_of(
    r"\}",
    rf"type (?P<kind>[a-z]++) (?:\[ (?P<size>\d{{1,9}}) \] \{{(?P<labels>{_WORDS})\}} )?;",
    _PROPERTY,
)
_IN_TABLE = _one_of(
    r"\}",
    rf"(?P<rows>(?:\({_WORDS}\){_NUMBERS};\s*+)++)",
    rf"table (?P<table>{_NUMBERS});",
    rf"default (?P<default>{_NUMBERS});",
    _PROPERTY,
)
_COMMENTS, _ROWS = re.compile(_COMMENT), re.compile(_ROW)
_WORD_OR_COMMENT = re.compile(f"{_COMMENT}|({_WORD})")
_PLAIN = re.compile(r"[\w.-]+", re.ASCII)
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
    scanner, draft, tables = Scanner(Passage.decode(content, encoding)), Draft(), []
    scanner.take(_NOTHING)
    for heading in scanner.rest(_HEADING):
        line = scanner.line
        if heading["network"]:
            list(scanner.block(_IN_NETWORK))
        elif heading["variable"]:
            types = [
                (found, scanner.line) for found in scanner.block(_IN_VARIABLE) if found["kind"]
            ]
            _declare(draft, heading["variable"].strip('"'), line, types)
        else:
            entries = [
                (k, scanner.passage(s, k)) for s in scanner.block(_IN_TABLE) if (k := s.lastgroup)
            ]
            tables.append((heading, line, entries))
    for table in tables:  # which may come before their variables
        _define(draft, *table)
    return draft


def _words(text: str) -> list[str]:
    if '"' not in text and "/" not in text:
        return text.replace(",", " ").split()
    return [word.strip('"') for word in _WORD_OR_COMMENT.findall(text) if word]


def _split_rows(run: str) -> tuple[Sequence[str], Sequence[str]]:
    """The labels of each row, and its numbers."""
    if '"' not in run and "/" not in run:
        pieces = run.replace("(", "").replace(")", ";").split(";")
        return pieces[:-1:2], pieces[1::2]
    headings, texts = zip(*_ROWS.findall(run), strict=True)
    return headings, texts


def _numbers(family: Family, passage: Passage, count: int) -> Array:
    return counted_numbers(family, passage.without(_COMMENTS, ","), count)


def _declare(draft: Draft, name: str, line: int, types: list[tuple[re.Match[str], int]]) -> None:
    if len(types) != 1:
        raise FormatError(line, f"{name!r} must have one type; it has {len(types)}.")
    ((found, type_line),) = types
    if found["kind"] != "discrete":
        raise unsupported(type_line, name, found["kind"])
    size, labels = int(found["size"] or 0), _words(found["labels"] or "")
    if len(labels) != size:
        problem = f"{name!r} should have {size} states, but has {len(labels)}: {listing(labels)}."
        raise FormatError(type_line, problem)
    draft.declare(name, labels, line)


def _define(
    draft: Draft, heading: re.Match[str], line: int, entries: list[tuple[str, Passage]]
) -> None:
    names, given = _words(heading["head"]), heading["given"]
    if not names or (given is not None and len(names) != 1):
        raise FormatError(line, "A table must be that of exactly one variable.")
    table = _Table(draft, draft.family(names[0], _words(given) if given else names[1:], line))
    for kind, passage in entries:
        if kind == "rows":
            table.add_rows(passage)
        else:
            (table.add_whole if kind == "table" else table.add_default)(passage)
    table.finish()


class _Table:
    """A table that comes whole, or row by row with a default for the rows left out."""

    def __init__(self, draft: Draft, family: Family) -> None:
        self._draft, self._family, self._width = draft, family, family.shape[-1]
        self._labels = {parent: draft.states[parent] for parent in family.parents}
        self._cells = np.empty((math.prod(family.shape[:-1]), self._width))
        self._given: list[int] = []  # the rows so far, in the file's order
        self._runs: list[tuple[int, Passage]] = []  # how many came before each run, and its text
        self._default: Passage | None = None

    def add_whole(self, numbers: Passage) -> None:
        """Here the variable itself is slowest."""
        self._cells[:] = (
            _numbers(self._family, numbers, self._cells.size).reshape(self._width, -1).T
        )
        self._runs.append((len(self._given), numbers))
        self._given += range(len(self._cells))

    def add_default(self, numbers: Passage) -> None:
        if self._default:
            raise FormatError(numbers.line, f"{self._family.name!r} has a second default.")
        self._default = numbers

    def add_rows(self, run: Passage) -> None:
        headings, texts = _split_rows(run.text)
        rows, cells = self._rows_of(headings), self._cells_of(texts)
        if rows is None or cells is None:
            self._refuse(run)
        self._cells[rows] = cells
        self._runs.append((len(self._given), run))
        self._given += rows

    def finish(self) -> None:
        family, given = self._family, set(self._given)
        if len(given) < len(self._given):
            seen: dict[int, int] = {}
            place = next(k for k, row in enumerate(self._given) if seen.setdefault(row, k) != k)
            problem = f"{self._describe(self._given[place])} is given twice."
            raise FormatError(self._line_at(place), problem)
        if self._default:
            is_absent = np.bincount(np.array(self._given, np.intp), None, len(self._cells)) == 0
            self._cells[is_absent] = _numbers(family, self._default, self._width)
        elif len(given) < len(self._cells):
            absent = next(row for row in itertools.count() if row not in given)
            raise FormatError(family.line, f"{self._describe(absent)} is missing.")
        self._draft.fill(family, self._cells, self._line_of)

    def _rows_of(self, headings: Sequence[str]) -> list[int] | None:
        """The number of each row, or None if any has the wrong labels."""
        rows, count = [0] * len(headings), len(self._labels)
        if (words := _in_rows(headings, count)) is None:
            return None
        for axis, known in enumerate(self._labels.values()):
            codes, size = dict(zip(known, itertools.count())), len(known)
            try:
                rows = [size * r + codes[w] for r, w in zip(rows, words[axis::count], strict=True)]
            except KeyError:
                return None
        return rows

    def _cells_of(self, texts: Sequence[str]) -> Array | None:
        """The numbers of each row, or None if any has the wrong ones."""
        words = _in_rows(texts, self._width)
        cells = None if words is None or "_" in "".join(words) else as_numbers(words)
        return None if cells is None else cells.reshape(-1, self._width)

    def _refuse(self, run: Passage) -> NoReturn:
        """Go through a faulty run row by row, for the fault and its line."""
        parents = self._labels
        for found, line in _located(run):
            if len(labels := _words(found[1])) != len(parents):
                needed = f"A row needs a state for each of ({listing(parents)})"
                raise FormatError(line, f"{needed}; got ({listing(labels)}).")
            for (parent, known), label in zip(parents.items(), labels, strict=True):
                if label not in known:
                    problem = f"{parent!r} has no state {label!r}. Its states are {listing(known)}."
                    raise FormatError(line, problem)
            _numbers(self._family, Passage(found[2], line), self._width)
        raise FormatError(run.line, "These rows hold a null character.")

    def _line_of(self, row: int) -> int:
        if self._default and row not in self._given:
            return self._default.line
        return self._line_at(self._given.index(row))

    def _line_at(self, place: int) -> int:
        """The line of a row, by its place among those given."""
        first, run = next(pair for pair in reversed(self._runs) if pair[0] <= place)
        is_listed = run.text.startswith("(")
        return [line for _, line in _located(run)][place - first] if is_listed else run.line

    def _describe(self, row: int) -> str:
        return describe_row(self._family.name, self._labels, row)


def _in_rows(texts: Sequence[str], width: int) -> list[str] | None:
    """The words of all these texts, split in one go, if each has so many."""
    words = _words(" \0 ".join([*texts, ""]))
    if len(words) != len(texts) * (width + 1) or set(words[width :: width + 1]) != {"\0"}:
        return None
    del words[width :: width + 1]
    return words


def _located(run: Passage) -> Iterator[tuple[re.Match[str], int]]:
    """Each row, and its line."""
    line, offset = run.line, 0
    for found in _ROWS.finditer(run.text):
        line, offset = line + run.text.count("\n", offset, found.start()), found.start()
        yield found, line


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    rule = "a word cannot have a quotation mark. XMLBIF allows that"
    texts, all_labels = spell(network, NAME, lambda text: '"' not in text, rule)
    names, graph = list(map(_quoted, texts)), network.graph
    labels = [list(map(_quoted, some)) for some in all_labels]
    yield "network unknown {\n}"
    for name, some in zip(names, labels, strict=True):
        yield f"variable {name} {{\n  type discrete [ {len(some)} ] {{ {', '.join(some)} }};\n}}"
    for variable, table in enumerate(table_texts(network, ", ", "\n")):
        parents, rows = graph.parents[variable], table.split("\n")
        given = " | " + ", ".join(names[parent] for parent in parents) if parents else ""
        yield f"probability ( {names[variable]}{given} ) {{"
        for states, row in zip(itertools.product(*(labels[p] for p in parents)), rows, strict=True):
            yield f"  ({', '.join(states)}) {row};" if parents else f"  table {row};"
        yield "}"


def _quoted(text: str) -> str:
    is_plain = _PLAIN.fullmatch(text) and text not in _KEYWORDS
    return text if is_plain else f'"{text}"'
