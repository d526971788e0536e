"""K components of a family, described column by column."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from latently._core.arrays import Array
from latently._core.schema import Schema
from latently._core.text import text_table, with_spread

if TYPE_CHECKING:
    from latently.distributions.family import Family

_MOST_LABELS = 8


def moments_by_column(
    family: Family, params: Any, schema: Schema
) -> dict[Hashable, tuple[Array, Array]]:
    """Each column's mean and standard deviation: (K, 1), or (K, labels) of its indicators."""
    means, variances = family.moments(params)
    widths = [len(schema.categories.get(name, [0])) for name in schema.names]
    edges = np.cumsum(widths)[:-1]
    parts = zip(np.hsplit(means, edges), np.hsplit(np.sqrt(variances), edges), strict=True)
    by_name = dict(zip(schema.names, parts, strict=True))
    return {name: by_name[name] for name in schema.places}


def describe_components(
    family: Family,
    params: Any,
    schema: Schema,
    headings: Sequence[str],
    first_rows: Mapping[str, Sequence[str]],
) -> str:
    """A table with a column a component: mean ± standard deviation, and each label's share."""
    first_rows = {**first_rows, **family._summary_rows(params)}
    rows = [["", *headings], *([name, *cells] for name, cells in first_rows.items())]
    for name, (means, spreads) in moments_by_column(family, params, schema).items():
        title = schema.title(name)
        if name not in schema.categories:
            usual, own = np.median(spreads), spreads[:, 0]
            steps = np.where((own > 0) & (own < usual / 3), own, usual)
            rows.append([title, *map(with_spread, means[:, 0], own, steps)])
            continue
        shown = np.sort(np.argsort(-means.max(axis=0), kind="stable")[:_MOST_LABELS])
        for code in shown:
            label = schema.categories[name][code]
            rows.append([f"{title}={label}", *(f"{share:.0%}" for share in means[:, code])])
        if hidden := means.shape[1] - len(shown):
            rest = np.delete(means, shown, axis=1).sum(axis=1)
            rows.append([f"{title}: {hidden} others", *(f"{share:.0%}" for share in rest)])
    return text_table(rows)
