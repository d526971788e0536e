"""What a command's own process leaves undone."""

import importlib
import json
import subprocess
import sys

import pytest

from latently.cli.startup import Deferring


@pytest.fixture
def deferred(tmp_path, monkeypatch):
    """A package that counts its runs, and whose import is put off."""
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/__init__.py").write_text("import sys\nsys.runs.append(1)\nanswer = 42")
    (tmp_path / "slow/part.py").write_text("from slow import answer")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "runs", [], raising=False)
    monkeypatch.setattr(sys, "meta_path", [Deferring(frozenset({"slow"})), *sys.meta_path])
    yield
    for name in ("slow", "slow.part"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("used", ["slow", "slow.part"])
@pytest.mark.usefixtures("deferred")
def test_a_deferred_package_runs_once_when_it_is_used(used):
    exec("import slow\nimport slow")
    assert sys.runs == []
    assert importlib.import_module(used).answer == 42
    assert not hasattr(sys.modules["slow"], "absent")
    assert sys.runs == [1]


def test_a_later_command_loads_neither_statistics_nor_the_compiler(run, tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,2.5\n2,4.5\n3,6.5\n4,9.5\n")
    line = "fit linear in.csv --target y --json"
    expected = run(line)
    script = (
        "import sys; from latently.cli import main; main()\n"
        "assert not {'scipy.stats._stats_py', 'numba.np.linalg'} & {*sys.modules}\n"
        "assert 'numba.experimental.jitclass' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, *line.split()])
    assert json.loads(printed)["quality"] == expected["quality"]
