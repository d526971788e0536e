"""Names and labels as the text that a format allows."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from latently.bayesnet.network import Network

_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def spell(
    network: Network, format_name: str, allows: Callable[[str], Any], rule: str
) -> tuple[list[str], list[list[str]]]:
    """The variables' names and their labels as text, each of which the format must allow."""

    def as_text(items: Sequence[Any], what: str) -> list[str]:
        texts = list(map(str, items))
        for text in texts:
            if (control := _CONTROL.search(text)) or not allows(text):
                reason = "it has a control character" if control else rule
                raise ValueError(f"{format_name} cannot hold {text!r}, {what}: {reason}.")
        if len(set(texts)) < len(texts):
            twice = next(text for text in texts if texts.count(text) > 1)
            raise ValueError(f"{format_name} holds text, in which {twice!r} is {what} twice.")
        return texts

    names = as_text(network.vocabulary.names, "a variable's name")
    pairs = zip(names, network.vocabulary.labels, strict=True)
    return names, [as_text(labels, f"a state of {name!r}") for name, labels in pairs]


def identifiers(texts: Sequence[str], reserved: frozenset[str] = frozenset()) -> list[str]:
    """Distinct ASCII identifiers for these texts. One that is an identifier already is kept."""
    kept = set(filter(_IDENTIFIER.fullmatch, texts)) - reserved
    taken, found = {*kept, *reserved}, []
    for place, text in enumerate(texts):
        word = text
        if text not in kept:
            word = re.sub(r"\W", "_", text, flags=re.ASCII)
            word = word if word[:1].isalpha() else f"x{word}"
            while word in taken:
                word += f"_{place}"
            taken.add(word)
        found.append(word)
    return found


def restored(
    words: list[str], texts: list[str], reserved: frozenset[str] = frozenset()
) -> list[str]:
    """The texts that `identifiers` turned into these words, unless the file was edited since."""
    if texts == words or len(set(texts)) != len(words):
        return words
    return texts if identifiers(texts, reserved) == words else words
