"""The Gibbs driver: sweeps of full conditionals, in several chains."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from latently._core.arrays import Array, Seed
from latently._core.errors import ConvergenceWarning, listing, warn
from latently.inference.chains import N_CHAINS, N_DRAWS, Schedule
from latently.inference.metropolis import Metropolis, Walker
from latently.inference.posterior import Posterior, Simulate

__all__ = ["Metropolis", "Sweeps", "gibbs"]

Conditional = Callable[[Any, np.random.Generator], Any]
Keep = Collection[str] | Callable[[Any], Mapping[str, Any]] | None


def gibbs(
    blocks: Sequence[Conditional],
    state: Any,
    *,
    n_draws: int = N_DRAWS,
    n_chains: int = N_CHAINS,
    n_warmup: int | None = None,
    thin: int = 1,
    keep: Keep = None,
    simulate: Simulate | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Posterior:
    """Sample a joint distribution by drawing each part of it in turn, given the rest.

    Chains that have not mixed give a `ConvergenceWarning`.

    Parameters
    ----------
    blocks : list of callables
        Each is `block(state, rng)`, and returns the next state. For a dict, it may return only
        the entries that it drew. Use `Metropolis` where a conditional has no closed form.
    state : dict, list of dicts, or callable
        Where chains start: one state for all, one each, or `state(rng)` to draw one each. Starts
        that differ let R-hat see a chain that is stuck. A dataclass or an array also serves.
    n_draws, n_chains : int
        The draws kept from each chain, and the chains.
    n_warmup : int, optional
        Sweeps discarded first. By default a quarter as many as follow, and at least 200.
    thin : int
        Sweeps for each draw kept.
    keep : list of str, or callable, optional
        The entries to keep, or `keep(state)` giving a dict. By default, those whose names do not
        begin with an underscore. Leave per-row variables out, to save memory.
    simulate : callable, optional
        `simulate(values, rng, ...)` draws new data from one draw, for `sample_predictive`.
    random_state : int or Generator, optional
    n_jobs : int, optional
        Threads, one chain at a time on each. By default every core, unless a sweep is too quick
        to gain from them. The draws do not depend on it.
    verbose : bool
        Show a progress bar.

    Examples
    --------
    Two standard normals with correlation 0.6:

    >>> import numpy as np, latently as lt
    >>> def draw_x(state, rng):
    ...     return {"x": rng.normal(0.6 * state["y"], 0.8)}
    >>> def draw_y(state, rng):
    ...     return {"y": rng.normal(0.6 * state["x"], 0.8)}
    >>> draws = lt.gibbs([draw_x, draw_y], {"x": 0.0, "y": 0.0}, random_state=0).draws
    >>> draws["x"].shape, round(float(np.mean(draws["x"] * draws["y"])), 1)
    ((4, 1000), 0.6)
    """
    settings = SimpleNamespace(n_jobs=n_jobs, verbose=verbose)
    schedule = Schedule.of(settings, n_draws, n_chains, n_warmup, thin, random_state)
    if not isinstance(blocks, Sequence) or not blocks or not all(map(callable, blocks)):
        raise TypeError("blocks must be a list of functions, each (state, rng) -> state.")
    chains: list[Sweeps] = []

    def begin(index: int, rng: np.random.Generator) -> Sweeps:
        start = _start(state, index, n_chains, rng)
        chains.append(Sweeps(blocks, start, rng, keep, schedule.n_warmup))
        return chains[-1]

    draws = schedule.run(begin)
    rates = [chain.acceptance() for chain in chains]
    acceptance = {name: np.array([rate[name] for rate in rates]) for name in rates[0]}
    posterior = Posterior(draws, simulate=simulate, acceptance=acceptance)
    if n_draws > 1 and all((values == values[:1, :1]).all() for values in draws.values()):
        warn(
            "The chains never left their start, so they have not mixed. Where one variable "
            "determines another, draw them in one block.",
            ConvergenceWarning,
        )
        return posterior
    return posterior.checked()


class Sweeps:
    """One chain of blocks, in the form that `Schedule.run` takes."""

    def __init__(
        self,
        blocks: Sequence[Conditional],
        state: Any,
        rng: np.random.Generator,
        keep: Keep = None,
        n_warmup: int = 0,
    ) -> None:
        self.state, self._rng, self._keep = state, rng, keep
        self._blocks = [Walker(b, n_warmup) if isinstance(b, Metropolis) else b for b in blocks]

    def __call__(self, count: int) -> dict[str, Array]:
        kept = []
        for _ in range(count):
            self.sweep()
            # Copies, because a block may change an array in place.
            kept.append({name: np.array(value) for name, value in self._values().items()})
        if not kept[0]:
            raise ValueError("The state has nothing to keep.")
        return {name: _stacked(name, [values[name] for values in kept]) for name in kept[0]}

    def sweep(self) -> None:
        """Run each block once."""
        for block in self._blocks:
            drawn = block(self.state, self._rng)
            is_dict = isinstance(self.state, Mapping)
            if drawn is None or (is_dict and not isinstance(drawn, Mapping)):
                name = getattr(block, "__name__", repr(block))
                raise TypeError(f"The block {name} must return the state; got {drawn!r}.")
            self.state = {**self.state, **drawn} if is_dict else drawn

    def acceptance(self) -> dict[str, float]:
        """The share of proposals that each Metropolis block accepted after the warm-up."""
        return {b.block.name: b.acceptance for b in self._blocks if isinstance(b, Walker)}

    def _values(self) -> Mapping[str, Any]:
        if callable(self._keep):
            return self._keep(self.state)
        entries = _entries(self.state)
        if self._keep is None:
            return {n: value for n, value in entries.items() if not str(n).startswith("_")}
        names = [self._keep] if isinstance(self._keep, str) else self._keep
        if absent := [name for name in names if name not in entries]:
            raise ValueError(f"keep names {listing(absent)}, but the state has {listing(entries)}.")
        return {name: entries[name] for name in names}


def _start(state: Any, index: int, n_chains: int, rng: np.random.Generator) -> Any:
    if callable(state):
        state = state(rng)
    elif isinstance(state, list | tuple) and state and isinstance(state[0], Mapping):
        if len(state) != n_chains:
            raise ValueError(f"There are {len(state)} starts for n_chains={n_chains}.")
        state = state[index]
    return copy.deepcopy(state)


def _entries(state: Any) -> Mapping[str, Any]:
    if isinstance(state, Mapping):
        return state
    if dataclasses.is_dataclass(state):
        return {field.name: getattr(state, field.name) for field in dataclasses.fields(state)}
    return state._asdict() if hasattr(state, "_asdict") else {"state": state}


def _stacked(name: str, values: list[Array]) -> Array:
    if values[0].dtype.kind not in "biuf" or len({value.shape for value in values}) > 1:
        raise ValueError(
            f"{name!r} is not a number or an array of one shape, so its draws cannot be kept. "
            "Leave it out with keep=."
        )
    return np.array(values)
