"""Figures of fitted models."""

import importlib
import inspect
from collections.abc import Callable, Collection
from typing import Any

from matplotlib.axes import Axes

from latently._core.errors import listing
from latently._core.partitioned.partitions import is_partitioned
from latently._core.supervised import Regressor

# By the model's class, its module here and the function in it. Only that one is imported.
_PAINTERS = {
    "HiddenMarkovModel": ("markov", "plot_hidden"),
    "MarkovChain": ("markov", "plot_chain"),
    "Mixture": ("clusters", "plot_mixture"),
    "Family": ("clusters", "plot_mixture"),
    "_Basis": ("basis", "plot_basis"),
    "KMeans": ("clusters", "plot_kmeans"),
    "BayesianNetwork": ("network", "plot_network"),
    "StateSpaceModel": ("series", "plot_state_space"),
    "StructuralTimeSeries": ("series", "plot_structural"),
    "NonlinearStateSpaceModel": ("series", "plot_state_space"),
    "GaussianProcessRegressor": ("gp", "plot_gp"),
    "GaussianProcessClassifier": ("gp", "plot_gp_classifier"),
    "Regressor": ("regression", "plot_regression"),
    "Classifier": ("regions", "plot_regions"),
    "PCA": ("factors", "plot_factors"),
    "ProbabilisticPCA": ("factors", "plot_factors"),
    "FactorAnalysis": ("factors", "plot_factors"),
    "DirichletProcessMixture": ("posterior", "plot_dirichlet_process"),
    "Posterior": ("posterior", "plot_posterior"),
    "Training": ("descent", "plot_training"),
    "OptimizeResult": ("descent", "plot_descent"),
}
# The options that a painter hands on to the model, by the name that it gathers them under.
_HANDED_ON = {
    "order": ("sequence_ids", "times", "past"),
    "layout": ("sequence_ids", "times", "past", "controls", "past_controls", "future_controls"),
    "query": ("do", "method", "n_draws", "random_state"),
}


def plot(
    model: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw the natural picture of a fitted model over its data, and return the axes.

    Parameters
    ----------
    model : estimator
    X : array or frame
    y : array or the name of a column, optional
        The targets, if X lacks them. For a factor model, labels to colour the rows by.
    ax : matplotlib.axes.Axes, optional
        A new figure by default.
    **options
        As the model's page of the manual gives them, such as `columns` to show.
    """
    if is_partitioned(X):
        raise TypeError("A figure needs its rows in memory. Give plot a sample of them.")
    if not isinstance(ax, Axes | None):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}.")
    painter = _painter(model, X)
    options |= {} if y is None else {"y": y}
    _check_options(type(model).__name__, painter, options)
    if ax is not None:
        painter(model, X, ax, **options)
        return ax
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(8, 5), layout="constrained")
    try:
        painter(model, X, ax := figure.add_subplot(), **options)
    except BaseException:
        pyplot.close(figure)  # or a notebook would show it, blank
        raise
    return ax


def _painter(model: Any, X: Any) -> Callable[..., Any]:
    owners = ("latently", "scipy")
    kinds = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(owners)]
    if "TableEstimator" in kinds:
        model._require_fit()
    if hasattr(model, "steps") and isinstance(model[-1], Regressor):  # such as a basis, then a fit
        kinds = ["Regressor"]
    if "Learner" in kinds and X is None:
        kinds = ["Training"]
    module, function = next((_PAINTERS[kind] for kind in kinds if kind in _PAINTERS), ("", ""))
    if not module:
        raise TypeError(
            f"plot has no figure for {type(model).__name__}. It takes a model of latently's first."
        )
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)


def _check_options(owner: str, painter: Callable[..., Any], options: Collection[str]) -> None:
    own = list(inspect.signature(painter).parameters)[3:]
    known = [option for name in own for option in _HANDED_ON.get(name, [name])]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f"The figure of {owner} has no option {listing(unknown)}. "
            f"It takes {listing(known) or 'none'}."
        )
