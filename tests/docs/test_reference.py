import json
import shutil
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from sayso.cli.reference import documents
from sayso.store.jsonl import to_line
from sayso.store.reader import read_rows

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "events.schema.json").read_text(encoding="utf-8"))


@pytest.fixture
def rows(tmp_path):
    return list(read_rows(Path(shutil.copy(ROOT / "tests/store/samples/format-1.db", tmp_path))))


def test_the_references_match_the_code():
    for path, text in documents(ROOT / "docs").items():
        current = path.read_text(encoding="utf-8") == text
        assert current, f"docs/{path.name} is out of date. Run `make docs`."


def test_every_key_and_option_is_explained():
    for name in ("commands.md", "configuration.md"):
        lines = (ROOT / "docs" / name).read_text(encoding="utf-8").splitlines()
        assert [line for line in lines if line.endswith(("|  |", "`: "))] == []


def test_exported_lines_are_valid_with_or_without_content(rows):
    Draft202012Validator.check_schema(SCHEMA)
    validator = Draft202012Validator(SCHEMA)
    for row in rows:
        validator.validate(json.loads(to_line(row)))
        validator.validate(json.loads(to_line(row._replace(salt=None, content=None))))


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({"authority": "whim"}, False),
        ({"leg": {"agent": "big"}}, False),
        ({"content": {"files": 3}}, False),
        ({"hash": "abc"}, False),
        ({"type": "pinned"}, False),
        ({"type": "from_a_later_version"}, True),
    ],
)
def test_the_schema_knows_each_type_s_fields(rows, change, valid):
    [line] = [json.loads(to_line(row)) for row in rows if row.type == "egress_started"]
    assert Draft202012Validator(SCHEMA).is_valid(line | change) == valid
