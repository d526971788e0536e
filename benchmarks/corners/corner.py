"""One method on one input, and how it is timed.

An area's module has `small()`, `middle()` and `large()`, which yield `Corner`s.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.harness import SETTLE_SECONDS, median_seconds, timed

MOST_RUNS, SECONDS_A_SIDE = 25, 0.1
SLOW_SECONDS = 0.3  # a peer's first call that takes longer is not made again

# Takes the input, does what is not to be timed, and returns the call to time.
Setup = Callable[[Any], Callable[[], Any]]


def as_pandas(X):
    """A frame as a file's reader would make it, with each column in memory of its own."""
    if isinstance(X, pd.DataFrame):
        return X
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(X.reshape(len(X), -1).T)})


def as_polars(X):
    return pl.from_pandas(as_pandas(X))


FRAMES = {"pandas": as_pandas, "Polars": as_polars}
AS_GIVEN = {"array": lambda X: X}
INTERFACES = AS_GIVEN | FRAMES


@dataclass(frozen=True)
class Corner:
    """A method, its input `X`, and the peers that do the same job, if any do.

    Ours is given `X` through each of the `interfaces`. So are the peers, unless
    `peers_take_frames` is false. But on a large input, their time on `X` as it is stands for the
    frames too, which favours them, for as long as ours is the shorter.
    `check` raises unless our result and a peer's agree.
    """

    model: str
    method: str
    shape: str
    X: Any
    ours: Setup
    peers: dict[str, Setup] = field(default_factory=dict)
    check: Callable[[Any, Any], None] | None = None
    interfaces: dict[str, Callable[[Any], Any]] = field(default_factory=INTERFACES.copy)
    peers_take_frames: bool = True
    peer_share: float = 1.0  # of the rows, where a peer takes them one by one; its time is scaled


@dataclass(frozen=True)
class Row:
    model: str
    method: str
    shape: str
    interface: str
    seconds: float
    peer: str | None
    peer_seconds: float | None

    @property
    def ratio(self):
        return self.peer and self.peer_seconds / self.seconds


def fitting(make, *others, answer=lambda model: model):
    """The `Setup` that times `answer(make().fit(X, *others))`."""
    return lambda X: lambda: answer(make().fit(X, *others))


def calling(fitted, method, *others, **options):
    """The `Setup` that times `fitted(X).method(X, *others, **options)`, less the fit."""

    def setup(X):
        call = getattr(fitted(X), method)
        return lambda: call(X, *others, **options)

    return setup


def glance(call, clock, compiles):
    """The median time of a call, from fewer runs than a workload gets, and its result."""
    first, result = timed(call, clock)
    if not compiles and first > SLOW_SECONDS:
        return first, result
    least_runs = 3 if first < SLOW_SECONDS else 1  # or one pause of the collector would decide
    return median_seconds(call, least_runs, MOST_RUNS, SECONDS_A_SIDE, clock), result


def rows(corner, large, clock=time.perf_counter):
    """Time a corner, for a `Row` of each interface."""
    peers = {}
    for number, (interface, convert) in enumerate(corner.interfaces.items()):
        X = convert(corner.X)
        seconds, result = glance(corner.ours(X), clock, compiles=number == 0 or not large)
        is_behind = any(taken < seconds for taken, _ in peers.values())
        same_input = corner.peers_take_frames and (not large or is_behind)
        if same_input or number == 0:
            given = X if same_input else corner.X
            peers = {name: glance(at(given), clock, False) for name, at in corner.peers.items()}
            time.sleep(SETTLE_SECONDS * np.any([taken > 0.01 for taken, _ in peers.values()]))
        for _, theirs in peers.values():
            corner.check(result, theirs)
        peer = min(peers, key=lambda name: peers[name][0], default=None)
        taken = peer and peers[peer][0] / corner.peer_share
        yield Row(corner.model, corner.method, corner.shape, interface, seconds, peer, taken)
