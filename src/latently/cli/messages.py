"""What a command says on standard error, in terms of its own options.

Notes and warnings wait for the end, so that a command that fails says one line.
"""

import re
import sys
from collections.abc import Collection

_notes: list[str] = []
_warnings: list[str] = []

_OPTION_OF = {
    "n_components": "components",
    "n_clusters": "components",
    "n_states": "states",
    "n_folds": "folds",
    "n_draws": "draws",
    "n_chains": "chains",
    "hidden_layer_sizes": "layers",
    "learning_rate_init": "learning_rate",
    "covariance_type": "covariance",
    "sample_weight": "weight",
    "sequence_ids": "sequence",
    "times": "time",
    "required_edges": "require",
    "forbidden_edges": "forbid",
    "future_controls": "future",
}
_READING_ADVICE = {
    "day or month first|dates all in one spelling": "Or pass --date-format, such as %d/%m/%Y.",
    "among numbers": "If that cell marks a gap, pass it to --missing.",
}
_COUNTED = {"n_samples": "rows", "n_features": "columns"}
# A word is taken for a setting if it has an underscore or a value, or opens "... must be".
# What is in single quotes is the user's own text.
_SETTING = re.compile(
    r"""(?<!\w)'[^']*'|(?<![\w/.-])([a-z]+(?:_[a-z]+)+|[a-z]+(?==["\d])|^[a-z]+(?= must ))"""
    r'(?:="([\w-]+)"|=(\d+(?:\.\d+)?))?(?!\w|\.\w)'
)


def note(*messages: str) -> None:
    """Tell the user of decisions, apart from the results."""
    _notes.extend(messages)


def warn(message: object, *_: object, **__: object) -> None:
    """Stands in for `warnings.showwarning`."""
    _warnings.append(str(message))


def conclude(options: Collection[str], error: str | None = None) -> None:
    """Print each note and warning once; or else the error, with the notes that may explain it."""
    notes, warnings = dict.fromkeys(_notes), dict.fromkeys(_warnings)
    _notes.clear()
    _warnings.clear()
    if error is None:
        lines = [f"note: {text}" for text in notes]
        lines += [f"warning: {_spelled(text, options)}" for text in warnings]
    else:
        lines = [f"error: {_spelled(error, options)}" + "".join(f" (Note: {n}.)" for n in notes)]
    for line in lines:
        print("latently:", *line.splitlines(), file=sys.stderr)


def describe(error: Exception, options: Collection[str]) -> str:
    """An error's message, with only such advice on a column as the command can follow."""
    from latently._core.errors import ColumnError

    if isinstance(error, ColumnError):
        error.settings = tuple(setting for setting in error.settings if setting in options)
        error.step = error.step if error.row is None else None  # which would count from 0
        advice = (
            text for cause, text in _READING_ADVICE.items() if re.search(cause, error.problem)
        )
        return " ".join([error.describe("--{setting} {word}", 1), *advice])
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "There is not enough memory." if isinstance(error, MemoryError) else str(error)


def _spelled(message: str, options: Collection[str]) -> str:
    def spell(found: re.Match[str]) -> str:
        name, value = found[1], found[2] or found[3] or ""
        if name in _COUNTED and value:
            return f"{int(value):,} {_COUNTED[name]}"
        name = _OPTION_OF.get(name, name)
        return f"--{name.replace('_', '-')} {value}".rstrip() if name in options else found[0]

    return _SETTING.sub(spell, message)
