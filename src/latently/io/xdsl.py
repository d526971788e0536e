"""GeNIe's XDSL, with its deterministic and noisy-MAX nodes as ordinary tables."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import listing, warn
from latently.bayesnet.graph import spans
from latently.bayesnet.network import ROUNDING, Network
from latently.io.draft import Draft, Family, counted_numbers, unsupported
from latently.io.elements import DECLARATION, Document, parse_xml
from latently.io.spelling import identifiers, restored, spell
from latently.io.text import FormatError, Passage, table_texts

NAME = "XDSL"

# XDSL takes identifiers only, parents first. Properties of a node keep what that would lose.
_NAME, _STATES, _PLACE = "latently_name", "latently_states", "latently_place"
_COLUMN, _ROW = 160, 100  # of the drawing in GeNIe


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    xml, draft = parse_xml(content, encoding, "smile"), Draft()
    for dynamic in xml.root.findall("dynamic"):
        problem = "Dynamic networks are not read. Unroll it in GeNIe first."
        raise FormatError(xml.lines[dynamic], problem)
    kept = {node: _properties(xml, node) for node in xml.one(xml.root, "nodes")}
    nodes = sorted(kept, key=lambda node: kept[node].get(_PLACE, "").zfill(9))
    ids = {node: xml.attribute(node, "id") for node in nodes}
    names = [unquote(kept[node].get(_NAME, "")) or id_ for node, id_ in ids.items()]
    called = dict(zip(ids.values(), restored(list(ids.values()), names), strict=True))
    for node, id_ in ids.items():
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            raise unsupported(xml.lines[node], id_, node.tag)
        originals = list(map(unquote, kept[node].get(_STATES, "").split()))
        draft.declare(called[id_], restored(_state_ids(xml, node), originals), xml.lines[node])
    for node, id_ in ids.items():
        parents = [called.get(parent, parent) for parent in _parent_ids(xml, node)]
        family = draft.family(called[id_], parents, xml.lines[node])
        if node.tag == "cpt":
            draft.fill_from(family, xml.passage(xml.one(node, "probabilities")))
        else:
            expand = _deterministic if node.tag == "deterministic" else _noisy_max
            draft.fill(family, expand(xml, node, family), None)
    if b"created by pyAgrum" in content[:200] and any(len(_parent_ids(xml, n)) > 1 for n in nodes):
        warn(
            "pyAgrum wrote this file, and its version 3.3 lists parents in the reverse of XDSL's "
            "order. Tables with several parents may be wrong: export BIF, XMLBIF or NET instead.",
        )
    return draft


def _properties(xml: Document, node: Element) -> dict[str, str]:
    """Those of a node's properties that `write` adds."""
    found = {xml.attribute(child, "id", ""): child for child in node.findall("property")}
    return {id_: xml.text(found[id_]) for id_ in found if id_ in (_NAME, _STATES, _PLACE)}


def _state_ids(xml: Document, node: Element) -> list[str]:
    return [xml.attribute(state, "id") for state in node.findall("state")]


def _parent_ids(xml: Document, node: Element) -> list[str]:
    return " ".join(map(xml.text, node.findall("parents"))).split()


def _deterministic(xml: Document, node: Element, family: Family) -> Array:
    passage, n_rows = xml.passage(xml.one(node, "resultingstates")), math.prod(family.shape[:-1])
    results, codes = passage.text.split(), {id_: k for k, id_ in enumerate(_state_ids(xml, node))}
    if len(results) != n_rows or not set(results) <= set(codes):
        problem = f"{family.name!r} needs {n_rows} resulting states, each one of {listing(codes)}."
        raise FormatError(passage.line, problem)
    return np.equal.outer([codes[result] for result in results], range(len(codes))).astype(float)


def _noisy_max(xml: Document, node: Element, family: Family) -> Array:
    """Each parent, and a leak, proposes a state, and the one that is listed first wins.

    The parameters have a row for each state of each parent, in the order of `strengths`.
    """
    *sizes, width = family.shape
    passage = xml.passage(xml.one(node, "parameters"))
    rows = counted_numbers(family, passage, (sum(sizes) + 1) * width).reshape(-1, width)
    with np.errstate(all="ignore"):
        is_sound = (np.abs(rows.sum(axis=1) - 1) <= ROUNDING) & (rows.min(axis=1) >= 0)
    if not is_sound.all():
        row = int(is_sound.argmin())
        problem = f"Row {row + 1} of the parameters of {family.name!r} is not a distribution."
        raise FormatError(passage.line_of_word(row * width), problem)
    # The chance of a state or a weaker one multiplies over the causes.
    tails = np.cumsum(rows[:, ::-1], axis=1)[:, ::-1]
    tails = tails / tails[:, :1]
    strengths = xml.passage(xml.one(node, "strengths")) if sizes else Passage("", family.line)
    orders = counted_numbers(family, strengths, sum(sizes))
    product = tails[-1]
    for span in spans(sizes):
        if sorted(orders[span]) != list(range(span.stop - span.start)):
            problem = f"The strengths of {family.name!r} must list each parent's states once."
            raise FormatError(strengths.line, problem)
        product = product[..., None, :] * tails[span][np.argsort(orders[span])]
    return np.abs(np.diff(product, append=0.0))


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    names, labels = spell(network, NAME, bool, "it is empty")
    ids, graph = identifiers(names), network.graph
    yield f'{DECLARATION}\n<smile version="1.0" id="Network" numsamples="10000">\n  <nodes>'
    tables, is_reordered = list(table_texts(network, " ", " ")), graph.order != sorted(graph.order)
    for variable in graph.order:
        states, parents = identifiers(labels[variable]), graph.parents[variable]
        yield f'    <cpt id="{ids[variable]}">'
        yield from (f'      <state id="{state}" />' for state in states)
        if parents:
            yield f"      <parents>{' '.join(ids[parent] for parent in parents)}</parents>"
        yield f"      <probabilities>{tables[variable]}</probabilities>"
        kept: dict[str, Any] = {
            _NAME: ids[variable] != names[variable] and quote(names[variable]),
            _STATES: states != labels[variable] and " ".join(map(quote, labels[variable])),
            _PLACE: is_reordered and str(variable),
        }
        yield from (
            f'      <property id="{k}">{text}</property>' for k, text in kept.items() if text
        )
        yield "    </cpt>"
    yield '  </nodes>\n  <extensions>\n    <genie version="1.0" app="latently" name="Network">'
    depths, filled = graph.depths, Counter[int]()
    for variable in graph.order:
        left, top = _COLUMN * filled[depths[variable]] + 20, _ROW * depths[variable] + 20
        filled[depths[variable]] += 1
        yield f'      <node id="{ids[variable]}">\n        <name>{escape(names[variable])}</name>'
        yield '        <interior color="e5f6f7" />\n        <outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{left} {top} {left + 120} {top + 50}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"
