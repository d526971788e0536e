"""XMLBIF 0.3."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from latently.bayesnet.network import Network
from latently.io.draft import Draft, unsupported
from latently.io.elements import DECLARATION, parse_xml
from latently.io.spelling import spell
from latently.io.text import number_rows

NAME = "XMLBIF"

# Version 0.2 had the second of each.
_OUTCOME, _DEFINITION = ("outcome", "value"), ("definition", "probability")


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    network, draft = parse_xml(content, encoding, "bif").one("network"), Draft()
    network.allow(("name", "property", "variable", *_DEFINITION))
    for variable in network.all("variable"):
        variable.allow(("name", "property", "type", *_OUTCOME))
        name = variable.one("name").text
        kinds = [variable.attribute("type", "nature"), *(t.text for t in variable.all("type"))]
        for kind in kinds:
            if kind.lower() not in ("nature", "chance", "discrete"):
                raise unsupported(variable.line, name, kind)
        draft.declare(name, [outcome.text for outcome in variable.all(*_OUTCOME)], variable.line)
    for definition in network.all(*_DEFINITION):
        definition.allow(("for", "given", "table", "property"))
        parents = [given.text for given in definition.all("given")]
        family = draft.family(definition.one("for").text, parents, definition.line)
        draft.fill_from(family, definition.one("table").passage)
    return draft


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    rule = "a space at either end would be lost"
    names, labels = spell(network, NAME, lambda text: text == text.strip(), rule)
    names, graph = list(map(escape, names)), network.graph
    yield f'{DECLARATION}\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for name, some in zip(names, labels, strict=True):
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{name}</NAME>'
        yield from (f"  <OUTCOME>{escape(label)}</OUTCOME>" for label in some)
        yield "</VARIABLE>"
    for variable, rows in enumerate(number_rows(network)):
        yield f"<DEFINITION>\n  <FOR>{names[variable]}</FOR>"
        yield from (f"  <GIVEN>{names[parent]}</GIVEN>" for parent in graph.parents[variable])
        yield "\n    ".join(["  <TABLE>", *rows])
        yield "  </TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
