"""Text that knows its line, and parsing it by a grammar."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from latently._core.arrays import Array

if TYPE_CHECKING:  # other models' files do not load the networks
    from latently.bayesnet.network import Network

Result = TypeVar("Result")


class FormatError(ValueError):
    """What is wrong with a file, and on which line."""

    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(line, problem)
        self.line, self.problem = line, problem


def at_line(line: int, check: Callable[..., Result], *arguments: Any) -> Result:
    """The result of a check, with any complaint about a value placed on this line."""
    try:
        return check(*arguments)
    except ValueError as error:
        raise FormatError(line, str(error)) from error


class Passage(NamedTuple):
    """Some of a file's text, and the line on which it starts."""

    text: str
    line: int

    @classmethod
    def decode(cls, content: bytes, encoding: str | None) -> "Passage":
        """A whole file."""
        usual = "utf-16" if content[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8"
        try:
            text = io.TextIOWrapper(io.BytesIO(content), encoding or usual).read()
            return cls(text.removeprefix("\ufeff"), 1)
        except LookupError as error:
            raise FormatError(None, f"{error}.") from None
        except UnicodeDecodeError as error:
            problem = f"The text is not {error.encoding}. Give its encoding, such as cp1252."
            raise FormatError(1 + content.count(b"\n", 0, error.start), problem) from None

    def line_at(self, offset: int) -> int:
        """The line of a character."""
        return self.line + self.text.count("\n", 0, offset)

    def line_of_word(self, index: int) -> int:
        """The line of a word, counting from 0, or of the last word if there are too few."""
        words = itertools.islice(re.finditer(r"\S+", self.text), index + 1)
        return self.line_at(max((word.start() for word in words), default=0))

    def without(self, comment: re.Pattern[str], marks: str = "") -> "Passage":
        """The passage with blanks for its comments and these marks. Line breaks stay."""
        text = comment.sub(lambda found: " " + "\n" * found[0].count("\n"), self.text)
        for mark in marks:
            text = text.replace(mark, " ")
        return Passage(text, self.line)

    def numbers(self) -> Array:
        """The words, which must be numbers."""
        words = self.text.split()
        if "_" not in self.text and (numbers := as_numbers(words)) is not None:
            return numbers
        index = next(k for k, word in enumerate(words) if "_" in word or as_numbers([word]) is None)
        raise FormatError(self.line_of_word(index), f"{words[index][:40]!r} is not a number.")


def as_numbers(words: list[str]) -> Array | None:
    """The numbers that these words spell to Python, which would skip over an underscore."""
    number: Callable[[str], float] = float
    distinct = set(words)
    try:
        if 2 * len(distinct) < len(words):  # as in most large tables; a look-up is the quicker
            number = dict(zip(distinct, map(float, distinct), strict=True)).__getitem__
        return np.fromiter(map(number, words), np.float64, len(words))
    except ValueError:
        return None


def statements(blank: str, *patterns: str) -> re.Pattern[str]:
    """Any of these statements, and the blank after it. A space in one stands for a blank too."""
    return re.compile(f"(?:{'|'.join(patterns)}) ".replace(" ", blank))


class Scanner:
    """Reads a text statement by statement. A parser that went word by word would be far slower."""

    def __init__(self, passage: Passage) -> None:
        self._passage, self.line, self._start, self._end = passage, passage.line, 0, 0

    def take(self, statement: re.Pattern[str]) -> re.Match[str]:
        """The next statement, which must be one of these. `line` is then its own."""
        text = self._passage.text
        self.line += text.count("\n", self._start, self._end)
        if not (found := statement.match(text, self._end)):
            if "}" not in text[self._end :]:
                last = self._passage.line_at(len(text.rstrip()))
                raise FormatError(last, "The file is cut short, or ends in something else.")
            shown = text[self._end : self._end + 40].partition("\n")[0]
            hint = "If it belongs, look for a missing or stray bracket, quote or semicolon in it."
            raise FormatError(self.line, f"Did not expect {shown!r} here. {hint}")
        self._start, self._end = found.span()
        return found

    def block(self, statement: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """The statements up to one that is a closing brace."""
        while (found := self.take(statement))[0][0] != "}":
            yield found

    def rest(self, statement: re.Pattern[str]) -> Iterator[re.Match[str]]:
        """The statements up to the end of the text."""
        while self._end < len(self._passage.text):
            yield self.take(statement)

    def passage(self, found: re.Match[str], group: str) -> Passage:
        """A part of the statement last taken."""
        lines_in = found.string.count("\n", found.start(), found.start(group))
        return Passage(found[group], self.line + lines_in)


def table_texts(
    network: "Network", between_cells: str, between_rows: str, opening: str = "", closing: str = ""
) -> Iterator[str]:
    """Each table, with each number in the fewest digits that give it back exactly.

    Any brackets nest, a pair for each axis.
    """
    # Finding those digits is most of the cost of writing, and tables repeat their numbers.
    distinct, places = np.unique(network.cells, return_inverse=True)
    words = np.array(list(map(repr, distinct.tolist())), object)[places].tolist()
    for span, shape in zip(network.graph.cell_spans, network.graph.shapes, strict=True):
        parts = ["", between_cells] * shape[-1]  # each number's place, and what follows it
        for depth, length in enumerate(reversed(shape[:-1]), 1):
            parts[-1] = closing * depth + between_rows + opening * depth
            parts *= length
        parts[::2], parts[-1] = words[span], closing * len(shape)
        yield opening * len(shape) + "".join(parts)
