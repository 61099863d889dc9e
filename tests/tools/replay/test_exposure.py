"""Which lines have left: the rule, on texts as tools print them, and the command around it."""

import gzip
import json
import re
from pathlib import Path

import pytest

from sayso import events as ev
from sayso.agent.repair.evidence import gather
from sayso.agent.repair.project import Project
from sayso.config import find_home
from sayso.core.request_bodies import Bodies
from sayso.privacy import Privacy
from sayso.store.writer import create_log
from sayso.tools.replay.exposure import survey
from sayso.tools.replay.exposure.files import TextFiles
from sayso.tools.replay.exposure.passages import PassageReader, SentPassage
from sayso.tools.replay.exposure.runs import PassageMatcher, keys_in
from support.model import call
from support.session import live, turn
from support.written import CLOUD, POLICY, ROUTE, Written, handoff, logs, runner

HEAD = "// Copyright the authors. All rights reserved.\n// See the licence for the terms.\n\n"
A = HEAD + (
    "int price(int count) {\n  if (!count) {\n    return NULL;\n  }\n\n"
    "  return count * unit_price + shipping;\n}\n"
)
B = HEAD + "char *greeting(void) {\n  if (!ready) {\n    return NULL;\n  }\n}\n"
LONG = "".join(f"word{n} " for n in range(99)).strip()
ALL = "1 2 3 4 5 6 7 8 9 10"


def margin(form, first=1, last=10):
    return "".join(f"{form.format(n)}{A.splitlines()[n - 1]}\n" for n in range(first, last + 1))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def matched(folder, text, call="", **files):
    """The line numbers by file, with `~` after one that left in part and `?` if uncertain."""
    write(folder, {"src/a.c": A, "src/b.c": B} | files)
    files, passage, found = TextFiles(folder), SentPassage("far", text, call), {}
    matcher = PassageMatcher(passage, files, files.holders(keys_in(passage, files)))
    for path, number, finding in sorted(set(matcher.findings())):
        mark = {"whole": "", "part": "~", "uncertain": "?"}[finding]
        found.setdefault(Path(path).stem, []).append(f"{number}{mark}")
    return {name: " ".join(numbers) for name, numbers in found.items()}


@pytest.mark.parametrize(
    "form",
    [
        *("", "{:>6}\t", "{}→", "{}:", "{}-", "{:>4} | ", "src/a.c:{}:", "./src/a.c-{}-", "a.c:"),
        *("/copy/src/a.c:{}:", "old/name.c:{}:", "+", "-", "> ", "E   ", "{}\t+"),
        *("^1a2b3c4 (Ada 2026-03-01 12:00:00 +0000 {:>2}) ", "\x1b[32m{}\x1b[m\x1b[K:"),
    ],
)
def test_margins_come_off_and_shared_lines_go_with_their_run(tmp_path, form):
    assert matched(tmp_path, margin(form)) == {"a": ALL}


@pytest.mark.parametrize(
    ("text", "call", "found"),
    [
        ("}\n", "", {}),
        ("return NULL;\n}\n", "", {}),
        ("return NULL;", "sed -n 6p src/a.c", {"a": "6"}),
        ("7\t  }", "/copy/src/a.c", {"a": "7"}),
        ("src/a.c:7:  }\nsrc/b.c:8:}", "", {"a": "7", "b": "8"}),
        ("6:    return NULL;\n10:}", "grep -n x 'src/a.c'", {"a": "6 10"}),
        (HEAD, "head -3 src/b.c", {"b": "1 2 3"}),
        (f"==> src/a.c <==\n{HEAD}==> src/b.c <==\n{HEAD}", "", {"a": "1 2 3", "b": "1 2 3"}),
        (HEAD, "", {"a": "1? 2?", "b": "1? 2?"}),
        (A, "make src/b.c", {"a": ALL}),
        (A + B, "cat src/*", {"a": ALL, "b": "1 2 3 4 5 6 7 8"}),
        ("Why\n\nreturn count * unit_price + shipping;\n", "", {"a": "9"}),
        ("Is `return count * unit_price + shipping;` right?", "", {"a": "9"}),
        (margin(" ", 4, 5) + ">   return NULL;\nE   failed", "", {"a": "4 5 6"}),
    ],
)
def test_a_common_line_counts_only_for_the_file_that_it_is_from(tmp_path, text, call, found):
    assert matched(tmp_path, text, call) == found


@pytest.mark.parametrize("form", ["src/a.c 7 {}", "src/a.c:7:3:{}", "[lint] {}", "{}$", "{}^M$"])
def test_a_long_line_counts_whatever_its_margin(tmp_path, form):
    lines = (form.format(A.splitlines()[n - 1]) for n in (4, 9))
    assert matched(tmp_path, "\n".join(lines)) == {"a": "4 9"}


def test_a_docstring_counts_though_an_excerpt_joined_its_lines(tmp_path):
    doc = "".join(
        f"    Line {n} of the text says at some length what it is for.\n" for n in range(20)
    )
    write(tmp_path, {"c.py": f'def feed_all(zoo):\n    """\n{doc}    """\n    return zoo.feed()\n'})
    [excerpt] = gather(Project(tmp_path, Privacy(str(tmp_path))), "Fix `feed_all`.")
    assert matched(tmp_path, f"c.py\n{excerpt.text}") == {"c": "1 2 3 4 5 6~ 24"}


@pytest.mark.parametrize("signs", ["-+", "+-"])
def test_a_diff_counts_on_either_side_of_its_change(tmp_path, signs):
    change = f"{signs[0]}    return NULL;\n{signs[1]}  if (!ready) {{\n"
    diff = f"+++ b/src/a.c\n@@ -5,3 +5,3 @@\n{margin(' ', 5, 5)}{change}{margin(' ', 7, 8)}"
    assert matched(tmp_path, diff) == {"a": "5 6 7 8"}


def test_a_hunk_tells_apart_two_like_parts_of_a_file(tmp_path):
    diff = f"+++ b/c.c\n@@ -14,3 +14,3 @@\n{margin(' ', 4, 6)}"
    assert matched(tmp_path, diff, **{"c.c": A + A}) == {"c": "14 15 16"}


def test_a_margin_takes_nothing_of_its_line_and_a_heading_is_no_blank_line(tmp_path):
    files = {"c.py": "\n    :param name: The name.\n"}
    assert matched(tmp_path, "2\t    :param name: The name.", "c.py", **files) == {"c": "2"}
    assert matched(tmp_path, "@@ -2 +2 @@\n-    :param name: The name.", "c.py") == {"c": "2"}


def test_lines_that_changed_since_do_not_count_and_the_others_do(tmp_path):
    now = "// New.\n" + A.replace("+ shipping", "- shipping")
    found = matched(tmp_path, margin("{}\t"), "src/a.c", **{"src/a.c": now})
    assert found == {"a": "2 3 4 5 6 7 8 9 11"}


def test_a_copy_of_the_named_file_is_only_uncertain(tmp_path):
    files = {"src/a.c": A.replace("+ shipping", "- shipping"), "build/old.c": A}
    found = matched(tmp_path, A, "cat src/a.c", **files)
    assert found == {"a": "1 2 3 4 5 6 7 8 10", "old": ALL.replace(" ", "? ") + "?"}


def test_a_header_of_many_files_counts_for_none_unless_one_is_named(tmp_path):
    files = {f"more/{n}.c": f"{HEAD}int n{n};\n" for n in range(30)}
    assert matched(tmp_path, HEAD, **files) == {}
    assert matched(tmp_path, HEAD, "head -3 src/b.c") == {"b": "1 2 3"}
    assert matched(tmp_path, B) == {"b": "1 2 3 4 5 6 7 8"}


@pytest.mark.parametrize(
    ("line", "sent"),
    [
        (LONG, LONG[:200]),
        (LONG, LONG[:200] + "... [truncated]"),
        (LONG, f"{LONG[:30]}…120 tokens truncated…{LONG[-30:]}"),
        ('token = "hunter2hunter2"', 'token = "sayso_masked_abcdefghijklmnop"'),
        ('token = "hunter2hunter2"', 'token = "[withheld: a token]"'),
    ],
    ids=range(5),
)
def test_a_cut_or_masked_line_left_in_part(tmp_path, line, sent):
    files = {"c.txt": f"a line that is only in this file\n{line}\n}}\n"}
    assert matched(tmp_path, files["c.txt"].replace(line, sent), **files) == {"c": "1 2~ 3"}
    assert matched(tmp_path, f"c.txt:2:{sent}") == {"c": "2~"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_an_encoding_hides_nothing_whether_or_not_the_tool_knew_it(tmp_path, encoding):
    data = (text := "name\r\nAda Lovelace of St James\r\ncafé\r\n").encode(encoding)
    for sent in (text, data.decode(errors="replace")):
        assert matched(tmp_path, sent, **{"c.txt": data}) == {"c": "1 2 3"}


def test_a_notebook_is_found_as_json_and_as_its_cells(tmp_path):
    cell = ["salaries = load('staff.csv')\n", "print(salaries)"]
    notebook = json.dumps({"source": cell}, indent=1)
    assert matched(tmp_path, "".join(cell), **{"c.ipynb": notebook}) == {"c": "3 4"}
    assert matched(tmp_path, notebook) == {"c": "1 2 3 4 5 6"}


@pytest.fixture
def replay(user, capsys, monkeypatch):
    write(user.project, {"src/a.c": A, "src/b.c": B})
    return runner(capsys, monkeypatch)


def rows(replay, *options):
    return {row["path"]: row for row in json.loads(replay("exposure", "--json", *options)[1])}


def sending(*bodies, name="aaaa", to="api.example", folder=None, encoding=""):
    egress = ev.EgressStarted("Cloud", CLOUD, to, "config", None, 9, measured=True)
    log, packer = Written(name, str(folder or Path.cwd())).add(1, ROUTE, egress), Bodies()
    for seq, body in enumerate(bodies, 4):
        body = body if isinstance(body, bytes) else body.encode()
        base, delta = packer.pack(body)
        packer.add(seq, body)
        log.add(1, ev.RequestSent("Cloud", 3, to, len(body), base, "POST /", encoding, delta))
    return log


async def test_what_a_cloud_model_read_is_found_until_it_is_forgotten(user, cloud, replay):
    user.configure(primary="far", agents={"far": cloud.agent(egress="cloud")})
    cloud.script = [call("read_file", path="src/a.c", offset=5, limit=3), "Done."]
    async with live(user) as session:
        await turn(session)
    [row] = rows(replay).values()
    assert (row["path"], row["lines_sent"], row["lines"]) == ("src/a.c", 3, 10)
    assert (row["ranges"], row["destinations"]) == ([[5, 7]], [f"127.0.0.1:{cloud.port}"])
    assert replay("exposure")[1].endswith(
        "3 of 18 lines sent (16.6%), from 1 of 2 files (1 session searched).\n"
    )
    assert replay("exposure", "src/a.c")[1].startswith("     5    if (!count) {\n")
    assert user.run("forget", "last").returncode == 0
    _, out, err = replay("exposure")
    assert ("not everything could be searched" in out, "forgotten sessions" in err) == (True, True)


def test_sessions_chats_uploads_and_private_files_add_up(user, replay, monkeypatch):
    monkeypatch.setattr(survey, "_BATCH_CHARS", 10)
    secret = "DATABASE_PASSWORD=correct-horse\n"
    write(user.project, {".gitignore": ".env\n*.log\n", ".env": secret, "unsent.log": "x\n"})
    nested = json.dumps({"output": margin("", 4, 7)})
    sending(json.dumps({"model": "m", "input": [{"output": nested}]}))
    log = sending(gzip.compress(secret.encode()), name="bbbb", to="up.example", encoding="gzip")
    log.add(0, ev.ChatSent("telegram", "chat.example", 9, margin("+", 9, 10)))
    sending(B, name="cccc", folder="/another/project")
    found = rows(replay)
    assert {path: row["ranges_by_destination"] for path, row in found.items()} == {
        "src/a.c": {"api.example": [[4, 7]], "chat.example": [[9, 10]]},
        ".env": {"up.example": [[1, 1]]},
    }
    assert "7 of 21 lines sent" in replay("exposure")[1]
    assert set(rows(replay, "src", "--all-sessions")) == {"src/a.c", "src/b.c"}


def test_each_result_is_matched_once_and_with_its_own_call(user, replay):
    write(user.project, {"twin.c": A})
    calls = [{"id": name[0], "input": {"path": name}} for name in ("twin.c", "src/a.c")]
    messages = [{"content": calls}, {"content": [{"tool_use_id": "t", "content": A}]}]
    sending(*(json.dumps({"model": "m", "messages": [*messages, n]}) for n in range(5)))
    assert [each.text for each in PassageReader().sent_by(logs("last")[0])].count(A) == 1
    sent = {path: row["lines_sent"] for path, row in rows(replay).items()}
    assert sent == {"twin.c": 10, "src/a.c": 0}


@pytest.mark.parametrize(("contents", "found"), [(99, ["src/a.c"]), (1, [])])
def test_a_push_counts_if_all_content_went_and_else_is_told_of(replay, contents, found):
    log = Written("aaaa", str(Path.cwd())).add(1, ev.ToolFinished("1", "ok", A), at="2000")
    log.add(1, ev.ToolFinished("2", "ok", B), at="9999")
    push = ev.ArchivePushed("aaaa", "db.example", 2, contents, 9)
    create_log(find_home().pushes / "p.db", ev.SessionStarted("p", "1", POLICY), push)
    assert list(rows(replay)) == found
    assert ("pushed to db.example" in replay("exposure")[2]) == (not found)


def test_what_cannot_be_searched_is_said(replay):
    picture = json.dumps({"model": "m", "input": [{"type": "input_image", "image_url": "data:"}]})
    log = sending(A, picture, b"PK\0\0").add(1, ev.TunnelOpened("Cloud", 3, "t.example"))
    log.add(1, *handoff(), ev.TurnFinished("done")).damage(10)
    sending("rubbish", name="bbbb", encoding="br")
    code, out, err = replay("exposure")
    assert (code, "At least 10 of" in out, rows(replay)["src/a.c"]["complete"]) == (1, True, False)
    page = replay("exposure", "--html")[1]
    kinds = "damaged logs", "images", "not text", "t.example", "unmeasured", "cannot be unpacked"
    assert [kind for kind in kinds if kind not in err or kind not in page] == []
    assert "but not everything could be searched" in replay("exposure", "src/b.c")[1]


@pytest.mark.parametrize(
    ("path", "error"), [("gone", "There is no"), ("..", "outside"), ("a.png", "binary")]
)
def test_a_path_that_is_not_searched_is_an_error(user, replay, path, error):
    write(user.project, {"a.png": b"\0"})
    code, _, err = replay("exposure", path)
    assert (code != 0, error in err) == (True, True)


def test_the_map_shows_names_as_text_and_areas_by_lines(user, replay):
    write(user.project, {"<b>\x1b.c": "one more line of some length\n" * 30, "empty": ""})
    write(user.project, {"caf\udce9": "a file whose name is not UTF-8"})
    sending(A, "one more line of some length", "a file whose name is not UTF-8")
    assert ("caf\udce9" in rows(replay), "caf\\udce9" in replay("exposure")[1]) == (True, True)
    page = replay("exposure", "--html")[1]
    assert ("<b>\\x1b" in page, "&lt;b&gt;\\x1b.c" in page) == (False, True)
    tiles = re.findall(r'class="(\w+)" x.*? width="(.*?)" height="(.*?)"><title>(.*)', page)
    found = {name: (shade, float(width) * float(height)) for shade, width, height, name in tiles}
    assert (found["src/a.c"][0], found["src/b.c"][0]) == ("shade5", "none")
    assert found["src/a.c"][1] / found["src/b.c"][1] == pytest.approx(10 / 8, rel=0.01)
