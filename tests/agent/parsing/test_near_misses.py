import json

import pytest

from sayso.agent.parsing.reply import ModelCall
from sayso.agent.tools.definitions import Foreign, Malformed, parse
from sayso.core.handoff.brief import ToolSpec

A = {"path": "a"}
LS = {"command": "ls"}


def parsed(name, arguments, extra=()):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return parse(ModelCall(name, text), extra)


@pytest.mark.parametrize(
    ("name", "given", "tool", "arguments"),
    [
        ("Read", {"file_path": "a"}, "read_file", A),
        ("functions.read_file", {"filePath": "a", "path": "a", "other": None}, "read_file", A),
        ("read_file", json.dumps(json.dumps(A)), "read_file", A),
        ("read_file", {"arguments": A}, "read_file", A),
        ("list_dir", {}, "read_file", {"path": "."}),
        ("cat", A | {"start_line": 3, "end_line": "4"}, "read_file", A | {"offset": 3, "limit": 2}),
        ("cat", A | {"lines": "3-4"}, "read_file", A | {"offset": 3, "limit": 2}),
        (
            "str_replace_editor",
            A | {"command": "view", "view_range": [3, -1]},
            "read_file",
            A | {"offset": 3, "limit": 0},
        ),
        (
            "Edit",
            A | {"old_string": "x", "newText": "", "replaceAll": True},
            "edit_file",
            A | {"old": "x", "new": "", "replace_all": True},
        ),
        ("Write", A | {"content": {"é": 1}}, "write_file", A | {"content": '{\n  "é": 1\n}\n'}),
        ("append_file", A | {"text": "x"}, "write_file", A | {"content": "x", "append": True}),
        (
            "write",
            A | {"text": "x", "mode": "a"},
            "write_file",
            A | {"content": "x", "append": True},
        ),
        (
            "Grep",
            {"query": "x", "case_sensitive": "false", "include": ["*.c", "*.h"], "regex": False},
            "search",
            {"pattern": "x", "ignore_case": True, "glob": "*.c,*.h", "literal": True},
        ),
        ("bash", {"cmd": "ls", "description": "Look"}, "shell", LS),
        ("bash", LS | {"run_in_background": True}, "shell", LS | {"background": True}),
        ("shell", {"command": ["cat", "a b"]}, "shell", {"command": "cat 'a b'"}),
        ("shell", {"command": ["ls -l"]}, "shell", {"command": "ls -l"}),
        ("shell", LS | {"timeout": 120_000}, "shell", LS | {"timeout": 120}),
        (
            "shell",
            LS | {"timeout_ms": 500, "workdir": "a"},
            "shell",
            LS | {"timeout": 0.5, "cwd": "a"},
        ),
    ],
)
def test_a_near_miss_is_repaired(name, given, tool, arguments):
    call, action = parsed(name, given)
    assert (call.name, json.loads(call.arguments)) == (tool, arguments)
    assert not isinstance(action, Malformed)
    assert parse(call, ())[1] == action


@pytest.mark.parametrize(
    ("name", "given", "told"),
    [
        ("write_file", A | {"content": "", "insert_at": 3}, "does not take `insert_at`"),
        ("write_file", A | {"content": "", "mode": "0755"}, "does not take `mode`"),
        ("write_file", A | {"content": "", "overwrite": False}, "does not take `overwrite`"),
        ("write_file", A | {"content": "", "encoding": "latin-1"}, "does not take `encoding`"),
        ("write_file", A | {"content": ["one", "two"]}, "content"),
        ("edit_file", A | {"old": "a", "new": "b", "end_line": 3}, "does not take `end_line`"),
        ("read_file", A | {"file_path": "b"}, "`path` and `file_path` disagree"),
        ("read_file", '{"path": "a", "path": "b"}', "disagree"),
        ("read_file", A | {"limit": 2, "end_line": 9}, "`limit` and `end_line` disagree"),
        ("read_file", A | {"offset": 5, "end_line": 2}, "end_line"),
        ("read_file", A | {"lines": "many"}, "`lines`"),
        ("read_file", '{"path": "\\ud800"}', "not a valid JSON object"),
        ("append_file", A | {"content": "", "append": False}, "disagree"),
        ("search", {"pattern": "a", "-i": True, "case_sensitive": True}, "disagree"),
        ("shell", {"command": ["ls", "|", "wc"]}, "one string"),
        ("shell", {"command": ["cd a", "make"]}, "one string"),
        ("shell", LS | {"timeout": 1800}, "timeout"),
        ("shell", LS | {"as_root": True}, "does not take `as_root`"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, given, told):
    assert told in parsed(name, given)[1].why


@pytest.mark.parametrize("name", ["grep", "functions.grep"])
def test_a_servers_tool_keeps_its_name_and_its_arguments(name):
    _, action = parsed(name, {"query": "x", "description": "y"}, [ToolSpec("grep", "", {})])
    assert action == Foreign('{"query":"x","description":"y"}', "grep")
