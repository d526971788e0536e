"""The shapes of a model's components: on two columns, on one, or as shares."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from latently._core.arrays import Array
from latently._core.column_values import is_whole
from latently.distributions.automatic import groups_of
from latently.distributions.bernoulli import Bernoulli
from latently.distributions.density import DensityModel
from latently.distributions.family import Family
from latently.distributions.gaussian.family import Gaussian
from latently.distributions.multinomial import Multinomial
from latently.distributions.summary import moments_by_column
from latently.plotting.style import Entries, colour, finish, marker, note_part, short, title_of

_MOST_SHARES = 30
_RADIUS_OF_95 = np.sqrt(-2 * np.log(0.05))
_DRAWS, _GRID = 4000, 120  # that find a contour


def draw_outlines(model: DensityModel, places: list[int], ax: Axes) -> Entries:
    """Enclose 95% of each component, if the two columns are continuous."""
    mixing, mixed = model._current()
    components = np.flatnonzero(mixed.weights).tolist()
    what = "95% of a cluster" if len(mixed.weights) > 1 else "95% of the fit"
    entries: Entries = [(Line2D([], [], color="grey", lw=1.3), what)]
    for part, params in groups_of(mixing.family, mixed.components, model._schema):
        pair = np.array(places) - part.places.start
        if isinstance(part.family, Gaussian) and 0 <= pair.min() <= pair.max() < len(part.columns):
            angles = np.linspace(0, 2 * np.pi, 200)
            circle = _RADIUS_OF_95 * np.array([np.cos(angles), np.sin(angles)])
            for k in components:
                factor = np.linalg.cholesky(params.ellipsoids.marginal(k, pair))
                ax.plot(*(params.means[k, pair, None] + factor @ circle), color=colour(k), lw=1.3)
            return entries
    family = mixing.family
    has_marginals = family.allows_missing or family.n_columns == 2
    if type(family).draw is Family.draw or not has_marginals:
        return []
    if any(_is_counts(model, place) for place in places):
        return []
    for k in components:
        _draw_contour(model, places, k, ax)
    return entries


def _draw_contour(model: DensityModel, places: list[int], k: int, ax: Axes) -> None:
    drawn = _draws(model, k, _DRAWS)[:, places]
    level = np.quantile(_log_marginals(model, places, drawn)[:, k], 0.05)
    low, high = np.quantile(drawn, [0.001, 0.999], axis=0)
    ticks = np.linspace(low, high, _GRID).T
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*ticks)])
    heights = _log_marginals(model, places, grid)[:, k].reshape(_GRID, _GRID)
    if heights.min() < level < heights.max():
        # On axes of its own, since a contour widens them to its whole grid.
        for line in Figure().add_subplot().contour(*ticks, heights, [level]).allsegs[0]:
            ax.plot(*line.T, color=colour(k), lw=1.3)


def _draws(model: DensityModel, k: int, count: int) -> Array:
    mixing, mixed = model._current()
    return mixing.family.draw(mixed.components, np.full(count, k), np.random.default_rng(0))


def _is_counts(model: DensityModel, place: int) -> bool:
    return is_whole(_draws(model, 0, 20)[:, place])


def _log_marginals(model: DensityModel, places: list[int], cells: Array) -> Array:
    """Each component's log-density of some columns, with the others integrated out."""
    mixing, mixed = model._current()
    rows = np.full((len(cells), mixing.family.n_columns), np.nan, order="F")
    rows[:, places] = cells
    return mixing.family.log_density(mixed.components, rows)


def draw_densities(
    model: DensityModel, place: int, seen: Array, weights: Array, labels: list[str], ax: Axes
) -> None:
    """Draw each component's weighted density over a histogram of one column's cells."""
    low, high = seen.min(), seen.max()
    if _is_counts(model, place):
        step = max((high - low) // 60, 1)
        bins = np.arange(low - 0.5, high + step, step)
        grid = np.unique(np.linspace(low, high, 400).round())
    else:
        bins = np.linspace(low, high, int(np.clip(3 * len(seen) ** 0.45, 10, 80)))
        grid = np.linspace(low, high, 600)
    curves = model._current()[1].weights * np.exp(_log_marginals(model, [place], grid[:, None]))
    edges = list(bins) if high > low else 1
    heights = ax.hist(seen, edges, weights=weights, density=True, color="#d5d5d5")[0]
    entries: Entries = [
        (ax.plot(grid, curve, color=colour(k), marker=marker(k), markevery=0.08, ms=4)[0], label)
        for k, (curve, label) in enumerate(zip(curves.T, labels, strict=True))
    ]
    if len(entries) > 1:
        entries.append((ax.plot(grid, curves.sum(axis=1), "k--", lw=1)[0], "mixture"))
    ax.set(xlabel=title_of(model._schema, model._schema.names[place]), ylabel="density")
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * np.max(heights)))
    finish(ax, entries)


def shares_by_column(model: DensityModel) -> dict[Hashable, Array]:
    """The probabilities (K,) of the number columns that are flags or parts of a total."""
    mixing, mixed = model._current()
    return {
        name: shares
        for part, params in groups_of(mixing.family, mixed.components, model._schema)
        if isinstance(part.family, Bernoulli | Multinomial)
        for name, shares in zip(part.columns, params.probs.T, strict=True)
    }


def draw_shares(model: DensityModel, labels: list[str], ax: Axes) -> None:
    """Draw the probabilities, of labels and flags, on which the components differ most."""
    (mixing, mixed), schema = model._current(), model._schema
    rows = [(short(schema.title(name)), shares) for name, shares in shares_by_column(model).items()]
    for name, (probs, _) in moments_by_column(mixing.family, mixed.components, schema).items():
        if name in schema.categories:
            first = int(probs.shape[1] == 2)  # the other label of a pair says nothing new
            pairs = list(zip(schema.categories[name], probs.T, strict=True))[first:]
            rows += [(short(f"{schema.title(name)}={label}"), p) for label, p in pairs]
    shares = np.array([own for _, own in rows])
    interest = np.ptp(shares, axis=1) if len(labels) > 1 else shares[:, 0]
    shown = np.sort(np.argsort(-interest, kind="stable")[:_MOST_SHARES])
    heights, entries = np.arange(len(shown)), Entries()
    for k, label in enumerate(labels):
        nudge = 0.4 * ((k + 0.5) / len(labels) - 0.5)
        (dots,) = ax.plot(shares[shown, k], heights + nudge, marker(k), color=colour(k))
        entries.append((dots, label))
    ax.set_yticks(heights, [rows[row][0] for row in shown])
    reach = 1.0 if shares.max() > 0.4 else shares.max()
    ax.set(xlim=(-0.03 * reach, 1.03 * reach or 1.0), ylim=(len(shown) - 0.5, -0.5))
    ax.set_xlabel("share within the cluster" if len(labels) > 1 else "share")
    which = "most telling" if len(labels) > 1 else "largest"
    note_part(ax, which, len(shown), len(rows), "shares")
    ax.grid(axis="y", color="#e5e5e5")
    finish(ax, entries if len(labels) > 1 else [])
