"""GeNIe's XDSL, with its deterministic and noisy-MAX nodes as ordinary tables."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote
from xml.sax.saxutils import escape

import numpy as np

from latently._core.arrays import Array
from latently._core.errors import listing, warn
from latently.bayesnet.graph import spans
from latently.bayesnet.network import ROUNDING, Network
from latently.io.draft import Draft, Family, counted_numbers, unsupported
from latently.io.elements import DECLARATION, Element, parse_xml
from latently.io.spelling import identifiers, restored, spell
from latently.io.text import FormatError, number_rows

NAME = "XDSL"

# XDSL takes identifiers only, parents first. Properties of a node keep what that would lose.
_NAME, _STATES, _PLACE = "latently_name", "latently_states", "latently_place"
_COLUMN, _ROW = 160, 100  # of the drawing in GeNIe


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    smile, draft = parse_xml(content, encoding, "smile"), Draft()
    for dynamic in smile.all("dynamic"):
        raise FormatError(dynamic.line, "Dynamic networks are not read. Unroll it in GeNIe first.")
    nodes = sorted(smile.one("nodes").children, key=lambda node: _property(node, _PLACE).zfill(9))
    ids = [node.attribute("id") for node in nodes]
    names = [unquote(_property(node, _NAME)) or id_ for node, id_ in zip(nodes, ids, strict=True)]
    called = dict(zip(ids, restored(ids, names), strict=True))
    for node, id_ in zip(nodes, ids, strict=True):
        if node.tag not in ("cpt", "deterministic", "noisymax"):
            raise unsupported(node.line, id_, node.tag)
        originals = list(map(unquote, _property(node, _STATES).split()))
        draft.declare(called[id_], restored(_state_ids(node), originals), node.line)
    for node, id_ in zip(nodes, ids, strict=True):
        parents = [called.get(p, p) for each in node.all("parents") for p in each.text.split()]
        family = draft.family(called[id_], parents, node.line)
        if node.tag == "cpt":
            draft.fill_from(family, node.one("probabilities").passage)
        else:
            expand = _deterministic if node.tag == "deterministic" else _noisy_max
            draft.fill(family, expand(node, family), None)
    if b"created by pyAgrum" in content[:200] and any(
        len(parents.text.split()) > 1 for node in nodes for parents in node.all("parents")
    ):
        warn(
            "pyAgrum wrote this file, and its version 3.3 lists parents in the reverse of XDSL's "
            "order. Tables with several parents may be wrong: export BIF, XMLBIF or NET instead.",
        )
    return draft


def _property(node: Element, name: str) -> str:
    for child in node.children:
        if child.tag == "property" and child.attribute("id", "") == name:
            return child.text
    return ""


def _state_ids(node: Element) -> list[str]:
    return [state.attribute("id") for state in node.all("state")]


def _deterministic(node: Element, family: Family) -> Array:
    passage, n_rows = node.one("resultingstates").passage, math.prod(family.shape[:-1])
    results, codes = passage.text.split(), {id_: k for k, id_ in enumerate(_state_ids(node))}
    if len(results) != n_rows or not set(results) <= set(codes):
        problem = f"{family.name!r} needs {n_rows} resulting states, each one of {listing(codes)}."
        raise FormatError(passage.line, problem)
    return np.equal.outer([codes[result] for result in results], range(len(codes))).astype(float)


def _noisy_max(node: Element, family: Family) -> Array:
    """Each parent, and a leak, proposes a state, and the one that is listed first wins.

    The parameters have a row for each state of each parent, in the order of `strengths`.
    """
    *sizes, width = family.shape
    passage = node.one("parameters").passage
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
    orders = counted_numbers(family, node.one("strengths").passage, sum(sizes)) if sizes else rows
    product = tails[-1]
    for span in spans(sizes):
        if sorted(orders[span]) != list(range(span.stop - span.start)):
            problem = f"The strengths of {family.name!r} must list each parent's states once."
            raise FormatError(node.one("strengths").line, problem)
        product = product[..., None, :] * tails[span][np.argsort(orders[span])]
    return np.abs(np.diff(product, append=0.0))


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    names, labels = spell(network, NAME, bool, "it is empty")
    ids, graph = identifiers(names), network.graph
    yield f'{DECLARATION}\n<smile version="1.0" id="Network" numsamples="10000">\n  <nodes>'
    rows, is_reordered = list(number_rows(network)), graph.order != sorted(graph.order)
    for variable in graph.order:
        states, parents = identifiers(labels[variable]), graph.parents[variable]
        yield f'    <cpt id="{ids[variable]}">'
        yield from (f'      <state id="{state}" />' for state in states)
        if parents:
            yield f"      <parents>{' '.join(ids[parent] for parent in parents)}</parents>"
        yield f"      <probabilities>{' '.join(rows[variable])}</probabilities>"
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
