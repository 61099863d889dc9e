"""The lists that the manual keeps by hand, against the code."""

import re
from pathlib import Path
from typing import get_args

from sayso.surfaces.slash import COMMANDS
from sayso.tools.doctor.findings import Topic

DOCS = Path(__file__).parents[2] / "docs"


def section(page, title):
    text = (DOCS / page).read_text(encoding="utf-8")
    return text.partition(f"# {title}\n")[2].partition("\n#")[0]


def test_every_slash_command_is_listed():
    listed = re.findall(r"`/([a-z]+)", section("surfaces.md", "Slash commands"))
    assert set(listed) == set(COMMANDS)


def test_the_snippet_for_avante_lets_every_command_through():
    text = section("editors-and-phone.md", "avante.nvim")
    passed = re.findall(r'"(\w+)"', text.partition("end, {")[2].partition("})")[0])
    its_own = re.findall(r"`/(\w+)`", text)
    assert {*passed, *its_own} == set(COMMANDS)


def test_every_topic_of_the_doctor_is_listed():
    cells = re.findall(r"(?m)^\|(.*?)\|", section("commands.md", "What the doctor checks"))
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == set(get_args(Topic))
