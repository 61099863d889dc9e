import json
import shutil
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from sayso.store.jsonl import to_line
from sayso.store.reader import read_rows
from sayso.tools.replay.reference import COMMAND, documents, line_schema

ROOT = Path(__file__).parents[3]


@pytest.fixture
def rows(tmp_path):
    return list(read_rows(Path(shutil.copy(ROOT / "tests/store/samples/format-1.db", tmp_path))))


def test_the_docs_match_the_types():
    for name, text in documents().items():
        current = (ROOT / "docs" / name).read_text(encoding="utf-8") == text
        assert current, f"docs/{name} is out of date. Run `{COMMAND}`."


def test_exported_lines_are_valid_with_or_without_content(rows):
    Draft202012Validator.check_schema(line_schema())
    validator = Draft202012Validator(line_schema())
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
    assert Draft202012Validator(line_schema()).is_valid(line | change) == valid
