import subprocess
import sys

import latently as lt
from tests.bayesnet.case import random_network

SCRIPT = """
import pathlib, sys
from latently.bayesnet.queries import NetworkQueries
from latently.io.files import load_network

NetworkQueries(load_network(pathlib.Path(sys.argv[1]), None)).query("v0", {"v6": "s0"})
print(*sorted({"sklearn", "pandas", "narwhals", "networkx", "scipy.special"} & {*sys.modules}))
"""


def test_a_file_is_queried_without_the_libraries_that_fitting_needs(tmp_path):
    lt.save(random_network(4, zeros=0), path := tmp_path / "net.bif")
    run = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == ("", "")


def test_cached_code_runs_without_a_search_for_numbas_extensions(tmp_path):
    lt.save(network := random_network(4, zeros=0), path := tmp_path / "net.bif")
    network.query("v0", {"v6": "s0"})
    script = f"import numba.core.entrypoints as found; found.init_all = None\n{SCRIPT}"
    subprocess.run([sys.executable, "-c", script, path], check=True)
