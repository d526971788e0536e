"""Values that JSON lacks, each as a tag and the simpler parts from which it is built again."""

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from latently._core.moments import Moments

_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_LARGEST_POOL = 1024
_SCALAR_TYPE = re.compile(
    r"bool|str|bytes|(u?int|float|complex)\d+|(datetime|timedelta)64(\[\w+\])?"
)


class Kind(NamedTuple):
    """A type of value, and its way to and from a list of parts."""

    holds: type
    split: Callable[[Any], Any]
    join: Callable[..., Any]


def _by_fields(holds: type, *fields: str) -> Kind:
    return Kind(holds, lambda value: [getattr(value, field) for field in fields], holds)


def _by_text(holds: type, parse: Callable[[str], Any]) -> Kind:
    return Kind(holds, lambda value: [str(value)], parse)


def _moment(holds: type, parse: Callable[[str], Any]) -> Kind:
    """The text has only the offset from UTC, so a zone with a name adds that."""

    def split(value: Any) -> list[str]:
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        return [str(value), zone] if zone else [str(value)]

    def join(text: str, zone: str | None = None) -> Any:
        return parse(text).astimezone(ZoneInfo(zone)) if zone else parse(text)

    return Kind(holds, split, join)


def _collection(holds: type, order: Callable[[Any], Any] = list) -> Kind:
    return Kind(holds, order, lambda *items: holds(items))


def _in_order(items: Any) -> list[Any]:
    return sorted(items, key=repr)  # as a set's own order differs from run to run


def _split_scalar(value: Any) -> list[Any]:
    plain = {"U": str, "S": bytes, "f": float, "b": bool}.get(value.dtype.kind)
    name = {"U": "str", "S": "bytes"}.get(value.dtype.kind, value.dtype.name)
    return [name, plain(value) if plain else value.astype("i8" if name[0] in "dt" else name).item()]


def _join_scalar(name: str, value: Any) -> Any:
    if not _SCALAR_TYPE.fullmatch(name):
        raise ValueError(f"{name!r} is no type of number")
    return np.array(value, name)[()]


def _split_generator(rng: np.random.Generator) -> list[Any]:
    # `spawn` draws on the seed sequence, which is no part of the state.
    seeds = getattr(rng.bit_generator.seed_seq, "state", None)
    return [rng.bit_generator.state, seeds]


def _seed_sequence(state: dict[str, Any] | None) -> np.random.SeedSequence:
    if state and state["pool_size"] > _LARGEST_POOL:
        raise ValueError(f"a seed's pool may hold {_LARGEST_POOL} words at most")
    return np.random.SeedSequence(**state or {})


def _bit_generator(state: dict[str, Any], seeds: dict[str, Any] | None = None) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"{state['bit_generator']!r} is no generator of NumPy's")
    bits = getattr(np.random, state["bit_generator"])(_seed_sequence(seeds))
    bits.state = state
    return bits


def _join_random_state(state: dict[str, Any]) -> np.random.RandomState:
    rng = np.random.RandomState(_bit_generator(state))
    rng.set_state(state)
    return rng


def _join_index(labels: list[Any], names: list[Any]) -> Any:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, name=names[0], tupleize_cols=False)


# The first that fits is used, so a subclass comes before its base.
KINDS = {
    "numpy": Kind(np.generic, _split_scalar, _join_scalar),
    "float": _by_text(float, float),  # those that are not finite
    "tuple": _collection(tuple),
    "set": _collection(set, _in_order),
    "frozenset": _collection(frozenset, _in_order),
    "range": _by_fields(range, "start", "stop", "step"),
    "slice": _by_fields(slice, "start", "stop", "step"),
    "complex": _by_fields(complex, "real", "imag"),
    "bytes": Kind(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": _by_text(Decimal, Decimal),
    "fraction": _by_fields(Fraction, "numerator", "denominator"),
    "uuid": _by_text(UUID, UUID),
    "na": Kind(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": Kind(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": _moment(pd.Timestamp, pd.Timestamp),
    "datetime": _moment(datetime.datetime, datetime.datetime.fromisoformat),
    "date": _by_text(datetime.date, datetime.date.fromisoformat),
    "time": _by_text(datetime.time, datetime.time.fromisoformat),
    "duration": _by_text(pd.Timedelta, pd.Timedelta),
    "timedelta": _by_fields(datetime.timedelta, "days", "seconds", "microseconds"),
    "period": Kind(pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "interval": _by_fields(pd.Interval, "left", "right", "closed"),
    "range_index": Kind(
        pd.RangeIndex,
        lambda index: [range(index.start, index.stop, index.step), index.name],
        pd.RangeIndex.from_range,
    ),
    "index": Kind(pd.Index, lambda index: [index.tolist(), list(index.names)], _join_index),
    "series": Kind(
        pd.Series,
        lambda series: [series.to_numpy(), series.index, series.name],
        lambda values, index, name: pd.Series(values, index, name=name),
    ),
    "frame": Kind(pd.DataFrame, lambda f: [f.to_numpy(), f.index, f.columns], pd.DataFrame),
    "objects": Kind(
        np.ndarray,  # those of numbers have files of their own
        lambda array: [list(array.shape), array.ravel().tolist()],
        lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    ),
    "moments": _by_fields(Moments, "weight", "mean", "scatter"),
    "seed_sequence": Kind(np.random.SeedSequence, lambda seeds: [seeds.state], _seed_sequence),
    "generator": Kind(
        np.random.Generator,
        _split_generator,
        lambda state, seeds: np.random.Generator(_bit_generator(state, seeds)),
    ),
    "random_state": Kind(
        np.random.RandomState, lambda rng: [rng.get_state(legacy=False)], _join_random_state
    ),
}
