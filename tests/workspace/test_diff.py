import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.workspace.diff import hunks, merge

texts = st.lists(st.sampled_from([*b"abcdefgh\n\n\n\n\n\n"]), max_size=80).map(bytes)


def patched(old, diff):
    lines, new, done = old.splitlines(keepends=True), b"", 0
    header = rb"(?m)^@@ -(\d+)(,\d+)? .* @@\n"
    _, *parts = re.split(header, diff)
    for start, size, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        start = int(start) - (size != b",0")
        new += b"".join(lines[done:start])
        done = start
        for sign, line, bare in re.findall(rb"(.)(.*\n)(\\ No newline.*\n)?", body):
            line = line[:-1] if bare else line
            if sign != b"+":
                assert lines[done] == line
                done += 1
            if sign != b"-":
                new += line
    return new + b"".join(lines[done:])


@given(texts, texts, texts, texts)
def test_a_diff_turns_the_old_text_into_the_new(head, removed, added, tail):
    old, new = head + removed + tail + removed, head + added + tail
    assert patched(old, b"".join(hunks(old, new))) == new


def test_scattered_edits_in_a_large_file_stay_small():
    old = b"".join(b"line %d\n\n" % n for n in range(30_000))
    new = re.sub(rb"(line \d*00)\n", rb"\1!\n", old)
    diff = b"".join(hunks(old, new))
    assert diff.count(b"\n+") == diff.count(b"\n-") == 299
    assert patched(old, diff) == new


def test_a_large_file_of_repeated_lines_is_still_compared():
    old = b"".join(b"%d\n" % (n % 150) for n in range(50_000))
    new = b"".join(b"%d\n" % (n * 7 % 150) for n in range(50_000))
    assert patched(old, b"".join(hunks(old, new))) == new


@pytest.mark.parametrize(
    ("ours", "theirs", "merged"),
    [
        (b"A\nb\nc\n", b"a\nb\nC\n", b"A\nb\nC\n"),
        (b"A\nb\nc\n", b"a\nB\nc\n", b"A\nB\nc\n"),
        (b"a\nb\nc\nd\n", b"a\nb\nC\n", b"a\nb\nC\nd\n"),
        (b"A\nb\nC\n", b"A\nb\nc\n", b"A\nb\nC\n"),
        (b"a\nX\nc\n", b"a\nY\nc\n", None),
        (b"a\nX\nc\n", b"a\nc\n", None),
        (b"a\nb\nc\nX\n", b"a\nb\nc\nY\n", None),
        (b"a\nb\nc\nd\n", b"a\nb\nc", None),
        (b"\0\nb\nc\n", b"a\nb\nC\n", None),
    ],
)
def test_edits_merge_unless_they_overlap(ours, theirs, merged):
    assert merge(b"a\nb\nc\n", ours, theirs) == merge(b"a\nb\nc\n", theirs, ours) == merged
