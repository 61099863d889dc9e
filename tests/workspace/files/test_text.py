import os

import pytest

from sayso.events import SaysoError
from sayso.textfile import read_text, restyled
from sayso.workspace.files import operations
from sayso.workspace.files.search import SearchQuery, search


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
async def test_every_tool_keeps_the_encoding_the_bom_and_the_line_ends(file, encoding, end):
    def encoded(text):
        return f"\ufeff{text}".replace("\n", end).encode(encoding)

    file.write_bytes(encoded("é\nb\n"))
    assert read_text(file) == "é\nb\n"
    assert (await search(file.parent, SearchQuery("^é$"))).text == "a:1:é"
    await operations.edit(file, "é\nb", "é\nü")
    await operations.append(file, "c\n")
    assert file.read_bytes() == encoded("é\nü\nc\n")
    await operations.rewrite(file, "😀\nd\n", seen=read_text(file))
    assert file.read_bytes() == encoded("😀\nd\n")


async def test_mixed_line_ends_stay_with_their_lines(file):
    file.write_bytes(b"a\r\nb\nc\r\n")
    await operations.write(file, "new\na\nb\nc\n")
    assert file.read_bytes() == b"new\r\na\r\nb\nc\r\n"


@pytest.mark.parametrize(("encoding", "word"), [("shift_jis", "日本語"), ("latin-1", "café")])
async def test_another_encoding_is_never_mixed_with_utf8(file, encoding, word):
    file.write_text(f"x = 1  # {word}\n", encoding)
    shown = read_text(file)
    for change in (
        operations.edit(file, "1", "'é'"),
        operations.append(file, "é"),
        operations.write(file, shown),
    ):
        with pytest.raises(SaysoError, match="not UTF-8"):
            await change
    await operations.edit(file, shown, shown.replace("1", "2"))
    assert file.read_text(encoding) == f"x = 2  # {word}\n"


async def test_the_second_byte_of_a_character_is_not_taken_for_a_letter(file):
    file.write_text("ア A", "shift_jis")
    await operations.edit(file, "A", "B", everywhere=True)
    assert file.read_text("shift_jis") == "ア B"


@pytest.mark.parametrize("data", [b"a\0", "no BOM\n".encode("utf-16-le"), b"\xff\xfea\0\0\0"])
async def test_a_binary_file_is_not_changed(file, data):
    file.write_bytes(data)
    for change in (operations.rewrite(file, "b", seen=None), operations.append(file, "b")):
        with pytest.raises(SaysoError, match="binary"):
            await change
    assert file.read_bytes() == data


@pytest.mark.parametrize(
    ("old", "new", "mended"),
    [
        (b"\xef\xbb\xbfa\r\n", b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n"),
        (b"a\n", b"\xef\xbb\xbfb\r\n", b"b\n"),
        (b"\xe9\r\n", b"\xe9\n\xc3\xa9\n", b"\xe9\r\n\xc3\xa9\r\n"),
        (b"\0\r\n", b"\0\n", b"\0\n"),
        (b"a\r\n", "\u4e0a".encode("utf-16"), "\u4e0a".encode("utf-16")),
    ],
)
def test_a_lost_bom_and_line_ends_are_put_back_and_no_other_byte_changes(old, new, mended):
    assert restyled(old, new) == mended


async def test_a_hard_link_stays_one(file):
    file.write_text("a long text")
    (other := file.with_name("b")).hardlink_to(file)
    await operations.edit(file, "long ", "")
    assert (other.read_text(), other.samefile(file)) == ("a text", True)


@pytest.mark.skipif(os.getuid() != 0, reason="Only root can give a file away.")
async def test_a_write_keeps_the_owner(file):
    file.write_text("a")
    os.chown(file, 1234, 5678)
    file.chmod(0o2750)
    await operations.write(file, "b")
    status = file.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (1234, 5678, 0o2750)
