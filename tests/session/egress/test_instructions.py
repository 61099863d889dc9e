import pytest

from support.session import live, turn


@pytest.fixture
def top(user):
    """A repository, in whose `libs/pkg` the user works."""
    top = user.project
    user.project = top / "libs/pkg"
    user.project.mkdir(parents=True)
    (top / ".git/objects").mkdir(parents=True)
    return top


@pytest.fixture
def system_text(user, cloud):
    async def sent():
        user.configure(agents={"local": cloud.agent(egress="cloud")})
        async with live(user) as session:
            await turn(session)
        return cloud.chats[0]["messages"][0]["content"]

    return sent


async def test_each_folder_from_the_repositorys_root_down_instructs(top, system_text):
    (top.parent / "AGENTS.md").write_text("Not ours.")
    (top / "AGENTS.md").write_text("First.")
    (top / "CLAUDE.md").write_text("Not ours.")
    (top / "libs/CLAUDE.md").write_text("Second.")
    (top / "libs/pkg/AGENTS.md").write_text("Third.")
    text = await system_text()
    assert text.endswith(
        "# ../../AGENTS.md\n\nFirst.\n\n# ../CLAUDE.md\n\nSecond.\n\n# AGENTS.md\n\nThird."
    )
    assert "Not ours." not in text


@pytest.mark.parametrize("target", ["../home/diary", ".git/config", ".env", "plans/next.md"])
async def test_a_link_above_the_workspace_gives_nothing_away(top, system_text, target):
    (top / "plans").mkdir()
    (top / ".sayso.toml").write_text('[privacy]\nprivate = ["/plans/*.md"]\n')
    (top / target).write_text("swordfish")
    (top / "AGENTS.md").symlink_to(target)
    assert "swordfish" not in await system_text()


async def test_the_repository_can_keep_its_instructions_private(top, system_text):
    (top / ".sayso.toml").write_text('[privacy]\nprivate = ["/AGENTS.md"]\n')
    (top / "AGENTS.md").write_text("swordfish")
    text = await system_text()
    assert ("swordfish" in text, "[withheld" in text) == (False, True)
