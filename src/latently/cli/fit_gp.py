"""`latently fit gp`."""

import functools
import operator
from typing import Annotated, Any, Literal

import typer

import latently as lt
from latently.cli.fit_supervised import Target
from latently.cli.options import Given, fits, option

_KERNELS: dict[str, tuple[str, dict[str, float]]] = {
    "matern": ("Matern", {}),
    "matern32": ("Matern", {"nu": 1.5}),
    "matern12": ("Matern", {"nu": 0.5}),
    "rbf": ("RBF", {}),
    "rational-quadratic": ("RationalQuadratic", {}),
    "periodic": ("Periodic", {}),
    "linear": ("Linear", {}),
    "polynomial": ("Polynomial", {}),
    "constant": ("Constant", {}),
}


@fits(Target)
def gp(
    given: Given,
    kernel: Annotated[
        str, typer.Option(metavar="A+B*C", help=f"Sums and products of {', '.join(_KERNELS)}.")
    ] = "matern",
    period: Annotated[
        float | None, option("Hold the periodic kernel's period; for dates, in days.", "X")
    ] = None,
    noise_variance: Annotated[float | None, option("Hold it; else it is fitted.", "X")] = None,
    solver: Annotated[
        Literal["dense", "inducing", "state_space"] | None,
        option("For many rows: 'inducing' approximates; 'state_space' is exact on one column."),
    ] = None,
    inducing_points: Annotated[int | None, option("How many to use.", "N", min=1)] = None,
) -> None:
    """A Gaussian process: a smooth function of any columns, with its uncertainty.

    It regresses on a target of measurements, and classifies one of labels. Dates count in days.

    \b
    Examples:
      latently fit gp concrete.csv --target strength --folds 5 --save concrete.ltm
      latently fit gp co2.csv --target ppm --kernel 'rbf+periodic*rbf' --plot fit.png
    """
    from latently.cli.supervised import fit_to_target

    covariance = _parse_kernel(kernel, period)
    models = [lt.GaussianProcessRegressor(covariance), lt.GaussianProcessClassifier(covariance)]
    named = ("noise_variance", "solver", "inducing_points")
    if of_regression := {name: given[name] for name in named if given[name] is not None}:
        models = [models[0].set_params(**of_regression)]
    fit_to_target(given, "gp", *models, takes_dates=True)


def _parse_kernel(text: str, period: float | None) -> Any:
    terms = [[name.strip().lower() for name in term.split("*")] for term in text.split("+")]
    names = {name for term in terms for name in term}
    if not names <= _KERNELS.keys():
        raise ValueError(f"--kernel takes {', '.join(_KERNELS)}, joined by + and *; got {text!r}")
    if period is not None and "periodic" not in names:
        raise ValueError("--period needs a periodic kernel, as in --kernel 'matern+periodic'.")

    def build(name: str) -> Any:
        kind, settings = _KERNELS[name]
        held = {"period": period, "fixed": ("period",)} if period is not None else {}
        return getattr(lt.kernels, kind)(**(held if name == "periodic" else settings))

    products = (functools.reduce(operator.mul, map(build, term)) for term in terms)
    return functools.reduce(operator.add, products)
