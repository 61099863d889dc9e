import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = [path.parent for path in ROOT.glob("*/__init__.py")]
SOURCES = [path for folder in FOLDERS for path in folder.rglob("*.py")]


def test_every_folder_is_packaged_and_type_checked():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    found = {".".join(("sayso", *path.parent.relative_to(ROOT).parts)) for path in SOURCES}
    assert set(tools["setuptools"]["packages"]) == {"sayso", *found}
    assert {folder.name for folder in FOLDERS} <= set(tools["pyright"]["include"])


def test_only_the_gate_makes_grants():
    makers = [path for path in SOURCES if re.search(r"(?<!class )\bGrant\(", path.read_text())]
    assert makers == [ROOT / "session" / "egress" / "gate.py"]


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_text()) for path in [*SOURCES, *ROOT.glob("*.py")])
    nodes = (node for tree in trees for node in ast.walk(tree))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
