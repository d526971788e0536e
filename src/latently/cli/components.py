"""What the commands for models with K components share."""

from collections.abc import Mapping
from typing import Any

import latently as lt
from latently._core.columns import Columns
from latently.cli.fitting import configured, finish
from latently.cli.job import Job

LEGEND = "as mean ± standard deviation or label shares"


def family_from_options(job: Job) -> Any:
    """The family that `--family` names, for those columns that `--categorical` leaves it."""
    from latently.distributions.automatic import choose_family

    name, covariance, data = job.options["family"], job.options["covariance"], job.data
    as_labels, as_numbers = job.types().values()
    if name not in ("auto", "gaussian", "student-t") and covariance != "full":
        raise ValueError(f"--covariance does not apply to --family {name}.")
    if name == "categorical":
        return lt.Categorical()
    kind = lt.Gaussian if name == "auto" else getattr(lt, name.title().replace("-", ""))
    of_numbers = kind() if covariance == "full" else kind(covariance)
    if name != "auto":
        as_numbers += [c for c in data if c not in as_labels and data[c].dtype.kind in "fi"]
    return choose_family(None, Columns(data), list(data), as_labels, as_numbers, of_numbers)


def fit_components(
    job: Job, title: str, noun: str, model: Any, counts: list[int], fit_args: Mapping[str, Any]
) -> None:
    """Fit a mixture or an HMM with each of these counts, and report on the best."""
    data, criterion = job.sequences(), job.options["criterion"]
    counts = [count for count in counts if count <= len(data)] or counts[-1:]
    fit_args = {**fit_args, "labels": job.column("labels")}
    model = configured(model, job.options)
    selection = lt.select_components(model, data, counts, criterion=criterion, **fit_args)
    best = selection.best
    figures = {
        "model": title,
        **selection_figures(selection),
        "categories": best.categories_,
        "groups": {name: group.columns for name, group in best.families_.items()},
        "parameters": best.parameters_,
    }

    def sections() -> list[str]:
        return [str(selection), f"{selection.n_components} {noun}, {LEGEND}\n{best.summary()}"]

    style = {name: fit_args[name] for name in fit_args.keys() & {"sample_weight"}}
    finish(job, best, data, figures, sections, fit_args=fit_args, plot_args=style)


def selection_figures(selection: Any) -> dict[str, Any]:
    """What `--json` says of the chosen model, and of the other candidates."""

    def of(candidate: Any) -> dict[str, Any]:
        return {
            "n_components": candidate.n_components,
            "log_likelihood": candidate.log_likelihood,
            "n_parameters": candidate.model.n_parameters_,
            selection.criterion: candidate.score,
            "converged": candidate.model.converged_,
            "collapsed": candidate.model.collapsed_,
        }

    return of(selection.chosen) | {"candidates": list(map(of, selection.candidates))}
