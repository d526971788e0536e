"""Options that several commands take, singly and in groups."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

_MOST_COMPONENTS = 10_000


def option(text: str, metavar: str | None = None, *names: str, **limits: Any) -> Any:
    """An option whose default is not worth showing."""
    return typer.Option(*names, help=text, metavar=metavar, show_default=False, **limits)


Given = Mapping[str, Any]  # all of a command's options, by name
Command = Callable[..., None]

Names = list[str] | None
File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV or Parquet table.")]
Categorical = Annotated[Names, option("Read these columns as labels.", "A,B")]
Numeric = Annotated[Names, option("Read these columns as measurements.", "A,B")]
Weight = Annotated[str | None, option("The column that says how often each row counts.", "NAME")]
Prior = Annotated[
    Literal["weak"] | None, option("Fit under a prior, which rules out no row.", "weak")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same fit.", metavar="N", min=0)]
Plot = Annotated[Path | None, option("Draw a figure to a PNG, SVG or PDF file.", "FILE")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Counts = Annotated[str, typer.Option(metavar="3|1-8", help="How many, or a range to choose from.")]
Criterion = Annotated[
    Literal["bic", "aic", "heldout"], typer.Option(help="How to choose from a range.")
]
DropIncomplete = Annotated[
    bool, typer.Option("--drop-incomplete", help="Leave out rows that lack a cell that is needed.")
]
Labels = Annotated[str | None, option("The column with the components that are known.", "NAME")]

_FamilyName = Literal[
    "auto", "gaussian", "student-t", "categorical", "bernoulli", "multinomial", "poisson",
    "exponential", "gamma",
]  # fmt: skip
CovarianceType = Literal["full", "tied", "diag", "spherical", "tied_spherical"]


class Reading:
    """How the table is written."""

    separator: Annotated[str | None, option("The character between cells, or 'tab'.", "CHAR")] = (
        None
    )
    decimal: Annotated[str | None, option("The decimal mark: '.' or ','.", "CHAR")] = None
    skip_rows: Annotated[int | None, option("The number of lines above the table.", "N")] = None
    skip_footer: Annotated[int | None, option("The number of rows below it.", "N", min=0)] = None
    header: Annotated[
        bool | None, option("Whether the first row holds names.", None, "--header/--no-header")
    ] = None
    blank_rows: Annotated[
        Literal["skip", "missing"] | None, option("Whether they are spacers, or rows of gaps.")
    ] = None
    missing: Annotated[Names, option("More ways of writing a gap.", "-999,?")] = None
    date_format: Annotated[str | None, option("Such as %d/%m/%Y.", "FORMAT")] = None
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.", metavar="NAME")] = (
        "utf-8"
    )


class Fitting:
    """What every `fit` takes."""

    file: File
    columns: Annotated[Names, option("Use only these columns.", "A,B")] = None
    ignore: Annotated[Names, option("Leave these columns out.", "A,B")] = None
    seed: Seed = 0
    save: Annotated[Path | None, option("Write the model to a .ltm file.", "FILE")] = None
    output: Annotated[
        Path | None, option("Write the rows, with the model's columns added.", "FILE")
    ] = None
    plot: Plot = None
    json: Json = False


class Types:
    """Overruling a column's type."""

    categorical: Categorical = None
    numeric: Numeric = None


class Families:
    """What a component is."""

    family: Annotated[
        _FamilyName,
        typer.Option(help="'auto' is Gaussian for numbers, and categorical for labels."),
    ] = "auto"
    covariance: Annotated[CovarianceType, typer.Option(help="The form of covariance.")] = "full"


class Order:
    """How rows form sequences."""

    sequence: Annotated[
        str | None, option("The column that says which sequence a row is of.", "NAME")
    ] = None
    time: Annotated[
        str | None, option("The column that orders the rows. Skipped steps are gaps.", "NAME")
    ] = None


class Sampling:
    """For a model that has `sample_posterior`."""

    posterior: Annotated[
        bool, typer.Option("--posterior", help="Also sample the posterior; --plot then shows it.")
    ] = False
    draws: Annotated[int | None, option("The posterior draws in each chain.", "N", min=1)] = None
    chains: Annotated[int | None, option("The number of chains.", "N", min=1)] = None
    save_draws: Annotated[Path | None, option("Write the draws as a table.", "FILE")] = None


def shares(*groups: type) -> Callable[[Command], Command]:
    """Give a command these groups of options beside its own.

    Its first parameter receives them all by name, its own included.
    """

    def extend(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()
        parameters = {p.name: p.replace(kind=p.KEYWORD_ONLY) for p in own}
        for group in [base for named in groups for base in named.__mro__]:
            for name, kind in inspect.get_annotations(group).items():
                default = getattr(group, name, inspect.Parameter.empty)
                shared = inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
                )
                parameters.setdefault(name, shared)

        @functools.wraps(command)
        def run(**given: Any) -> None:
            for name, value in given.items():
                if isinstance(value, float) and not math.isfinite(value):
                    raise ValueError(f"--{name.replace('_', '-')} must be finite; got {value}.")
            command(given, **{p.name: given[p.name] for p in own})

        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        run.__annotations__ = {name: p.annotation for name, p in parameters.items()}
        return run

    return extend


def fits(*groups: type) -> Callable[[Command], Command]:
    """`shares`, with the groups that every `fit` has."""
    return shares(*groups, Fitting, Reading)


def parse_counts(text: str, option: str = "--components") -> list[int]:
    """The numbers in "3", "1-8" or "2,4,6-8"."""
    counts: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= _MOST_COMPONENTS:
            raise ValueError(
                f"{option} takes a number or a range from 1 to {_MOST_COMPONENTS:,}, "
                f"such as 3 or 1-8; got {text!r}"
            )
        counts += range(first, last + 1)
    return sorted(set(counts))
