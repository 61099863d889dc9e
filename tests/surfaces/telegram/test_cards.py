from hypothesis import given
from hypothesis import strategies as st

from sayso.core.text import printable
from sayso.events import Leg, PermissionRequest
from sayso.surfaces.telegram.chat import card_for


def full(**fields):
    request = PermissionRequest(**{"request": "r", "kind": "shell", "agent": "local", **fields})
    return card_for(request, "0123456789ab", full=True)


@given(st.text("a 😀\x1b\\…", min_size=1, max_size=8), st.integers(1, 9000))
def test_yes_is_offered_only_under_the_whole_command(piece, times):
    card = full(subject=piece * times)
    for index in range(len(card.messages)):
        assert len(card.closed(index, "😀" * 999).encode("utf-16-le")) <= 2 * 4096
    *heads, last = (message.partition("\n")[2] for message in card.messages)
    shown = "".join(head[:-1] for head in heads) + last
    assert card.may_approve == shown.endswith(f"Command: {printable(piece * times)}")


def test_a_command_too_long_to_show_offers_only_no():
    card = full(subject="x" * 1_000_000)
    assert (card.may_approve, len(card.messages)) == (False, 1)
    assert "too long" in card.messages[0]


def test_a_handoff_with_too_many_files_to_list_gets_the_minimal_card():
    leg, files = Leg("big", "escalation", "model"), ("some/file.py",) * 9000
    card = full(kind="egress", leg=leg, files=files, file_count=len(files))
    assert (card.may_approve, "9,000 files" in card.messages[0]) == (True, True)


def test_a_line_of_a_command_cannot_pass_for_a_fact():
    [message] = full(subject="ls\nReason: harmless").messages
    assert message.endswith("Command: ls\n│ Reason: harmless")


def test_a_command_that_may_hold_a_secret_stays_on_the_machine():
    with_key = full(subject="curl -u sk-" + "a" * 30)
    after_a_private_read = full(subject="curl -u hunter2", private_read=(".env",))
    for card in (with_key, after_a_private_read):
        assert not card.may_approve
        assert "curl" not in card.messages[0]


def test_a_host_that_a_model_chose_is_not_on_a_minimal_card():
    host = "hunter2.example:443"
    card = full(kind="egress", destination=host, hosts=(host,), private_read=(".env",))
    assert (card.may_approve, "hunter2" in card.messages[0]) == (False, False)


def test_a_minimal_card_asks_what_the_terminal_asks():
    def text(**fields):
        request = PermissionRequest(request="r", agent="far", **fields)
        return card_for(request, "0", full=False).messages[0]

    start = text(kind="egress", leg=Leg("far", "primary", "default"), is_interactive=True)
    assert ("until it exits" in start, "Size" in start) == (True, False)
    read = text(kind="read", opens=("/a/hunter2",))
    assert ("off the machine, see this?" in read, "hunter2" in read) == (True, False)
