"""From probabilities to the actions of least expected loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import narwhals as nw
import numpy as np
from scipy.special import ndtri

from latently._core.arrays import Array
from latently._core.checks import one_of, probability
from latently._core.devices import to_host
from latently._core.errors import listing
from latently._core.forecast import Forecast
from latently._core.indexes import refuse_misaligned
from latently._core.partitioned.stream import Chunks
from latently._core.schema import label_array
from latently._core.softmax import likeliest
from latently._core.table import read_weights
from latently.inference import domains

_LABELS_OF_MODELS = ("classes_", "component_labels_")
_LABELS_OF_TABLES = ("column_names", "columns")


@dataclass(frozen=True)
class Decisions:
    """The outcome of `decide`.

    Attributes
    ----------
    actions : ndarray of shape (n,)
        Each row's best action. With a `reject_cost` they are objects, and None where rejected.
    rejected : ndarray of shape (n,)
    expected_loss : ndarray of shape (n,)
        Of what was decided, be it an action or the rejection.
    options : ndarray of shape (A,)
    losses : ndarray of shape (n, A)
        The expected loss of each of the `options`.
    """

    actions: Array
    rejected: Array
    expected_loss: Array
    options: Array
    losses: Array


def decide(
    model: Any,
    X: Any = None,
    *,
    loss: Any = None,
    reject_cost: float | None = None,
    classes: Sequence[Any] | None = None,
) -> Decisions:
    """For each row, the action a that minimises Σ p(class | x) loss[class, a]. O(n K A).

    Parameters
    ----------
    model : classifier, or array of shape (n, K)
        Anything with `predict_proba`, or the probabilities themselves.
    X : array or frame
        The rows for the classifier.
    loss : array of shape (K, A), dict or pandas frame, optional
        A row for each true class, and a column for each action. By default the actions are the
        classes, and every mistake costs 1. `{class: {action: loss}}` and a frame go by name, and
        may have other actions than the classes. A dict may leave out losses of 0.
    reject_cost : float, optional
        The loss of declining to act. A row is rejected if every action is expected to lose more.
    classes : list, optional
        The labels of the probabilities' columns. By default the model's, a frame's column names,
        a series' index, a query's states, or else 0, 1, .... If they are those in another order,
        the probabilities follow by name.

    Examples
    --------
    >>> import latently as lt
    >>> loss = {"well": {"treat": 1}, "ill": {"wait": 20}}
    >>> chances = [[0.99, 0.01], [0.94, 0.06], [0.5, 0.5]]
    >>> lt.decide(chances, loss=loss, reject_cost=0.8, classes=["well", "ill"]).actions.tolist()
    ['wait', None, 'treat']
    """
    probabilities = _probabilities(model, X)
    count = probabilities.shape[1]
    own = _own_labels(model)
    labels = (own or [*range(count)]) if classes is None else _as_list(classes)
    if len(labels) != count:
        raise ValueError(f"classes has {len(labels)} labels for {count} columns of probabilities.")
    if own and own != labels and set(own) == set(labels):
        probabilities = probabilities[:, [*map(own.index, labels)]]
    matrix, options = _loss_matrix(loss, labels)
    losses = (matrix.T @ probabilities.T).T
    best = likeliest(-losses, len(options))
    actions, least = options.take(best), losses.min(axis=1)
    if reject_cost is None:
        return Decisions(actions, np.zeros(len(best), bool), least, options, losses)
    if not isinstance(reject_cost, Real) or np.isnan(reject_cost):
        raise ValueError(f"reject_cost must be a number; got {reject_cost!r}.")
    rejected, actions = least > reject_cost, actions.astype(object)
    actions[rejected] = None
    return Decisions(actions, rejected, np.minimum(least, reject_cost), options, losses)


def _own_labels(model: Any) -> list[Any] | None:
    """Those that come with the probabilities."""
    if nw.dependencies.is_pandas_series(model):
        return _as_list(model.index)
    if isinstance(getattr(model, "states", None), Mapping):  # a network's answer, by variable
        return _as_list([*model.states.values()][-1])
    names = _LABELS_OF_MODELS if hasattr(model, "predict_proba") else _LABELS_OF_TABLES
    return next((_as_list(getattr(model, name)) for name in names if hasattr(model, name)), None)


def _as_list(labels: Any) -> list[Any]:
    return labels.tolist() if isinstance(labels, np.ndarray) else list(labels)


def _probabilities(model: Any, X: Any) -> Array:
    if isinstance(model, Chunks) or isinstance(X, Chunks):
        raise TypeError("decide needs its rows in memory. Call it on one chunk at a time.")
    if hasattr(model, "predict_proba"):
        if X is None:
            raise ValueError("decide needs the rows X to go with a classifier.")
        return to_host(model.predict_proba(X))
    if hasattr(model, "fit"):
        raise TypeError(f"decide needs probabilities, and {type(model).__name__} gives none.")
    if X is not None:
        raise ValueError("X goes with a classifier, not with probabilities. Give loss= by name.")
    values = np.atleast_2d(to_host(model))
    if values.ndim != 2 or not values.size:
        raise ValueError(f"The probabilities must have shape (n, K); got {values.shape}.")
    return domains.Simplex(values.shape).check("Each row", values)


def _loss_matrix(loss: Any, classes: list[Any]) -> tuple[Array, Array]:
    """The losses (K, A), and the actions' labels."""
    if loss is None:
        return 1 - np.eye(len(classes)), label_array(classes)
    if hasattr(loss, "to_dict") and hasattr(loss, "index"):
        loss = loss.to_dict("index")
        if set(loss) < set(classes):
            raise ValueError(f"A frame of losses needs a row for each of {listing(classes)}.")
    if isinstance(loss, Mapping):
        if unknown := [label for label in loss if label not in classes]:
            raise ValueError(
                f"loss names {listing(unknown)}, but the classes are {listing(classes)}."
            )
        if not all(isinstance(row, Mapping) for row in loss.values()):
            raise ValueError("A dict of losses must be {class: {action: loss}}.")
        actions = list(dict.fromkeys(action for row in loss.values() for action in row))
        actions = classes if set(actions) <= set(classes) else actions
        loss = [[loss.get(label, {}).get(action, 0) for action in actions] for label in classes]
    else:
        width = np.shape(loss)[1] if np.ndim(loss) == 2 else len(classes)
        actions = classes if width == len(classes) else list(range(width))
    return domains.Real((len(classes), len(actions))).check("loss", loss), label_array(actions)


def best_point(
    distribution: Any,
    X: Any = None,
    *,
    loss: Literal["squared", "absolute", "quantile"] = "squared",
    quantile: float | None = None,
    weights: Any = None,
) -> Array:
    """The prediction of least expected loss: the mean, the median, or a quantile.

    Parameters
    ----------
    distribution : regressor, forecast, SciPy distribution, or array of draws
        A regressor's `predict(X, return_std=True)` is taken as Gaussian. Draws lie along the first
        axis. Each output is treated by itself.
    X : array or frame
        The rows for the regressor.
    loss : {"squared", "absolute", "quantile"}
    quantile : float
        For the quantile loss, under which a unit too low costs `quantile`, and a unit too high
        `1 - quantile`.
    weights : array of shape (draws,), optional

    Examples
    --------
    Stock for a demand of Poisson(20), if a lost sale costs nine times as much as a leftover:

    >>> import scipy.stats, latently as lt
    >>> float(lt.best_point(scipy.stats.poisson(20), loss="quantile", quantile=0.9))
    26.0
    """
    level = _level(loss, quantile)
    is_model = hasattr(distribution, "predict")
    if is_model != (X is not None):
        raise ValueError("best_point needs the rows X with a regressor, and only with one.")
    inverse_cdf = getattr(distribution, "ppf", getattr(distribution, "icdf", None))
    if weights is not None and (is_model or inverse_cdf or isinstance(distribution, Forecast)):
        raise ValueError("weights go with draws only.")
    if is_model:
        return _of_regressor(distribution, X, level)
    if isinstance(distribution, Forecast):
        return distribution.mean.copy() if level is None else distribution._quantile(level)
    if inverse_cdf is not None:
        return distribution.mean() if level is None else inverse_cdf(level)
    return _of_draws(distribution, level, weights)


def _level(loss: str, quantile: Any) -> float | None:
    """The quantile that minimises the loss, or None for the mean."""
    if one_of("loss", loss, ("squared", "absolute", "quantile")) != "quantile":
        if quantile is not None:
            raise ValueError('quantile goes with loss="quantile".')
        return 0.5 if loss == "absolute" else None
    return probability("quantile", quantile)


def _of_regressor(model: Any, X: Any, level: float | None) -> Array:
    if hasattr(model, "predict_proba") or hasattr(model, "classes_"):
        raise TypeError("best_point needs a regressor. For classes use decide; or pass draws.")
    if level is None:
        return model.predict(X)
    try:
        mean, std = model.predict(X, return_std=True)
    except TypeError as error:
        if "return_std" not in str(error):
            raise
        name = type(model).__name__
        raise TypeError(f"{name} gives no spread, so it has no quantiles.") from None
    return mean + float(ndtri(level)) * std


def _of_draws(draws: Any, level: float | None, weights: Any) -> Array:
    try:
        values = np.asarray(to_host(draws), np.float64)
    except (TypeError, ValueError):
        raise TypeError(
            "best_point takes a regressor, a forecast, a SciPy distribution or draws of numbers; "
            f"got {type(draws).__name__}."
        ) from None
    if not (values.ndim and len(values) and np.isfinite(values).all()):
        raise ValueError("The draws must be finite numbers, and at least one.")
    refuse_misaligned(draws, weights=weights)
    weights = read_weights(weights, len(values))
    if level is None:
        return np.average(values, axis=0, weights=weights)
    # The loss is least at one of the draws, so nothing is interpolated.
    return np.quantile(values, level, axis=0, method="inverted_cdf", weights=weights)
