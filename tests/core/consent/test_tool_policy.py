from itertools import product

import pytest
from msgspec.structs import replace

from sayso.core.consent.tool_policy import (
    Allow,
    Ask,
    AskEgress,
    CallFacts,
    CallTarget,
    Deny,
    ToolCall,
    decide,
)

INSIDE = CallTarget("/w/a", "a")
OUTSIDE = CallTarget("/b", "/b", "outside")
PROTECTED = CallTarget("/w/.git/config", ".git/config", "protected")
PRIVATE = CallTarget("/w/.env", ".env", is_private=True)
HIDDEN = CallTarget("/w/vault/a", "vault/a", is_private=True, is_hidden=True)
KINDS = ["read", "search", "edit", "execute", "fetch", "other"]
RUNNERS = ["sayso", "engine", "copy"]


def made(kind, **fields):
    return ToolCall(kind, "tool", "{}", "the call", paths=("a",), **fields)


def short(verdict):
    return verdict.kind if isinstance(verdict, Ask) else type(verdict)


@pytest.mark.parametrize("runner", ["sayso", "engine"])
@pytest.mark.parametrize(
    ("target", "off_machine", "reading", "writing"),
    [
        (INSIDE, False, Allow, Allow),
        (INSIDE, True, Allow, Allow),
        (OUTSIDE, False, "read", "write"),
        (OUTSIDE, True, "read", "write"),
        (PROTECTED, False, Allow, "write"),
        (PROTECTED, True, Allow, "write"),
        (PRIVATE, False, Allow, Allow),
        (PRIVATE, True, Deny, Deny),
        (HIDDEN, False, "read", "write"),
        (HIDDEN, True, Deny, Deny),
    ],
)
def test_a_file_call_is_decided_by_its_worst_place(runner, target, off_machine, reading, writing):
    facts = CallFacts(off_machine, targets=(INSIDE, target))
    verdicts = [short(decide(made(kind, runner=runner), facts)) for kind in KINDS[:3]]
    assert verdicts == [reading, reading, writing]


def test_a_copy_is_made_only_of_what_could_be_edited_unasked():
    targets = [INSIDE, PRIVATE, OUTSIDE, PROTECTED, HIDDEN]
    verdicts = [decide(made("read", runner="copy"), CallFacts(targets=(each,))) for each in targets]
    assert list(map(short, verdicts)) == [Allow, Allow, Deny, Deny, Deny]


@pytest.mark.parametrize(("kind", "runner"), list(product(KINDS, RUNNERS)))
def test_no_call_reaches_off_the_machine_unasked_or_under_local_only(kind, runner):
    call = made(kind, runner=runner, destination="there")
    facts = CallFacts(is_sandboxed=True, targets=(INSIDE,))
    assert decide(call, facts) == AskEgress("there", "the call")
    blocked = decide(call, replace(facts, local_only=True))
    assert blocked.warning == "local_only blocked a call to there."


def test_a_fetch_is_egress_even_if_its_engine_names_no_destination():
    assert decide(made("fetch"), CallFacts()) == AskEgress("the web", "the call")
    assert short(decide(made("fetch"), CallFacts(local_only=True))) is Deny


@pytest.mark.parametrize(("kind", "runner"), list(product(KINDS, RUNNERS)))
def test_off_the_machine_no_yes_can_reach_a_private_file(kind, runner):
    facts = CallFacts(off_machine=True, targets=(replace(PRIVATE, is_approved=True),))
    verdict = decide(made(kind, runner=runner, destination="there"), facts)
    assert verdict.reason.startswith(".env is private.")


def test_only_a_command_in_saysos_sandbox_goes_unasked():
    unasked = [
        (runner, is_sandboxed)
        for runner, is_sandboxed in product(RUNNERS, [False, True])
        if decide(made("execute", runner=runner), CallFacts(is_sandboxed=is_sandboxed)) == Allow()
    ]
    assert unasked == [("sayso", True)]


@pytest.mark.parametrize(
    ("call", "facts"),
    [
        (made("other"), CallFacts(targets=(INSIDE,))),
        (made("read"), CallFacts()),
        (made("edit"), CallFacts(targets=(INSIDE,), is_clear=False)),
        *(
            (made("search", glob=glob), CallFacts(targets=(INSIDE,)))
            for glob in (None, "../*", "/etc/*", "{a,~/b}")
        ),
    ],
)
def test_what_is_not_understood_is_a_question_that_shows_the_whole_call(call, facts):
    assert decide(call, facts) == Ask("tool", "the call")


@pytest.mark.parametrize(
    ("off_machine", "hears_why", "expected"),
    [(True, True, Deny), (True, False, "read"), (False, True, "read"), (False, False, "read")],
)
def test_a_search_that_would_open_a_kept_file_names_it(off_machine, hears_why, expected):
    facts = CallFacts(off_machine, targets=(INSIDE,), exposed=("vault/",))
    verdict = decide(made("search", hears_why=hears_why), facts)
    assert short(verdict) == expected
    assert "vault/" in verdict.reason


@pytest.mark.parametrize("stray", [OUTSIDE, PROTECTED, PRIVATE])
def test_a_read_that_would_bring_a_stray_file_along_is_denied_aloud(stray):
    facts = CallFacts(off_machine=True, targets=(INSIDE,), attached=(stray,))
    assert stray.name in decide(made("read"), facts).warning


def test_a_mark_from_off_the_machine_replaces_no_secret():
    facts = CallFacts(off_machine=True, is_sandboxed=True, targets=(INSIDE,), holds_mark=True)
    calls = [made(kind, runner="sayso") for kind in ("edit", "execute", "search")]
    assert [short(decide(call, facts)) for call in calls] == [Deny, Deny, Allow]
    assert decide(calls[0], replace(facts, off_machine=False)) == Allow()


def test_a_place_that_was_approved_is_not_asked_about_again():
    approved = replace(OUTSIDE, is_approved=True)
    assert decide(made("edit"), CallFacts(targets=(approved,))) == Allow()
    assert decide(made("edit"), CallFacts(targets=(approved, PROTECTED))).subject == PROTECTED.path


def test_a_faulty_call_fails_with_no_question():
    verdict = decide(made("execute", fault="it is cut short"), CallFacts())
    assert verdict == Deny("Error: nothing was run, because it is cut short", status="failed")
