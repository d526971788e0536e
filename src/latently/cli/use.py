"""`latently predict`, `impute` and `forecast`: a saved model on a new table."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from latently.cli import options
from latently.cli.options import Given, option, shares


class _Using:
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A .ltm file, or a network in any format.")
    ]
    file: options.File
    columns: Annotated[
        options.Names, option("The model's columns in order, if not by its names.", "A,B")
    ] = None
    handle_unknown: Annotated[
        Literal["error", "missing"] | None, option("What to do with a label that is new.")
    ] = None
    output: Annotated[
        Path | None, option("Write the result here, and not to standard output.", "FILE")
    ] = None
    json: options.Json = False


_uses = shares(_Using, options.Order, options.Reading)


@_uses
def predict(
    given: Given,
    target: Annotated[
        str | None, option("A network's variable to predict, or the column of true values.", "NAME")
    ] = None,
    drop_incomplete: options.DropIncomplete = False,
    plot: options.Plot = None,
) -> None:
    """Add a saved model's clusters, states, predictions or components to a table.

    Where the table has the true values, this also says how good the predictions are.

    \b
    Examples:
      latently predict birds.ltm new_birds.csv --output rows.csv
      latently predict asia.bif patients.csv --target lung
    """
    from latently.cli.applied import Applied

    Applied.open(given).predict()


@_uses
def impute(
    given: Given,
    std: Annotated[
        bool, typer.Option("--std", help="Add each filled number's standard deviation.")
    ] = False,
) -> None:
    """Fill a table's gaps from a saved model. Every other cell stays as it is written.

    \b
    Example:
      latently impute birds.ltm birds.csv --std --output filled.csv
    """
    from latently.cli.applied import Applied

    Applied.open(given, ability="impute").impute()


def _check_level(level: float) -> Any:
    if not 0 < level < 1:
        raise typer.BadParameter("it must lie between 0 and 1, as 0.95 does.")
    return level


@_uses
def forecast(
    given: Given,
    steps: Annotated[int, typer.Option(metavar="N", min=1, help="How far ahead.")] = 1,
    level: Annotated[
        float, typer.Option(metavar="P", callback=_check_level, help="The intervals' probability.")
    ] = 0.95,
    future: Annotated[
        Path | None, option("A table of the controls at the steps ahead.", "FILE")
    ] = None,
    plot: options.Plot = None,
) -> None:
    """Forecast the steps that follow each sequence in a table.

    \b
    Example:
      latently forecast sales.ltm sales.csv --steps 12 --output ahead.csv --plot ahead.png
    """
    from latently.cli.applied import Applied

    Applied.open(given, ability="forecast").forecast()
