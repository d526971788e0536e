"""Posterior probabilities of models, from their evidence."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import clone

from latently._core.arrays import Array, log
from latently._core.text import text_table
from latently.linear.regression import LinearRegressor
from latently.linear.root import Root


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Fitted `models` by name, and their `log_evidences` and `probabilities` in that order."""

    models: dict[Hashable, Any]
    log_evidences: Array
    probabilities: Array

    def __repr__(self) -> str:
        return self.summary()

    @property
    def best_name(self) -> Hashable:
        """The name of the most probable model."""
        return list(self.models)[int(np.argmax(self.probabilities))]

    @property
    def best(self) -> Any:
        """That model."""
        return self.models[self.best_name]

    def summary(self) -> str:
        """A readable table."""
        rows = [["model", "log evidence", "probability"]]
        for name, value, share in zip(
            self.models, self.log_evidences, self.probabilities, strict=True
        ):
            rows.append([str(name), f"{value:.2f}", f"{share:.3f}"])
        return text_table(rows)


def compare_models(
    models: Mapping[Hashable, Any] | Sequence[Any],
    X: Any = None,
    y: Any = None,
    *,
    priors: Any = None,
) -> Comparison:
    """p(model | y) ∝ p(y | model) p(model), for models that report `log_evidence_`.

    Parameters
    ----------
    models : dict or list
        Estimators, or pipelines that end in one. A list's are named by their places.
    X, y : optional
        Copies of the models are fitted to these. Without them, the models must be fitted already,
        and to the same targets.
    priors : dict or list of numbers, optional
        The models' prior odds, which are even by default.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import PolynomialFeatures
    >>> x = np.linspace(-1, 1, 40)[:, None]
    >>> y = 1 - 2 * x[:, 0] ** 2 + np.random.default_rng(0).normal(0, 0.1, 40)
    >>> models = {k: make_pipeline(PolynomialFeatures(k), lt.BayesianRidge()) for k in range(7)}
    >>> lt.compare_models(models, x, y).best_name
    2
    """
    named: dict[Hashable, Any] = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not named:
        raise ValueError("There are no models to compare.")
    odds = _odds(priors, named)
    if len({bool(getattr(_last(model), "fit_intercept", False)) for model in named.values()}) > 1:
        raise ValueError(
            "An intercept has a flat prior, whose arbitrary height cancels only if every model has "
            "one. Use fit_intercept=False with a column of ones, or give them all an intercept."
        )
    if X is not None:
        named = {name: clone(model).fit(X, y) for name, model in named.items()}
    evidences = np.array([getattr(_last(m), "log_evidence_", np.nan) for m in named.values()])
    for name, evidence in zip(named, evidences, strict=True):
        if not np.isfinite(evidence):
            raise ValueError(
                f"Model {name!r} has no finite log_evidence_. It must be Bayesian with a proper "
                "prior, and fitted unless X and y are given."
            )
    _refuse_other_targets(named)
    return Comparison(named, evidences, softmax(evidences + log(odds)))


def _last(model: Any) -> Any:
    return _last(model[-1]) if hasattr(model, "steps") else model


def _refuse_other_targets(named: Mapping[Hashable, Any]) -> None:
    """Where the models keep their rows' number and their targets' size, those must agree."""
    marks = {}
    for name, last in zip(named, map(_last, named.values()), strict=True):
        if isinstance(last, LinearRegressor) and last.statistics_ is not None:
            root, own = Root.restored(last.statistics_), slice(len(last.centre_), None)
            marks[name] = np.append(
                root.weight, np.hypot(root.mean[own], np.linalg.norm(root.rows[:, own], axis=0))
            )
    for (name, mark), (other, next_mark) in pairwise(marks.items()):
        if mark.shape != next_mark.shape or not np.allclose(mark, next_mark, 1e-6, 0):
            raise ValueError(
                f"Models {name!r} and {other!r} were fitted to different rows or targets, so their "
                "evidences cannot be compared."
            )


def _odds(priors: Any, named: Mapping[Hashable, Any]) -> Array:
    if isinstance(priors, Mapping):
        priors = [priors.get(name, np.nan) for name in named]
    odds = np.ones(len(named)) if priors is None else np.asarray(priors, dtype=np.float64)
    if odds.shape != (len(named),) or not (odds.min() >= 0 and 0 < odds.max() < np.inf):
        raise ValueError("priors must give each model a number of at least 0, and one more than 0.")
    return odds
