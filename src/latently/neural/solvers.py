"""Training a network: by minibatches, or by L-BFGS on all the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.optimize

from latently._core.arrays import Array, divide
from latently._core.progress import Report
from latently.neural.losses import LOSSES
from latently.neural.mlp_settings import MLPSettings
from latently.neural.network import Backpropagation, Network
from latently.neural.rows import Features
from latently.optimize.updates import Plateau, UpdateRule, minibatches

_LEAST_ADAPTIVE_RATE = 1e-6
_SWING_STEPS = 50
# A loss this many times the first has diverged: in any epoch, and in the last.
_WILD, _WILD_AT_THE_END = 1e8, 30.0


@dataclass(frozen=True)
class Examples:
    """Features with their targets and weights. `output` names the loss."""

    features: Features
    targets: Array
    weights: Array
    output: str


@dataclass
class Record:
    """How training went, with a loss for each epoch or L-BFGS step."""

    losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    n_seen: int = 0
    converged: bool = False


class Batches:
    """The mean loss with its penalty, and its gradient, from some of the training rows."""

    def __init__(self, network: Network, examples: Examples, rows: Array, size: int) -> None:
        self.network, self.rows, self.size = network, rows, size
        self._examples = examples
        self._backpropagation = Backpropagation(network, LOSSES[examples.output])
        self._X = examples.features.room(size, network.dtype)
        self.mean_weight = float(examples.weights[rows].mean())
        self.gradient = self._backpropagation.gradient.flat

    def loss(self, batch: Array, total_weight: float, alpha: float) -> float:
        """(Σ weight * loss + alpha |W|² / 2) / total_weight. It sets `gradient`."""
        return self._backpropagation(*self._read(batch, total_weight), alpha / total_weight)

    def mean_loss(self, batch: Array, alpha: float) -> float:
        """`loss` by the weight that a batch has on average: its own would cancel its rows'."""
        return self.loss(batch, len(batch) * self.mean_weight, alpha)

    def glance(self, alpha: float) -> float:
        """`mean_loss` of rows from all over, without its gradient."""
        batch = self.rows[:: len(self.rows) // self.size][: self.size]
        total_weight = len(batch) * self.mean_weight
        return self._backpropagation.value(*self._read(batch, total_weight), alpha / total_weight)

    def _read(self, batch: Array, total_weight: float) -> tuple[Any, Array, Array]:
        examples = self._examples
        X, targets = examples.features.read(batch, self._X), examples.targets.take(batch, axis=0)
        return X, targets, examples.weights.take(batch) / total_weight

    @property
    def target_size(self) -> float:
        """A loss that is no sign of divergence: about that of predicting zero."""
        examples = self._examples
        return float(np.mean(examples.targets**2)) if examples.output == "identity" else 0.0


class Validation:
    """Scores held-out rows after each epoch, and keeps the best parameters."""

    def __init__(self, network: Network, examples: Examples, rows: Array, tol: float) -> None:
        self._network, self._loss = network, LOSSES[examples.output]
        self._X = examples.features.read(rows, examples.features.room(len(rows), network.dtype))
        self._targets, self._output = examples.targets[rows], examples.output
        self._weights = examples.weights[rows] / examples.weights[rows].sum()
        self._plateaus = Plateau(tol), Plateau(tol)
        self._best, self.best_parameters = (-np.inf, -np.inf), network.layers.flat.copy()

    def judge(self, record: Record) -> int:
        """The epochs since the score or the loss improved: accuracy alone moves too seldom."""
        scores = self._network.scores(self._X)
        score = self._score(scores.T)
        loss = self._loss(scores, self._targets, self._weights)
        record.validation_scores.append(score)
        record.validation_losses.append(loss)
        if (score, -loss) > self._best:
            self._best, self.best_parameters = (score, -loss), self._network.layers.flat.copy()
        return min(self._plateaus[0].note(-score), self._plateaus[1].note(loss))

    def _score(self, scores: Array) -> float:
        """Accuracy, or R²."""
        targets, weights = self._targets, self._weights
        if self._output == "softmax":
            return float(weights @ (scores.argmax(axis=1) == targets))
        if self._output == "logistic":
            return float(weights @ ((scores > 0) == targets).all(axis=1))
        errors = weights @ ((np.exp(scores) if self._output == "exp" else scores) - targets) ** 2
        return float(1 - divide(errors, weights @ (targets - weights @ targets) ** 2).mean())


def run_epochs(
    batches: Batches,
    rule: UpdateRule,
    settings: MLPSettings,
    n_epochs: int,
    record: Record,
    validation: Validation | None,
    rng: np.random.Generator,
    report: Report,
) -> None:
    """Stochastic gradient descent, until the loss stops improving. It adds to `record`."""
    first_rate = rate = settings._first_rate(batches.network.sizes, len(batches.rows))
    schedule = settings.learning_rate if settings.solver == "sgd" else "constant"
    plateau, n_forgiven, n_earlier = Plateau(settings.tol), 0, len(record.losses)
    usual = max(batches.glance(settings.alpha), batches.target_size, 1.0)
    for _ in range(n_epochs):
        if schedule == "invscaling":
            rate = first_rate / (record.n_seen + 1) ** settings.power_t
        loss = _epoch(batches, rule, rate, settings.alpha, rng if settings.shuffle else None)
        record.losses.append(loss)
        record.n_seen += len(batches.rows)
        _refuse_divergence(loss < _WILD * usual, record, settings, first_rate)
        report(loss)
        n_idle = validation.judge(record) if validation else plateau.note(loss)
        if settings._has_levelled(record.losses[n_earlier:], len(batches.rows)):
            record.converged = True
            break
        n_forgiven = min(n_forgiven, n_idle)
        # With few steps an epoch, one overshoot of the momentum would pass for a plateau.
        is_recent = n_idle * len(batches.rows) < _SWING_STEPS * batches.size
        is_swinging = is_recent and loss > plateau.best + settings.tol
        if n_idle - n_forgiven > settings.n_iter_no_change and not is_swinging:
            if schedule != "adaptive" or rate <= _LEAST_ADAPTIVE_RATE:
                record.converged = True
                break
            rate, n_forgiven = rate / 5, n_idle
    # An epoch's loss is from before its steps, so the last step is still to be judged.
    last = batches.glance(settings.alpha)
    is_sound = last < _WILD_AT_THE_END * usual and bool(np.isfinite(rule.x).all())
    _refuse_divergence(is_sound, record, settings, first_rate)
    if validation:
        batches.network.layers.flat[:] = validation.best_parameters


def _epoch(
    batches: Batches, rule: UpdateRule, rate: float, alpha: float, rng: np.random.Generator | None
) -> float:
    total = 0.0
    for batch in minibatches(batches.rows, batches.size, rng):
        total += len(batch) * batches.mean_loss(batch, alpha)
        if len(batch) < batches.size:  # or its few rows would count as much as a whole batch
            batches.gradient *= len(batch) / batches.size
        rule.step(batches.gradient, rate)
    return total / len(batches.rows)


def _refuse_divergence(is_sound: bool, record: Record, settings: MLPSettings, rate: float) -> None:
    if not is_sound:
        advice = "" if settings.standardize else ", or set standardize=True"
        raise ValueError(
            f"Training diverged by epoch {len(record.losses)}: the learning rate is too large for "
            f"these data, and the loss blew up. Lower learning_rate_init from {rate:g}{advice}."
        )


def run_lbfgs(batches: Batches, settings: MLPSettings, record: Record, report: Report) -> None:
    """SciPy's L-BFGS on the loss of all the rows. It adds to `record`."""
    rows, parameters = batches.rows, batches.network.layers.flat
    parts = [rows[start : start + batches.size] for start in range(0, len(rows), batches.size)]
    total_weight, n_earlier = len(rows) * batches.mean_weight, len(record.losses)

    def objective(x: Array) -> tuple[float, Array]:
        parameters[:] = x
        loss, gradient = 0.0, np.zeros_like(x)
        for part in parts:
            loss += batches.loss(part, total_weight, settings.alpha if part is parts[0] else 0.0)
            gradient += batches.gradient
        return loss, gradient

    def note(intermediate_result: Any) -> None:
        record.losses.append(float(intermediate_result.fun))
        report(record.losses[-1])
        if settings._has_levelled(record.losses[n_earlier:], len(rows)):
            record.converged = True
            raise StopIteration

    most = settings._most_iterations
    options = {"maxiter": most, "maxfun": settings.max_fun, "gtol": settings.tol}
    result = scipy.optimize.minimize(
        objective, parameters.copy(), jac=True, method="L-BFGS-B", callback=note, options=options
    )
    if not np.isfinite(result.fun):
        raise ValueError("Training diverged: the loss overflows. Set standardize=True.")
    parameters[:] = result.x
    if not result.nit:
        record.losses.append(float(result.fun))
    record.n_seen += result.nfev * len(rows)
    record.converged |= bool(result.success)
