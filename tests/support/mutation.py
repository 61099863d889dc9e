"""Hostile input for fuzzers: valid JSON with a part replaced, and bytes with a part changed.

SAYSO_FUZZ_SCALE multiplies the number of examples, and SAYSO_FUZZ_SEED chooses others.
"""

import json
import os
from dataclasses import dataclass

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st

SCALE = int(os.environ.get("SAYSO_FUZZ_SCALE", "1"))
SEED = int(os.environ.get("SAYSO_FUZZ_SEED", "0"))


def fuzzer(examples):
    """Seed a Hypothesis test, and give it that many examples for each unit of scale."""
    limits = settings(max_examples=examples * SCALE, suppress_health_check=list(HealthCheck))
    return lambda test: seed(SEED)(limits(test))


@dataclass(frozen=True, repr=False)
class Literal:
    """Text that goes into JSON as it is, since no encoder would write it."""

    text: str

    def __repr__(self):
        return f"Literal({self.text[:20]!r}, {len(self.text)} long)"


def nested(depth, opening="[", closing="]"):
    return Literal(f"{opening * depth}0{closing * depth}")


def dumps(value):
    match value:
        case Literal(text):
            return text
        case dict():
            return "{" + ",".join(f"{dumps(k)}:{dumps(v)}" for k, v in value.items()) + "}"
        case list():
            return "[" + ",".join(map(dumps, value)) + "]"
        case _:
            return json.dumps(value, ensure_ascii=False)


def encoded(value):
    return dumps(value).encode(errors="backslashreplace")


_WRONG_TYPES = [None, True, False, 0, 1, -1, 0.5, "", "true", [], {}, [[]], [None], {"": {}}]
_NUMBERS = [2**31, 2**63, -(2**63) - 1, 10**400, *map(Literal, ["9" * 5000, "1e999", "NaN", "-0"])]
_TEXTS = ["\0", "a\0b", "\ud800", "a\udfff", "\x1b[2J", "\n", "\u2028", "\ufeff", "é" * 5000]
_DEPTHS = st.sampled_from([50, 400, 900, 2100, 100_000])
hostile = st.one_of(
    st.sampled_from(_WRONG_TYPES),
    st.sampled_from(_NUMBERS),
    st.sampled_from(_TEXTS),
    st.builds(nested, _DEPTHS) | st.builds(nested, _DEPTHS, st.just('{"a":'), st.just("}")),
)


def _places(value, path=()):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(child, (*path, key))
    yield path


def _changed(value, path, how, new):
    if not path:
        if how == "add" and isinstance(value, dict):
            return {**value, "extra": new}
        if how == "taint" and isinstance(value, str) and isinstance(new, str):
            return value + new
        return new
    key, copy = path[0], value.copy()
    if len(path) == 1 and how == "drop":
        del copy[key]
    elif len(path) == 1 and how == "repeat" and isinstance(value, dict):
        copy[Literal(dumps(key))] = new
    else:
        copy[key] = _changed(value[key], path[1:], how, new)
    return copy


@st.composite
def mutated(draw, value):
    """A JSON value with a part or two replaced, extended, dropped, or given twice."""
    for _ in range(draw(st.sampled_from([1, 1, 2]))):
        path = draw(st.sampled_from(list(_places(value))))
        how = draw(st.sampled_from(["replace", "taint", "drop", "add", "repeat"]))
        value = _changed(value, path, how, draw(hostile))
    return value


@st.composite
def garbled(draw, data):
    """Bytes with a stretch of them replaced by noise, or by a piece of themselves."""
    at, source = draw(st.integers(0, len(data))), draw(st.integers(0, len(data)))
    marks = st.sampled_from([b"\n", b"\r", b" ", b"\0", b'"', b"\\", b"\xff", b"\xed\xa0\x80"])
    new = draw(marks | st.binary(max_size=8) | st.just(data[source : source + 30]))
    return data[:at] + new + data[at + draw(st.sampled_from([0, 1, 9, len(data)])) :]


def lines_like(*values):
    """Lines that are near misses of these values, or plain noise."""
    valid = st.sampled_from(values)
    return st.one_of(
        valid.flatmap(mutated).map(encoded),
        valid.flatmap(mutated).map(encoded),
        valid.map(encoded).flatmap(garbled) | st.binary(max_size=40),
    )
