"""`latently fit mixture`, `kmeans` and `dirichlet-process`."""

from typing import Annotated

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits


@fits(options.Families, options.Types, options.Sampling)
def mixture(
    given: Given,
    components: options.Counts = "1-8",
    criterion: options.Criterion = "bic",
    prior: options.Prior = None,
    labels: options.Labels = None,
    weight: options.Weight = None,
) -> None:
    """Find clusters in a table, gaps and text columns included.

    \b
    Examples:
      latently fit mixture birds.csv --components 1-6 --output rows.csv --plot fit.png
      latently fit mixture visits.csv --family poisson --ignore id --save visits.ltm --json
    """
    counts = options.parse_counts(components)
    from latently.cli.components import family_from_options, fit_components
    from latently.cli.fitting import begin

    job = begin(given)
    model = lt.Mixture(family=family_from_options(job), prior=prior)
    fit_components(job, "mixture", "clusters", model, counts, {"sample_weight": job.weights()})


@fits()
def kmeans(
    given: Given,
    components: Annotated[
        int, typer.Option(metavar="N", min=1, help="The number of clusters.")
    ] = 8,
    weight: options.Weight = None,
    drop_incomplete: options.DropIncomplete = False,
) -> None:
    """Split complete rows of numbers, all in one unit, among their nearest centres.

    \b
    Example:
      latently fit kmeans stops.csv --columns east,north --components 5 --output rows.csv
    """
    from latently.cli.fitting import begin, configured, finish

    job = begin(given)
    job = job.complete(list(job.data))
    data, model = job.data, configured(lt.KMeans(components), given)
    with job.locating_errors():
        model.fit(data, sample_weight=job.weights())
    figures = {
        "model": "kmeans",
        "n_components": components,
        "inertia": model.inertia_,
        "parameters": {"cluster_centers": model.cluster_centers_},
    }
    heading, style = f"inertia {model.inertia_:.6g}", {"sample_weight": job.weights()}
    finish(job, model, data, figures, lambda: [heading, model.summary()], plot_args=style)


@fits(options.Families, options.Types, options.Sampling)
def dirichlet_process(
    given: Given,
    concentration: Annotated[
        float | None, options.option("How readily clusters open. Without it, it is inferred.", "X")
    ] = None,
    weight: options.Weight = None,
) -> None:
    """Find clusters and their number together, by sampling.

    \b
    Example:
      latently fit dirichlet-process birds.csv --draws 500 --output rows.csv --plot fit.png
    """
    from latently.cli.components import family_from_options
    from latently.cli.fitting import begin, chain_sizes, configured, finish, parameters_of

    job = begin(given, always_samples=True)
    data, weights, family = job.data, job.weights(), family_from_options(job)
    model = lt.DirichletProcessMixture(family, concentration=concentration, **chain_sizes(given))
    configured(model, given).fit(data, sample_weight=weights)
    figures = {
        "model": "dirichlet-process",
        "n_components": model.n_clusters_,
        "log_likelihood": (total := model.log_likelihood(data, weights)),
        **parameters_of(model, ("n_clusters_probs", "converged", "categories")),
        "parameters": parameters_of(model, model.mixtures_[0]),
    }
    heading = f"{model.n_clusters_} clusters; log predictive density of these rows {total:,.1f}"
    style = {"sample_weight": weights}
    finish(job, model, data, figures, lambda: [heading, model.summary()], plot_args=style)
