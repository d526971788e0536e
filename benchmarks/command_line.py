"""Whole commands, from the start of the process, beside a script of pandas and scikit-learn."""

from pathlib import Path

from benchmarks.corners.command_line import LINEAR, PREDICT, corner, scratch
from benchmarks.harness import Workload

FIRST_CALLS = {}


def workloads():
    with scratch() as folder:
        for n_rows in (200, 500_000):
            for name, race in (("fit linear", LINEAR), ("predict", PREDICT)):
                found = corner(race, Path(folder), n_rows)
                peers = {peer: setup(None) for peer, setup in found.peers.items()}
                title = f"latently {name}, {n_rows:,} x 10"
                yield Workload(title, found.ours(None), peers, race.check)
