"""Warnings point at the caller."""

import pytest

import latently as lt
from latently._core.errors import warn_unconverged


def test_a_warning_names_the_line_that_called_the_library():
    with pytest.warns(lt.ConvergenceWarning, match="EM had not converged after max_iter=3") as seen:
        warn_unconverged("EM", 3)
    assert seen[0].filename == __file__
