"""XMLBIF 0.3."""

from collections.abc import Iterator
from xml.sax.saxutils import escape

from latently.bayesnet.network import Network
from latently.io.draft import Draft, unsupported
from latently.io.elements import DECLARATION, parse_xml
from latently.io.spelling import spell
from latently.io.text import table_texts

NAME = "XMLBIF"

# Version 0.2 had the second of each.
_OUTCOME, _DEFINITION = ("outcome", "value"), ("definition", "probability")


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    xml, draft = parse_xml(content, encoding, "bif"), Draft()
    network = xml.one(xml.root, "network")
    xml.allow(network, ("name", "property", "variable", *_DEFINITION))
    for variable in network.findall("variable"):
        xml.allow(variable, ("name", "property", "type", *_OUTCOME))
        name, line = xml.text(xml.one(variable, "name")), xml.lines[variable]
        for kind in (xml.attribute(variable, "type", "nature"), *xml.texts(variable, "type")):
            if kind.lower() not in ("nature", "chance", "discrete"):
                raise unsupported(line, name, kind)
        draft.declare(name, xml.texts(variable, *_OUTCOME), line)
    for definition in (child for child in network if child.tag in _DEFINITION):
        xml.allow(definition, ("for", "given", "table", "property"))
        name, parents = xml.text(xml.one(definition, "for")), xml.texts(definition, "given")
        family = draft.family(name, parents, xml.lines[definition])
        draft.fill_from(family, xml.passage(xml.one(definition, "table")))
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
    for variable, table in enumerate(table_texts(network, " ", "\n    ")):
        yield f"<DEFINITION>\n  <FOR>{names[variable]}</FOR>"
        yield from (f"  <GIVEN>{names[parent]}</GIVEN>" for parent in graph.parents[variable])
        yield f"  <TABLE>\n    {table}\n  </TABLE>\n</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
