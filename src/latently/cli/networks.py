"""`latently fit network` and `latently query`."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits


def _repeatable(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} May be repeated.", show_default=False)


@fits()
def fit_network(
    given: Given,
    edges: Annotated[options.Names, _repeatable("A->B,...", "The edges; else learned.")] = None,
    require: Annotated[options.Names, _repeatable("A->B,...", "Edges to include.")] = None,
    forbid: Annotated[options.Names, _repeatable("A->B,...", "Edges to leave out.")] = None,
    hidden: Annotated[
        options.Names, _repeatable("NAME=N", "A variable without a column, of N states.")
    ] = None,
    search: Annotated[
        Literal["hill-climbing", "chow-liu"], typer.Option(help="How to learn the edges.")
    ] = "hill-climbing",
    criterion: Annotated[
        Literal["bic", "bdeu", "k2"], typer.Option(help="What hill climbing maximises.")
    ] = "bic",
    max_parents: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The most parents of a variable.")
    ] = None,
    prior: Annotated[
        Literal["weak", "none"], typer.Option(help="'none' is maximum likelihood.")
    ] = "weak",
    categorical: options.Categorical = None,
    weight: options.Weight = None,
    save: Annotated[
        Path | None,
        options.option("Write a .ltm, .bif, .xmlbif, .net, .xdsl or .uai file.", "FILE"),
    ] = None,
) -> None:
    """Learn a Bayesian network from a table of labels, gaps included.

    \b
    Examples:
      latently fit network patients.csv --save patients.bif --plot graph.png
      latently fit network patients.csv --edges 'smoke->lung,lung->xray' --json
    """
    from latently.cli.fitting import begin, configured, finish

    if edges and (require or forbid or max_parents is not None):
        raise ValueError("--require, --forbid and --max-parents steer a search; --edges has none.")
    job = begin(given)
    data, weights = job.data, job.weights()
    counts: dict[Any, int] = {
        name: _count(name, text) for name, text in _pairs("--hidden", hidden, "=", ())
    }
    names = [*data.columns, *counts]
    model = lt.BayesianNetwork(
        list(_pairs("--edges", edges, "->", names)) if edges else None,
        hidden=counts,
        prior=None if prior == "none" else prior,
        search=search,
        criterion=criterion,
        required_edges=list(_pairs("--require", require, "->", names)),
        forbidden_edges=list(_pairs("--forbid", forbid, "->", names)),
        max_parents=max_parents,
        categorical=job.types()["categorical"],
    )
    configured(model, given).fit(data, sample_weight=weights)
    total, bic = model.log_likelihood(data, weights), model.bic(data, weights)

    def sections() -> list[str]:
        size = f"{len(model.edges_)} edges, {model.n_parameters_:,} parameters"
        return [f"{size}, log-likelihood {total:,.2f}, BIC {bic:,.2f}\n{model.summary()}"]

    figures = {
        "model": "network",
        "log_likelihood": total,
        "bic": bic,
        "n_parameters": model.n_parameters_,
        "converged": model.converged_,
        "edges": model.edges_,
        "parameters": model.parameters_,
    }
    finish(job, model, data, figures, sections)


def query(
    network: Annotated[
        Path,
        typer.Argument(metavar="NETWORK", help="A .ltm, .bif, .xmlbif, .net, .xdsl or .uai file."),
    ],
    target: Annotated[options.Names, _repeatable("A,B", "What to ask about; else all.")] = None,
    given: Annotated[options.Names, _repeatable("NAME=STATE", "An observation.")] = None,
    do: Annotated[options.Names, _repeatable("NAME=STATE", "An intervention.")] = None,
    evidence: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A UAI evidence file.")
    ] = None,
    joint: Annotated[bool, typer.Option("--joint", help="The targets' joint posterior.")] = False,
    most_probable: Annotated[
        bool, typer.Option("--most-probable", help="The targets' jointly likeliest states.")
    ] = False,
    method: Annotated[
        Literal["exact", "gibbs", "likelihood-weighting", "forward"],
        typer.Option(help="The last three sample, and report their error."),
    ] = "exact",
    draws: Annotated[int | None, options.option("How many to sample.", "N", min=1)] = None,
    seed: options.Seed = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the posteriors to PNG, SVG or PDF.")
    ] = None,
    json: options.Json = False,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252.", metavar="NAME")] = None,
) -> None:
    """Ask a Bayesian network for posteriors.

    \b
    Examples:
      latently query asia.bif --target lung --given xray=yes --given dysp=yes
      latently query asia.bif --given xray=yes --most-probable
      latently query large.ltm --target fault --given alarm=on --method gibbs
    """
    from latently.cli.network_answers import Question
    from latently.cli.results import check_figure, print_json, save_figure
    from latently.io import load_evidence

    if joint and not target:
        raise ValueError("--joint needs --target.")
    if most_probable and (joint or method != "exact"):
        raise ValueError("--most-probable is exact, and goes with neither --joint nor --method.")
    if plot:
        check_figure(plot, *filter(None, (network, evidence)))
    sampling = {"random_state": seed} | ({"n_draws": draws} if draws else {})
    question = Question(_load(network, encoding), {"method": method, **sampling})
    for name, label in _pairs("--given", given, "=", question.spellings):
        question.observe(name, label)
    for variable, state in load_evidence(evidence).items() if evidence else ():
        question.observe_by_number(variable, state)
    for name, label in _pairs("--do", do, "=", question.spellings):
        question.intervene(name, label)
    names = [name for value in target or () for name in _split(value, question.spellings)]
    ask = (
        question.most_probable if most_probable else question.joint if joint else question.marginals
    )
    figures, text = ask(list(dict.fromkeys(names)))
    if plot:
        save_figure(question.draw, plot)
    print_json(figures) if json else print(text)


def _load(path: Path, encoding: str | None) -> Any:
    """The bare network, which needs no estimator unless the file holds one."""
    from latently.io.files import load_network

    if path.suffix.lower() != ".ltm":
        return load_network(path, encoding)
    if not isinstance(model := lt.load(path), lt.BayesianNetwork):
        kind = type(model).__name__
        raise ValueError(f"{path} holds a {kind}, but query is for networks. Use predict.")
    return model._current()


def _split(value: str, names: Collection[str]) -> list[str]:
    return [value] if value in names else [part.strip() for part in value.split(",")]


def _pairs(
    option: str, values: options.Names, link: str, names: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The pairs in "a=x,b=y". Known names may hold commas or the link, and so may labels."""
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    name = rf"\s*(?:{known}|[^,]*?[^,<>!\s])\s*"
    pair = re.compile(rf"({name}){link}(.*?)(?:,(?={name}{link})|$)", re.DOTALL)
    for value in values or ():
        while value:
            if not (found := pair.match(value)):
                hint = " Quote it, or the shell takes > for itself." if link == "->" else ""
                raise ValueError(f"{option} takes pairs such as a{link}b; got {value!r}.{hint}")
            yield found[1].strip(), found[2].strip()
            value = value[found.end() :]


def _count(name: str, text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"--hidden takes a number of states, such as {name}=2; got {text!r}.")
    return int(text)
