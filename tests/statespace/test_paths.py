"""Drawn paths are linear in the normals behind them, so their distribution is checked exactly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from latently.inference.kalman import passes
from tests.statespace.case import covariance, model_of, random_values, with_gaps
from tests.statespace.oracle import condition


class Axes(np.random.Generator):
    """Gives a draw of zeros, and then one along each axis."""

    def standard_normal(self, shape):
        n_steps, count, n = shape
        return np.eye(count, n_steps * n, -1).reshape(count, n_steps, n).swapaxes(0, 1).copy()


def assert_joint(values, y, units=1.0):
    n_steps, n = len(y), len(values["initial_mean"])
    paths = model_of(values).sample_states(y, n_steps * n + 1, Axes(np.random.PCG64()))
    truth = condition(values, y)
    joint = (truth.joint[:, :n, :, :n] / units / np.reshape(units, (-1, 1, 1))).reshape(
        n_steps * n, -1
    )
    moves = ((paths[1:] - paths[0]) / units).reshape(n_steps * n, -1)
    assert_allclose(paths[0] / units, truth.states / units, atol=1e-8)
    assert_allclose(moves.T @ moves, joint, atol=1e-8 * max(joint.max(), 1))


@pytest.mark.parametrize("start", ["finite", "singular", "diffuse", "partly diffuse"])
@pytest.mark.parametrize("noise", ["regular", "singular shocks", "singular errors"])
@pytest.mark.parametrize("units", [[1.0, 1, 1], [2.0**-30, 1, 2.0**27]], ids=["plain", "odd"])
def test_paths_have_the_joint_posterior(start, noise, units):
    rng, units = np.random.default_rng(len(start + noise)), np.array(units)
    values = random_values(rng, 3, 2)
    if noise != "regular":
        name, size = ("transition_cov", 3) if "shocks" in noise else ("observation_cov", 2)
        values[name] = covariance(rng, size, 1)
    values["initial_cov"] = {
        "finite": values["initial_cov"],
        "singular": covariance(rng, 3, 2),
        "diffuse": np.diag([np.inf] * 3),
        "partly diffuse": np.diag([1, np.inf, 0]),
    }[start]
    y = with_gaps(model_of(values).sample(6, 0)[0], 0.2)
    y[3] = np.nan
    values["transition"] *= units[:, None] / units
    values["observation"] /= units
    for name in ("transition_cov", "initial_cov", "initial_mean", "transition_offset"):
        values[name] = values[name] * (np.outer(units, units) if "cov" in name else units)
    assert_joint(values, y, units)


def test_paths_in_pieces_and_once_settled(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_PIECE_STEPS", 13)
    rng = np.random.default_rng(0)
    values = random_values(rng, 1, 1) | {"transition": np.array([[0.1]])}
    assert_joint(values, rng.normal(size=(20, 1)))
