"""Which input answers a card, and what the wrapper makes of a program's output."""

import os
import termios
import tty

import anyio
import pyte
import pytest

from sayso.surfaces.wrapper.card import OverlayCard
from sayso.surfaces.wrapper.console import Passthrough, _TerminalEnd
from sayso.surfaces.wrapper.keys import KeyReader
from sayso.surfaces.wrapper.modes import TerminalModes


def last_key(*timed):
    reader = KeyReader()
    return [reader.read(data, at)[0] for at, data in timed][-1]


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (b"\x19", "yes"),
        (b"\x0e", "no"),
        (b"\x1b[121;5u", "yes"),
        (b"\x1b[121;133:1u\x1b[121;133:3u", "yes"),
        (b"\x1b[27;5;110~", "no"),
        (b"\x1b[121;5:2u", None),
        (b"\x1b[121;5:3u", None),
        (b"\x1b[121u", None),
        (b"\x1b[?121;5u", None),
        (b"\x1b]l\x19\x1b\\", None),
        (b"y", None),
        (b"\r", None),
        (b"a\x19", None),
        (b"\x1b[200~\x19\x1b[201~", None),
    ],
)
def test_only_a_lone_key_with_ctrl_answers(data, key):
    assert last_key((5, data)) == key


def test_a_key_answers_only_after_a_pause():
    assert last_key((5, b"a"), (5.3, b"\x19")) is None
    assert last_key((5, b"a"), (6, b"\x19")) == "yes"


@pytest.mark.parametrize(
    "report", [b"\x1b[I", b"\x1b[3;1R", b"\x1b[?62;4c", b"\x1b]11;rgb:0/0/0\a", b"\x1b[57442;5u"]
)
def test_what_the_terminal_reports_ends_no_pause(report):
    assert last_key((5, report), (5.1, b"\x19")) == "yes"
    assert KeyReader().read(report + b"\x19", 5) == ("yes", report)


def test_a_paste_that_stalls_answers_nothing():
    assert last_key((5, b"\x1b[2"), (6, b"00~a"), (9, b"\x19")) is None
    assert last_key((5, b"\x1b[200~a"), (6, b"\x1b[201~"), (9, b"\x19")) == "yes"


def test_output_passes_whole_however_it_is_cut_but_cannot_read_the_clipboard():
    pieces = ["é".encode(), b"\x1b[1;31m", b"\x1b]52;c;YQ==\x1b\\", "⣿".encode()]
    modes, output = TerminalModes(), b"".join(pieces) + b"\x1b]52;c;?\a"
    passed = (modes.whole(bytes([byte])) for byte in output)
    assert [*filter(None, passed)] == [*pieces, b"\x18"]


def test_only_what_is_still_switched_is_put_back():
    modes = TerminalModes()
    modes.follow(b"\x1b[>1u\x1b[?1049;2004h\x1b[>7u\x1b[?25l\x1b[?1000h\x1b[?1000l")
    assert modes.undoing().startswith(b"\x1b[<u\x1b[?25h\x1b[?1049l\x1b[?2004l\x1b[<u\x1b7")


async def test_a_long_card_has_pages_and_its_text_stays_text():
    card = OverlayCard("Title", [f"line{n} \x1b[2J" for n in range(12)], "Keys", asks=True)
    shown = set()
    for card.page in range(3):
        screen = pyte.Screen(40, 8)
        pyte.ByteStream(screen).feed(card.drawn(os.terminal_size((40, 8))))
        assert (screen.display[0].strip(), screen.display[-1].strip()) == ("Title", "Keys")
        shown |= set(" ".join(screen.display).split())
    assert {f"line{n}" for n in range(12)} <= shown


async def test_no_key_answers_a_card_that_a_stalled_terminal_has_not_shown():
    (keyboard, person), (program, inside) = os.openpty(), os.openpty()
    tty.setraw(person)
    passthrough = Passthrough(_TerminalEnd(person), _TerminalEnd(program))
    card = OverlayCard("Title", ["Fact"] * 20, "Keys", asks=True)
    async with passthrough.running(), anyio.create_task_group() as tasks:
        termios.tcflow(person, termios.TCOOFF)
        tasks.start_soon(passthrough.show, card)
        await anyio.wait_all_tasks_blocked()
        os.write(keyboard, b"\x19")
        with anyio.move_on_after(1):
            await anyio.wait_readable(inside)
        is_answered = card.answer.done()
        termios.tcflow(person, termios.TCOON)
        tasks.cancel_scope.cancel()
    for descriptor in (keyboard, person, program, inside):
        os.close(descriptor)
    assert not is_answered
