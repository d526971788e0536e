"""Time ours and the peers in turn, on the same input, and check that the answers agree."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

LEAST_RUNS, MOST_RUNS, SECONDS_A_SIDE = 3, 51, 1.0
SLOW_SECONDS = 5.0  # a call that takes longer is timed once
SETTLE_SECONDS = 0.2  # the peers' idle BLAS and OpenMP threads spin for a while after a call


@dataclass(frozen=True)
class Workload:
    """Calls that do the same work. `check` raises unless two of their results agree."""

    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any, Any], None]
    target: float | None = None
    peer_share: float = 1.0  # of the cases, where a peer takes them one by one; its time is scaled


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float
    result: Any


def parse(parser, areas):
    """The command's arguments, which begin with some of the areas. None named means all."""
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(areas)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - set(areas):
        parser.error(f"no area is called {unknown.pop()!r}; choose from {', '.join(areas)}")
    arguments.areas = arguments.areas or areas
    warnings.simplefilter("ignore")  # fixed numbers of steps do not converge, on either side
    return arguments


def close(rtol, atol=0.0):
    """A check that two arrays, or two numbers, are nearly equal."""
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)


def at_least(slack):
    """A check that our objective is no lower than the peer's, less `slack` of its size."""

    def check(ours, theirs):
        assert ours >= theirs - slack * abs(theirs), f"ours reached {ours}, the peer {theirs}"

    return check


def timed(call, clock=time.perf_counter):
    """The seconds that a call takes, and its result."""
    started = clock()
    result = call()
    return clock() - started, result


def median_seconds(call, least_runs, most_runs, budget, clock=time.perf_counter):
    """The median time of a call, over as many runs as the `budget` of seconds allows."""
    times = []
    while len(times) < least_runs or (sum(times) < budget and len(times) < most_runs):
        times.append(timed(call, clock)[0])
    return statistics.median(times)


def measure(call, compiles=False, least_runs=LEAST_RUNS):
    """The median time of a call after a first one, and the most memory that NumPy held for that."""
    time.sleep(SETTLE_SECONDS)
    if compiles:
        call()
    tracemalloc.start()
    first, result = timed(call)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    least_runs = 1 if first > SLOW_SECONDS else least_runs
    return Timing(median_seconds(call, least_runs, MOST_RUNS, SECONDS_A_SIDE), peak / 1e6, result)


def run(workload):
    """Print the workload's row of a Markdown table, and return its ratio to the fastest peer."""
    ours = measure(workload.ours, compiles=True)
    least_runs = LEAST_RUNS if workload.target else 1  # a slow peer is timed once on other rows
    peers = {name: measure(call, least_runs=least_runs) for name, call in workload.peers.items()}
    for peer in peers.values():
        workload.check(ours.result, peer.result)
    name, peer = min(peers.items(), key=lambda pair: pair[1].seconds)
    peer_seconds = peer.seconds / workload.peer_share
    ratio = peer_seconds / ours.seconds
    target = "" if workload.target is None else f"{workload.target:g}x"
    missed = " missed" if workload.target and ratio < workload.target else ""
    print(
        f"| {workload.name} | {duration(ours.seconds)} | {name} {duration(peer_seconds)} "
        f"| {ratio:.{1 + (ratio < 1)}f}x | {target}{missed} "
        f"| {ours.peak_megabytes:.0f} / {peer.peak_megabytes:.0f} |",
        flush=True,
    )
    return ratio


HEADER = (
    "| Workload | Ours | Fastest peer | Ratio | Target | Peak MB, ours / peer |\n"
    + "|---" * 6
    + "|"
)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def first_calls(setup, statement):
    """Seconds for a statement in a new process with an empty compile cache, and in the next."""
    script = (
        f"import time, numpy as np, latently as lt\n{setup}\n"
        f"started = time.perf_counter()\n{statement}\nprint(time.perf_counter() - started)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-W", "ignore", "-c", script]
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
