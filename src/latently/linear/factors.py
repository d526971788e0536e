"""Factorisations for least squares, each by a quick route where that is safe, or a stable one.

Here `A` holds the features' rows and `Z` the targets', and the task is A b ≈ Z.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from latently._core.arrays import Array, divide
from latently._core.devices import is_on_device, namespace, to_host
from latently._core.linalg import inner_products, rated_cholesky
from latently._core.roots import column_squares
from latently._core.triangles import invert_in_cache

EPSILON = float(np.finfo(np.float64).eps)
_WELL_CONDITIONED = 1e6  # a product A'A may lose this factor of its precision
_SMALL_CELLS = 2**13
_QUICKER_IN_CACHE = range(100, 1024)  # fewer columns are not worth compiling, and more get threads
_WORTH_ROUNDS, _WIDEST_UNITS = 64, 1e10  # columns, and the ratio of their norms
_CLEAR, _LEAK = 1e3, 1e-8  # a value over its rounding; the share of a coefficient at risk
_NEGLIGIBLE_PART = 3e-7  # of a column in a vanishing combination of columns


class System(NamedTuple):
    """Rows of features and targets side by side, and for each column two norms."""

    rows: Array
    norms: Array
    noise: Array  # the norm that rounding alone could give it
    n_features: int

    @property
    def live(self) -> Array:
        """The features that are more than rounding."""
        return np.flatnonzero((self.norms > self.noise)[: self.n_features])

    def split(self, features: Array) -> tuple[Array, Array]:
        """The rows of some features, and those of the targets."""
        size = self.n_features
        A = self.rows[:, :size] if len(features) == size else self.rows[:, features]
        return A, self.rows[:, size:]

    def in_units(self, units: Array) -> "System":
        """The same with each feature divided by its unit."""
        every = np.append(units, np.ones(len(self.norms) - len(units)))
        return System(self.rows / every, self.norms / every, self.noise / every, self.n_features)

    def decides(self, basis: Array, combination: Array) -> bool:
        """Whether the data determines combination @ coefficients, given a whitening `basis`."""
        if basis.shape[1] == self.n_features:
            return True
        A, norms = self.rows[:, : self.n_features], self.norms[: self.n_features]
        if combination[norms <= self.noise[: self.n_features]].any():
            return False
        missed = divide(combination - A.T @ (A @ (basis @ (combination @ basis))), norms)
        return bool(np.linalg.norm(missed) <= 1e-6 * np.linalg.norm(divide(combination, norms)))

    def widen(self, features: Array, values: Array) -> Array:
        """Rows for all the features from rows for some, with zeros for the rest."""
        if len(features) == self.n_features:
            return values
        out = np.zeros((self.n_features, values.shape[1]), values.dtype)
        out[features] = values
        return out


class Whitening(NamedTuple):
    """A basis in which the features are orthonormal. The shortest solution is basis @ targets."""

    basis: Array  # (d, rank)
    targets: Array  # (rank, m)
    residual: Array  # (m,) sums of squares
    determined: Array  # (d,) whether the data decides the feature's coefficient


class Spectrum(NamedTuple):
    """The singular value decomposition A = U diag(values) V', and U'Z."""

    values: Array  # (rank,), falling
    vectors: Array  # V: (d, rank)
    targets: Array  # (rank, m)
    residual: Array  # (m,) sums of squares that no coefficients explain

    def solve(self, penalties: Any) -> Array:
        """Ridge coefficients (d, m), under one penalty or one an output."""
        values = self.values[:, None]
        return self.vectors @ (self.targets / (values + penalties / values))


def triangle(rows: Any) -> Array:
    """R of rows = Q R, on the host."""
    if is_on_device(rows):
        return to_host(namespace(rows).linalg.qr(rows)[1])
    if not 0 < rows.size < _SMALL_CELLS:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    size = min(rows.shape)  # SciPy's call costs less, but lets no other thread run
    packed = lapack.dgeqrt(min(size, 16), rows)[0][:size]
    return np.where(_below_diagonal(*packed.shape), 0.0, packed)


@functools.lru_cache(maxsize=32)
def _below_diagonal(n_rows: int, n_columns: int) -> Array:
    """`np.triu` makes this anew in each call, which costs more than a small factorisation."""
    return np.tri(n_rows, n_columns, -1, dtype=bool)


def whiten(system: System) -> Whitening:
    """The least-squares solution, whatever the features' units and rank."""
    live = system.live
    A, Z, residual = square(*system.split(live))
    noise, determined = system.noise[live], np.zeros(system.n_features, dtype=bool)
    if len(A) == len(live) > 0:
        basis, is_singular = _inverse(A), not A.diagonal().all()
        with np.errstate(all="ignore"):
            has_full_rank = not is_singular and np.square(noise) @ column_squares(basis.T) < 1
        if has_full_rank:
            determined[live] = True
            return Whitening(system.widen(live, basis), Z, residual, determined)
    space = _row_space(A, Z, system.norms[live], noise)
    determined[live] = space.determined
    basis = system.widen(live, space.basis @ np.linalg.inv(space.rows))
    return Whitening(basis, space.targets, residual + space.residual, determined)


def _inverse(upper: Array) -> Array:
    if len(upper) in _QUICKER_IN_CACHE:
        return invert_in_cache(upper.T.copy()).T
    return lapack.dtrtri(upper)[0]


def spectrum(system: System) -> Spectrum:
    """Singular values that keep their digits even where the features' units differ widely."""
    live = system.live
    A, Z, residual = square(*system.split(live))
    is_wide = len(A) < len(live)
    if len(live) >= _WORTH_ROUNDS and 4 * len(A) >= 3 * len(live):
        if found := _by_rounds(A, system.norms[live], system.noise[live]):
            left, values, right = found
            missed = np.square(Z - left @ (inside := left.T @ Z)).sum(axis=0)
            residual = residual + missed * (len(values) < len(A))
            return Spectrum(values, system.widen(live, right), inside, residual)
    elif A.size:
        squares, vectors = np.linalg.eigh(inner_products(A.T if is_wide else A))
        if squares[0] > max(squares[-1] / _WELL_CONDITIONED, system.noise[live].max() ** 2):
            values, vectors = np.sqrt(squares[::-1]), np.ascontiguousarray(vectors[:, ::-1])
            left = vectors if is_wide else A @ vectors / values
            right = A.T @ (vectors / values) if is_wide else vectors
            return Spectrum(values, system.widen(live, right), left.T @ Z, residual)
    space = _row_space(A, Z, system.norms[live], system.noise[live])
    values, vectors, Z = np.empty(0), space.basis, space.targets
    if len(Z):
        orthogonal, upper, order = _graded_qr(space.rows.T)
        # Divide and conquer is far quicker, but small values lose their digits to large ones.
        is_graded = abs(upper[0, 0]) > _WELL_CONDITIONED * abs(upper[-1, -1])
        driver: Any = "gesvd" if is_graded else "gesdd"
        left, values, right = scipy.linalg.svd(upper.T, lapack_driver=driver, check_finite=False)
        vectors, Z = vectors @ (orthogonal @ right.T), left.T @ Z[order]
    return Spectrum(values, system.widen(live, vectors), Z, residual + space.residual)


def _by_rounds(A: Array, norms: Array, noise: Array) -> tuple[Array, Array, Array] | None:
    """U, the values and V from Gram matrices, or None if those cannot tell data from rounding.

    What is too small to resolve beside the largest is the largest of the next round. Every label
    having an indicator makes for such values, and so do a few columns in large units.
    """
    if norms.max() > _WIDEST_UNITS * norms.min():
        return None
    lefts, sizes, rights = list[Array](), list[Array](), list[Array]()
    image, rest = A, None
    while image.size:
        squares, turn = np.linalg.eigh(inner_products(image))
        squares, turn = squares[::-1], np.ascontiguousarray(turn[:, ::-1])
        image, rest = image @ turn, turn if rest is None else rest @ turn
        values, rounding = np.sqrt(column_squares(image)), np.sqrt(noise**2 @ rest**2)
        if sizes and (values <= rounding).all():
            # Their own rounding must not reach the coefficients of columns in small units.
            reach, least = np.sqrt(norms**2 @ rest**2), sizes[-1].min()
            if (np.maximum(values, EPSILON * reach) * reach).max() > _LEAK * least**2:
                return None
            break
        count = np.count_nonzero(squares > squares[0] / _WELL_CONDITIONED)
        if not (count and (values > _CLEAR * rounding)[:count].all()):
            return None
        lefts.append(image[:, :count] / values[:count])
        sizes.append(values[:count])
        rights.append(rest[:, :count])
        rest = rest[:, count:]
        for left, size, right in zip(lefts, sizes, rights, strict=True):
            angles = left.T @ (A @ rest) / size[:, None]  # by which rounding has turned them
            rest, right[:] = rest - right @ angles, right + rest @ angles.T
        image = A @ rest
    return np.hstack(lefts), np.concatenate(sizes), np.hstack(rights)


def ridge(system: System, penalty: float) -> Array:
    """The shortest b (d, m) that minimises |Z − A b|² + penalty |b|²."""
    coef = quick_ridge(system, penalty)
    if coef is not None:
        return coef
    if penalty:
        return spectrum(system).solve(penalty)
    whitening = whiten(system)
    return whitening.basis @ whitening.targets


def quick_ridge(system: System, penalty: float) -> Array | None:
    """`ridge` by the normal equations of features or of rows, or None if they would lose digits."""
    live = system.live
    A, Z = system.split(live)
    is_wide = len(A) < len(live)
    gram = inner_products(A.T if is_wide else A)
    gram.flat[:: len(gram) + 1] += penalty
    upper, condition = rated_cholesky(gram, equilibrate=not is_wide)
    if condition > _WELL_CONDITIONED:
        return None
    solution = lapack.dpotrs(upper, Z if is_wide else A.T @ Z)[0]
    return system.widen(live, A.T @ solution if is_wide else solution)


def square(A: Array, Z: Array) -> tuple[Array, Array, Array]:
    """No more rows than features, triangular if as many, and the squares of Z in the other rows."""
    size = A.shape[1]
    if len(A) >= size and not _is_upper(A):
        rows = triangle(np.hstack([A, Z]))
        A, Z = rows[:, :size], rows[:, size:]
    return A[:size], Z[:size], np.square(Z[size:]).sum(axis=0)


def _is_upper(A: Array) -> bool:
    """Down the columns, as LAPACK lays its factors out. `np.tril` takes thrice as long."""
    return not (A.T != 0)[~np.tri(*A.T.shape, dtype=np.bool_)].any()


class _RowSpace(NamedTuple):
    """A square system of full rank for c, where the shortest b is basis @ c."""

    basis: Array  # orthonormal
    rows: Array
    targets: Array
    residual: Array
    determined: Array


def _row_space(A: Array, Z: Array, norms: Array, noise: Array) -> _RowSpace:
    """Drop the combinations of features that vanish, but for rounding. Units play no part."""
    left, values, right = np.linalg.svd(A / norms, full_matrices=False)
    rounding, rotated = np.linalg.norm(right * (noise / norms), axis=1), left.T @ Z
    kept = values > rounding
    right, rank = right[kept], np.count_nonzero(kept)
    # A feature that no such combination involves keeps its own axis. In tiny units, it would
    # otherwise pick up the rounding of the others.
    involvement = 1 - np.square(right).sum(axis=0)
    is_free = involvement > max(_NEGLIGIBLE_PART, rounding[~kept].max(initial=0.0)) ** 2
    own, basis = np.flatnonzero(~is_free), np.zeros((len(norms), rank))
    basis[own, np.arange(len(own))] = 1.0
    if len(own) < rank:
        span = np.linalg.svd(right[:, is_free], full_matrices=False)[2][: rank - len(own)]
        basis[is_free, len(own) :] = _graded_qr((span * norms[is_free]).T)[0]
    rows = (values[kept, None] * right * norms) @ basis
    return _RowSpace(basis, rows, rotated[kept], np.square(rotated[~kept]).sum(axis=0), ~is_free)


def _graded_qr(rows: Array) -> tuple[Array, Array, Array]:
    """rows[:, order] = Q R. With the large rows first, the small ones keep their digits."""
    falling = np.argsort(-np.abs(rows).max(axis=1))
    orthogonal, upper, order = scipy.linalg.qr(rows[falling], mode="economic", pivoting=True)
    return orthogonal[np.argsort(falling)], upper, order
