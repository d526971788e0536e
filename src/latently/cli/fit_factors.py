"""`latently fit pca`, `ppca` and `factor`."""

from typing import Annotated, Any, Literal

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits, option

Factors = Annotated[
    str | None, option("How many, or a range to choose from. Without it, BIC chooses.", "3|1-8")
]


@fits()
def pca(
    given: Given,
    components: Annotated[
        float | None, option("How many, or the share of the variance to keep.", "3|0.9", min=0)
    ] = None,
    whiten: Annotated[
        bool, typer.Option("--whiten", help="Give the scores unit variance.")
    ] = False,
    weight: options.Weight = None,
    drop_incomplete: options.DropIncomplete = False,
) -> None:
    """Find the directions in which complete rows of numbers, all in one unit, vary most.

    \b
    Example:
      latently fit pca spectra.csv --components 0.95 --output scores.csv --plot scree.png
    """
    count = int(components) if components is not None and components % 1 == 0 else components
    if not (count is None or 0 < count < 1 or (count >= 1 and isinstance(count, int))):
        raise ValueError(f"--components takes a whole number, or a share below 1; got {count}.")
    attributes = ("explained_variance", "explained_variance_ratio")
    _run(given, "pca", lt.PCA(whiten=whiten), [count], attributes)


@fits(options.Sampling)
def ppca(given: Given, components: Factors = None, weight: options.Weight = None) -> None:
    """Principal components as a probability model, which takes gaps and can fill them.

    \b
    Example:
      latently fit ppca spectra.csv --components 3 --save spectra.ltm
    """
    attributes = ("explained_variance", "explained_variance_ratio", "converged")
    _run(given, "ppca", lt.ProbabilisticPCA(), _counts(components), attributes)


@fits(options.Sampling)
def factor(
    given: Given,
    components: Factors = None,
    rotation: Annotated[
        Literal["varimax", "quartimax", "promax"] | None, option("Make the loadings simpler.")
    ] = None,
    weight: options.Weight = None,
) -> None:
    """Find the common factors behind columns of any units, gaps included.

    \b
    Example:
      latently fit factor survey.csv --ignore id --components 5 --rotation varimax --plot fit.png
    """
    attributes = ("loadings", "uniquenesses", "heywood", "converged")
    _run(given, "factor", lt.FactorAnalysis(rotation=rotation), _counts(components), attributes)


def _counts(components: str | None) -> list[Any]:
    return options.parse_counts(components) if components else ["bic"]


def _run(
    given: Given, title: str, model: Any, counts: list[Any], attributes: tuple[str, ...]
) -> None:
    from sklearn.base import clone

    from latently.cli.fitting import begin, configured, finish, parameters_of

    job = begin(given)
    job = job.complete(list(job.data))
    data, weights = job.data, job.weights()
    with job.locating_errors():
        models = [configured(clone(model), given).set_params(n_components=n) for n in counts]
        fitted = [model.fit(data, sample_weight=weights) for model in models]
    model = min(fitted, key=lambda model: model.bic(data, weights)) if counts[1:] else fitted[0]
    figures = {"model": title, "n_components": model.n_components_}
    lines = []
    # A PCA that leaves no variance to its noise has no likelihood.
    if title != "pca" or model.noise_variance_ > 0 or model.n_components_ == data.shape[1]:
        total, bic = model.log_likelihood(data, weights), model.bic(data, weights)
        figures |= {"log_likelihood": total, "bic": bic, "n_parameters": model.n_parameters_}
        chosen = f"; BIC chose {model.n_components_}" * (counts == ["bic"] or len(counts) > 1)
        lines = [f"log-likelihood {total:,.3f}, BIC {bic:,.1f}{chosen}"]
    figures |= parameters_of(model, attributes)
    figures["parameters"] = parameters_of(model, ("components", "mean", "noise_variance"))
    fit_args = {"sample_weight": weights}
    finish(job, model, data, figures, lambda: [*lines, model.summary()], fit_args=fit_args)
