"""XML whose elements have known lines. No entity is declared, fetched or expanded."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from latently._core.errors import listing
from latently.io.text import FormatError, Passage

MOST_DEPTH, MOST_ELEMENTS = 64, 2_000_000
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


class Document(NamedTuple):
    """A tree, read with checks. Tags, and the names of attributes, count as lower case."""

    root: Element
    lines: dict[Element, int]

    def passage(self, element: Element) -> Passage:
        """An element's content, which must be text alone."""
        if len(element):
            self.allow(element, ())
        return Passage(element.text or "", self.lines[element])

    def text(self, element: Element) -> str:
        """The same, without the blanks around it."""
        if len(element):
            self.allow(element, ())
        return (element.text or "").strip(" \t\r\n")

    def texts(self, parent: Element, *tags: str) -> list[str]:
        """The text of each child with any of these tags."""
        return [self.text(child) for child in parent[:] if child.tag in tags]

    def attribute(self, element: Element, name: str, default: str | None = None) -> str:
        """An attribute, which must be there unless it has a default."""
        for written, value in element.items():
            if written.lower() == name:
                return value
        if default is None:
            raise FormatError(self.lines[element], f"<{element.tag}> has no {name}.")
        return default

    def one(self, parent: Element, tag: str) -> Element:
        """The only child with this tag."""
        found = parent.findall(tag)
        if len(found) != 1:
            line = self.lines[found[1] if found else parent]
            raise FormatError(line, f"<{parent.tag}> must have one <{tag}>; it has {len(found)}.")
        return found[0]

    def allow(self, parent: Element, tags: Collection[str]) -> None:
        """Refuse any other child, whose meaning would be lost."""
        for child in parent[:]:
            if child.tag not in tags:
                known = f" It may hold {listing(tags)}." if tags else ""
                problem = f"Did not expect <{child.tag}> in <{parent.tag}>.{known}"
                raise FormatError(self.lines[child], problem)


def parse_xml(content: bytes, encoding: str | None, root: str) -> Document:
    """The document, whose root must have this tag."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), dict[Element, int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber
        if len(lines) > MOST_ELEMENTS:
            problem = f"A file may have {MOST_ELEMENTS:,} elements at most."
            raise FormatError(parser.CurrentLineNumber, problem)

    def refuse_entity(name: str, *_: Any) -> None:
        raise FormatError(parser.CurrentLineNumber, f"The entity {name!r} is not expanded.")

    parser.buffer_text, parser.specified_attributes = True, True
    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(Passage.decode(content, encoding).text if encoding else content, True)
    except FormatError:
        raise
    except expat.ExpatError as error:
        raise FormatError(
            error.lineno, f"Not sound XML: {expat.ErrorString(error.code)}."
        ) from None
    except (LookupError, ValueError) as error:
        raise FormatError(1, f"The declared encoding cannot be read ({error}).") from None
    finally:  # depth is the first fault even of a file that is cut short
        _check_depth(lines)
    top = builder.close()
    if top.tag != root:
        raise FormatError(lines[top], f"The document must be a <{root}>; it is a <{top.tag}>.")
    return Document(top, lines)


def _check_depth(lines: dict[Element, int]) -> None:
    level = list(itertools.islice(lines, 1))
    for _ in range(MOST_DEPTH):
        if not (level := [child for parent in filter(len, level) for child in parent[:]]):
            return
    raise FormatError(lines[level[0]], f"Elements may be nested {MOST_DEPTH} deep at most.")
