"""`latently predict`, `impute` and `forecast`: a saved model on a new table."""

from pathlib import Path
from typing import Annotated, Literal

from latently.cli import options
from latently.cli.options import Given, Option, shares


class _Using:
    model: Annotated[
        Path, Option("A .ltm file, or a network in any format.", "MODEL", is_argument=True)
    ]
    file: options.File
    columns: Annotated[
        options.Names, Option("The model's columns in order, if not by its names.", "A,B")
    ] = None
    handle_unknown: Annotated[
        Literal["error", "missing"] | None, Option("What to do with a label that is new.")
    ] = None
    output: Annotated[
        Path | None, Option("Write the result here, and not to standard output.", "FILE")
    ] = None
    json: options.Json = False


_uses = shares(_Using, options.Order, options.Reading)


@_uses
def predict(
    given: Given,
    target: Annotated[
        str | None, Option("A network's variable to predict, or the column of true values.", "NAME")
    ] = None,
    drop_incomplete: options.DropIncomplete = False,
    plot: options.Plot = None,
) -> None:
    """Add a saved model's clusters, states, predictions or components to a table.

    Where the table has the true values, this also says how good the predictions are.

    Examples:
      latently predict birds.ltm new_birds.csv --output rows.csv
      latently predict asia.bif patients.csv --target lung
    """
    from latently.cli.applied import Applied

    Applied.open(given).predict()


@_uses
def impute(
    given: Given,
    std: Annotated[bool, Option("Add each filled number's standard deviation.")] = False,
) -> None:
    """Fill a table's gaps from a saved model. Every other cell stays as it is written.

    Example:
      latently impute birds.ltm birds.csv --std --output filled.csv
    """
    from latently.cli.applied import Applied

    Applied.open(given, ability="impute").impute()


@_uses
def forecast(
    given: Given,
    steps: Annotated[int, Option("How far ahead.", "N", least=1)] = 1,
    level: Annotated[float, Option("The intervals' probability.", "P")] = 0.95,
    future: Annotated[
        Path | None, Option("A table of the controls at the steps ahead.", "FILE")
    ] = None,
    plot: options.Plot = None,
) -> None:
    """Forecast the steps that follow each sequence in a table.

    Example:
      latently forecast sales.ltm sales.csv --steps 12 --output ahead.csv --plot ahead.png
    """
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, as 0.95 does; got {level:g}.")
    from latently.cli.applied import Applied

    Applied.open(given, ability="forecast").forecast()
