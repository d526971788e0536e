"""XML as elements that know their lines. No entity is declared, fetched or expanded."""

from collections.abc import Collection
from typing import Any
from xml.parsers import expat

from latently._core.errors import listing
from latently.io.text import FormatError, Passage

MOST_DEPTH, MOST_ELEMENTS = 64, 2_000_000
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'


class Element:
    """An element. Its tag, and its attributes' names, count as lower case."""

    __slots__ = "_attributes", "children", "line", "pieces", "tag"

    def __init__(self, tag: str, attributes: dict[str, str], line: int) -> None:
        self.tag, self._attributes, self.line = tag.lower(), attributes, line
        self.children: list[Element] = []
        self.pieces: list[str] = []

    @property
    def passage(self) -> Passage:
        """The element's content, which must be text alone."""
        self.allow(())
        return Passage("".join(self.pieces), self.line)

    @property
    def text(self) -> str:
        """The same, without the blanks around it."""
        self.allow(())
        return "".join(self.pieces).strip(" \t\r\n")

    def attribute(self, name: str, default: str | None = None) -> str:
        """An attribute, which must be there unless it has a default."""
        for written, value in self._attributes.items():
            if written.lower() == name:
                return value
        if default is None:
            raise FormatError(self.line, f"<{self.tag}> has no {name}.")
        return default

    def all(self, *tags: str) -> list["Element"]:
        """The children with any of these tags."""
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str) -> "Element":
        """The only child with this tag."""
        found = self.all(tag)
        if len(found) != 1:
            line = found[1].line if found else self.line
            raise FormatError(line, f"<{self.tag}> must have one <{tag}>; it has {len(found)}.")
        return found[0]

    def allow(self, tags: Collection[str]) -> None:
        """Refuse any other child, whose meaning would be lost."""
        for child in self.children:
            if child.tag not in tags:
                known = f" It may hold {listing(tags)}." if tags else ""
                raise FormatError(
                    child.line, f"Did not expect <{child.tag}> in <{self.tag}>.{known}"
                )


def parse_xml(content: bytes, encoding: str | None, root: str) -> Element:
    """The document's root, which must have this tag."""
    parser, document, count = expat.ParserCreate(), Element("", {}, 1), 0
    stack = [document]

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        if len(stack) > MOST_DEPTH or count > MOST_ELEMENTS:
            limits = f"{MOST_ELEMENTS:,} elements, nested {MOST_DEPTH} deep"
            raise FormatError(parser.CurrentLineNumber, f"A file may have {limits}, at most.")
        stack[-1].children.append(element := Element(tag, attributes, parser.CurrentLineNumber))
        stack.append(element)

    def refuse_entity(name: str, *_: Any) -> None:
        raise FormatError(parser.CurrentLineNumber, f"The entity {name!r} is not expanded.")

    parser.buffer_text, parser.specified_attributes = True, True
    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].pieces.append(text)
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
    (top,) = document.children
    if top.tag != root:
        raise FormatError(top.line, f"The document must be a <{root}>; it is a <{top.tag}>.")
    return top
