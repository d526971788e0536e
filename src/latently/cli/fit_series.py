"""`latently fit state-space` and `latently fit structural`."""

from typing import Annotated, Any, Literal

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits

Ahead = Annotated[int, typer.Option(metavar="N", min=0, help="Forecast this many steps.")]

_LEVEL = 0.95


@fits(options.Order, options.Sampling)
def state_space(
    given: Given,
    states: Annotated[
        int, typer.Option("--states", "--components", metavar="N", min=1, help="The state's size.")
    ] = 2,
    noise: Annotated[
        Literal["full", "diag"], typer.Option(help="The form of the columns' noise covariance.")
    ] = "full",
    controls: Annotated[
        options.Names, typer.Option(metavar="A,B", help="Known inputs that drive the state.")
    ] = None,
    forecast: Ahead = 0,
) -> None:
    """Smooth, fill in and forecast columns that move together in time.

    \b
    Examples:
      latently fit state-space air.csv --time date --states 2 --output filled.csv --plot fit.png
      latently fit state-space runs.csv --sequence run --controls power --json
    """
    if controls and forecast:
        raise ValueError(
            "--forecast cannot know the future of --controls. Use --save, and then "
            "`latently forecast` with --future."
        )
    model = lt.StateSpaceModel(states, diagonal=("observation_cov",) if noise == "diag" else ())
    _run(given, model, {"model": "state-space", "n_states": states})


@fits(options.Order, options.Sampling)
def structural(
    given: Given,
    trend: Annotated[
        Literal["level", "linear"], typer.Option(help="'linear' adds a slope to the level.")
    ] = "level",
    seasonal: Annotated[
        list[float] | None,
        typer.Option(metavar="STEPS", help="A season's period. Repeat it for several."),
    ] = None,
    log: Annotated[
        bool,
        typer.Option("--log", help="Model the logarithm, for seasons that grow with the level."),
    ] = False,
    forecast: Ahead = 0,
) -> None:
    """Split one series into level, seasons and noise, and forecast it.

    \b
    Example:
      latently fit structural sales.csv --time month --trend linear --seasonal 12 --forecast 6
    """
    model = lt.StructuralTimeSeries(trend, seasonal or None)
    _run(given, model, {"model": "structural"} | ({"log": True} if log else {}))


def _run(given: Given, model: Any, heading: dict[str, Any]) -> None:
    from latently._core.errors import listing
    from latently.cli.fitting import begin, configured, finish
    from latently.cli.series import forecast_table, forecast_text, logarithm, table_cells

    job = begin(given, periods=given.get("seasonal") or ())
    _refuse_counters(job.data, job.named("columns"))
    if heading["model"] == "structural" and (names := list(job.data))[1:]:
        raise ValueError(
            f"A structural model is of one series. Choose among {listing(names)} with --columns"
            + ("." if given["time"] else ", and name any column of dates in --time.")
        )
    data, controls = job.sequences(), job.named("controls")
    logged = list(job.data) if given.get("log") else []
    for name in logged:
        data = data.drop(columns=name).join(logarithm(data[name]))
    fit_args = job.order() | ({"controls": controls} if controls else {})
    configured(model, given).fit(data, **fit_args)
    steps, total = given["forecast"], model.log_likelihood(data)
    ahead = forecast_table(model.forecast(data, steps), _LEVEL, logged) if steps else None

    def sections() -> list[str]:
        fit = f"log-likelihood {total:.3f}, {model.n_parameters_} parameters"
        fit += "; the model is of the natural logarithm" * bool(logged)
        return [fit, model.summary(), *([] if ahead is None else [forecast_text(ahead, _LEVEL)])]

    figures = heading | {
        "log_likelihood": total,
        "n_parameters": model.n_parameters_,
        "bic": model.bic(data),
        "converged": model.converged_,
        "parameters": model.parameters_,
    }
    if ahead is not None:
        figures["forecast"] = table_cells(ahead)
    finish(job, model, data, figures, sections, fit_args=fit_args, plot_args={"steps": steps})


def _refuse_counters(data: Any, chosen: list[str]) -> None:
    """A column that rises in even steps is a clock, unless the user chose it by name."""
    import numpy as np

    for name in data if len(data) > 2 and data.shape[1] > 1 else ():
        if name not in chosen and data[name].dtype.kind in "if":
            steps = np.diff(data[name].to_numpy(float))
            if steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
                raise ValueError(
                    f"Column {name!r} rises in even steps, as a time or a row number does. "
                    "Name it with --time or --ignore, or with --columns to model it."
                )
