"""The forecast of a Markov chain or a hidden Markov model."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from latently.markov.forecast import StateForecast
from latently.plotting.style import (
    LETTERS_DOWN,
    Entries,
    colour,
    finish,
    marker,
    panels,
    short,
    title_of,
)

_MOST_COLUMNS = 4
_MOST_MARKED = 60


def plot_forecast(forecast: StateForecast, ax: Axes, level: float = 0.95) -> None:
    """For the first sequence, draw each column's mean and interval, or its labels' chances."""
    schema, is_single = forecast._schema, forecast.mean.ndim == 2
    first = slice(None) if is_single else 0
    mean, lower, upper = (values[first] for values in (forecast.mean, *forecast.interval(level)))
    steps, names = np.arange(1, len(mean) + 1), list(schema.places)[:_MOST_COLUMNS]
    size = 4 * (len(steps) <= _MOST_MARKED)
    entries: Entries
    stack, width = panels(ax, len(names), share_x=True), LETTERS_DOWN // len(names)
    for place, (panel, name) in enumerate(zip(stack, names, strict=True)):
        if name in schema.categories:
            chances = zip(schema.categories[name], forecast.label_probs[name][first].T, strict=True)
            entries = [
                (panel.plot(steps, p, color=colour(k), marker=marker(k), ms=size)[0], short(label))
                for k, (label, p) in enumerate(chances)
            ]
            panel.set(
                ylabel=short(f"probability of {schema.title(name)}", 55, width), ylim=(0, None)
            )
        else:
            band = panel.vlines(steps, lower[:, place], upper[:, place], colour(0), alpha=0.3, lw=4)
            line = panel.plot(steps, mean[:, place], color=colour(0), marker="o", ms=size)[0]
            entries = [(line, "mean"), (band, f"{100 * level:g}% interval")]
            panel.set_ylabel(title_of(schema, name, width))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        finish(panel, entries)
    stack[-1].set_xlabel("steps ahead" if is_single else "steps ahead of the first sequence")
