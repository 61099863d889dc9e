import os

import pytest

from sayso.events import SaysoError
from sayso.workspace.files import operations
from sayso.workspace.files.search import MAX_MATCHES, SearchQuery, search
from sayso.workspace.paths import locate

BOM = b"\xef\xbb\xbf"


@pytest.fixture
def root(user):
    return user.project.resolve()


@pytest.fixture
def file(root):
    return root / "a"


@pytest.mark.parametrize(
    ("given", "zone"),
    [
        ("src/../new/a.py", "inside"),
        ("../project/a.py", "inside"),
        ("~draft.txt", "inside"),
        (".gitignore", "inside"),
        ("../project2/a.py", "outside"),
        ("missing/../out/a", "outside"),
        ("out/../a", "outside"),
        ("dangling", "outside"),
        (".GIT/hooks/pre-commit", "protected"),
        ("sub/.git", "protected"),
        ("hooks/pre-commit", "protected"),
        (".claude/settings.json", "protected"),
        ("shared/settings.json", "protected"),
        (".codex/config.toml", "protected"),
        (".Aider.conf.yml", "protected"),
        (".mcp.json", "protected"),
        ("OpenCode.json", "protected"),
    ],
)
def test_a_path_is_judged_by_where_it_leads(root, user, given, zone):
    links = {"out": user.home, "dangling": "../no", "hooks": ".git/hooks", ".claude": "shared"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    assert locate(root, given).zone == zone


def test_a_symlink_loop_does_not_hide_a_way_out(root, user):
    (root / "loop").symlink_to("loop")
    (root / "out").symlink_to(user.home)
    try:
        zone = locate(root, "loop/../out/secret").zone
    except ValueError:
        zone = "refused"  # how far realpath gets depends on the version of Python
    assert zone in ("outside", "refused")


async def test_a_bom_and_crlf_read_like_a_clean_file(root, file):
    file.write_bytes(BOM + b"one\r\ntwo\r\n")
    assert await operations.read(file, "a") == operations.ShownText("one\ntwo\n", ("a",))
    assert await search(root, SearchQuery("^one$")) == operations.ShownText("a:1:one", ("a",))


async def test_a_folder_is_listed(root, file):
    file.touch()
    (root / "sub").mkdir()
    assert await operations.read(root, ".") == operations.ShownText("a\nsub/\n")


async def test_a_long_file_is_read_in_parts(file):
    file.write_text("aaa\nbbb\n" + "c" * 500 + "\nddd\n")

    async def page(**options):
        return (await operations.read(file, "a", budget=10, **options)).text

    assert await page() == "aaa\nbbb\n[There is more. Read on with offset=3.]"
    assert await page(limit=1) == "aaa\n[There is more. Read on with offset=2.]"
    assert await page(offset=3) == "c" * 10 + "\n[This long line is cut. Read on with offset=4.]"
    assert await page(offset=4) == "ddd\n"
    with pytest.raises(SaysoError, match="no line 9"):
        await page(offset=9)


async def test_binary_files_and_pipes_are_refused(root, file):
    file.write_bytes(b"x\0y")
    os.mkfifo(pipe := root / "pipe")
    with pytest.raises(SaysoError, match="binary"):
        await operations.read(file, "a")
    for work in (
        operations.read(pipe, "pipe"),
        operations.edit(pipe, "x", "y"),
        operations.write(pipe, "x"),
    ):
        with pytest.raises(SaysoError, match="not a regular file"):
            await work
    assert (await search(root, SearchQuery("x"))).text == "No matches."


async def test_search_leaves_out_ignored_files_and_stops_at_its_limit(root, file):
    (root / ".gitignore").write_text(".env\n")
    (root / ".env").write_text("hit\n")
    file.write_text("hit\n" * 500)
    (root / "z").write_text("hit\n")
    found = await search(root, SearchQuery("hit"))
    assert found.files == ("a",)
    assert found.text.count(":hit") == MAX_MATCHES
    assert "more matches" in found.text


async def test_a_pattern_that_backtracks_for_ever_is_stopped(root, file):
    file.write_text("a" * 80 + "!")
    with pytest.raises(SaysoError, match="simpler pattern"):
        await search(root, SearchQuery("(a+)+$"), timeout_s=0.05)


async def test_an_edit_keeps_every_other_byte(file):
    file.write_bytes(BOM + b"one\r\ntwo\r\ncaf\xe9\nend")
    await operations.edit(file, "one\ntwo", "1\n\\1\n2")
    assert file.read_bytes() == BOM + b"1\r\n\\1\r\n2\r\ncaf\xe9\nend"


@pytest.mark.parametrize(
    ("old", "why"),
    [("zz", "not in"), ("aa", "more than once"), ("", "empty"), ("x", "same"), ("\n\n", "not in")],
)
async def test_an_edit_needs_exactly_one_match(file, old, why):
    file.write_bytes(b"aaa x\r\n")
    with pytest.raises(SaysoError, match=why):
        await operations.edit(file, old, "x")
    assert file.read_bytes() == b"aaa x\r\n"


async def test_a_huge_file_is_not_edited(file):
    with file.open("wb") as huge:
        huge.truncate(operations.MAX_FILE_BYTES + 1)
    with pytest.raises(SaysoError, match="cannot be edited"):
        await operations.edit(file, "a", "b")


async def test_a_write_swaps_the_whole_file_and_keeps_its_mode(root, file):
    file.write_text("old")
    file.chmod(0o750)
    with file.open() as reader:
        await operations.write(file, "new")
        assert reader.read() == "old"
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o750)
    assert list(root.iterdir()) == [file]
