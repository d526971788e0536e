"""Figures of optimisation: a path over contours, convergence, and a network's training."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.optimize import OptimizeResult

from latently._core.arrays import Array
from latently.optimize import ConvexSet
from latently.plotting.style import Entries, colour, finish, short, strip_below

_GRID, _LEVELS, _MOST_DOTS = 90, 14, 200
_GREY = "#b5b5b5"
_EXCLUDED = "#e4e4e4"

Surface = Callable[[Array], float]


def plot_descent(
    result: OptimizeResult,
    fun: Callable[..., Any] | None,
    ax: Axes,
    *,
    args: tuple[Any, ...] = (),
    cells: Sequence[int] = (0, 1),
    names: Sequence[str] | None = None,
    within: ConvexSet | None = None,
) -> None:
    """The path over the contours of `fun`, or without `fun`, the convergence.

    Contours run over two `cells` of x, with the others as they ended. What lies outside `within`,
    or breaks an inequality of a convex problem, is shaded.
    """
    if "path" not in result:
        raise ValueError("This result has no path. It must come from latently.optimize.")
    if fun is None:
        _draw_convergence(result, ax)
        return
    path, shape = result.path.reshape(len(result.path), -1), result.path.shape[1:]
    shown = [0] if path.shape[1] == 1 else list(cells)
    if len(set(shown)) != min(path.shape[1], 2) or not set(shown) <= set(range(path.shape[1])):
        raise ValueError(f"cells must be two of the places 0 to {path.shape[1] - 1}; got {cells}.")

    def height(x: Array) -> float:
        value = fun(x.reshape(shape)[()], *args)
        has_derivatives = isinstance(value, tuple) and result.njev > 0
        value = np.asarray(value[0] if has_derivatives else value)
        return value.item() if value.size == 1 else float(np.linalg.norm(value))

    axes = [_span(path[:, cell], np.ptp(path[:, shown])) for cell in shown]
    grid = np.tile(np.ravel(result.x), (_GRID ** len(shown), 1))
    grid[:, shown] = np.stack(np.meshgrid(*axes), axis=-1).reshape(len(grid), -1)
    heights = _over(height, grid)
    labels = [short(name) for name in names or [f"x[{cell}]" if shape else "x" for cell in shown]]
    entries: Entries = []
    if len(shown) == 1:
        ax.plot(axes[0], heights, color=_GREY)
        points = np.column_stack([path[:, 0], _over(height, path)])
    else:
        points = path[:, shown]
        _draw_contours(axes, heights.reshape(_GRID, _GRID), ax)
        if excess := _excess(result, within):
            entries += _shade(axes, _over(excess, grid).reshape(_GRID, _GRID), ax)
    ax.set(xlabel=labels[0], ylabel=labels[1] if len(shown) > 1 else "value", title=_ending(result))
    finish(ax, _draw_path(points, ax) + entries)


def _span(values: Array, otherwise: float) -> Array:
    margin = 0.25 * (np.ptp(values) or otherwise or abs(values[0]) or 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, _GRID)


def _over(surface: Surface, points: Array) -> Array:
    with np.errstate(all="ignore"):  # the grid may leave the function's domain
        return np.ma.masked_invalid([surface(point) for point in points])


def _draw_contours(axes: Sequence[Array], heights: Array, ax: Axes) -> None:
    # Quantiles, closer near the bottom, show a narrow valley as well as its walls.
    known = np.ma.compressed(heights)
    levels = np.unique(
        np.quantile(known if known.size else 0, np.linspace(0.06, 0.97, _LEVELS) ** 2)
    )
    if len(levels) > 1:
        ax.contour(*axes, heights, levels=levels, colors=_GREY, linewidths=0.8, linestyles="solid")


def _excess(result: OptimizeResult, within: ConvexSet | None) -> Surface | None:
    """A function that is positive outside the feasible set."""
    if within is not None:
        return lambda x: within.distance(x.reshape(result.path.shape[1:]))
    if "problem" in result:
        return lambda x: result.problem._constraints.values(x).max(initial=-np.inf)
    return None


def _shade(axes: Sequence[Array], excess: Array, ax: Axes) -> Entries:
    if not np.ma.filled(excess > 0, False).any():
        return []
    # A distance is zero all over the set, so its edge can be placed only to half a cell.
    is_distance = excess.min() >= 0
    edge = 0.5 * min(axis[1] - axis[0] for axis in axes) if is_distance else 0.0
    ax.contourf(*axes, excess, levels=[edge, np.inf], colors=[_EXCLUDED], zorder=0)
    return [(Patch(color=_EXCLUDED), "not feasible")]


def _draw_path(points: Array, ax: Axes) -> Entries:
    dot = "o" if len(points) <= _MOST_DOTS else ""
    (path,) = ax.plot(*points.T, color=colour(0), marker=dot, markersize=3.5, linewidth=1.2)
    (start,) = ax.plot(*points[0], "s", color=colour(2), markersize=7)
    (end,) = ax.plot(*points[-1], "*", color=colour(4), markersize=13)
    return [(start, "start"), (path, "path"), (end, "end")]


def _draw_convergence(result: OptimizeResult, ax: Axes) -> None:
    """What should reach zero on a log scale, above the value itself."""
    below = strip_below(ax)
    _draw_curve(np.arange(result.nit + 1), result.residual_path, 0, ax)
    ax.set(ylabel=result.residual_name, title=_ending(result))
    if np.any(result.residual_path > 0):
        ax.set_yscale("log", nonpositive="mask")
    ax.tick_params(labelbottom=False)
    _draw_curve(np.arange(result.nit + 1), result.fun_path, 1, below)
    below.set(xlabel="step", ylabel="value")
    finish(ax, [])
    finish(below, [])


def plot_training(model: Any, X: None, ax: Axes) -> None:
    """A network's loss at each iteration, or the perceptron's mistakes in each pass."""
    model._require_fit()
    is_network = hasattr(model, "loss_curve_")
    curves = {"training": model.loss_curve_ if is_network else model.mistakes_}
    if is_network and model.validation_losses_:
        curves["validation"] = model.validation_losses_
    entries = []
    for index, (name, curve) in enumerate(curves.items()):
        steps = np.arange(-len(curve), 0) + len(curves["training"]) + 1
        entries.append((_draw_curve(steps, np.array(curve), index, ax), name))
    if is_network:
        ax.set(xlabel="L-BFGS step" if model.solver == "lbfgs" else "epoch", ylabel="loss")
        ax.set_yscale("log" if max(model.loss_curve_) > 10 * model.best_loss_ > 0 else "linear")
    else:
        ax.set(xlabel="pass", ylabel="mistakes", ylim=(0, None))
    finish(ax, entries if len(entries) > 1 else [])


def _draw_curve(steps: Array, values: Array, index: int, ax: Axes) -> Artist:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    dot = "o" if len(steps) <= 60 else ""
    return ax.plot(steps, values, color=colour(index), marker=dot, markersize=3.5)[0]


def _ending(result: OptimizeResult) -> str:
    return f"{result.nit:,} steps. {result.message}"
