"""The columns that a model adds to a table's rows, in `fit --output` and in `predict`."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from latently._core.arrays import Array
from latently.cli.series import spelled
from latently.io.ltm.classes import lineage

Added = dict[str, Array]


def predicted_columns(model: Any, data: Any) -> Added:
    """What the nearest of the model's classes has to say of each row."""
    return next(_BY_CLASS[name] for name in lineage(type(model)) if name in _BY_CLASS)(model, data)


def target_titles(model: Any) -> list[str]:
    """The names of a supervised model's targets, which an array did not have."""
    shape = getattr(model, "target_shape_", ())
    unnamed = [f"y{place}" for place in range(shape[0])] if shape else ["y"]
    return [str(name) for name in model.target_names_ or unnamed]


def variable_columns(network: Any, data: Any, target: Hashable) -> Added:
    """A network's posterior of one variable, given each row's other cells."""
    probabilities, labels = network.predict_proba(data, target), network.states_[target]
    likeliest = np.fromiter(labels, object)[probabilities.argmax(axis=1)]
    return {f"predicted_{target}": likeliest} | _probabilities(labels, probabilities)


def _probabilities(labels: Any, values: Array) -> Added:
    return {f"probability_{label}": p for label, p in zip(labels, values.T, strict=True)}


def _numbered(noun: str, values: Array) -> Added:
    return {f"{noun}_{place}": column for place, column in enumerate(values.T)}


def _components(noun: str) -> Callable[[Any, Any], Added]:
    def columns(model: Any, data: Any) -> Added:
        probabilities = model.predict_proba(data)
        labels = getattr(model, "component_labels_", range(probabilities.shape[1]))
        return {noun: model.predict(data)} | _probabilities(labels, probabilities)

    return columns


def _chain(model: Any, data: Any) -> Added:
    filled = model.impute(data)[model._schema.names[0]].to_numpy()
    return {"state": filled, "log_probability": model.score_samples(data)}


def _network(model: Any, data: Any) -> Added:
    likeliest = {str(name): model.predict(data, name) for name in model.hidden_}
    return {"log_likelihood": model.score_samples(data)} | likeliest


def _smoothed(model: Any, data: Any) -> Added:
    filled, (means, stds) = model.impute(data), model.predict(data, True, include_noise=False)
    return {
        f"{spelled(name)}_{figure}": values
        for name, mean, std in zip(model._schema.names, means.T, stds.T, strict=True)
        for figure, values in [
            ("filled", filled[name].to_numpy()),
            ("smoothed", mean),
            ("std", std),
        ]
    }


def _regression(model: Any, data: Any) -> Added:
    has_spread = "return_std" in inspect.signature(model.predict).parameters
    has_spread &= getattr(model, "dof_", 1) > 0  # least squares has none on too few rows
    figures = model.predict(data, return_std=True) if has_spread else [model.predict(data)]
    return {
        f"predicted_{name}{suffix}": values.reshape(len(data), -1)[:, place]
        for place, name in enumerate(target_titles(model))
        for suffix, values in zip(("", "_std"), figures, strict=False)
    }


def _classification(model: Any, data: Any) -> Added:
    added = {f"predicted_{target_titles(model)[0]}": model.predict(data)}
    if hasattr(model, "predict_proba"):
        added |= _probabilities(model.classes_, model.predict_proba(data))
    return added


def _features(model: Any, data: Any) -> Added:
    return dict(zip(model.get_feature_names_out(), model.transform(data).T, strict=True))


_BY_CLASS: dict[str, Callable[[Any, Any], Added]] = {
    "Family": lambda model, data: {"log_likelihood": model.score_samples(data)},
    "KMeans": lambda model, data: {"cluster": model.predict(data)},
    "Mixture": _components("cluster"),
    "DirichletProcessMixture": _components("cluster"),
    "HiddenMarkovModel": _components("state"),
    "MarkovChain": _chain,
    "BayesianNetwork": _network,
    "StateEstimator": lambda m, data: _smoothed(m, data) | _numbered("state", m.smooth(data).mean),
    "StructuralTimeSeries": lambda model, data: _smoothed(model, data) | model.decompose(data),
    "Regressor": _regression,
    "Classifier": _classification,
    "PCA": lambda model, data: _numbered("component", model.transform(data)),
    "ProbabilisticPCA": lambda model, data: _numbered("component", model.transform(data)),
    "FactorAnalysis": lambda model, data: _numbered("factor", model.transform(data)),
    "TableEstimator": _features,
}
