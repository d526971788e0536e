"""Convex sets. A projection p of x is right if it is in the set, and (x − p)·(z − p) ≤ 0 on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from latently.optimize import (
    AffineImage,
    Ball,
    Box,
    ConvexSet,
    HalfSpace,
    Hyperplane,
    PSDCone,
    Simplex,
)

norm = np.linalg.norm
RNG = np.random.default_rng(0)
WIDE, TALL, SHIFT = RNG.normal(size=(3, 5)), RNG.normal(size=(3, 2)), np.array([1.0, -2, 0.5])
STIFF = RNG.normal(size=(3, 3)) * [1e-4, 1, 1e2]


def cut_cube(v):
    return -linprog(-v, [[1, 2, 3], [-1, 1, 0]], [1, 0.2], bounds=(-1, 1)).fun


# Each set with its support function, the most that v·z reaches on it.
BOUNDED = {
    "ball": (Ball(SHIFT, 2), lambda v: v @ SHIFT + 2 * norm(v)),
    "box": (Box([0, -1, 2], [1, 1, 2]), lambda v: np.maximum(v * [0, -1, 2], v * [1, 1, 2]).sum()),
    "simplex": (Simplex(2), lambda v: 2 * v.max()),
    "moved": (SHIFT + -3 * Simplex(), lambda v: v @ SHIFT - 3 * v.min()),
    "ellipsoid": (AffineImage(Ball(), STIFF, SHIFT), lambda v: v @ SHIFT + norm(v @ STIFF)),
    "flat ellipse": (TALL @ Ball(), lambda v: norm(v @ TALL)),
    "zonotope": (WIDE @ (2 * Box(0, 1) - 1), lambda v: np.abs(v @ WIDE).sum()),
    "hull": (WIDE @ Simplex(), lambda v: (v @ WIDE).max()),
    "image of an image": (STIFF @ (TALL @ Ball()), lambda v: norm(v @ STIFF @ TALL)),
    "image of a sum": (TALL @ (Ball() + Box(-1, 1)), lambda v: norm(v @ TALL) + norm(v @ TALL, 1)),
    "sum": (Ball() + Box(-1, 1) - Simplex(), lambda v: norm(v) + norm(v, 1) - v.min()),
    "polytope": (Box(-1, 1) & HalfSpace([1, 2, 3], 1) & HalfSpace([-1, 1, 0], 0.2), cut_cube),
    "disc": (Ball() & Hyperplane([0, 0, 2], 1.2), lambda v: 0.6 * v[2] + 0.8 * norm(v[:2])),
}


@pytest.mark.parametrize("name", BOUNDED)
@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([0.3, 3.0, 30.0]))
def test_projections_against_support_functions(name, seed, spread):
    (region, support), rng = BOUNDED[name], np.random.default_rng(seed)
    x = spread * rng.normal(size=3)
    nearest = region.project(x)
    assert support(x - nearest) == pytest.approx((x - nearest) @ nearest, abs=1e-7)
    assert all(v @ nearest <= support(v) + 1e-9 for v in rng.normal(size=(3, 3)))
    assert nearest in region
    assert (x in region) == (norm(x - nearest) < 1e-9)


@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_planes(unit):
    plane, half = (
        Hyperplane([3 * unit, 4 * unit], 5 * unit),
        HalfSpace([3 * unit, 4 * unit], 5 * unit),
    )
    np.testing.assert_allclose([plane.project([0, 0]), half.project([6, 8])], [[0.6, 0.8]] * 2)
    np.testing.assert_array_equal(half.project([0, 0]), [0, 0])
    assert plane.distance([6, 8]) == pytest.approx(9)


def test_images_of_planes():
    stretch = np.diag([1.0, 2.0])
    np.testing.assert_allclose((stretch @ Hyperplane([3, 8], 5)).project([0, 0]), [0.6, 0.8])
    np.testing.assert_allclose((stretch @ HalfSpace([3, 8], 5)).project([6, 8]), [0.6, 0.8])
    assert [0, 0] in stretch @ HalfSpace([3, 8], 5)
    assert [1e6] in [[1, 0]] @ Hyperplane([1, 1], 0)


def test_a_matrix_splits_into_the_cone_and_its_polar():
    M = np.random.default_rng(1).normal(size=(5, 5))
    nearest = PSDCone().project(M)
    rest = (M + M.T) / 2 - nearest
    assert np.linalg.eigvalsh(nearest).min() > -1e-14 < -np.linalg.eigvalsh(rest).max()
    assert np.vdot(nearest, rest) == pytest.approx(0, abs=1e-13)
    assert nearest in PSDCone(5)
    assert [[1, 1], [0, 1]] not in PSDCone()


def test_nearest_correlation_matrix():
    is_diagonal = np.eye(3, dtype=bool)
    unit_diagonal = Box(np.where(is_diagonal, 1, -np.inf), np.where(is_diagonal, 1, np.inf))
    nearest = (PSDCone() & unit_diagonal).project([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    # The edge is 1 + b = 2 a², on which 4 (1 − a)² + 2 b² is least where 4 a³ − a = 1.
    a = np.roots([4, 0, -1, -1]).real.max()
    np.testing.assert_allclose(nearest[0], [1, a, 2 * a * a - 1], atol=1e-10)


def test_a_narrow_wedge():
    wedge = HalfSpace([0.01, 1], 0) & HalfSpace([0.01, -1], 0)
    np.testing.assert_allclose(wedge.project([1, 0.3]), 0, atol=1e-8)


def test_a_far_point_lands_on_the_simplex():
    np.testing.assert_array_equal(Simplex().project([1e16, 1e16, 0]), [0.5, 0.5, 0])


def test_a_set_of_ones_own_combines_with_the_others():
    class Orthant(ConvexSet):
        def nearest(self, x):
            return np.maximum(x, 0)

    np.testing.assert_allclose((Orthant() & Ball()).project([3, -4]), [1, 0], atol=1e-12)
    np.testing.assert_array_equal((0 * Orthant() + [1, 2]).project([3, -4]), [1, 2])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: (Ball([0, 0]) & Ball([3, 0])).project([1, 1]), "no point in common"),
        (lambda: Ball([0, 0]).project([1, 2, 3]), r"shape \(2,\)"),
        (lambda: Ball([0, 0]) + Ball([0, 0, 0]), "do not match"),
        (lambda: Ball().project([np.nan]), "finite"),
        (lambda: Ball(radius=-1), "radius"),
        (lambda: Box(1, 0), "empty"),
        (lambda: Hyperplane([0, 0]), "zero"),
        (lambda: PSDCone().project([1, 2]), "square"),
        (lambda: np.eye(3) @ Ball([0, 0]), "cannot map"),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("seed", range(4))
def test_a_sets_part_of_a_ball_is_projected_on_as_by_iteration(seed):
    rng = np.random.default_rng(seed)
    ball, box, x = Ball(0.3 * rng.normal(size=5), 1.2), Box(0, 1), 2 * rng.normal(size=5)
    iterated = (ball & box & Box()).project(x)
    np.testing.assert_allclose((box & ball).project(x), iterated, atol=1e-9)
