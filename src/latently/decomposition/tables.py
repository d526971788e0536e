"""Components as a text table."""

from collections.abc import Mapping, Sequence

from latently._core.arrays import Array
from latently._core.schema import Schema
from latently._core.text import text_table

_MOST_COLUMNS, _MOST_COMPONENTS = 60, 12


def describe_loadings(
    schema: Schema,
    noun: str,
    loadings: Array,
    style: str,
    first_rows: Mapping[str, Sequence[str]],
    last_column: tuple[str, Sequence[str]] | None = None,
) -> str:
    """A row for each column and a column for each component, of `loadings` (d, q)."""
    size, count = loadings.shape
    shown = min(count, _MOST_COMPONENTS)
    extra = [] if last_column is None else [last_column]
    rows = [["", *(f"{noun} {k}" for k in range(shown)), *(title for title, _ in extra)]]
    rows += [[name, *cells[:shown], *[""] * len(extra)] for name, cells in first_rows.items()]
    strongest = (-(loadings[:, :shown] ** 2).sum(axis=1)).argsort(kind="stable")[:_MOST_COLUMNS]
    for place in sorted(strongest):
        cells = [format(value, style) for value in loadings[place, :shown]]
        rows.append([schema.title(schema.names[place]), *cells, *(c[place] for _, c in extra)])
    hidden = {"columns with smaller loadings": size - len(strongest), f"{noun}s": count - shown}
    notes = [f"{number:,} more {what} are not shown." for what, number in hidden.items() if number]
    return "\n".join([text_table(rows), *notes])
