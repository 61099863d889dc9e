"""How an adviser's asks are read, and what each finds."""

import pytest

from sayso.agent.repair.lookup import look_up
from sayso.agent.repair.project import Project
from sayso.core.consent.budget import usual_folders
from sayso.core.handoff.rounds import asks_in, without_asks
from sayso.privacy import Privacy

PETS = """class Cat:
    def speak(self):
        return "miaow"


class Dog:
    def speak(self):
        return "woof"
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/pets.py").write_text(PETS)
    (tmp_path / "app/other.py").write_text("def pets():\n    return 'hungry goldfish'\n")
    return Project(tmp_path, Privacy(str(tmp_path)))


@pytest.mark.parametrize(
    ("reply", "asks", "advice"),
    [
        ("SHOW: a\r\n- `SHOW: b.py:1-2`\nSHOW: a", ("a", "b.py:1-2"), ""),
        ("```\nSHOW: a\n```", ("a",), ""),
        ("Use a plus.\n**SHOW:** `a`", ("a",), "Use a plus."),
        ("Show me a, please.", (), "Show me a, please."),
        ("```yaml\nx: 1\nSHOW: true\n```", (), "```yaml\nx: 1\nSHOW: true\n```"),
    ],
)
def test_an_ask_is_a_line_of_its_own_outside_code(reply, asks, advice):
    assert (asks_in(reply), without_asks(reply)) == (asks, advice)


@pytest.mark.parametrize(
    ("ask", "places"),
    [
        ("speak", ["app/pets.py:2-3", "app/pets.py:7-8"]),
        ("Dog.speak()", ["app/pets.py:7-8"]),
        ("app/pets.py::Cat", ["app/pets.py:1-3"]),
        ("pets", ["app/other.py"]),
        ("pets.py", ["app/pets.py"]),
        ("app/pets.py:6-99", ["app/pets.py:6-8"]),
        ("app/pets.py:9-3", []),
        ("where the goldfish is fed", ["app/other.py"]),
        ("what the other one says", ["app/other.py"]),
        ("app/goldfish.py", []),
        ("\0(", []),
    ],
)
def test_what_an_ask_finds(project, ask, places):
    assert [each.place for each in look_up(project, ask, 3_000)] == places


def test_a_long_text_is_cut_at_a_line_and_says_so(project):
    [found] = look_up(project, "app/pets.py", 40)
    assert (found.place, found.note) == ("app/pets.py:1-2", "[It goes on to line 8.]")


@pytest.mark.parametrize(
    ("quoted", "folders"),
    [
        (["src/a.py", "src/deep/b.py", "setup.py"], ("setup.py", "src/")),
        (["a.py"], ("./",)),
    ],
)
def test_a_budget_is_proposed_for_the_folders_that_are_quoted(quoted, folders):
    assert usual_folders(quoted) == folders
