import argparse
import importlib
import statistics

from benchmarks import harness

AREAS = [
    "mixture",
    "kmeans",
    "markov",
    "statespace",
    "bayesnet",
    "gp",
    "linear",
    "classify",
    "decomposition",
    "optimize",
    "neural",
    "gibbs",
    "gibbs_networks",
    "command_line",
]


def main():
    parser = argparse.ArgumentParser(description="Time latently beside its peers.")
    parser.add_argument("--only", default="", help="run the workloads whose name holds this text")
    parser.add_argument("--targets", action="store_true", help="run only those with a target")
    arguments = harness.parse(parser, AREAS)

    ratios = []
    for area in arguments.areas:
        module = importlib.import_module(f"benchmarks.{area}")
        print(f"\n## {area}\n\n{harness.HEADER}")
        for workload in module.workloads():
            if arguments.only in workload.name and (workload.target or not arguments.targets):
                ratio = harness.run(workload)
                if workload.target and "ours" not in workload.peers:
                    ratios.append(ratio)
        if not arguments.only:
            print("\n| First fit | Compiling | In a later process |\n|---|---|---|")
            for name, (setup, statement) in module.FIRST_CALLS.items():
                cold, warm = harness.first_calls(setup, statement)
                print(f"| {name} | {cold:.1f} s | {warm:.2f} s |", flush=True)
    if ratios:
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(
            f"\n{len(ratios)} rows with a target: geometric mean {mean:.1f}x, least {least:.1f}x."
        )


if __name__ == "__main__":
    main()
