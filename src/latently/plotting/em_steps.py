"""A mixture's EM, step by step."""

import copy
import textwrap
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from latently._core.arrays import generator
from latently._core.checks import whole_number
from latently._core.columns import Columns
from latently._core.workers import Workers
from latently.distributions.mixing_em import MixtureProblem
from latently.mixture.mixture import Mixture
from latently.plotting.clusters import plot_clusters
from latently.plotting.style import colour, finish, panels

_ROUGH_START = 5  # the attempt that takes random rows as its centres
_MOST_PANELS, _MOST_STEPS = 11, 10_000


def plot_steps(
    model: Mixture,
    X: Any,
    ax: Axes,
    steps: Sequence[int],
    columns: Sequence[Hashable] | None,
    sample_weight: Any,
) -> None:
    """Run plain EM afresh, from the model's `init` or a rough start, and draw it after each of
    `steps`. The last panel has the log-likelihood at every step, and that of the model's own fit.
    """
    shown = sorted({whole_number("steps", step, 0) for step in steps})
    if not 0 < len(shown) <= _MOST_PANELS or shown[-1] > _MOST_STEPS:
        raise ValueError(f"steps takes 1 to {_MOST_PANELS} numbers, up to {_MOST_STEPS:,}.")
    table = model._read_new(Columns(X), sample_weight)
    mixing, priors = model._prepare(model.family_, table)
    init = mixing.checked(model._init(), "init")
    problem = MixtureProblem(mixing, table, init, tuple(model._held()), None, priors)
    params, heights = problem.start(generator(model.random_state), _ROUGH_START), []
    *frames, curve = panels(ax, len(shown) + 1, n_across=3)
    columns = plot_clusters(
        model, X, curve, columns, sample_weight
    )  # every panel shows what suits the end
    curve.clear()
    for frame in frames[1:] if columns else ():  # so that only the fit moves
        frame.sharex(frames[0])
        frame.sharey(frames[0])
    with Workers(model.n_jobs) as workers:
        for step in range(shown[-1] + 1):
            statistics, height = problem.measure(params, workers, True)
            heights.append(height)
            if step in shown:
                snapshot, frame = copy.copy(model), frames[shown.index(step)]
                labels = {"component_labels_": model.component_labels_}
                snapshot._install(table.schema, mixing, params, (), labels)
                plot_clusters(snapshot, X, frame, columns, sample_weight)
                _make_small(frame, f"step {step}" if step else "start")
            params = problem.m_step(statistics, params)
    curve.plot(heights, color=colour(0))
    curve.plot(shown, np.take(heights, shown), "o", color=colour(0))
    curve.axhline(model.log_likelihood(X), color="grey", linestyle="--", linewidth=1)
    curve.set(xlabel="step", ylabel="log-likelihood")
    curve.set_title("dashed: the model's fit", fontsize="medium")
    finish(curve, [])


def _make_small(frame: Axes, title: str) -> None:
    """Leave a panel what it has room for."""
    frame.set_title("", loc="left")
    frame.set_title(title, fontsize="medium")
    for label in (frame.xaxis.label, frame.yaxis.label):
        label.set(text=textwrap.fill(label.get_text(), 24, break_long_words=False), size="small")
    for dots in frame.collections:
        dots.set_sizes(np.maximum(dots.get_sizes() / 2, 3))  # type: ignore[attr-defined]
    if legend := frame.get_legend():
        legend.remove()
