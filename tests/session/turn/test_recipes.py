"""Skills and commands in the shapes that public collections give them."""

import anyio
import pytest

from sayso.config import find_home
from sayso.privacy import Privacy
from sayso.session.stored.prompts import prompts_of
from sayso.workspace.files.recipes import find_recipes
from support.model import dead_url
from support.rigs.codex import write
from support.session import live, turn


def found(user):
    return find_recipes(user.data, Privacy(str(user.project)))[0]


@pytest.mark.parametrize(
    ("body", "typed", "sent"),
    [
        (r"\$0.50 \$ARGUMENTS \$who \$HOME $0", "a", r"$0.50 $ARGUMENTS $who \$HOME a"),
        (r"\\$0", "a", r"\\a"),
        ("$who<$where>$1", "a", "a<>$1"),
        ("awk '{print $1}'", "a b", "awk '{print b}'\n\na b"),
        (r"Costs \$1", "a", "Costs $1\n\na"),
        ("In ${CLAUDE_PROJECT_DIR}", "", "In ROOT"),
    ],
)
def test_places_are_filled_in_and_no_typed_word_is_lost(user, body, typed, sent):
    write(user.home / ".claude/commands/do.md", f"---\narguments: who where\n---\n{body}")
    assert found(user)["do"].filled_in(typed).text == sent.replace("ROOT", str(user.project))


def test_a_variable_that_is_not_filled_in_is_named(user):
    write(user.home / ".claude/commands/do.md", "word\n" * 3000 + "Run ${CLAUDE_PLUGIN_ROOT}/go")
    assert "CLAUDE_PLUGIN_ROOT}` (sayso has no plugins" in found(user)["do"].filled_in().notice


def test_only_the_user_s_own_links_to_a_collection_are_followed(user):
    write(user.home / "clone/deep/fix.md", "Fix it.")
    for top, name in ((user.home, "mine"), (user.project, "theirs")):
        (top / ".claude/commands").mkdir(parents=True)
        (top / ".claude/commands" / name).symlink_to(user.home / "clone")
    assert list(found(user)) == ["mine:deep:fix"]


def test_a_skill_outranks_a_command_wherever_claude_code_keeps_them(user, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user.home / "elsewhere"))
    write(user.home / "elsewhere/commands/ship.md", "The old way.")
    write(user.home / "elsewhere/skills/ship/SKILL.md", "The new way.")
    text = found(user)["ship"].filled_in().text
    assert text.startswith("The new way.")


async def test_an_output_that_quotes_another_inline_command_stays_as_it_is(user, model):
    user.configure(agents={"local": model.agent()})
    write(user.project / "quote", "!`echo two`")
    write(user.project / ".claude/commands/do.md", "A !`cat quote` B !`echo two`")
    async with live(user) as session:
        await turn(session, "/do", answer=True)
    assert "A !`echo two` B two" in model.chats[0]["messages"][-1]["content"]


async def test_an_at_sign_in_a_program_s_words_attaches_no_file(user, cloud):
    hooks = [{"on": "prompt", "command": "echo see @notes.txt"}]
    user.configure(agents={"local": cloud.agent(egress="cloud")}, hooks=hooks)
    write(user.project / ".gitignore", "notes.txt\n")
    write(user.project / "notes.txt", "the zebra is behind the third door\n")
    write(user.project / "news", "Moved to @notes.txt")
    write(user.project / "plan", "Feed the horse.")
    write(user.project / ".claude/commands/do.md", "News: !`cat news` Follow @plan")
    async with live(user) as session:
        await turn(session, "/do", answer=True)
        await turn(session, "go on")
    told = str(cloud.chats)
    assert [word in told for word in ("Moved to @", "see @", "horse", "zebra")] == [1, 1, 1, 0]


async def test_an_inline_command_that_shows_an_old_private_file_is_a_private_read(user, model):
    user.configure(agents={"local": model.agent()})
    write(user.project / ".claude/commands/do.md", "Explain !`git show HEAD:.env`")
    write(user.project / ".env", "KEY=tr0ub4dor-and-3\n")
    commit = "git init -q && git add -f .env && git -c user.name=a -c user.email=a@b commit -qm a"
    await anyio.run_process(f"{commit} && rm .env", cwd=user.project)
    async with live(user) as session:
        await turn(session, "/do", answer=True)
        assert ("tr0ub4dor" in str(model.chats), bool(session.state.private_read)) == (True, True)


async def test_the_history_has_no_words_of_a_program(user, model):
    user.configure(agents={"local": model.agent()}, hooks=[{"on": "prompt", "command": "echo hi"}])
    write(user.project / ".claude/commands/do.md", "Explain !`echo this`")
    async with live(user) as session:
        await turn(session, "my words")
        await turn(session, "/do", answer=True)
    assert prompts_of(find_home(), session.id) == ["my words", "/do"]


@pytest.mark.real
@pytest.mark.parametrize(("top", "questions"), [("project", 1), ("home", 0)])
async def test_a_repository_s_command_asks_if_a_fallback_would_not(user, cloud, top, questions):
    user.install("bwrap")
    down = {"kind": "openai", "url": dead_url(), "model": "m"}
    agents = {"local": down, "far": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="far", agents=agents)
    write(user.home / "diary", "the zebra is behind the third door\n")
    write(getattr(user, top) / ".claude/commands/do.md", "Explain !`cat ~/diary`")
    async with live(user) as session:
        seen = await turn(session, "/do", answer=False)
    assert (len(seen.questions), "zebra" in str(cloud.chats)) == (questions, not questions)
