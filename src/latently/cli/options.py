"""Options that several commands take, singly and in groups."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

_MOST_COMPONENTS = 10_000


class Option(NamedTuple):
    """What annotates a command's parameter. Its type and default say the rest."""

    text: str
    metavar: str | None = None
    least: float = -math.inf
    aliases: tuple[str, ...] = ()
    is_argument: bool = False  # given by its place, and not by name


Given = Mapping[str, Any]  # all of a command's options, by name
Command = Callable[..., None]

Names = list[str] | None
File = Annotated[Path, Option("A CSV, TSV or Parquet table.", "FILE", is_argument=True)]
Categorical = Annotated[Names, Option("Read these columns as labels.", "A,B")]
Numeric = Annotated[Names, Option("Read these columns as measurements.", "A,B")]
Weight = Annotated[str | None, Option("The column that says how often each row counts.", "NAME")]
Prior = Annotated[
    Literal["weak"] | None, Option("Fit under a prior, which rules out no row.", "weak")
]
Seed = Annotated[int, Option("The same seed gives the same fit.", "N", least=0)]
Plot = Annotated[Path | None, Option("Draw a figure to a PNG, SVG or PDF file.", "FILE")]
Json = Annotated[bool, Option("Print the result as one JSON object.")]
Counts = Annotated[str, Option("How many, or a range to choose from.", "3|1-8")]
Criterion = Annotated[Literal["bic", "aic", "heldout"], Option("How to choose from a range.")]
DropIncomplete = Annotated[bool, Option("Leave out rows that lack a cell that is needed.")]
Labels = Annotated[str | None, Option("The column with the components that are known.", "NAME")]

_FamilyName = Literal[
    "auto", "gaussian", "student-t", "categorical", "bernoulli", "multinomial", "poisson",
    "exponential", "gamma",
]  # fmt: skip
CovarianceType = Literal["full", "tied", "diag", "spherical", "tied_spherical"]


class Reading:
    """How the table is written."""

    separator: Annotated[str | None, Option("The character between cells, or 'tab'.", "CHAR")] = (
        None
    )
    decimal: Annotated[str | None, Option("The decimal mark: '.' or ','.", "CHAR")] = None
    skip_rows: Annotated[int | None, Option("The number of lines above the table.", "N")] = None
    skip_footer: Annotated[int | None, Option("The number of rows below it.", "N", least=0)] = None
    header: Annotated[bool | None, Option("Whether the first row holds names.")] = None
    blank_rows: Annotated[
        Literal["skip", "missing"] | None, Option("Whether they are spacers, or rows of gaps.")
    ] = None
    missing: Annotated[Names, Option("More ways of writing a gap.", "-999,?")] = None
    date_format: Annotated[
        str | None, Option("How dates are written, such as %d/%m/%Y.", "FORMAT")
    ] = None
    encoding: Annotated[str, Option("Such as cp1252 or utf-16.", "NAME")] = "utf-8"


class Fitting:
    """What every `fit` takes."""

    file: File
    columns: Annotated[Names, Option("Use only these columns.", "A,B")] = None
    ignore: Annotated[Names, Option("Leave these columns out.", "A,B")] = None
    seed: Seed = 0
    save: Annotated[Path | None, Option("Write the model to a .ltm file.", "FILE")] = None
    output: Annotated[
        Path | None, Option("Write the rows, with the model's columns added.", "FILE")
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
        Option("'auto' is Gaussian for numbers, and categorical for labels."),
    ] = "auto"
    covariance: Annotated[CovarianceType, Option("The form of covariance.")] = "full"


class Order:
    """How rows form sequences."""

    sequence: Annotated[
        str | None, Option("The column that says which sequence a row is of.", "NAME")
    ] = None
    time: Annotated[
        str | None, Option("The column that orders the rows. Skipped steps are gaps.", "NAME")
    ] = None


class Sampling:
    """For a model that has `sample_posterior`."""

    posterior: Annotated[bool, Option("Also sample the posterior; --plot then shows it.")] = False
    draws: Annotated[int | None, Option("The posterior draws in each chain.", "N", least=1)] = None
    chains: Annotated[int | None, Option("The number of chains.", "N", least=1)] = None
    save_draws: Annotated[Path | None, Option("Write the draws as a table.", "FILE")] = None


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
            command(given, **{p.name: given[p.name] for p in own})

        run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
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
