"""Running chains: their seeds, threads, warm-up and thinning, and the store of their draws."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from latently._core.arrays import Array, Seed, generator
from latently._core.checks import fits_in_memory, whole_number
from latently._core.progress import counter
from latently._core.workers import Workers

N_DRAWS, N_CHAINS = 1000, 4

# One chain. It takes `count` more sweeps, and returns the values after each, shaped (count, ...).
# What it draws must not depend on how the sweeps are divided among calls.
Advance = Callable[[int], Mapping[str, Array]]

_SECONDS_A_CALL = 0.05
_FEWEST_WARMUP = 200
_PILOT_CALLS = 3
_WORTH_A_THREAD = 1e-3  # seconds a sweep; quicker Python sweeps only fight over the GIL


@dataclass(frozen=True)
class Schedule:
    """How many chains run, for how long, and from which seed."""

    n_draws: int
    n_chains: int
    n_warmup: int
    thin: int
    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(
        cls,
        model: Any,
        n_draws: int,
        n_chains: int,
        n_warmup: int | None,
        thin: int,
        random_state: Seed,
    ) -> Self:
        """The checked arguments of a `sample_posterior`, with what the model's settings add."""
        sweeps = whole_number("n_draws", n_draws) * whole_number("thin", thin)
        usual = max(sweeps // 4, _FEWEST_WARMUP)
        seed = getattr(model, "random_state", None) if random_state is None else random_state
        return cls(
            int(n_draws),
            whole_number("n_chains", n_chains),
            usual if n_warmup is None else whole_number("n_warmup", n_warmup, 0),
            int(thin),
            generator(seed),
            getattr(model, "n_jobs", None),
            bool(getattr(model, "verbose", False)),
        )

    @property
    def n_sweeps(self) -> int:
        """The sweeps that one chain takes."""
        return self.n_warmup + self.n_draws * self.thin

    def run(
        self, begin: Callable[[int, np.random.Generator], Advance], *, compiled: bool = False
    ) -> dict[str, Array]:
        """Draws by name, (chain, draw, ...), from the chains that `begin(index, rng)` starts.

        `compiled` says that even a quick sweep runs without the GIL.
        """
        seeds = np.random.SeedSequence(self.rng.integers(2**63, size=2)).spawn(self.n_chains)
        store, stop = _Store(self), threading.Event()

        def finish(chain: _Chain) -> None:
            try:
                while not chain.is_done and not stop.is_set():
                    chain.step()
            except BaseException:
                stop.set()
                raise

        bar = counter("Gibbs", self.verbose, "sweeps", self.n_chains * self.n_sweeps)
        with Workers(self.n_jobs) as workers, bar as report:
            chains = [
                _Chain(index, begin(index, np.random.default_rng(seed)), store, report)
                for index, seed in enumerate(seeds)
            ]
            if not compiled and self.n_jobs is None and chains[0].pilot() < _WORTH_A_THREAD:
                workers.count = 1
            try:
                workers.map(finish, chains)
            finally:
                stop.set()
        return store.draws


def in_rounds(rounds: Iterator[Mapping[str, Array]]) -> Advance:
    """A chain whose sweeps come several at a time. What a call does not take waits for the next."""
    waiting: list[Mapping[str, Array]] = []

    def advance(count: int) -> dict[str, Array]:
        ready = sum(map(_length, waiting))
        while ready < count:
            waiting.append(next(rounds))
            ready += _length(waiting[-1])
        joined = {name: np.concatenate([part[name] for part in waiting]) for name in waiting[0]}
        waiting[:] = [{name: values[count:] for name, values in joined.items()}]
        return {name: values[:count] for name, values in joined.items()}

    return advance


def _length(values: Mapping[str, Array]) -> int:
    return len(next(iter(values.values())))


class _Store:
    """Room for every draw, made when the first shows their shapes."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.draws: dict[str, Array] = {}
        self._lock = threading.Lock()

    def put(self, chain: int, first: int, values: Mapping[str, Array]) -> None:
        with self._lock:
            self.draws = self.draws or self._allocate(values)
            for name, room in self.draws.items():
                part = values[name]
                if part.shape[1:] != room.shape[2:]:
                    raise ValueError(
                        f"{name!r} changed shape from {room.shape[2:]} to {part.shape[1:]}, so "
                        "its draws cannot be kept."
                    )
                if not np.can_cast(part.dtype, room.dtype):
                    room = self.draws[name] = room.astype(np.result_type(room, part))
                room[chain, first : first + len(part)] = part

    def _allocate(self, values: Mapping[str, Array]) -> dict[str, Array]:
        leading = self.schedule.n_chains, self.schedule.n_draws
        n_bytes = sum(math.prod(part.shape[1:]) * part.itemsize for part in values.values())
        fits_in_memory(
            math.prod(leading) * n_bytes // 8,
            f"Keeping {math.prod(leading):,} draws",
            "Take fewer, with a larger thin, or keep fewer variables.",
        )
        return {n: np.empty(leading + part.shape[1:], part.dtype) for n, part in values.items()}


class _Chain:
    """A chain that advances in calls short enough for Ctrl-C and the progress bar."""

    def __init__(
        self, index: int, advance: Advance, store: _Store, report: Callable[[int], Any]
    ) -> None:
        self._index, self._advance, self._store, self._report = index, advance, store, report
        self._taken, self._batch = 0, 1

    @property
    def is_done(self) -> bool:
        return self._taken == self._store.schedule.n_sweeps

    def pilot(self) -> float:
        """The seconds that a sweep takes, once anything it calls has compiled."""
        return min(self.step() for _ in range(_PILOT_CALLS) if not self.is_done)

    def step(self) -> float:
        """Take some sweeps, and return the seconds that each took."""
        schedule = self._store.schedule
        count = min(self._batch, schedule.n_sweeps - self._taken)
        began = time.perf_counter()
        values = self._advance(count)
        seconds = max(time.perf_counter() - began, 1e-9) / count
        kept = max(self._taken - schedule.n_warmup, 0) // schedule.thin
        wanted = slice(
            schedule.n_warmup + (kept + 1) * schedule.thin - 1 - self._taken, None, schedule.thin
        )
        self._store.put(self._index, kept, {name: part[wanted] for name, part in values.items()})
        self._taken += count
        self._batch = max(min(int(_SECONDS_A_CALL / seconds), 16 * count), 1)
        self._report(count)
        return seconds
