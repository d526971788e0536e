"""Figures of Markov chains and hidden Markov models."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latently.distributions.summary import moments_by_column
from latently.markov.chain import MarkovChain
from latently.markov.hidden import HiddenMarkovModel
from latently.plotting.rows import (
    MOST_POINTS,
    choose_sequence,
    jittered,
    needed,
    place_of,
    times_of,
)
from latently.plotting.style import (
    Entries,
    colour,
    dot_size,
    draw_dots,
    draw_table,
    finish,
    key,
    note,
    short,
    strip_below,
    title_of,
)

_MOST_LABELS = 20  # on an axis


def plot_hidden(
    model: HiddenMarkovModel,
    X: Any,
    ax: Axes,
    column: Hashable | None = None,
    sequence: Any = None,
    **order: Any,
) -> None:
    """Draw one sequence coloured by its likeliest path, above its states' probabilities."""
    steps, schema = model._read_steps(needed(X), **order), model._schema
    arrangement, name = steps.arrangement, _choose_column(model, column)
    place, title = choose_sequence(arrangement, sequence)
    own = slice(*arrangement.bounds[place : place + 2])
    with model._passes(steps) as passes:
        probs, path = passes.smoothed()[own], passes.likeliest_path()[0][own]
    values = steps.table.values[own, schema.places[name]]
    times = times_of(arrangement, place, len(values))

    stride = -(-len(values) // MOST_POINTS)
    starts = np.arange(0, len(values), stride)
    probs = np.add.reduceat(probs, starts) / np.diff([*starts, len(values)])[:, None]
    strip_times = times[::stride]
    # Each state keeps its own share of the dots, so that a rare one still shows.
    members = [np.flatnonzero(path == k) for k in range(probs.shape[1])]
    kept = np.sort(np.concatenate([m[:: min(stride, len(m) // 200 + 1)] for m in members]))
    times, values, path = times[kept], values[kept], path[kept]
    if name in schema.categories:
        labels = list(map(short, schema.categories[name]))
        every = -(-len(labels) // _MOST_LABELS)
        ax.set_yticks(range(0, len(labels), every), labels[::every])
        values = jittered(values)
    elif stride == 1:
        ax.plot(times, values, color="#c8c8c8", lw=0.8, zorder=1)
    entries: Entries = []
    for k, label in enumerate(model.component_labels_):
        draw_dots(ax, times[path == k], values[path == k], k, dot_size(2 * len(values)))
        entries.append((key(k), f"state {short(label, width=20)}"))
    ax.set_ylabel(title_of(schema, name))
    ax.tick_params(labelbottom=False)
    note(ax, title)
    finish(ax, entries)

    below = strip_below(ax)
    below.stackplot(
        strip_times, probs.T, colors=[colour(k) for k in range(probs.shape[1])], step="mid", lw=0
    )
    clock = model._timing.time_column or ("step" if arrangement.clock is None else "time")
    below.set(ylim=(0, 1), ylabel="probability", xlabel=short(clock))
    finish(below, [])


def _choose_column(model: HiddenMarkovModel, column: Hashable | None) -> Hashable:
    """The column asked for, or the one on which the states differ most. Numbers come first."""
    schema, (chaining, params) = model._schema, model._current()
    if column is not None:
        return schema.names[place_of(schema, column)]
    moments = moments_by_column(chaining.family, params.components, schema)

    def telling(name: Hashable) -> tuple[bool, float]:
        means, spreads = moments[name]
        return name not in schema.categories, means.std(axis=0).sum() / (
            spreads.mean(0).sum() + 1e-300
        )

    return max(moments, key=telling)


def plot_chain(model: MarkovChain, X: Any, ax: Axes) -> None:
    """Draw the transition probabilities: of the first labels, if there are many."""
    rows = model._tables().rows.reshape(-1, len(model.states_))
    histories = map(model._name_row, range(len(rows)))
    draw_table(ax, rows, histories, model.states_.tolist(), "probability")
    ax.set(xlabel="to", ylabel="from")
