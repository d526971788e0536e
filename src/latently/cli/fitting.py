"""What every `fit` does before and after its model's own work."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

import latently as lt
from latently.cli.doubts import note_doubtful, refuse_doubtful
from latently.cli.job import OUTPUTS, Job
from latently.cli.options import Given
from latently.cli.order import check_order
from latently.cli.predictions import Added, predicted_columns
from latently.cli.results import print_json, save_figure
from latently.cli.writing import write_new_rows, write_rows


def begin(options: Given, always_samples: bool = False, periods: Iterable[float] = ()) -> Job:
    """Check the options, and read the table. `periods` are those of the model's seasons."""
    samples = always_samples or options.get("posterior")
    if not samples and any(map(options.get, ("draws", "chains", "save_draws"))):
        raise ValueError("--draws, --chains and --save-draws go with --posterior.")
    job = Job.open(options)
    refuse_doubtful(job)
    if "time" in options:
        check_order(job, job.sequences(), periods)
    return job


def configured(model: Any, options: Given) -> Any:
    """The model with the seed, and with a progress bar on a terminal, if it takes those."""
    settings = {"random_state": options["seed"], "verbose": sys.stderr.isatty()}
    known = model.get_params(deep=False)
    return model.set_params(**{name: value for name, value in settings.items() if name in known})


def chain_sizes(options: Given) -> dict[str, Any]:
    """The arguments for `--draws` and `--chains`, where those are given."""
    return {f"n_{name}": options[name] for name in ("draws", "chains") if options[name]}


def parameters_of(model: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of these fitted attributes that the model has."""
    return {name: getattr(model, f"{name}_") for name in names if hasattr(model, f"{name}_")}


def finish(
    job: Job,
    model: Any,
    data: Any,
    figures: Mapping[str, Any],
    sections: Callable[[], list[str]],
    *,
    fit_args: Mapping[str, Any] | None = None,
    plot_args: Mapping[str, Any] | None = None,
    added: Added | None = None,
) -> None:
    """Write the files that were asked for, and print `figures` as JSON or else `sections`.

    `data` and `fit_args` are what the model was fitted to, and `added` its columns if they are at
    hand. The model is saved first, so that a later failure does not lose it.
    """
    options = job.options
    note_doubtful(job, model)
    if options["save"]:
        lt.save(model, options["save"])
    posterior = _sample(job, model, data, fit_args or {})
    if options["output"]:
        added = added or predicted_columns(model, data)
        write_rows(job.source, job.for_all_rows(added), options["output"])
    if options["plot"]:
        shown, style = ((posterior,), {}) if posterior else ((model, data), plot_args or {})
        save_figure(lambda ax: lt.plot(*shown, ax=ax, **style), options["plot"])
    if options["json"]:
        table = {"n_rows": len(job.frame), "column_types": job.column_types(model)}
        sampled = {"posterior": _posterior_figures(posterior)} if posterior else {}
        print_json({**figures, **table, **sampled})
    else:
        parts = [job.describe_columns(model), *sections()]
        parts += [f"posterior\n{posterior.summary()}"] if posterior else []
        print("\n\n".join(parts + files_written(options)))


def _sample(job: Job, model: Any, data: Any, fit_args: Mapping[str, Any]) -> Any:
    """The posterior, under `--posterior`. Its draws are written if that was asked for."""
    options = job.options
    if not (options.get("posterior") or options.get("save_draws")):
        return None
    given = {name: value for name, value in fit_args.items() if value is not None}
    given |= chain_sizes(options) | {"random_state": options["seed"]}
    posterior = getattr(model, "posterior_", None) or model.sample_posterior(data, **given)
    if options["save_draws"]:
        cells, draws = posterior.cells()
        places = pd.MultiIndex.from_product(map(range, draws.shape[:2]), names=["chain", "draw"])
        table = pd.DataFrame(draws.reshape(len(places), -1), places, cells).reset_index()
        write_new_rows(job.source, table, options["save_draws"])
    return posterior if options["posterior"] else None


def _posterior_figures(posterior: Any) -> dict[str, Any]:
    """What `--json` says of a posterior."""
    return {
        "n_chains": posterior.n_chains,
        "n_draws": posterior.n_draws,
        "converged": posterior.converged,
        "summary": posterior.to_frame().to_dict("index"),
    }


def files_written(options: Given) -> list[str]:
    """A line that names them, if there are any."""
    paths = [str(options[name]) for name in OUTPUTS if options.get(name)]
    return [f"Wrote {' and '.join(paths)}."] if paths else []
