"""The `latently` command. Models are imported only once the options have been read."""

import inspect
import os
import sys
import warnings
from collections.abc import Sequence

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
    parsing,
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

_ABOUT = """Probabilistic models for real tables: gaps, text columns and odd units included.

Examples:
  latently fit mixture birds.csv --save birds.ltm
  latently predict birds.ltm new_birds.csv --output rows.csv
  latently fit --help

commands:"""
_ABOUT_FIT = """Fit a model to a CSV, TSV or Parquet file.

Examples:
  latently fit mixture birds.csv --save birds.ltm
  latently fit linear houses.csv --target price
  latently fit mixture --help

models:"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Bad input gives one line on standard error, and the exit code 2."""
    if arguments is None:
        startup.hasten()
    words, options, problem = list(sys.argv[1:] if arguments is None else arguments), [], None
    try:
        if answer := _answer(words):
            print(answer)
            return 0
        command, n_words = _command(words)
        options = list(inspect.signature(command).parameters)
        with warnings.catch_warnings():
            warnings.showwarning = messages.warn
            parsing.run(command, " ".join(["latently", *words[:n_words]]), words[n_words:])
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`, after which nothing more can be flushed
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, MemoryError) as error:
        problem = messages.describe(error, options)
        return 2
    finally:
        messages.conclude(options, problem)


def _answer(words: Sequence[str]) -> str | None:
    """What to print, where the words ask about `latently` or `fit` themselves."""
    first, second = [*words, "-h", "-h"][:2]
    if first == "--version":
        return f"latently {latently.__version__}"
    if first in parsing.HELP:
        commands = {"fit": _ABOUT_FIT} | {name: c.__doc__ for name, c in COMMANDS.items()}
        return parsing.menu("latently COMMAND ...", _ABOUT, commands)
    if first == "fit" and second in parsing.HELP:
        models = {name: command.__doc__ for name, command in MODELS.items()}
        return parsing.menu("latently fit MODEL FILE [options]", _ABOUT_FIT, models)
    return None


def _command(words: Sequence[str]) -> tuple[Command, int]:
    """The command that the words start with, and how many of them name it."""
    first = words[0]
    if first in COMMANDS:
        return COMMANDS[first], 1
    if first in MODELS:
        raise ValueError(f"{first} is a model. Run `latently fit {first} FILE`.")
    if first != "fit":
        raise ValueError(f"{first!r} is no command. Choose from fit, {', '.join(COMMANDS)}.")
    if words[1] not in MODELS:
        raise ValueError(f"{words[1]!r} is no model. After fit comes one of {', '.join(MODELS)}.")
    return MODELS[words[1]], 2
