"""From a TOML file to typed settings, with errors that name the file, the key and the fix.

msgspec does the validation. The walk here goes ahead of it to forgive letter case, and to know
the full name of the key that an error is about. The `check_` functions cover what no type can.
"""

import io
import re
import stat
import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Final, TypeAlias, TypeVar, cast

import msgspec
from msgspec import Meta, inspect

from ..events import SaysoError
from ..patterns import regex

_MAX_BYTES: Final = 1_000_000
_OWN_HEADERS: Final = frozenset({"content-length", "content-type", "transfer-encoding"})
_HOST_PATTERN: Final = regex(r"((\*\.)?[\w.-]+|\[[\dA-Fa-f:.]+\])(:\d{1,5})?", re.ASCII)

Seconds: TypeAlias = Annotated[float, Meta(gt=0)]
Count: TypeAlias = Annotated[int, Meta(gt=0)]
PathText: TypeAlias = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
Name: TypeAlias = Annotated[str, Meta(min_length=1, extra={"any_case": True})]
"""The name of an agent or a task, in which letter case does not matter."""
Table: TypeAlias = dict[str, Any]
_S = TypeVar("_S", bound=msgspec.Struct)
_type_info = cache(inspect.type_info)


class SettingsTable(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of the tables that a file of settings can hold."""


class ConfigError(SaysoError):
    pass


def read_table(path: Path) -> Table:
    """The file's top table with its keys in lower case; empty if there is no such file."""
    try:
        if not path.exists() and not path.is_symlink():
            return {}
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from error
    return parse_table(decode(read_bytes(path), path), path)


def read_bytes(path: Path) -> bytes:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise ConfigError(f"{path}: it is not a regular file.")
        if status.st_size > _MAX_BYTES:
            raise ConfigError(f"{path}: it is larger than the limit of 1 MB.")
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from error


def decode(data: bytes, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from error


def parse_table(text: str, path: Path) -> Table:
    try:
        return _lower_keys(tomllib.loads(text), "")
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}.") from error


def convert(table: Table, cls: type[_S], path: Path) -> _S:
    try:
        return _shape(table, _type_info(cls), "")
    except ValueError as error:
        raise ConfigError(f"{path}: {error}.") from error


def nearest(word: str, known: Collection[str]) -> str:
    """The hint that ends an error about an unknown word: the closest known one, or all of them."""
    if close := get_close_matches(word, known, n=1):
        return f"did you mean `{close[0]}`"
    return f"expected one of {', '.join(sorted(known))}"


def check_header(name: str, value: str) -> None:
    """Refuse a bad header, without quoting its value or a bad name: either may hold a secret."""
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError('headers must look like { "X-Title" = "sayso" }')
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"headers cannot set `{name}`, which sayso sets. Remove it")
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"the header `{name}` must be printable ASCII, on one line")


def check_hosts(key: str, hosts: tuple[str, ...] | None) -> None:
    if not all(map(_HOST_PATTERN.fullmatch, hosts or ())):
        raise ValueError(f'{key} must look like ["pypi.org", "*.example.com", "host:8080"]')


def check_private(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        from pathspec import GitIgnoreSpec

        try:
            GitIgnoreSpec.from_lines([pattern.strip().lower().removeprefix("./")])
        except (ValueError, re.error):
            problem = f"`private` has {pattern!r}, which is not a .gitignore pattern"
            raise ValueError(problem) from None


def _shape(value: Any, kind: inspect.Type, where: str) -> Any:
    match kind, value:
        case inspect.Metadata(extra={"any_case": True}), str():
            return value.strip().lower()
        case inspect.LiteralType(values), str():
            return _choice(value, [str(choice) for choice in values], where)
        case inspect.StructType(), dict():
            return _struct(_lower_keys(cast(Table, value), where), kind, where)
        case inspect.UnionType(types), dict() if isinstance(types[0], inspect.StructType):
            return _variant(cast(Table, value), types, where)
        case inspect.UnionType((inspect.BoolType(), inspect.LiteralType() as word)), str():
            return _shape(value, word, where)
        case inspect.UnionType((only, inspect.NoneType())), _:
            return _shape(value, only, where)
        case inspect.VarTupleType(item), list():
            items = enumerate(cast(list[Any], value), 1)
            return [_shape(each, item, f"{where}[{number}]") for number, each in items]
        case inspect.DictType(inspect.Metadata(), item), dict():
            named = _lower_keys(cast(Table, value), where).items()
            return {name: _shape(each, item, _join(where, name)) for name, each in named}
        case inspect.DictType(inspect.StrType(), inspect.StructType() as item), dict():
            named = cast(Table, value).items()
            return {name: _shape(each, item, f'{where}."{name}"') for name, each in named}
        case _:
            return value


def _variant(table: Table, types: tuple[inspect.Type, ...], where: str) -> Any:
    structs = [each for each in types if isinstance(each, inspect.StructType)]
    table = _lower_keys(table, where)
    if structs[0].tag is None:
        return _struct(table, structs[0], where)
    kinds = {str(each.tag): each for each in structs}
    # An agent that is named for a kind needs no `kind`.
    if (kind := table.pop("kind", None) or where.rpartition(".")[2]) not in kinds:
        if kind == where.rpartition(".")[2]:
            raise ValueError(f"`{where}` needs a `kind`: one of {', '.join(kinds)}")
        kind = _choice(str(kind), kinds, f"{where}.kind")
    return _struct(table, kinds[kind], where)


def _struct(table: Table, kind: inspect.StructType, where: str) -> Any:
    fields = {field.name: field.type for field in kind.fields}
    if unknown := table.keys() - fields.keys():
        key = min(unknown)
        raise ValueError(f"unknown key `{_join(where, key)}`; {nearest(key, fields)}")
    shaped = {key: _shape(value, fields[key], _join(where, key)) for key, value in table.items()}
    try:
        return msgspec.convert(shaped, kind.cls)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = re.sub(r" \| null|^Object ", "", problem).replace("`object`", "`table`")
        raise ValueError(f"`{_join(where, key.rstrip('`'))}`: {problem}") from error


def _choice(value: str, choices: Collection[str], where: str) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    if (typed := value.strip().lower()) not in spellings:
        raise ValueError(f"`{where}` cannot be {value!r}; {nearest(typed, choices)}")
    return spellings[typed]


def _lower_keys(table: Table, where: str) -> Table:
    lowered: Table = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise ValueError(f"`{_join(where, key)}` is set twice, in different letter case")
        lowered[key.lower()] = value
    return lowered


def _join(where: str, key: str) -> str:
    return ".".join(filter(None, (where, key)))


def merged(under: Any, over: Any) -> Any:
    """One table laid over another, at every depth. Any other value replaces what is under it."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return cast(object, over)
    old, new = cast(Table, under), cast(Table, over)
    return old | {key: merged(old.get(key), value) for key, value in new.items()}
