"""The settings of a multilayer network."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal

from latently._core.arrays import Seed
from latently._core.checks import fraction, not_negative, one_of, positive, whole_number
from latently.neural.network import ACTIVATIONS

_USUAL_BATCH = 200
_USUAL_RATE = 1e-3
_USUAL_ITERATIONS, _MOST_ITERATIONS = 200, 1000
_LATE_ITERATIONS, _RESOLUTION = 50, 0.3


@dataclass(eq=False, repr=False)
class MLPSettings:
    """As `MLPClassifier` describes them."""

    hidden_layer_sizes: int | Sequence[int] = (100,)
    _: KW_ONLY
    activation: str = "relu"
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float | Literal["auto"] = "auto"
    power_t: float = 0.5
    max_iter: int | Literal["auto"] = "auto"
    shuffle: bool = True
    tol: float = 1e-4
    n_iter_no_change: int = 10
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    max_fun: int = 15000
    standardize: bool = True
    categorical: Sequence[Hashable] | None = None
    numeric: Sequence[Hashable] | None = None
    ignore: Sequence[Hashable] | None = None
    handle_unknown: Literal["error", "missing"] = "error"
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    def _check_settings(self) -> None:
        one_of("activation", self.activation, ACTIVATIONS)
        one_of("solver", self.solver, ("adam", "sgd", "lbfgs"))
        one_of("learning_rate", self.learning_rate, ("constant", "invscaling", "adaptive"))
        for name in ("alpha", "power_t", "tol"):
            not_negative(name, getattr(self, name))
        for name in ("momentum", "validation_fraction", "beta_1", "beta_2"):
            fraction(name, getattr(self, name))
        positive("epsilon", self.epsilon)
        whole_number("max_iter", self._most_iterations)
        whole_number("max_fun", self.max_fun)
        if self.n_iter_no_change != float("inf"):
            whole_number("n_iter_no_change", self.n_iter_no_change)

    @property
    def _most_iterations(self) -> int:
        return _MOST_ITERATIONS if self.max_iter == "auto" else self.max_iter

    def _has_levelled(self, losses: Sequence[float], n_rows: int) -> bool:
        """Whether "auto" ends here, where the loss falls by less than so few rows can resolve.

        Such gains come from learning the noise by heart. Plain SGD is slow even where they do not.
        """
        if self.max_iter != "auto" or self.solver == "sgd" or len(losses) < _USUAL_ITERATIONS:
            return False
        gain = min(losses[:-_LATE_ITERATIONS]) - min(losses[-_LATE_ITERATIONS:])
        return gain < max(_RESOLUTION / n_rows**0.5, _LATE_ITERATIONS * self.tol)

    def _hidden_sizes(self) -> list[int]:
        given: Any = self.hidden_layer_sizes
        sizes = [given] if isinstance(given, Integral) or not hasattr(given, "__iter__") else given
        return [whole_number("Each of hidden_layer_sizes", size) for size in sizes]

    def _rows_a_batch(self, n_rows: int) -> int:
        given = _USUAL_BATCH if self.batch_size == "auto" else self.batch_size
        return min(whole_number("batch_size", given), n_rows)

    def _first_rate(self, sizes: Sequence[int], n_rows: int) -> float:
        """Few inputs need longer steps to move a unit as far, and few rows give few steps."""
        if self.learning_rate_init != "auto":
            return positive("learning_rate_init", self.learning_rate_init)
        n_batches = n_rows / self._rows_a_batch(n_rows)
        rate = max(min(0.04 / sizes[0] ** 2, 2 / max(sizes), 0.02 / n_batches**0.5), _USUAL_RATE)
        # On a few wide rows, Adam moves all of a unit's weights in concert, and overshoots.
        return min(rate, 0.1 * n_batches / sizes[0]) if self.solver == "adam" else rate
