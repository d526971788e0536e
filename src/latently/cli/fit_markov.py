"""`latently fit hmm` and `latently fit markov-chain`."""

from typing import Annotated, Any

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits


@fits(options.Order, options.Families, options.Types, options.Sampling)
def hmm(
    given: Given,
    components: options.Counts = "1-5",
    criterion: options.Criterion = "bic",
    prior: options.Prior = None,
    sticky: Annotated[
        float, typer.Option(metavar="N", help="Prior counts of each state's staying as it is.")
    ] = 0.0,
    labels: options.Labels = None,
) -> None:
    """Find the hidden states that one or many series move among.

    \b
    Examples:
      latently fit hmm quakes.csv --time year --family poisson --plot states.png
      latently fit hmm tracks.csv --sequence animal --time date --components 3 --output rows.csv
    """
    counts = options.parse_counts(components)
    from latently._core.column_types import with_time_advice
    from latently.cli.components import family_from_options, fit_components
    from latently.cli.fitting import begin

    job = begin(given)
    try:
        emissions = family_from_options(job)
    except lt.ColumnError as error:
        raise (error if given["time"] else with_time_advice(error)) from None
    model = lt.HiddenMarkovModel(family=emissions, prior=prior, sticky=sticky)
    fit_components(job, "hmm", "states", model, counts, job.order())


@fits(options.Order, options.Sampling)
def markov_chain(
    given: Given,
    order: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many labels the next depends on.")
    ] = 1,
    prior: options.Prior = None,
) -> None:
    """Find how the labels in one column follow one another.

    \b
    Example:
      latently fit markov-chain clicks.csv --columns page --sequence visitor --plot moves.png
    """
    from latently.cli.fitting import begin, configured, finish

    job = begin(given)
    if (names := list(job.data))[1:]:
        raise ValueError(f"A Markov chain takes one column. Choose among {names} with --columns.")
    data = job.sequences()
    model = configured(lt.MarkovChain(order, prior=prior), given).fit(data, **job.order())
    figures: dict[str, Any] = {
        "model": "markov-chain",
        "log_likelihood": model.log_likelihood(data),
        "n_parameters": model.n_parameters_,
        "bic": model.bic(data),
        "states": model.states_,
        "parameters": model.parameters_,
    }
    scores = f"log-likelihood {figures['log_likelihood']:.1f}, BIC {figures['bic']:.1f}"
    finish(job, model, data, figures, lambda: [scores, model.summary()], fit_args=job.order())
