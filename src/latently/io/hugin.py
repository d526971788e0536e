"""Hugin's NET language."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from latently.bayesnet.network import Network
from latently.io.draft import Draft, unsupported
from latently.io.spelling import identifiers, restored, spell
from latently.io.text import FormatError, Passage, Scanner, statements, table_texts

NAME = "Hugin NET"

_COMMENT = r"%[^\n]*+"
_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'

_WORD = r'[^\s(){}|=;"%]++'
# Brackets in a value are not followed, so they can nest to any depth at no cost.
_VALUE = rf'(?:[^;"%{{}}=]++|{_STRING}|{_COMMENT}|=(?<=[=<>!]=)|=(?==))*+'
_SETTING = rf"(?P<name>{_WORD}) = (?P<value>{_VALUE});"
_HEADINGS = (
    rf"potential \( (?P<head>(?:{_WORD} )*+)(?:\| (?P<given>(?:{_WORD} )*+))?\) \{{",
    r"(?P<net>net) \{",
    rf"(?P<node>(?:{_WORD} ){{2,}}+)\{{",
)

_one_of = functools.partial(statements, rf"\s*+(?:{_COMMENT}\s*+)*+")
_START = _one_of(r" (?:(?P<is_class>class)\b \w+ \{)?")
_IN_FILE, _IN_CLASS = _one_of(*_HEADINGS), _one_of(r"\}", *_HEADINGS, _SETTING)
_IN_BLOCK, _END = _one_of(r"\}", _SETTING), _one_of(r"\Z")
_COMMENTS = re.compile(_COMMENT)
_TEXT_OR_COMMENT = re.compile(rf'{_COMMENT}|({_STRING})|([^\s(),"%]+)')
_ESCAPED, _ESCAPES = re.compile(r"\\(.)"), {"n": "\n", "t": "\t", '"': '"', "\\": "\\"}
_KEYWORDS = frozenset(
    {"net", "class", "node", "potential", "discrete", "continuous", "decision", "utility"}
    | {"function", "instance", "temporal"}
)
_ORIGINAL = "latently_name"  # the attribute for a name that is no identifier


class _Block(NamedTuple):
    heading: re.Match[str]
    line: int
    attributes: dict[str, Passage]


def read(content: bytes, encoding: str | None) -> Draft:
    """The file's variables and tables."""
    blocks, draft = list(_blocks(Passage.decode(content, encoding))), Draft()
    nodes = [(_words(b.heading["node"]), b.line, b.attributes) for b in blocks if b.heading["node"]]
    words = [heading[-1] for heading, _, _ in nodes]
    originals = [
        "".join(_strings(attributes[_ORIGINAL])) if _ORIGINAL in attributes else heading[-1]
        for heading, _, attributes in nodes
    ]
    called = dict(zip(words, restored(words, originals, _KEYWORDS), strict=True))
    for (*kind, word), line, attributes in nodes:
        if kind not in (["node"], ["discrete", "node"]):
            raise unsupported(line, word, " ".join(k for k in kind if k != "node"))
        draft.declare(called[word], _labels(attributes), line)
    for block in blocks:
        if block.heading["head"] is not None:
            _define(draft, block, called)
    return draft


def _blocks(passage: Passage) -> Iterator[_Block]:
    """The file's blocks, which may all be inside a class."""
    scanner = Scanner(passage)
    is_class = scanner.take(_START)["is_class"]
    for heading in scanner.block(_IN_CLASS) if is_class else scanner.rest(_IN_FILE):
        if heading.lastgroup != "value":  # the class's own settings do not matter
            block = _Block(heading, scanner.line, {})
            for setting in scanner.block(_IN_BLOCK):
                if (name := setting["name"]) in block.attributes and name in ("states", "data"):
                    raise FormatError(scanner.line, f"{name} is given twice.")
                block.attributes[name] = scanner.passage(setting, "value")
            yield block
    scanner.take(_END)


def _words(text: str | None) -> list[str]:
    return _COMMENTS.sub(" ", text or "").split()


def _strings(value: Passage) -> list[str]:
    """The texts in a value. aGrUM leaves out their quotation marks."""
    return [
        bare or _ESCAPED.sub(lambda found: _ESCAPES.get(found[1], found[0]), quoted[1:-1])
        for quoted, bare in _TEXT_OR_COMMENT.findall(value.text)
        if quoted or bare
    ]


def _labels(attributes: dict[str, Passage]) -> list[Any]:
    """The states. Hugin leaves them blank where it shows values or intervals instead."""
    labels = _strings(attributes["states"]) if "states" in attributes else []
    if any(labels):
        return labels
    if "state_values" in attributes:
        values = attributes["state_values"].without(_COMMENTS, "()").text.split()
        is_interval = "interval" in attributes.get("subtype", Passage("", 0)).text
        return list(map(" - ".join, itertools.pairwise(values))) if is_interval else values
    return labels if len(labels) < 2 else [str(state) for state in range(len(labels))]


def _define(draft: Draft, block: _Block, called: dict[str, str]) -> None:
    heading, line, attributes = block
    heads, given = _words(heading["head"]), _words(heading["given"])
    if len(heads) != 1:
        raise FormatError(line, "A potential must be that of exactly one variable.")
    name, *parents = [called.get(word, word) for word in heads + given]
    family = draft.family(name, parents, line)
    if "data" not in attributes:
        reason = " Expressions are not evaluated." if "model_data" in attributes else ""
        raise FormatError(family.line, f"The potential of {name!r} has no data.{reason}")
    data = attributes["data"].without(_COMMENTS)
    if data.text.count("(") != data.text.count(")"):
        raise FormatError(data.line, f"The brackets in the data of {name!r} do not match.")
    draft.fill_from(family, data.without(_COMMENTS, "(),"))


def write(network: Network) -> Iterator[str]:
    """The file's lines."""
    names, labels = spell(network, NAME, bool, "it is empty")
    words, graph = identifiers(names, _KEYWORDS), network.graph
    yield "net\n{\n}"
    for word, name, some in zip(words, names, labels, strict=True):
        yield f"\nnode {word}\n{{\n    label = {_quoted(name)};"
        if word != name:
            yield f"    {_ORIGINAL} = {_quoted(name)};"
        yield f"    states = ({' '.join(map(_quoted, some))});\n}}"
    for variable, data in enumerate(table_texts(network, " ", "\n        ", "(", ")")):
        parents = graph.parents[variable]
        given = " | " + " ".join(words[parent] for parent in parents) if parents else ""
        yield f"\npotential ({words[variable]}{given})\n{{\n    data = {data};\n}}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
