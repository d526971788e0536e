"""Parameters as points of an unbounded space, many at a time, with the change of volume."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from latently._core.arrays import Array
from latently.inference import domains
from latently.inference.domains import Domain

_TINY = np.finfo(np.float64).tiny


class Chart:
    """One coordinate for each free number of some named parameters."""

    def __init__(self, named: Mapping[str, Domain]) -> None:
        self._named = named
        self.size = sum(domain.n_free for domain in named.values())

    def point(self, values: Mapping[str, Any]) -> Array:
        """The coordinates of one set of values, (size,)."""
        return np.concatenate([_flatten(d, values[name]) for name, d in self._named.items()])

    def values(self, points: Array) -> tuple[dict[str, Any], Array]:
        """Values (B, ...) from points (B, size), and the log-determinant of that map, (B,)."""
        values, volumes = _unfold_each(list(self._named.values()), points)
        return dict(zip(self._named, values, strict=True)), volumes


def _flatten(domain: Domain, value: Any) -> Array:
    match domain:
        case domains.ListOf():
            return np.concatenate(list(map(_flatten, domain.parts.values(), value)))
        case domains.Constant():
            return np.empty(0)
        case domains.Simplex():
            later = np.cumsum(value[..., ::-1], axis=-1)[..., -2::-1]
            value = _probits(value[..., :-1], later)
        case domains.Probability():
            value = _probits(value, 1 - value)
        case domains.Positive() | domains.NonNegative():
            value = np.log(value + _TINY)
        case domains.PositiveDefinite():
            factors, own = np.linalg.cholesky(value), np.arange(value.shape[-1])
            factors[..., own, own] = np.log(factors[..., own, own])
            value = factors[..., own[:, None] >= own]
    return value.ravel()


def _probits(own: Array, others: Array) -> Array:
    """Of own / (own + others). Where few counts give log-odds long tails, these are near normal."""
    lesser = (np.minimum(own, others) + _TINY) / (own + others + 2 * _TINY)
    return np.copysign(ndtri(lesser), own - others)


def _log_normal(points: Array) -> Array:
    return -(points**2 + math.log(2 * math.pi)) / 2


def _unfold_each(parts: list[Domain], points: Array) -> tuple[list[Any], Array]:
    values, volumes, first = [], np.zeros(len(points)), 0
    for domain in parts:
        value, log_slopes = _unfold(domain, points[:, first : first + domain.n_free])
        values.append(value)
        volumes += log_slopes.reshape(len(points), -1).sum(axis=1)
        first += domain.n_free
    return values, volumes


def _unfold(domain: Domain, points: Array) -> tuple[Any, Array]:
    """The values, and terms (B, ...) that sum to the log-determinant."""
    if isinstance(domain, domains.ListOf):
        return _unfold_each(list(domain.parts.values()), points)
    shape = len(points), *domain.shape
    match domain:
        case domains.Constant():
            return np.broadcast_to(domain.value, shape), points
        case domains.Simplex():
            # Each probability in turn takes its share of what is left.
            probits, probs = points.reshape(*shape[:-1], shape[-1] - 1), np.ones(shape)
            np.cumprod(ndtr(-probits), axis=-1, out=probs[..., 1:])
            log_slopes = np.log(probs[..., :-1]) + _log_normal(probits)
            probs[..., :-1] *= ndtr(probits)
            return probs, log_slopes
        case domains.Probability():
            return ndtr(points).reshape(shape), _log_normal(points)
        case domains.Positive() | domains.NonNegative():
            return np.exp(points).reshape(shape), points
        case domains.PositiveDefinite():
            factors, own = np.zeros(shape), np.arange(shape[-1])
            factors[..., own[:, None] >= own] = points.reshape(*shape[:-2], -1)
            logs = factors[..., own, own]
            factors[..., own, own] = np.exp(logs)
            return factors @ factors.mT, (len(own) + 1 - own) * logs + math.log(2)
    return points.reshape(shape).copy(), points[:, :0]
