"""`latently fit` for the models that predict a `--target`."""

import contextlib
import math
from typing import Annotated, Any, Literal

import typer

import latently as lt
from latently.cli import options
from latently.cli.options import Given, fits, option


class Target(options.Types):
    """What every supervised model takes."""

    target: Annotated[str, option("The column to predict.", "NAME")]
    folds: Annotated[
        int | None, option("Also score on held-out rows, by N-fold cross-validation.", "N", min=2)
    ] = None
    drop_incomplete: options.DropIncomplete = False
    weight: options.Weight = None


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


Balanced = Annotated[bool, _flag("--balanced", "Give each class the same total weight.")]
Shrinkage = Annotated[str | None, option("Steady the covariance, for few rows.", "0.1|auto")]


def _run(given: Given, title: str, *models: Any) -> None:
    from latently.cli.supervised import fit_to_target

    fit_to_target(given, title, *models)


@fits(Target)
def linear(given: Given) -> None:
    """Least-squares regression, with standard errors. Text columns become indicators.

    \b
    Example:
      latently fit linear houses.csv --target price --folds 5 --save houses.ltm
    """
    _run(given, "linear", lt.LinearRegression())


@fits(Target)
def ridge(
    given: Given,
    alpha: Annotated[
        float | None, option("The penalty. Without it, leave-one-out chooses.", "X", min=0)
    ] = None,
) -> None:
    """Least squares with a penalty on the coefficients.

    \b
    Example:
      latently fit ridge spectra.csv --target protein --output rows.csv
    """
    _run(given, "ridge", lt.Ridge("loo" if alpha is None else alpha))


@fits(Target, options.Sampling)
def bayesian_ridge(
    given: Given,
    ard: Annotated[bool, _flag("--ard", "Learn each column's relevance.")] = False,
) -> None:
    """Bayesian linear regression, with the prior that the evidence favours.

    \b
    Example:
      latently fit bayesian-ridge houses.csv --target price --ard --plot fit.png
    """
    _run(given, "bayesian-ridge", lt.BayesianRidge(ard=ard))


@fits(Target)
def logistic(
    given: Given,
    alpha: Annotated[
        float, typer.Option(metavar="X", min=0, help="The penalty, 1/C. 0 is maximum likelihood.")
    ] = 1.0,
    balanced: Balanced = False,
) -> None:
    """Logistic regression on two or more classes, with standard errors.

    \b
    Example:
      latently fit logistic patients.csv --target diabetic --alpha 0 --save risk.ltm
    """
    strength, weights = 1 / alpha if alpha else math.inf, "balanced" if balanced else None
    _run(given, "logistic", lt.LogisticRegression(C=strength, class_weight=weights))


@fits(Target)
def bayesian_logistic(
    given: Given,
    alpha: Annotated[
        float | None, option("The prior precision. Without it, the evidence chooses.", "X", min=0)
    ] = None,
) -> None:
    """Logistic regression whose probabilities allow for the coefficients' uncertainty.

    \b
    Example:
      latently fit bayesian-logistic patients.csv --target diabetic --output rows.csv
    """
    if alpha == 0:
        raise ValueError("--alpha must be above 0. `latently fit logistic --alpha 0` has no prior.")
    model = lt.BayesianLogisticRegression(C=1 / alpha if alpha else "evidence")
    _run(given, "bayesian-logistic", model)


@fits(Target)
def lda(given: Given, shrinkage: Shrinkage = None) -> None:
    """Linear discriminant analysis: Gaussian classes of one shape, gaps included.

    \b
    Example:
      latently fit lda flowers.csv --target species --folds 5 --plot regions.png
    """
    _run(given, "lda", lt.LinearDiscriminantAnalysis(shrinkage=_shrinkage(shrinkage)))


@fits(Target)
def qda(given: Given, shrinkage: Shrinkage = None) -> None:
    """Quadratic discriminant analysis: Gaussian classes of their own shapes, gaps included.

    \b
    Example:
      latently fit qda flowers.csv --target species --shrinkage auto --folds 5
    """
    _run(given, "qda", lt.QuadraticDiscriminantAnalysis(shrinkage=_shrinkage(shrinkage)))


def _shrinkage(text: str | None) -> Any:
    if text is None or text == "auto":
        return text
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ValueError(f"--shrinkage takes a number from 0 to 1, or auto; got {text!r}")


@fits(Target, options.Families)
def naive_bayes(
    given: Given,
    covariance: Annotated[
        options.CovarianceType | None, option("Of the numbers. By default diag, which is naive.")
    ] = None,
) -> None:
    """Classify by a density for each class, gaps and text columns included.

    \b
    Example:
      latently fit naive-bayes birds.csv --target species --folds 5
    """
    is_elliptical = given["family"] in ("auto", "gaussian", "student-t")
    given = {**given, "covariance": covariance or ("diag" if is_elliptical else "full")}
    _run(given, "naive-bayes", lt.GenerativeClassifier(prior="weak"))


@fits(Target)
def least_squares(given: Given) -> None:
    """A linear function for each class, by least squares. It gives no probabilities.

    \b
    Example:
      latently fit least-squares parts.csv --target faulty --folds 5
    """
    _run(given, "least-squares", lt.LeastSquaresClassifier())


@fits(Target)
def perceptron(
    given: Given,
    average: Annotated[
        bool, typer.Option(help="Average the weights, which is steadier where classes overlap.")
    ] = True,
    max_iter: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most passes over the rows.")
    ] = 1000,
    balanced: Balanced = False,
) -> None:
    """A linear classifier that learns from its mistakes.

    \b
    Example:
      latently fit perceptron parts.csv --target faulty --folds 5
    """
    weights: Any = "balanced" if balanced else None
    _run(
        given, "perceptron", lt.Perceptron(average=average, max_iter=max_iter, class_weight=weights)
    )


@fits(Target)
def mlp(
    given: Given,
    layers: Annotated[str, typer.Option(metavar="N,N", help="Each hidden layer's size.")] = "100",
    activation: Annotated[
        Literal["relu", "tanh", "logistic", "identity"], typer.Option(help="Of the hidden units.")
    ] = "relu",
    solver: Annotated[
        Literal["adam", "sgd", "lbfgs"], typer.Option(help="'lbfgs' suits small tables.")
    ] = "adam",
    alpha: Annotated[float, typer.Option(metavar="X", min=0, help="The weight decay.")] = 1e-4,
    learning_rate: Annotated[float | None, option("The first step's size.", "X", min=0)] = None,
    max_iter: Annotated[
        int | None, option("The most passes over the rows; else 200 to 1,000.", "N", min=1)
    ] = None,
    early_stopping: Annotated[
        bool, _flag("--early-stopping", "Stop when a held-out tenth no longer gains.")
    ] = False,
) -> None:
    """A neural network, which regresses on measurements and classifies labels.

    \b
    Example:
      latently fit mlp digits.csv --target digit --layers 64,32 --folds 5 --save digits.ltm
    """
    if not all(size.strip().isdecimal() for size in layers.split(",")):
        raise ValueError(f"--layers takes sizes, such as 100 or 64,32; got {layers!r}")
    settings: dict[str, Any] = {
        "hidden_layer_sizes": tuple(map(int, layers.split(","))),
        "learning_rate_init": "auto" if learning_rate is None else learning_rate,
        "max_iter": max_iter or "auto",
        **{name: given[name] for name in ("activation", "solver", "alpha", "early_stopping")},
    }
    _run(given, "mlp", lt.MLPRegressor(**settings), lt.MLPClassifier(**settings))
