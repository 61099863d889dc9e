import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import events as ev
from sayso.events import SaysoError
from sayso.workspace.files import notebook, operations
from support.model import call
from support.session import live, of, turn

CODE = ['print("é")\n', "x = 1"]


def dumped(source=CODE, title="# Title", **layout):
    """A notebook whose output repeats its code, with its keys in no sorted order."""
    output = {"output_type": "stream", "name": "stdout", "text": ["x = 1\n"]}
    code = {"source": source, "cell_type": "code", "execution_count": 3, "outputs": [output]}
    text = {"cell_type": "markdown", "source": [title]}
    cells = [cell | {"metadata": {}} for cell in (text, code)]
    whole = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    return json.dumps(whole, **{"indent": 1, "ensure_ascii": False} | layout) + "\n"


TWO_LINES = ['print("é")\n', "x = 1\n", 'y = "2"']


@pytest.fixture
def file(user):
    (path := user.project / "n.ipynb").write_text(dumped())
    return path


@pytest.mark.parametrize(
    "made",
    [
        call("edit_file", path="n.ipynb", old="x = 1", new='x = 1\ny = "2"'),
        call("write_file", path="n.ipynb", content=dumped(TWO_LINES, indent=None)),
        call(
            "write_file",
            path="n.ipynb",
            content=dumped().replace('"x = 1"', '"x = 1\ny = \\"2\\""'),
        ),
    ],
)
async def test_two_lines_go_into_the_cell_and_all_else_stays(user, model, file, made):
    user.configure(agents={"local": model.agent()})
    model.script += [call("read_file", path="n.ipynb"), made]
    async with live(user) as session:
        results = of((await turn(session)).events, ev.ToolFinished)
    assert (results[-1].status, file.read_text()) == ("ok", dumped(TWO_LINES))


@pytest.mark.parametrize(
    "layout", [{"indent": 2}, {"indent": "\t"}, {"indent": None}, {"ensure_ascii": True}]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
async def test_an_edit_keeps_the_layout(file, layout, line_end):
    file.write_text(dumped(**layout), newline=line_end)
    await operations.edit(file, "x = 1", "x = 1\nü = 2")
    expected = dumped([CODE[0], "x = 1\n", "ü = 2"], **layout)
    assert file.read_bytes() == expected.replace("\n", line_end).encode()


@pytest.mark.parametrize(
    ("old", "new", "source"),
    [
        ('print("é")\nx = 1', 'print("a\\n", "b")', ['print("a\\n", "b")']),
        ("x = 1", "x = 'a\\n'", [CODE[0], "x = 'a\\n'"]),
        ('print(\\"é\\")', 'print(\\"a\\")\\nb()', ['print("a")\n', "b()\n", "x = 1"]),
        ('"x = 1"', '"x = 1\\n",\n"y = 2"', [CODE[0], "x = 1\n", "y = 2"]),
        ('"x = 1"', '"x = 1\ny = 2"', [CODE[0], "x = 1\n", "y = 2"]),
        ('print("é")\nx = 1', "", []),
    ],
)
async def test_an_edit_is_written_as_code_or_as_json(file, old, new, source):
    await operations.edit(file, old, new)
    assert file.read_text() == dumped(source)


async def test_a_source_that_is_one_string_stays_one(file):
    file.write_text(dumped("x = 1"))
    await operations.edit(file, "x = 1", "x = 1\ny = 2")
    assert file.read_text() == dumped("x = 1\ny = 2")


async def test_text_in_two_cells_is_replaced_only_with_replace_all(file):
    file.write_text(dumped(title="x = 1"))
    with pytest.raises(SaysoError, match="more than once"):
        await operations.edit(file, "x = 1", "z")
    await operations.edit(file, "x = 1", "z", everywhere=True)
    assert file.read_text() == dumped([CODE[0], "z"], title="z")


async def test_what_is_in_no_cell_can_be_edited_too(file):
    await operations.edit(file, '"execution_count": 3', '"execution_count": null')
    assert file.read_text() == dumped().replace(": 3", ": null")


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"nbformat": 4,', '"nbformat": 4', "Expecting ','"),
        ('"cells"', '"sells"', "missing required field `cells`"),
        ('"outputs"', '"output"', "a code cell has no valid `outputs`"),
        ('"markdown"', '"prose"', "`prose` is no type of cell"),
    ],
)
async def test_a_change_that_would_break_it_is_refused_with_the_reason(file, old, new, why):
    with pytest.raises(SaysoError, match=why):
        await operations.edit(file, old, new)
    with pytest.raises(SaysoError, match=why):
        await operations.rewrite(file, dumped().replace(old, new), dumped())
    assert file.read_text() == dumped()


async def test_plain_code_is_neither_appended_nor_a_new_notebook(file):
    new = file.with_name("new.ipynb")
    for work in (operations.append(file, "y = 2\n"), operations.rewrite(new, "y = 2\n", None)):
        with pytest.raises(SaysoError, match="not be a valid notebook"):
            await work
    assert (file.read_text(), new.exists()) == (dumped(), False)


async def test_a_broken_notebook_can_be_mended(file):
    file.write_text(dumped().replace('"nbformat": 4,', '"nbformat": 4;'))
    await operations.edit(file, ";", ",")
    assert file.read_text() == dumped()


async def test_a_placeholder_in_a_cell_is_refused(file):
    file.write_text(old := dumped([f"step({n})\n" for n in range(6)]))
    with pytest.raises(SaysoError, match="placeholder"):
        await operations.rewrite(file, dumped(["step(0)\n", "# reszta bez zmian"]), old)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1))
def test_any_code_arrives_in_the_cell(code):
    text = notebook.edit(dumped(), "x = 1", code, everywhere=False)
    assert "".join(json.loads(text)["cells"][1]["source"]) == CODE[0] + code
