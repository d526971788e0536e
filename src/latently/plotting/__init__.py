"""Figures of fitted models."""

import importlib
from typing import Any

from matplotlib.axes import Axes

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


def plot(model: Any, X: Any = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Draw the natural picture of a fitted model over its data, and return the axes.

    Parameters
    ----------
    model : estimator
    X : array or frame
    ax : matplotlib.axes.Axes, optional
        A new figure by default.
    **options
        As the model's page of the manual gives them, such as `columns` to show.
    """
    if is_partitioned(X):
        raise TypeError("A figure needs its rows in memory. Give plot a sample of them.")
    owners = ("latently", "scipy")
    kinds = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(owners)]
    if hasattr(model, "steps") and isinstance(model[-1], Regressor):  # such as a basis, then a fit
        kinds = ["Regressor"]
    if "Learner" in kinds and X is None:
        kinds = ["Training"]
    module, function = next((_PAINTERS[kind] for kind in kinds if kind in _PAINTERS), ("", ""))
    if not module:
        raise TypeError(f"plot has no figure for {type(model).__name__}.")
    painter = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(8, 5), layout="constrained").add_subplot()
    painter(model, X, ax, **options)
    return ax
