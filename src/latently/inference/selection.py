"""Choosing the number of components."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import clone

from latently._core.arrays import Array, generator
from latently._core.checks import one_of, whole_number
from latently._core.errors import CollapseWarning, ConvergenceWarning, warn
from latently._core.labels import count_classes
from latently._core.text import text_table

_TITLES = {"bic": "BIC", "aic": "AIC", "heldout": "held-out"}


@dataclass(frozen=True)
class Candidate:
    """One fitted model, and how it scored."""

    n_components: int
    model: Any
    log_likelihood: float
    score: float  # BIC or AIC, of which lower is better, or the held-out log-likelihood a row

    @property
    def note(self) -> str:
        """What casts doubt on this fit, if anything."""
        if self.model.collapsed_:
            return "collapsed"
        return "" if self.model.converged_ else "not converged"


@dataclass(frozen=True, repr=False)
class Selection:
    """The outcome of `select_components`. Print it for a table of the candidates."""

    criterion: str
    candidates: tuple[Candidate, ...]
    chosen: Candidate

    @property
    def best(self) -> Any:
        """The chosen model, fitted to all the rows."""
        return self.chosen.model

    @property
    def n_components(self) -> int:
        """The chosen number."""
        return self.chosen.n_components

    @property
    def scores(self) -> dict[int, float]:
        """The criterion for each number of components."""
        return {candidate.n_components: candidate.score for candidate in self.candidates}

    def summary(self) -> str:
        """A readable table of the candidates."""
        digits = 4 if self.criterion == "heldout" else 1
        rows = [["K", "log-likelihood", "parameters", _TITLES[self.criterion]]]
        rows += [
            [
                str(candidate.n_components),
                f"{candidate.log_likelihood:.1f}",
                str(getattr(candidate.model, "n_parameters_", "")),
                f"{candidate.score:.{digits}f}",
            ]
            for candidate in self.candidates
        ]
        notes = [""] + [
            ", ".join(filter(None, ["chosen" * (candidate is self.chosen), candidate.note]))
            for candidate in self.candidates
        ]
        lines = text_table(rows, left=0).splitlines()
        return "\n".join(
            f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True)
        )

    __repr__ = summary


def select_components(
    model: Any,
    X: Any,
    n_components: Iterable[int] = range(1, 9),
    *,
    criterion: Literal["bic", "aic", "heldout"] = "bic",
    n_folds: int = 5,
    **fit_args: Any,
) -> Selection:
    """Fit `model` with each number of components, and choose the best.

    A fit with a collapsed component is never chosen over one without.

    Parameters
    ----------
    model : estimator
        Its other settings are kept. It is not changed.
    X : array or frame
    n_components : iterable of int
    criterion : {"bic", "aic", "heldout"}
        "heldout" is the mean log-likelihood of rows left out of the fit, over `n_folds` folds.
    **fit_args
        Passed to `fit`, such as `sample_weight`.

    Examples
    --------
    >>> import numpy as np, latently as lt
    >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([0, 8, 16], 100)
    >>> lt.select_components(lt.GaussianMixture(random_state=0), x, range(1, 6)).n_components
    3
    """
    one_of("criterion", criterion, _TITLES)
    counts = sorted({whole_number("n_components", count) for count in n_components})
    if not counts:
        raise ValueError("n_components holds no number to try.")
    if "n_components" not in model.get_params():
        raise ValueError(f"{type(model).__name__} has no n_components to choose.")
    if not hasattr(model, "_cross_validate"):
        raise ValueError(
            "select_components takes mixtures, hidden Markov models, ProbabilisticPCA and "
            f"FactorAnalysis; got {type(model).__name__}."
        )
    if fit_args.get("labels") is not None:
        fewest = count_classes(fit_args["labels"])
        counts = [count for count in counts if count >= fewest] or counts[-1:]
    score_args = {name: value for name, value in fit_args.items() if name != "labels"}
    seed = generator(model.random_state).integers(2**63)
    candidates = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CollapseWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        for count in counts:
            fitted = clone(model).set_params(n_components=count).fit(X, **fit_args)
            if criterion == "heldout":
                score = fitted._cross_validate(
                    X, whole_number("n_folds", n_folds, 2), seed, **fit_args
                )
            else:
                score = getattr(fitted, criterion)(X, **score_args)
            candidates.append(
                Candidate(count, fitted, fitted.log_likelihood(X, **score_args), score)
            )
    sign = -1 if criterion == "heldout" else 1
    chosen = min(candidates, key=lambda c: (c.model.collapsed_, sign * c.score))
    if not math.isfinite(chosen.score):
        raise ValueError('Some held-out row is impossible under every fit. Use prior="weak".')
    if chosen.note:
        category = CollapseWarning if chosen.model.collapsed_ else ConvergenceWarning
        message = f"The chosen fit, with n_components={chosen.n_components}, has {chosen.note}."
        warn(message, category)
    elif 2 < len(candidates) == 1 + sum(candidate.model.collapsed_ for candidate in candidates):
        warn(
            f"n_components={chosen.n_components} was chosen because every other fit collapsed. "
            "Look for outliers (StudentT discounts them), and for a column that many rows share a "
            "value of.",
            CollapseWarning,
        )
    return Selection(criterion, tuple(candidates), chosen)


def folds(count: int, n_folds: int, seed: Any) -> Array:
    """A fold for each of `count` items, at random and in equal numbers."""
    if n_folds > count:
        raise ValueError(f"n_folds={n_folds} is more than the {count} that there are to hold out.")
    return np.random.default_rng(seed).permutation(count) % n_folds
