"""Read a command's options by its signature, in which each is annotated with an `Option`."""

import argparse
import difflib
import inspect
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

from latently.cli.options import Command, Option

HELP = ("-h", "--help")
_WIDTH = 100


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub("^the following arguments are required: (.*)", r"Missing \1.", message)
        raise ValueError(message.removeprefix("argument ").replace(": must be", " must be", 1))


def run(command: Command, title: str, words: Sequence[str]) -> None:
    """Call the command with the options among these words, or print its help."""
    parser = _Parser(
        title,
        description=inspect.getdoc(command),
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=_WIDTH),
        add_help=False,
        allow_abbrev=False,
    )
    actions = [_add(parser, p) for p in inspect.signature(command).parameters.values()]
    needed = sorted((a for a in actions if a.required), key=lambda a: len(a.option_strings))
    shown = (word for action in needed for word in (*action.option_strings, str(action.metavar)))
    parser.usage = " ".join([title, *shown, "[options]"])
    if any(word in HELP for word in words):
        parser.print_help()
        return
    flags = {flag: action for action in actions for flag in action.option_strings}
    command(**vars(parser.parse_args(list(_attached(words, flags, title)))))


def menu(title: str, about: str, commands: Mapping[str, str | None]) -> str:
    """The help of a command that only chooses among others, given with their docstrings."""
    margin = max(map(len, commands)) + 4
    entries = (
        textwrap.fill(
            (text or "").partition("\n")[0],
            _WIDTH,
            initial_indent=f"  {name}".ljust(margin),
            subsequent_indent=" " * margin,
        )
        for name, text in commands.items()
    )
    return "\n".join([f"usage: {title}", "", about, *entries])


def _add(parser: argparse.ArgumentParser, parameter: inspect.Parameter) -> argparse.Action:
    kind, option = get_args(parameter.annotation)
    if get_origin(kind) in (Union, UnionType):
        [kind] = set(get_args(kind)) - {NoneType}
    default, text = parameter.default, option.text.replace("%", "%%")
    if option.is_argument:
        return parser.add_argument(parameter.name, type=kind, metavar=option.metavar, help=text)
    settings: dict[str, Any] = {"required": default is parameter.empty, "default": default}
    if kind is bool:
        settings["action"] = "store_true" if default is False else argparse.BooleanOptionalAction
    else:
        if get_origin(kind) is list:
            settings["action"], [kind] = "append", get_args(kind)
        if get_origin(kind) is Literal:
            settings["choices"], kind = get_args(kind), str
        settings["type"] = _number(kind, option) if kind in (int, float) else kind
        settings["metavar"] = option.metavar
        text += f" Default: {default}." * (default not in (None, parameter.empty))
    flags = [f"--{parameter.name.replace('_', '-')}", *option.aliases]
    return parser.add_argument(*flags, dest=parameter.name, help=text, **settings)


def _number(kind: type, option: Option) -> Callable[[str], Any]:
    def convert(word: str) -> Any:
        try:
            if option.least <= (number := kind(word)) and abs(number) < math.inf:
                return number
        except ValueError:
            pass
        bound = f" from {option.least} up" * math.isfinite(option.least)
        noun = "one whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {noun}{bound}; got {word!r}")

    return convert


def _attached(
    words: Sequence[str], flags: Mapping[str, argparse.Action], title: str
) -> Iterator[str]:
    """Each option with its value as one word, as a value such as -1e3 would pass for an option."""
    rest = iter(words)
    for word in rest:
        flag = word.partition("=")[0]
        if word == "--":
            yield from (word, *rest)
        elif word.startswith("--") and flag not in flags:
            near = difflib.get_close_matches(flag, list(flags), 1, cutoff=0.75)
            advice = f"Did you mean {near[0]}?" if near else "--help lists those that it has."
            raise ValueError(f"`{title}` has no option {flag}. {advice}")
        elif word in flags and flags[word].nargs != 0:
            value = next(rest, None)
            if value is None or value in flags:
                raise ValueError(f"{word} needs a value.")
            yield f"{word}={value}"
        else:
            yield word
