"""The `latently` command. Models are imported only once the options have been read."""

import inspect
import sys
import warnings
from collections.abc import Mapping, Sequence

import typer

import latently
from latently.cli import (
    fit_clusters,
    fit_factors,
    fit_gp,
    fit_markov,
    fit_series,
    fit_supervised,
    messages,
    networks,
    startup,
    use,
)
from latently.cli.options import Command

MODELS = {
    "mixture": fit_clusters.mixture,
    "dirichlet-process": fit_clusters.dirichlet_process,
    "kmeans": fit_clusters.kmeans,
    "hmm": fit_markov.hmm,
    "markov-chain": fit_markov.markov_chain,
    "state-space": fit_series.state_space,
    "structural": fit_series.structural,
    "network": networks.fit_network,
    "pca": fit_factors.pca,
    "ppca": fit_factors.ppca,
    "factor": fit_factors.factor,
    "linear": fit_supervised.linear,
    "ridge": fit_supervised.ridge,
    "bayesian-ridge": fit_supervised.bayesian_ridge,
    "logistic": fit_supervised.logistic,
    "bayesian-logistic": fit_supervised.bayesian_logistic,
    "lda": fit_supervised.lda,
    "qda": fit_supervised.qda,
    "naive-bayes": fit_supervised.naive_bayes,
    "least-squares": fit_supervised.least_squares,
    "perceptron": fit_supervised.perceptron,
    "mlp": fit_supervised.mlp,
    "gp": fit_gp.gp,
}
COMMANDS = {
    "predict": use.predict,
    "impute": use.impute,
    "forecast": use.forecast,
    "query": networks.query,
}

_OF_INTEGERS = (
    "Input should be a valid integer, unable to parse string as an integer",
    "it must be one whole number.",
)
_HELP = """Probabilistic models for real tables: gaps, text columns and odd units included.

\b
Examples:
  latently fit mixture birds.csv --save birds.ltm
  latently predict birds.ltm new_birds.csv --output rows.csv
  latently fit --help
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Bad input gives one line on standard error, and the exit code 2."""
    if arguments is None:
        startup.hasten()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print("latently", latently.__version__)
        return 0
    if arguments in ([], ["fit"]):
        arguments.append("--help")
    command = next(filter(None, map((MODELS | COMMANDS).get, arguments)), None)
    options = list(inspect.signature(command).parameters) if command else []
    problem = None
    try:
        _check_model(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = messages.warn
            return _app(arguments)(arguments, prog_name="latently", standalone_mode=False) or 0
    except typer.TyperException as error:
        problem = error.format_message().replace(*_OF_INTEGERS)
    except (ValueError, OSError, MemoryError) as error:
        problem = messages.describe(error, options)
    finally:
        messages.conclude(options, problem)
    return 2


def _check_model(arguments: Sequence[str]) -> None:
    first, second = [*arguments, ""][:2]
    if first in MODELS:
        raise ValueError(f"{first} is a model. Run `latently fit {first} FILE`.")
    if first == "fit" and second not in MODELS and not second.startswith("-"):
        raise ValueError(f"{second!r} is no model. After fit comes one of {', '.join(MODELS)}.")


def _app(arguments: Sequence[str]) -> typer.Typer:
    asking = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        help=_HELP, add_completion=False, rich_markup_mode=None, context_settings=asking
    )
    fit = typer.Typer(help="Fit a model to a CSV, TSV or Parquet file.", rich_markup_mode=None)
    app.add_typer(fit, name="fit")
    _register(fit, MODELS, arguments)
    _register(app, COMMANDS, arguments)
    return app


def _register(group: typer.Typer, commands: Mapping[str, Command], words: Sequence[str]) -> None:
    """Typer builds every option of every command at each start, so the uncalled ones get none."""
    for name, command in commands.items():
        headline = (command.__doc__ or "").partition("\n")[0]
        group.command(name, short_help=headline)(command if name in words else lambda: None)
