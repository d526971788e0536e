"""A Metropolis-Hastings block, for a variable whose conditional has no closed form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from latently._core.arrays import Array

State = Mapping[str, Any]

_SHAPE_UPDATES = 0.15, 0.3, 0.5, 0.75  # the shares of the warm-up after which a shape is learned


@dataclass(frozen=True)
class Metropolis:
    """A block for `gibbs` that proposes a value of one variable, and accepts or rejects it.

    A proposal x' is accepted with probability min(1, p(x') q(x | x') / (p(x) q(x' | x))).
    By default it is a Gaussian random walk. Its size, and for a vector its covariance, are tuned
    during the warm-up and then held.

    Parameters
    ----------
    name : str
        The entry of the state to move: a number or an array.
    log_density : callable
        `log_density(state)`, up to terms without this variable. Return `-inf` outside its support.
    step : float or array
        The walk's standard deviation, before any tuning.
    adapt : bool
        Whether to tune it.
    propose : callable, optional
        `propose(value, rng)` returns a proposal and log q(value | proposal) - log q(proposal |
        value), which is 0 if q is symmetric. It replaces the walk.

    Examples
    --------
    >>> import latently as lt
    >>> laplace = lt.Metropolis("x", lambda state: -abs(state["x"] - 3))
    >>> round(float(lt.gibbs([laplace], {"x": 0.0}, random_state=0).mean("x")))
    3
    """

    name: str
    log_density: Callable[[State], float]
    _: KW_ONLY
    step: Any = 1.0
    adapt: bool = True
    propose: Callable[[Any, np.random.Generator], tuple[Any, float]] | None = None

    def __post_init__(self) -> None:
        if not np.all(np.isfinite(self.step) & (np.asarray(self.step) > 0)):
            raise ValueError(f"step must be positive; got {self.step!r}.")

    def __call__(self, state: State, rng: np.random.Generator) -> State:
        """The state after one step, without tuning."""
        return Walker(self, 0)(state, rng)


class Walker:
    """One chain's use of a `Metropolis` block: its tuning, and its count of accepted proposals."""

    def __init__(self, block: Metropolis, n_warmup: int) -> None:
        self.block, self._n_warmup = block, n_warmup
        self._n_steps = self._n_accepted = 0
        self._scale, self._root = 1.0, np.empty(0)
        self._was_too_small, self._n_reversals = True, 0
        self._visited: list[Array] = []

    @property
    def acceptance(self) -> float:
        """The share of proposals accepted since the warm-up."""
        return self._n_accepted / max(self._n_steps - self._n_warmup, 1)

    def __call__(self, state: State, rng: np.random.Generator) -> State:
        name = self.block.name
        if not isinstance(state, Mapping) or name not in state:
            raise ValueError(f"Metropolis needs a state that is a dict with the entry {name!r}.")
        proposal, correction = (self.block.propose or self._walk)(state[name], rng)
        moved = {**state, name: proposal}
        here = float(self.block.log_density(state))
        if not math.isfinite(here):
            raise ValueError(
                f"The log-density is {here} at {name} = {state[name]}. Start where it is finite."
            )
        gain = float(self.block.log_density(moved)) - here + correction
        chance = 0.0 if math.isnan(gain) else math.exp(min(gain, 0.0))
        is_accepted = rng.random() < chance
        state = moved if is_accepted else state
        self._n_steps += 1
        if self._n_steps > self._n_warmup:
            self._n_accepted += is_accepted
        elif self.block.adapt and self.block.propose is None:
            self._tune(np.ravel(state[name]), chance)
        return state

    def _walk(self, value: Any, rng: np.random.Generator) -> tuple[Any, float]:
        noise = rng.standard_normal(np.shape(value))
        if self._root.size:
            shaped = (self._root @ noise.ravel()).reshape(noise.shape)
        else:
            shaped = self.block.step * noise
        return value + self._scale * shaped, 0.0

    def _tune(self, value: Array, chance: float) -> None:
        # The best rate falls from 0.44 for a number to 0.234 in many dimensions.
        excess = chance - (0.234 + 0.206 / value.size)
        # Steps shrink only when their direction turns, so that any unit is soon reached.
        self._n_reversals += (excess > 0) != self._was_too_small
        self._was_too_small = excess > 0
        self._scale *= math.exp(2 * excess / (1 + self._n_reversals) ** 0.75)
        if value.size > 1:
            self._visited.append(value.copy())
            if any(self._n_steps == int(share * self._n_warmup) for share in _SHAPE_UPDATES):
                self._learn_shape(np.array(self._visited))

    def _learn_shape(self, visited: Array) -> None:
        count, size = visited.shape
        if count > 2 * size and np.ptp(visited, axis=0).all():
            covariance = np.cov(visited.T)
            covariance += np.diag(np.diag(covariance)) * (size / count) ** 2
            self._root = np.linalg.cholesky(covariance)
            self._scale, self._n_reversals, self._visited = 2.38 / math.sqrt(size), 0, []
