"""Rows of weight 0 count as absent, and so must the labels that only they have."""

from dataclasses import replace

import numpy as np

from latently._core.arrays import Array
from latently._core.partitioned.table import PartitionedTable
from latently._core.schema import Schema, label_array
from latently._core.table import Table


def without_weightless_labels(table: Table, earlier: Schema | None = None) -> Table:
    """The table with only the labels that have any weight, or that `earlier` batches had."""
    schema = table.schema
    if not (schema.categories and _has_weightless(table)):
        return table
    places = {name: schema.names.index(name) for name in schema.categories}

    def weighty_codes(part: Table) -> list[Array]:
        return [np.unique(part.values[part.row_weights > 0, place]) for place in places.values()]

    categories, codes = dict(schema.categories), {}
    for name, *found in zip(places, *table.parts.collect(weighty_codes), strict=True):
        labels = categories[name].tolist()
        is_kept = np.isin(np.arange(len(labels)), np.concatenate(found))
        if earlier is not None:
            known = set(earlier.categories[name].tolist())
            is_kept |= [label in known for label in labels]
        if is_kept.any() and not is_kept.all():
            categories[name] = label_array(categories[name][is_kept].tolist())
            # The rows stay, so that errors name the right one. They can pass for any other label.
            codes[places[name]] = np.maximum(np.cumsum(is_kept) - 1, 0)
    if not codes:
        return table
    narrowed = replace(schema, categories=categories)

    def recoded(part: Table) -> Table:
        values = part.values.copy(order="K")
        for place, new in codes.items():
            is_seen = ~np.isnan(values[:, place])
            values[is_seen, place] = new[values[is_seen, place].astype(np.intp)]
        return replace(part, schema=narrowed, values=values)

    return replace(table, schema=narrowed).changed(recoded)


def _has_weightless(table: Table) -> bool:
    if isinstance(table, PartitionedTable):
        return table.census.n_weightless > 0
    return not table.row_weights.all()
