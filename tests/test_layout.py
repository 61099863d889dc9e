import re
import tomllib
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
    assert makers == [ROOT / "session" / "gate.py"]
