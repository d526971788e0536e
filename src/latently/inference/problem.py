"""What the EM driver needs to know of a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np

from latently._core.arrays import Array
from latently._core.partitioned.partitions import Partitions
from latently._core.workers import Workers, add_pairs

Params = TypeVar("Params")


class Field(ABC, Generic[Params]):
    """Several starts of one problem, which take their steps together."""

    row_weights: Array

    @abstractmethod
    def step(self, momentum: float, is_scored: bool) -> Array:
        """A step of EM, carried on by this share of the last one.

        If `is_scored`, it returns each start's log-likelihood of each row before it, (starts, n).
        """

    @abstractmethod
    def log_priors(self) -> Array | float:
        """Of each start."""

    @abstractmethod
    def keep(self, places: Array) -> None:
        """Go on with these starts only, in this order."""

    @abstractmethod
    def params(self, place: int) -> Params:
        """Where one start has got to."""


class EMProblem(ABC, Generic[Params]):
    """A model and its data, as `em` sees them.

    Give `blocks`, `start`, `e_step` and `m_step`. The rest is optional.

    Attributes
    ----------
    blocks : sequence
        The data, in pieces of any kind. Threads share them out.
    n_rows : int
        The number of observations, which `tol` is relative to.
    """

    blocks: Sequence[Any]
    n_rows: int = 1
    parts: "Partitions[EMProblem[Params]] | None" = None  # if set, their data is the data

    @property
    def total_weight(self) -> float:
        """The number of observations, counted by weight."""
        return self.n_rows

    @abstractmethod
    def start(self, rng: np.random.Generator, attempt: int) -> Params:
        """Parameters to start from. `attempt` counts from 0, for problems that vary their style."""

    @abstractmethod
    def e_step(self, params: Params, block: Any) -> tuple[Any, float]:
        """A block's expected statistics, which merge with `+`, and its log-likelihood."""

    @abstractmethod
    def m_step(self, statistics: Any, params: Params) -> Params:
        """The best parameters for these statistics. Held ones keep their value in `params`."""

    def log_likelihood(self, params: Params, block: Any) -> float:
        """A block's log-likelihood. Override it if that is cheaper without the statistics."""
        return self.e_step(params, block)[1]

    def sweep(self, params: Params, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        """One pass over the data. Override it if the blocks depend on one another."""
        if not with_statistics:
            return None, workers.fold(lambda block: self.log_likelihood(params, block), self.blocks)
        return workers.fold(lambda block: self.e_step(params, block), self.blocks, add_pairs)

    def measure(self, params: Params, workers: Workers, with_statistics: bool) -> tuple[Any, float]:
        """`sweep`, wherever the data lies."""
        if self.parts is None:
            return self.sweep(params, workers, with_statistics)
        return self.parts.fold(
            lambda part, own: part.sweep(params, own, with_statistics),
            add_pairs if with_statistics else lambda left, right: (None, left[1] + right[1]),
            workers,
        )

    def log_prior(self, params: Params) -> float:
        """The log prior density, for MAP."""
        return 0.0

    def to_coordinates(self, params: Params) -> Array | None:
        """The parameters as an unconstrained, unit-free vector. This allows acceleration."""
        return None

    def from_coordinates(self, coordinates: Array, like: Params) -> Params:
        """The inverse of `to_coordinates`. `like` supplies whatever the vector leaves out."""
        raise NotImplementedError("A problem with to_coordinates needs from_coordinates too.")

    def is_degenerate(self, params: Params) -> bool:
        """Whether these parameters owe their likelihood to a singularity. They then rank last."""
        return False

    def may_fall(self) -> bool:
        """Whether the M-step maximises something else than the objective, so that it can fall."""
        return False

    def rounding(self, params: Params) -> float:
        """The rounding error of a row's log-likelihood, where that can be large."""
        return 0.0

    def closed_form(self, workers: Workers) -> tuple[Params, Any] | None:
        """The best parameters and their statistics, where nothing is latent."""
        return None

    def log_likelihood_from(self, params: Params, statistics: Any) -> float | None:
        """The log-likelihood without another pass, if the statistics of `closed_form` settle it."""
        return None

    def subsample(self, rng: np.random.Generator) -> Self:
        """A smaller problem on which to compare starts."""
        return self

    def adopt(self, params: Params) -> Params:
        """A start here from parameters found on the subsample, which may rule out other rows."""
        return params

    def evident_start(self, rng: np.random.Generator) -> Params | None:
        """A start that is so plainly the best that "auto" need try no other, if there is one."""
        return None

    def head_start(self, attempt: int) -> float:
        """The gain over this start that a less cautious one may owe to chance, so must exceed."""
        return 0.0

    def field(
        self, rng: np.random.Generator, attempts: range, leader: Params | None
    ) -> Field[Params] | None:
        """These starts side by side, if one pass can step them all. Some may vary the `leader`."""
        return None

    def rearranged(self, leader: Params, rng: np.random.Generator) -> Iterable[Params]:
        """Starts that may beat this fit by a move that EM cannot make, the likeliest first."""
        return ()

    def usual_starts(self) -> int:
        """How many starts to try when `n_init` is "auto"."""
        return 1
