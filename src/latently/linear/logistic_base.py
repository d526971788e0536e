"""What the two logistic regressions share."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array
from latently._core.centred import Centred
from latently._core.checks import not_negative, whole_number
from latently._core.errors import ConvergenceWarning, listing, warn, warn_unconverged
from latently._core.labels import labels_at
from latently._core.progress import progress
from latently._core.softmax import every_class, likeliest, log_probabilities, probabilities
from latently._core.supervised import Classifier
from latently._core.table import Table
from latently._core.targets import class_weights, require_classes, with_targets_changed
from latently._core.weightless import without_weightless_labels
from latently._core.workers import Workers
from latently.linear.base import LinearModel
from latently.linear.features import Features
from latently.linear.laplace import Laplace, inverse_root
from latently.linear.logistic_loss import Loss
from latently.linear.logistic_mode import Mode, Search
from latently.linear.logistic_sums import contrasts, to_classes
from latently.linear.logistic_survey import Survey, Surveyor


class SeparationWarning(ConvergenceWarning):
    """Some classes can be told apart without error, so the likelihood has no maximum."""


class LogisticModel(Classifier, LinearModel):
    """Fitting, and predictions from `_class_scores`."""

    C: Any
    tol: float
    max_iter: int
    n_jobs: int | None
    verbose: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the classes `y`, which may be the name of a column of `X`."""
        penalty, tol = self._penalty(), not_negative("tol", self.tol)
        max_iter = whole_number("max_iter", self.max_iter)
        table, fitted = self._read_training(X, y, sample_weight, scan=False)
        table, fitted["classes_"], counts = self._count_classes(table, fitted["classes_"])
        has_intercept, scan = bool(self.fit_intercept), cache(partial(self._scan, table))
        # Sparse indicators are made once for all the passes, so they pay with few labels.
        design = Features(table.schema, has_intercept and not penalty, few_labels=2)
        count = len(counts)
        needs_hessian = self._needs_hessian(design.width * (count - 1), penalty)
        with Workers(self.n_jobs) as workers, progress("logistic", self.verbose, "loss") as report:
            surveyor = Surveyor(table, design, has_intercept, penalty, workers, scan)
            survey = surveyor.survey(count - 1, needs_hessian)
            loss = Loss(table, survey.coordinates, count, has_intercept, penalty, workers, scan)
            search = Search(counts, tol, max_iter, needs_hessian, report)
            survey, loss, mode = self._find_mode(search, loss, survey)
        fitted |= self._describe(loss, survey, mode, search)
        self._warn(mode, survey, design)
        self._publish(table.schema, fitted)
        return self

    def _count_classes(self, table: Table, classes: Array) -> tuple[Table, Array, Array]:
        """The weighted rows, and the classes that have any weight, with how much."""
        table = without_weightless_labels(self._weigh_classes(table, classes))
        counts = class_weights(table, len(classes))
        present = counts > 0
        require_classes(classes[present])
        if not present.all():  # its rows have no weight, so they can pass for any other's
            table = with_targets_changed(table, np.maximum(np.cumsum(present) - 1, 0).take)
        return table, classes[present], counts[present]

    def _describe(self, loss: Loss, survey: Survey, mode: Mode, search: Search) -> dict[str, Any]:
        """The fitted attributes."""
        centre, ways = survey.coordinates.centre, _shown_contrasts(loss.n_classes)
        coef = _coefficients(mode.theta, survey)
        value = mode.value - loss.penalty * np.square(mode.theta[:, 1:]).sum() / 2
        fitted = {
            "coef_": coef,
            "intercept_": ways @ mode.theta[:, 0] - coef @ centre,
            "centre_": survey.means,
            "log_likelihood_": -float(value),
            "n_iter_": mode.n_iter,
            "converged_": mode.converged,
            "separated_": mode.escape is not None,
            "coef_std_": np.full(coef.shape, np.nan),
            "intercept_std_": np.full(len(coef), np.nan),
        }
        if not search.needs_hessian:
            return fitted
        assert mode.hessian is not None
        root, basis = (
            inverse_root(mode.hessian)[0].reshape(*loss.shape, -1),
            survey.coordinates.basis,
        )
        root[:, 0] *= loss.has_intercept
        is_partial = loss.penalty and survey.coordinates.size < len(centre)
        laplace = Laplace(root, basis, 1 / loss.penalty if is_partial else 0.0)
        is_clear = survey.determined & ~_escaping(mode, survey)
        fitted["coef_std_"] = np.where(
            is_clear, np.sqrt(laplace.coefficient_variances(ways)), np.nan
        )
        if survey.has_clear_intercept and not _moves_intercept(mode, survey):
            fitted["intercept_std_"] = np.sqrt(laplace.variances(Centred(-centre[None]), ways)[0])
        return fitted | self._posterior(laplace, survey, loss, mode)

    def _warn(self, mode: Mode, survey: Survey, design: Features) -> None:
        if mode.escape is not None:
            names = [design.names[j] for j in np.flatnonzero(_escaping(mode, survey))]
            message = (
                f"Perfect separation: by {listing(names) or 'the intercept'}, some rows' classes "
                "are told without error. The likelihood has no maximum, and those coefficients "
                "would grow without bound. Set a finite C."
            )
            warn(message, SeparationWarning)
        elif not mode.converged and mode.n_iter >= self.max_iter:
            warn_unconverged("Logistic regression", self.max_iter)
        elif not mode.converged:
            warn(
                "Logistic regression stalled short of its optimum. Rescale the columns.",
                ConvergenceWarning,
            )

    def _penalty(self) -> float:
        if isinstance(self.C, bool) or not isinstance(self.C, Real) or not float(self.C) > 1e-300:
            raise ValueError(f"C must be positive, or np.inf for no penalty; got {self.C!r}.")
        return 0.0 if math.isinf(self.C) else 1 / float(self.C)

    def _needs_hessian(self, n_terms: int, penalty: float) -> bool:
        return True

    def _find_mode(self, search: Search, loss: Loss, survey: Survey) -> tuple[Survey, Loss, Mode]:
        loss = loss.prepared() if survey.sample is None else loss
        return survey, loss, search.run(loss, survey.scatter, survey.sample)

    def _posterior(
        self, laplace: Laplace, survey: Survey, loss: Loss, mode: Mode
    ) -> dict[str, Any]:
        return {}

    def _class_scores(self, X: Any, finish: Callable[[Any], Any]) -> Any:
        """`finish` of the log odds (n, 1), or of log probabilities (n, K) up to a constant."""
        return self._scores(X, finish)

    def decision_function(self, X: Any) -> Any:
        """The log odds of the second class, (n,), or else a score for each class, (n, K)."""
        scores = self._class_scores(X, lambda scores: scores)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Any:
        """The most probable class, (n,). For rows on a device, labels that are text stay here."""
        codes = self._class_scores(X, lambda scores: likeliest(scores, len(self.classes_)))
        return labels_at(self.classes_, codes)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each of `classes_`, (n, K)."""
        return self._class_scores(X, lambda scores: probabilities(every_class(scores)))

    def predict_log_proba(self, X: Any) -> Any:
        """Their logarithms, which do not underflow."""
        return self._class_scores(X, lambda scores: log_probabilities(every_class(scores)))

    def _output_names(self) -> Sequence[Hashable]:
        return self.classes_.tolist()[len(self.classes_) == 2 :]

    def _remarks(self) -> list[str]:
        first, *rest = self.classes_.tolist()
        scale = (
            f"log odds of {rest[0]!r} against {first!r}"
            if len(rest) == 1
            else "scores that sum to 0"
        )
        lines = [f"{scale}; log-likelihood {self.log_likelihood_:.6g}"]
        if self.separated_:
            lines.append("Perfect separation: the terms without a standard error are unbounded.")
        elif not self.converged_:
            lines.append("The fit had not converged.")
        return lines


def _shown_contrasts(n_classes: int) -> Array:
    """The rows of `coef_` from those of theta."""
    return contrasts(n_classes)[n_classes == 2 :]


def _coefficients(theta: Array, survey: Survey) -> Array:
    coef, basis = to_classes(theta)[:, 1:].copy(), survey.coordinates.basis
    return coef if basis is None else coef @ basis.T


def _escaping(mode: Mode, survey: Survey) -> Array:
    """Whether each feature takes part in a separation."""
    if mode.escape is None:
        return np.zeros(len(survey.spreads), dtype=bool)
    moves = np.abs(_coefficients(mode.escape, survey)).max(axis=0) * survey.spreads
    return moves > 1e-3 * moves.max(initial=0.0)


def _moves_intercept(mode: Mode, survey: Survey) -> bool:
    """Whether the intercept takes part in a separation."""
    if mode.escape is None:
        return False
    coef = _coefficients(mode.escape, survey)
    levels = to_classes(mode.escape)[:, 0]
    return bool(np.abs(levels - coef @ survey.coordinates.centre).max() > 1e-3)
