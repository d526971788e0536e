"""Fitting any regressor or classifier to a table, and judging it."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from latently._core.column_types import infer_type
from latently._core.columns import MOST_NUMBER_LABELS, Columns
from latently._core.errors import ColumnError
from latently.cli import quality
from latently.cli.components import family_from_options
from latently.cli.fitting import begin, configured, finish, parameters_of
from latently.cli.job import Job
from latently.cli.messages import note
from latently.cli.options import Given
from latently.cli.predictions import Added, predicted_columns
from latently.cli.series import as_dates
from latently.inference.selection import folds

_FIGURES = ("classes", "log_evidence", "log_likelihood", "converged")
_PARAMETERS = (
    *("coef_names", "coef", "coef_std", "intercept", "intercept_std", "noise_variance", "alpha"),
    *("lambda", "C", "kernel", "length_scales", "relevance"),
)


def fit_to_target(options: Given, title: str, *models: Any, takes_dates: bool = False) -> None:
    """Fit the model, or whichever of a regressor and a classifier suits the target."""
    job = begin(options)
    name = job.column("target").name
    model = configured(_suited(job, models), options)
    if options["weight"] and not has_fit_parameter(model, "sample_weight"):
        raise ValueError(f"{title} takes --weight only to regress, but {name!r} holds classes.")
    if "family" in model.get_params():
        model.set_params(family=family_from_options(job))
    elif "categorical" in model.get_params():
        model.set_params(**job.types())
    elif labelled := job.types()["categorical"]:
        raise ValueError(f"{title} needs numbers, so {labelled[0]!r} cannot be --categorical.")
    job = job.complete([name] if get_tags(model).input_tags.allow_nan else [*job.data, name])
    data, truths, weights = job.data, {name: job.target()}, job.weights()
    fit_args = {"y": truths[name]} | ({} if weights is None else {"sample_weight": weights})
    if not model.get_params().keys() & {"family", "numeric"}:  # it would refuse true and false
        data = data.assign(**{n: job.numbers(n) for n in job.types()["numeric"]})
    with job.locating_errors():
        if takes_dates:
            labelled = job.named("categorical")
            data = data.assign(**{n: as_dates(data[n]) for n in data if n not in labelled})
        model.fit(data, **fit_args)
        added = predicted_columns(model, data)
    if len(getattr(model, "classes_", ())) > MOST_NUMBER_LABELS and truths[name].dtype.kind in "if":
        note(f"each of the {len(model.classes_)} numbers in {name!r} is a class of its own")
    scores = {"training": quality.measure(added, truths, weights)}
    lines = [quality.describe(scores["training"], "on the training rows")]
    if count := options["folds"]:
        held_out = _held_out(model, data, fit_args, folds(len(data), count, options["seed"]))
        scores["held_out"] = quality.measure(held_out, truths, weights)
        lines.append(quality.describe(scores["held_out"], f"held out in {count} folds"))
    else:
        lines.append("New rows will tend to fare worse. --folds 5 estimates by how much.")
    figures = {
        "model": title,
        "task": "classification" if is_classifier(model) else "regression",
        **parameters_of(model, _FIGURES),
        **_joint_likelihood(model, data, fit_args),
        "quality": {rows: found[name] for rows, found in scores.items()},
        "parameters": getattr(model, "parameters_", None) or parameters_of(model, _PARAMETERS),
    }

    def sections() -> list[str]:
        return [model.summary(), "\n".join(lines)]

    plot_args = {"y": truths[name]}
    finish(job, model, data, figures, sections, fit_args=fit_args, plot_args=plot_args, added=added)


def _joint_likelihood(model: Any, data: Any, fit_args: dict[str, Any]) -> dict[str, float]:
    """That of the rows and their classes, under a generative classifier."""
    is_generative = hasattr(model, "log_likelihood")
    return {"log_likelihood": model.log_likelihood(data, **fit_args)} if is_generative else {}


def _suited(job: Job, models: tuple[Any, ...]) -> Any:
    """The only model; or of a regressor and a classifier, that for the target's type."""
    if len(models) == 1:
        return models[0]
    target = job.column("target")
    if target.name in job.named("numeric"):
        return models[0]
    if target.name in job.named("categorical"):
        return models[1]
    try:
        is_labels = infer_type(target.name, Columns(target)[target.name]) == "categorical"
    except ColumnError:  # a target may look like an id, and the model will name any other fault
        return models[0]
    if is_labels and target.dtype.kind in "if":
        note(
            f"the few whole numbers in {target.name!r} are classes, unless it is named in --numeric"
        )
    return models[is_labels]


def _held_out(model: Any, data: pd.DataFrame, fit_args: dict[str, Any], fold_of: Any) -> Added:
    """Each row's predictions from a fit to the other folds, in which its labels may be unseen."""
    fresh = clone(model)
    if "handle_unknown" in fresh.get_params():
        fresh.set_params(handle_unknown="missing")
    if model.categories_ and "family" not in fresh.get_params():  # a fold might type them otherwise
        fresh.set_params(categorical=list(model.categories_))
    parts = []
    for fold in range(fold_of.max() + 1):
        kept, held = fold_of != fold, np.flatnonzero(fold_of == fold)
        fresh.fit(data[kept], **{name: values[kept] for name, values in fit_args.items()})
        parts.append(pd.DataFrame(predicted_columns(fresh, data.iloc[held]), index=held))
    # A class that a fold's fit did not see has no column there, and no probability.
    whole = pd.concat(parts).sort_index()
    whole = whole.fillna({name: 0.0 for name in whole if name.startswith("probability_")})
    return {name: column.to_numpy() for name, column in whole.items()}
