import json
import shlex
from typing import NamedTuple

import pytest

from latently.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `latently ...` in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *words: Outcome(main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def run(command):
    """Run a line that must succeed, and return what it prints: as an object, under --json."""

    def run(line):
        code, out, err = command(*shlex.split(line))
        assert code == 0, err
        return json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def refusal(command):
    """Run a line that must be refused, and return the one line that says why."""

    def refusal(line):
        code, out, err = command(*shlex.split(line))
        assert (code, out, err.count("\n")) == (2, "", 1), err
        return err

    return refusal
