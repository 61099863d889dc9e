"""A real TUI in a pty, a real ACP client and a strict fake Telegram, on one session."""

import pytest
from anyio import to_thread

from sayso import events as ev
from support.editor import Editor
from support.session import of, stored
from support.telegram import FakeTelegram
from support.tui import DENY, Tui

pytestmark = pytest.mark.real

ROUNDS = [(winner, approve) for winner in ("tui", "acp", "telegram") for approve in (True, False)]


async def test_each_surface_wins_in_turn_and_the_others_withdraw(user, model, cloud):
    with FakeTelegram() as telegram:
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
        user.configure(
            escalation_agent="big",
            agents=agents,
            telegram=telegram.settings(),
            acp={"may_approve_egress": True},
        )
        user.env |= telegram.env
        async with Editor(user) as editor:
            session = await editor.new()
            with Tui(user, "attach") as tui:
                for winner, approve in ROUNDS:
                    sent_before = len(cloud.chats)
                    await race(editor, session, tui, telegram, winner, approve)
                    assert len(cloud.chats) == sent_before + approve
                    await editor.prompt(session, "/revoke")

    events = stored(session)
    decisions = of(events, ev.PermissionApproved | ev.PermissionDenied)
    assert [d.request for d in decisions] == [r.request for r in of(events, ev.PermissionRequest)]
    assert [(d.surface, isinstance(d, ev.PermissionApproved)) for d in decisions] == ROUNDS


async def race(editor, session, tui, telegram, winner, approve):
    turn = editor.prompt(session, "/escalate help")
    dialog = await editor.question()
    card = await to_thread.run_sync(telegram.next_card)
    await to_thread.run_sync(tui.wait_for, DENY)

    match winner:
        case "tui":
            await to_thread.run_sync(tui.approve if approve else tui.deny)
        case "acp":
            dialog.answer(approve)
        case "telegram":
            telegram.tap(card, "Yes" if approve else "No")

    verdict = f"{'Approved' if approve else 'Denied'} on {winner}"
    assert verdict in await to_thread.run_sync(telegram.wait_closed, card)
    await to_thread.run_sync(tui.wait_for, verdict)
    await to_thread.run_sync(tui.wait_until_gone, DENY)
    if winner != "acp":
        await dialog.withdrawn()
    assert await turn == "end_turn"
    assert verdict in editor.text
