"""Putting a call that nearly fits a tool into that tool's own words. No I/O.

Models bring the names of other agents' tools with them. What has one clear meaning is translated.
All else is left as it is, for the tool to refuse by name, or is refused here with a `ValueError`.
"""

import json
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Final, TypeAlias, TypeVar

import msgspec

from ...core.line_numbers import is_all_numbered, without_numbers
from ...core.text import one_line
from ...patterns import regex

Arguments: TypeAlias = dict[str, Any]
_T = TypeVar("_T")


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _index(**others: str) -> dict[str, str]:
    """Map each of sayso's names, and each of its aliases, to that name."""
    return {_key(each): ours for ours, names in others.items() for each in (ours, *names.split())}


_LISTERS: Final = "ls list list_dir list_directory list_files"
_TOOLS: Final = _index(
    read_file=f"read view view_file open open_file cat file_read read_text_file {_LISTERS}",
    search="grep rg ripgrep grep_search grep_files search_files search_code search_file_content",
    edit_file="edit replace str_replace search_replace replace_in_file replace_string_in_file",
    write_file="write create create_file write_to_file save_file file_write append append_file",
    shell="bash sh run exec execute terminal run_command run_shell run_shell_command shell_command "
    "execute_command execute_bash exec_command run_terminal_cmd run_in_terminal local_shell",
    glob="find_files file_search glob_file_search",
    fetch="web_fetch fetch_url fetch_page fetch_webpage read_url open_url get_url http_get",
    plan="update_plan todo_write write_todos",
    job="bash_output",
    escalate="",
)
_EDITORS: Final = _index(editor="str_replace_editor str_replace_based_edit_tool text_editor")
"""Other agents' tools that take the name of the real tool as their `command`."""
_NAMESPACE: Final = regex(r"^(?:functions?|tools?|default_api|container|repo_browser)[.:/]")
_CHANNEL: Final = regex(r"(?s)(?<=\w)\s*<\|\w+\|>.*")
"""The rest of gpt-oss's header, which a server can leave on a tool's name."""

_PATH: Final = "file_path file filename target_file absolute_path relative_path"
_FOLDER: Final = "dir directory folder dir_path directory_path target_directory"
_ARGUMENTS: Final = {
    "read_file": _index(
        path=f"{_PATH} {_FOLDER}",
        offset="start start_line line_start from_line first_line line",
        limit="max_lines num_lines n_lines line_count count",
        end_line="end line_end to_line last_line",
        lines="range view_range line_range",
    ),
    "search": _index(
        pattern="query regex regexp text search search_term search_pattern keyword",
        path=f"{_PATH} {_FOLDER}",
        glob="include includes include_pattern file_pattern file_glob",
        ignore_case="-i case_insensitive insensitive",
        case_sensitive="match_case",
        literal="fixed_strings fixed_string",
        is_regex="is_regexp use_regex",
        limit="max_results max_matches max_count head_limit",
    ),
    "edit_file": _index(
        path=_PATH,
        old="old_string old_str old_text old_content old_code search find",
        new="new_string new_str new_text new_content new_code replace replacement",
        replace_all="all global all_occurrences",
    ),
    "write_file": _index(
        path=_PATH,
        content="contents text file_text file_content data body code",
        append="",
        mode="",
    ),
    "shell": _index(
        command="cmd script command_line shell_command",
        network="",
        cwd=f"workdir working_dir working_directory {_FOLDER}",
        timeout="timeout_s timeout_sec timeout_secs timeout_seconds",
        timeout_ms="",
        background="run_in_background is_background",
    ),
    "glob": _index(pattern="glob glob_pattern file_pattern query", path=_FOLDER),
    "fetch": _index(url="uri link href address", offset="start start_index"),
    "plan": _index(steps="plan todos items tasks"),
    "job": _index(id="job job_id number bash_id shell_id", stop="kill"),
    "escalate": _index(reason="why message explanation justification"),
}
_DESCRIPTIVE: Final = _index(description="explanation justification reason thought title comment")
_ALREADY_SO: Final[Arguments] = {
    "encoding": "utf-8",
    "overwrite": True,
    "createdirs": True,
    "n": True,
    "outputmode": "content",
    "format": "markdown",
}
"""Other agents' arguments that, with this value, ask for what sayso's tools do anyway."""
_STEP: Final = _index(step="content text title task description", status="state")
_STEP_EXTRAS: Final = ("id", "priority", "activeform")
"""What other agents' plans say of a step for their own display."""
_STATUSES: Final = _index(pending="todo", in_progress="active doing", completed="done complete")
_WRAPPERS: Final = {"arguments", "parameters", "args", "input"}
_APPENDS: Final = {"a": True, "append": True, "w": False, "write": False, "overwrite": False}
_OPERATOR: Final = regex(r"\d?[|&;<>]+\d?")
_MIN_MILLISECONDS: Final = 5_000
"""A `timeout` this large is in milliseconds, as some agents count it, and not in seconds."""


def decode(text: str) -> Arguments:
    """A call's arguments, even if they were encoded twice."""
    try:
        value = _load(text.strip() or "{}")
        value = _load(value) if isinstance(value, str) else value
        msgspec.json.encode(value)  # An escape can spell half a surrogate pair.
        return msgspec.convert(value, Arguments)
    except (json.JSONDecodeError, msgspec.ValidationError, UnicodeError, RecursionError):
        wrong = f"the arguments are not a valid JSON object: {one_line(text, 200)}"
        raise ValueError(wrong) from None


def tool_named(name: str, foreign: Collection[str] = ()) -> str:
    """The tool that a name means, or else the name. One of the `foreign` names means itself."""
    bare = _bare(name)
    known = (each for each in (name, bare) if each in foreign)
    return next(known, _TOOLS.get(_key(bare), name))


def _bare(name: str) -> str:
    return _NAMESPACE.sub("", _CHANNEL.sub("", name.strip()))


def repaired(name: str, given: Arguments) -> tuple[str, Arguments]:
    """The tool that a call means, and the arguments as that tool takes them."""
    if len(given) == 1 and given.keys() <= _WRAPPERS:
        [inner] = given.values()
        given = decode(inner if isinstance(inner, str) else json.dumps(inner))
    if _key(name) in _EDITORS and "command" in given:
        given = dict(given)
        name = str(given.pop("command"))
    if (tool := tool_named(name)) not in _ARGUMENTS:
        return tool, given

    named = _agreed(_renamed(_ARGUMENTS[tool], given))
    if tool == "fetch":  # What to look for in a page, which the model gets whole.
        named.pop("prompt", None)
    called = _key(_bare(name))
    implied = [("append", "append", True)] if called.startswith("append") else []
    if called in _index(read_file=_LISTERS):
        named.setdefault("path", ".")
    translated = ((key, *_translated(tool, key, named)) for key in named)
    return tool, _agreed([*implied, *translated])


def _load(text: str) -> Any:
    """Decode JSON, forgiving the real line breaks that small models put in their strings."""
    return json.loads(
        text, strict=False, object_pairs_hook=lambda pairs: _agreed((k, k, v) for k, v in pairs)
    )


def _agreed(arguments: Iterable[tuple[str, str, Any]]) -> Arguments:
    """Gather (written name, own name, value) triples, refusing two values for one argument."""
    found: dict[str, tuple[str, Any]] = {}
    for written, key, value in arguments:
        other, earlier = found.setdefault(key, (written, value))
        if earlier is not value and earlier != value:
            raise ValueError(f"`{other}` and `{written}` disagree. Give only one of them.")
    return {key: value for key, (_, value) in found.items()}


def _renamed(names: dict[str, str], given: Arguments) -> Iterator[tuple[str, str, Any]]:
    for written, value in given.items():
        key = _key(written)
        if value is None:
            continue
        if key == "regex" and key in names and isinstance(value, bool):
            yield written, "is_regex", value
        elif names.get(key) == "lines":
            first, last = _range(written, value)
            yield from ((written, "offset", first), (written, "end_line", last))
        elif key in names:
            yield written, names[key], value
        elif key not in _DESCRIPTIVE and _ALREADY_SO.get(key) != value:
            yield written, written, value


def _translated(tool: str, key: str, named: Arguments) -> tuple[str, Any]:
    """An argument's name and value in the tool's own form and unit."""
    value = named[key]
    match tool, key:
        case "read_file", "end_line":
            first, last = _as(int, "offset", named.get("offset", 1)) or 1, _as(int, key, value)
            if last < first and last != -1:
                raise ValueError("`end_line` comes before the first line.")
            return "limit", 0 if last == -1 else last - first + 1
        case "search", "case_sensitive":
            return "ignore_case", not _as(bool, key, value)
        case "search", "is_regex":
            return "literal", not _as(bool, key, value)
        case "search", "glob" if isinstance(value, list):
            return key, ",".join(_as(list[str], key, named[key]))
        case "write_file", "mode" if str(value) in _APPENDS:
            return "append", _APPENDS[value]
        case "write_file", "content" if _is_json(value, str(named.get("path"))):
            return key, json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        case "write_file", "content" if str(value).startswith("1→") and is_all_numbered(value):
            return key, without_numbers(value)
        case "plan", "steps":
            steps = _load(value) if isinstance(value, str) and value.startswith("[") else value
            return key, [*map(_step, _as(list[str | Arguments], key, steps))]
        case "shell", "command" if isinstance(value, list):
            return key, _command_line(_as(list[str], key, named[key]))
        case "shell", "timeout" | "timeout_ms":
            time = _as(float, key, value)
            return "timeout", time / 1000 if key != "timeout" or time >= _MIN_MILLISECONDS else time
        case _:
            return key, value


def _step(given: str | Arguments) -> Arguments:
    if isinstance(given, str):
        return {"step": given}
    named = ((k, _STEP.get(_key(k), k), v) for k, v in given.items())
    step = _agreed(each for each in named if _key(each[0]) not in _STEP_EXTRAS)
    if isinstance(status := step.get("status"), str):
        step["status"] = _STATUSES.get(_key(status), status)
    return step


def _as(kind: type[_T], key: str, value: Any) -> _T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"`{key}` is wrong. {error}") from None


def _range(key: str, value: Any) -> tuple[int, int]:
    numbers = re.findall(r"(?<!\d)-?\d+", value) if isinstance(value, str) else value
    return _as(tuple[int, int], key, numbers)


def _is_json(content: object, path: str) -> bool:
    """Whether content to write is JSON data. Outside a .json file, a list could be its lines."""
    return isinstance(content, dict) or (isinstance(content, list) and path.endswith(".json"))


def _command_line(words: list[str]) -> str:
    if len(words) < 2:
        return "".join(words)
    if " " in words[0] or any(map(_OPERATOR.fullmatch, words)):
        raise ValueError("`command` is a list, but not of one program's words. Give one string.")
    return shlex.join(words)
