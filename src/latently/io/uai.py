"""The format of the UAI inference competitions: numbers, and nothing else."""

import bisect
import functools
import itertools
import math
import re
from collections.abc import Iterator

from latently._core.arrays import Array
from latently._core.errors import warn
from latently.bayesnet.network import Network
from latently.io.draft import Draft
from latently.io.text import FormatError, Passage, table_texts

NAME = "UAI"

_COMMENTS = re.compile(r"#[^\n]*")


class _Numbers:
    """A file's numbers, taken from the front."""

    def __init__(self, passage: Passage) -> None:
        self.values, self.taken, self._text = passage.numbers(), 0, passage.text

    @functools.cached_property
    def _line_ends(self) -> list[int]:
        return list(itertools.accumulate(map(len, map(str.split, self._text.split("\n")))))

    def line(self, index: int | None = None) -> int:
        """The line of a number; by default of the one last taken."""
        return 1 + bisect.bisect(self._line_ends, self.taken - 1 if index is None else index)

    def take(self, count: int) -> Array:
        if self.taken + count > len(self.values):
            raise FormatError(self.line(len(self.values) - 1), "The file is cut short.")
        self.taken += count
        return self.values[self.taken - count : self.taken]

    def whole(self, what: str, most: int) -> int:
        value = self.take(1).item()
        if not (value.is_integer() and 0 <= value <= most):
            problem = f"{what} must be a whole number from 0 to {most:,}; got {value:g}."
            raise FormatError(self.line(), problem)
        return int(value)

    def finish(self) -> None:
        if self.taken < len(self.values):
            raise FormatError(self.line(self.taken), "There are numbers left over.")


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables. Variables and states are named 0, 1, ...

    A MARKOV file is read too, if each factor is a conditional table of its last variable.
    """
    passage = Passage.decode(content, encoding).without(_COMMENTS)
    header = re.match(r"(?i)(\s*)(BAYES|MARKOV)(?!\S)", passage.text)
    if not header:
        raise FormatError(passage.line_of_word(0), "The file must start with BAYES or MARKOV.")
    numbers, draft = _Numbers(Passage(header[1] + passage.text[header.end() :], 1)), Draft()
    room = len(numbers.values)  # each variable, state and table takes at least one number
    count = numbers.whole("The number of variables", room)
    for variable in range(count):
        size = numbers.whole("The number of states, in a file of this length,", room)
        draft.declare(variable, list(range(size)), numbers.line())
        room -= size
    if numbers.whole("The number of tables", len(numbers.values)) != count:
        problem = f"A Bayesian network of {count} variables has as many tables."
        raise FormatError(numbers.line(), f"{problem} Undirected models are not read.")
    families = []
    for _ in range(count):
        length = numbers.whole("The number of a table's variables", count)
        scope = [numbers.whole("A variable", count - 1) for _ in range(length)]
        if not scope:
            raise FormatError(numbers.line(), "A table has no variable.")
        families.append(draft.family(scope[-1], scope[:-1], numbers.line()))
    for family in families:
        size, width = math.prod(family.shape), family.shape[-1]
        if (stated := numbers.take(1).item()) != size:
            problem = f"The table of {family.name} has {size:,} cells, not {stated:g}."
            raise FormatError(numbers.line(), problem)
        starts = range(numbers.taken, numbers.taken + size, width)
        draft.fill(family, numbers.take(size), functools.partial(_row_line, numbers, starts))
    numbers.finish()
    return draft


def _row_line(numbers: _Numbers, starts: range, row: int) -> int:
    return numbers.line(starts[row])


def read_evidence(passage: Passage) -> dict[int, int]:
    """A count, and as many pairs of variable and state. Older files put the number 1 first."""
    numbers = _Numbers(passage.without(_COMMENTS))
    if len(numbers.values) % 2 == 0 and numbers.take(1).item() != 1:
        raise FormatError(numbers.line(), "The file must hold one case, as pairs after a count.")
    evidence: dict[int, int] = {}
    for _ in range(numbers.whole("The number of observations", len(numbers.values))):
        variable, state = numbers.whole("A variable", 2**31), numbers.whole("A state", 2**31)
        if evidence.setdefault(variable, state) != state:
            raise FormatError(numbers.line(), f"Variable {variable} is given two states.")
    numbers.finish()
    return evidence


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    warn(
        "UAI holds no names: variables and states are saved as 0, 1, ... in the order of states_.",
    )
    graph = network.graph
    yield f"BAYES\n{len(graph)}\n{' '.join(map(str, graph.sizes))}\n{len(graph)}"
    for family in graph.families:
        yield " ".join(map(str, [len(family), *family]))
    for table, shape in zip(table_texts(network, " ", "\n"), graph.shapes, strict=True):
        yield f"\n{math.prod(shape)}\n{table}"
