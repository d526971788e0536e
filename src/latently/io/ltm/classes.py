"""The closed list of classes that a file may name. Names are only ever added to it."""

from functools import lru_cache
from operator import attrgetter

import latently
from latently.io.ltm.archive import Refusal

# Each as it is spelled after `lt.`
ESTIMATORS = (
    *("Bernoulli", "Categorical", "Exponential", "Gamma", "Gaussian", "Independent", "MixtureOf"),
    *("Multinomial", "Poisson", "StudentT"),
    *("KMeans", "Mixture", "GaussianMixture", "DirichletProcessMixture"),
    *("MarkovChain", "HiddenMarkovModel", "BayesianNetwork"),
    *("StateSpaceModel", "StructuralTimeSeries", "NonlinearStateSpaceModel"),
    *("PCA", "ProbabilisticPCA", "FactorAnalysis"),
    *("LinearRegression", "Ridge", "BayesianRidge"),
    *("LogisticRegression", "BayesianLogisticRegression"),
    *("GaussianBasis", "SigmoidBasis", "FourierBasis"),
    *("LeastSquaresClassifier", "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"),
    *("GenerativeClassifier", "Perceptron", "MLPClassifier", "MLPRegressor"),
    *("GaussianProcessRegressor", "GaussianProcessClassifier"),
)
PRIORS = ("Beta", "Dirichlet", "GammaPrior", "NormalInverseWishart")
KERNELS = tuple(
    f"kernels.{name}"
    for name in (
        *("RBF", "Matern", "RationalQuadratic", "Periodic", "Linear", "Polynomial", "Constant"),
        *("Sum", "Product"),
    )
)
_NAMES = {name.rpartition(".")[2]: name for name in (*ESTIMATORS, *PRIORS, *KERNELS)}
_MEANT_FOR_SUBCLASSING = ("Family", "Kernel")


def is_ours(kind: type) -> bool:
    """Whether the library itself defines this class, in public or not."""
    return kind.__module__.startswith("latently.")


def lineage(kind: type) -> list[str]:
    """The names of the library's classes among this one and its bases, nearest first."""
    return [base.__name__ for base in kind.__mro__ if is_ours(base)]


def public_name(kind: type) -> str | None:
    """The name under which a file holds this very class, if it is on the list."""
    name = _NAMES.get(kind.__name__) if is_ours(kind) else None
    return name if name and class_named(name) is kind else None


@lru_cache
def is_derived(kind: type) -> bool:
    """Whether the class is on the list, or is a user's subclass of one of ours."""
    if is_ours(kind):
        return public_name(kind) is not None
    return any(name in _NAMES or name in _MEANT_FOR_SUBCLASSING for name in lineage(kind))


def class_named(name: str) -> type:
    """The class that a file names."""
    if name not in _NAMES.values():
        raise Refusal(
            f"The file names the class {name!r}, which latently {latently.__version__} does not "
            "have. If a newer release wrote it, upgrade latently."
        )
    return attrgetter(name)(latently)
