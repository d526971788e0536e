import argparse
import importlib
import pkgutil
import statistics
import time
from collections import defaultdict

from benchmarks import corners
from benchmarks.corners.corner import rows
from benchmarks.harness import duration, parse

AREAS = [
    m.name for m in pkgutil.iter_modules(corners.__path__) if m.name not in {"corner", "__main__"}
]
SIZES = ["small", "middle", "large"]


def cell(row):
    ratio = f", {row.ratio:.{1 + (row.ratio < 1)}f}x" if row.peer else ""
    return f"{row.interface} {duration(row.seconds)}{ratio}"


def show(timed):
    first = timed[0]
    peer = f"{first.peer} {duration(first.peer_seconds)}" if first.peer else "no peer"
    slower = " SLOWER" if any(row.peer and row.ratio < 1 for row in timed) else ""
    cells = " | ".join(map(cell, timed))
    print(f"{first.model}.{first.method}, {first.shape} | {peer} | {cells}{slower}", flush=True)


def summarise(timed):
    by_model = defaultdict(list)
    for row in timed:
        by_model[row.model].append(row)
    print(
        "\n| Model | Timings | With a peer | Geometric mean | Least | Where |\n" + "|---" * 6 + "|"
    )
    for model, own in (by_model | {"All": timed}).items():
        if raced := [row for row in own if row.peer]:
            worst = min(raced, key=lambda row: row.ratio)
            mean = statistics.geometric_mean(row.ratio for row in raced)
            where = f"{worst.method}, {worst.shape}, {worst.interface}"
            counts = f"{len(own)} | {len(raced)}"
            print(f"| {model} | {counts} | {mean:.1f}x | {worst.ratio:.2f}x | {where} |")
        else:
            print(f"| {model} | {len(own)} | 0 | | | |")


def main():
    parser = argparse.ArgumentParser(description=corners.__doc__)
    parser.add_argument("--size", choices=SIZES, help="run the inputs of one size alone")
    parser.add_argument("--only", default="", help="run those whose 'Model.method' holds this text")
    parser.add_argument("--cpu", action="store_true", help="time by this process's CPU clock")
    arguments = parse(parser, AREAS)
    clock = time.process_time if arguments.cpu else time.perf_counter

    timed = []
    for area in arguments.areas:
        module = importlib.import_module(f"benchmarks.corners.{area}")
        for size in [arguments.size] if arguments.size else SIZES:
            for corner in getattr(module, size)():
                if arguments.only in f"{corner.model}.{corner.method}":
                    own = list(rows(corner, size == "large", clock))
                    show(own)
                    timed += own
    summarise(timed)


if __name__ == "__main__":
    main()
