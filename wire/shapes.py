"""How ACP's JSON maps to structs, and how a newer peer's JSON is still read.

The protocol grows within a version. So an unknown field is ignored, an unknown variant of a union
reads as the member tagged "unknown", and an optional field that is null, or holds an unknown
constant, reads as its default.
"""

from functools import cache
from typing import Final, Generic, TypeVar, cast

import msgspec
from msgspec import inspect

UNKNOWN: Final = "unknown"

P = TypeVar("P")
R = TypeVar("R")
_type_info = cache(inspect.type_info)


class Shape(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Empty(Shape, frozen=True):
    pass


class Method(msgspec.Struct, Generic[P, R], frozen=True):
    name: str
    params: type[P]
    result: type[R]


class Notification(msgspec.Struct, Generic[P], frozen=True):
    name: str
    params: type[P]


def read(value: object, shape: type[P]) -> P:
    """Convert JSON to a struct, or raise ValueError. JSON-RPC's null reads as an empty object."""
    return msgspec.convert(_known({} if value is None else value, _type_info(shape)), shape)


def _known(value: object, expected: inspect.Type) -> object:
    match expected, value:
        case inspect.VarTupleType(item_type=item_type), list():
            return [_known(item, item_type) for item in cast(list[object], value)]
        case inspect.StructType(fields=fields), dict():
            known = dict(cast(dict[str, object], value))
            for field in fields:
                given = known.pop(field.encode_name, None)
                if given is not None and (field.required or not _is_new(given, field.type)):
                    known[field.encode_name] = _known(given, field.type)
            return known
        case inspect.UnionType(types=members), dict():
            return _variant(cast(dict[str, object], value), members)
        case inspect.UnionType(types=members), list():
            return _known(cast(list[object], value), members[0])
        case _:
            return value


def _variant(value: dict[str, object], members: tuple[inspect.Type, ...]) -> object:
    structs = [member for member in members if isinstance(member, inspect.StructType)]
    for struct in structs:
        if struct.tag_field is None or struct.tag == value.get(struct.tag_field):
            return _known(value, struct)
    for struct in structs:
        if struct.tag_field and struct.tag == UNKNOWN:
            return {struct.tag_field: UNKNOWN, "name": value.get(struct.tag_field)}
    return value


def _is_new(value: object, expected: inspect.Type) -> bool:
    members = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    return any(isinstance(m, inspect.LiteralType) and value not in m.values for m in members)
