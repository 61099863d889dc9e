"""What a model's first request tells it, and what of that stays on the machine."""

import json
import subprocess
from pathlib import Path

import pytest

from sayso import events as ev
from sayso.config.paths import find_home
from sayso.core.handoff.brief import Attachment, instructions_within
from sayso.privacy import Privacy, Redactor, Secrets
from support.session import live, of, turn


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def git(user, *arguments):
    who = "-c", "user.name=a", "-c", "user.email=a@b"
    subprocess.run(["git", *who, *arguments], cwd=user.project, check=True, capture_output=True)


@pytest.fixture
def ask(user, model):
    async def ask(prompt="help", *, resume=None, **settings):
        known = {"egress": "local", "context_tokens": 128_000, "tool_calls": "native"}
        user.configure(agents={"local": model.agent(**known | settings)})
        async with live(user, resume=resume) as session:
            seen = await turn(session, prompt)
        messages = model.chats[-1]["messages"]
        warnings = " ".join(each.text for each in of(seen.events, ev.Warned))
        return messages[0]["content"], messages[-1]["content"], warnings

    return ask


@pytest.fixture
def repository(user):
    put(user.project, {"src/a.py": "", ".gitignore": "out/\n", "out/x": "", "deploy.pem": ""})
    git(user, "init", "-b", "fix-tax")
    git(user, "add", "src")
    git(user, "commit", "-m", "Start")
    put(user.project, {"src/a.py": "x = 1\n"})
    put(Path.home(), {".claude/CLAUDE.md": "Mine. @more.md", ".claude/more.md": "Imported."})
    put(Path.home(), {".codex/AGENTS.md": "Also mine."})
    put(find_home().config.parent, {"AGENTS.md": "For sayso."})


@pytest.mark.usefixtures("repository")
async def test_a_capable_model_is_briefed_once_and_for_all(user, ask):
    system, _, _ = await ask()
    told = "fix-tax", " M src/a.py", "src/ a.py", "Mine.", "Imported.", "Also mine.", "For sayso."
    assert [each for each in told if each not in system] == []
    assert ("deploy.pem" in system, "out/" in system) == (False, False)
    git(user, "switch", "-c", "other")
    put(user.project, {"new.py": ""})
    assert (await ask(resume="last"))[0] == system


@pytest.mark.usefixtures("repository")
async def test_nothing_personal_and_no_git_fact_leaves(ask, model):
    await ask(egress="cloud")
    sent = json.dumps(model.chats)
    assert [each for each in ("fix-tax", "Mine.", "mine.", "For sayso.") if each in sent] == []


@pytest.mark.usefixtures("repository")
async def test_a_small_model_gets_no_briefing(ask):
    assert len((await ask(context_tokens=8_000))[0]) < 600


@pytest.mark.usefixtures("repository")
async def test_the_briefing_runs_no_filter_of_the_repositorys(user, ask):
    git(user, "commit", "-am", "More")
    put(user.project, {".gitattributes": "* filter=x\n", "src/a.py": "x = 2\n"})
    git(user, "config", "filter.x.clean", "touch ran; cat")
    git(user, "config", "filter.x.required", "true")
    assert " M src/a.py" in (await ask())[0]
    assert not (user.project / "ran").exists()


async def test_long_instructions_and_their_imports_are_whole_or_the_cut_is_told(user, ask):
    rules = "\ufeffSee @TABS.md.\r\n" + "A rule to keep.\r\n" * 900 + "The last rule."
    put(user.project, {"AGENTS.md": rules, "TABS.md": "Use tabs. @AGENTS.md `@b.md`", "b.md": "?"})
    system, _, warnings = await ask()
    assert (system.count("The last rule."), system.count("Use tabs."), warnings) == (1, 1, "")
    assert "# b.md" not in system
    system, _, warnings = await ask(context_tokens=8_000)
    assert ("The last rule." in system, "Use tabs." in system) == (False, True)
    assert "AGENTS.md is cut at line" in warnings


@pytest.mark.parametrize(
    ("name", "egress"),
    [(".env", "local"), ("../far.md", "local"), (".git/notes.md", "local"), ("mine.md", "cloud")],
)
async def test_an_import_gives_nothing_away(user, ask, name, egress):
    put(user.project, {"AGENTS.md": f"@{name}", name: "swordfish", ".gitignore": "mine.md"})
    system, _, warnings = await ask(egress=egress)
    assert ("swordfish" in system, "left out" in warnings) == (False, True)


def test_instructions_that_were_cut_to_fit_are_not_cut_again():
    given = Attachment("mine", "é\n" * 3_000, is_personal=True), Attachment("ours", "b\n" * 1_000)
    fitted, notices = instructions_within(given, 4_000)
    assert (len(fitted[0].text.encode()) <= 1_000, fitted[1], len(notices)) == (True, given[1], 1)
    assert instructions_within(fitted, 4_000) == (fitted, [])


@pytest.mark.parametrize(
    "prompt",
    ["请看@说明.md的内容", "看看@说明.md。", "@说明.md:1を見て", "«@说明.md»", "@无.md和@说明.md"],
)
async def test_a_mention_needs_no_spaces(user, ask, prompt):
    put(user.project, {"说明.md": "swordfish"})
    assert "swordfish" in (await ask(prompt))[1]


async def test_a_mentioned_notebook_is_its_cells(user, ask):
    plot = {
        "cell_type": "code",
        "source": "plot()",
        "outputs": [{"data": {"image/png": "A" * 10**5}}],
    }
    put(user.project, {"n.ipynb": json.dumps({"cells": [plot, plot]})})
    task = (await ask("Explain @n.ipynb", context_tokens=8_000))[1]
    assert (task.count("plot()"), "AAAA" in task) == (2, False)


def test_a_numbered_read_is_handed_over_without_its_numbers(user):
    redactor = Redactor(Secrets(Privacy(str(user.project)), list), {"one\ntwo": "a key"})
    read = ev.Used("local", "1", "read_file", "a", "{}", "1→one\n2→two\n3→end\n", ("a",))
    assert redactor.entry(read).output == "[withheld]\nend\n"
