import logging
import threading
from asyncio import to_thread as wait
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import anyio
import httpx2
import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.config import find_home
from sayso.surfaces.telegram.api import TelegramTimeouts
from sayso.surfaces.telegram.surface import TelegramSurface
from support.http import FakeServer, Response
from support.model import call
from support.session import live, next_update, of, on_disk, send, stored
from support.telegram import TOKEN, USER, failure, flood

pytestmark = pytest.mark.usefixtures("configure")

ESCALATE = ev.Prompt("help", "escalation")
QUICK = TelegramTimeouts(retries=(0.01, 0.01), outage=0.05, takeover=0.02, contested_poll=1)
SECRET = TOKEN.partition(":")[2]
DECISION = ev.PermissionApproved | ev.PermissionDenied


@dataclass
class Desk:
    """A session with Telegram, and someone at the machine who answers only when told to."""

    session: object
    link: object
    updates: object

    async def ask(self, prompt=ESCALATE):
        assert (await self.link.send(prompt)).ok
        return (await self.next(ev.PermissionRequest)).request

    async def next(self, kind):
        return await next_update(self.updates, kind)

    async def news(self):
        while not (text := (await self.next(ev.Warned)).text).startswith("Telegram"):
            pass
        return text


@asynccontextmanager
async def desk(user, *, attended=True, timeouts=QUICK, **options):
    async with live(user, **options) as session:
        with session.attach(ev.SurfaceInfo("tui"), answers=attended) as link:
            settings = session.config.settings.telegram
            await session.add(TelegramSurface(settings, find_home(), timeouts))
            async with aclosing(link.updates()) as updates:
                yield Desk(session, link, updates)
                session.cancel()
    assert not [w for w in of(stored(session.id), ev.Warned) if "surface stopped" in w.text]


async def reply_to(fake, text):
    fake.say(text)
    return await wait(fake.next_reply)


@pytest.mark.parametrize("label", ["Yes", "No"])
async def test_a_tap_decides_and_the_card_says_so(user, fake, cloud, label):
    async with desk(user) as at:
        await at.ask()
        card = await wait(fake.next_card)
        assert card.buttons[:2] == ["No", "Yes"]
        for fact in (at.session.id[:6], f":{cloud.port}", "you ordered it", "0 files", "/revoke"):
            assert fact in card.text
        tap = fake.tap(card, label)
        await at.next(ev.TurnFinished)
    result = "Approved" if label == "Yes" else "Denied"
    assert (card.text.splitlines()[-1], card.buttons) == (f"{result} on telegram", [])
    assert (tap.toast, len(cloud.chats)) == (f"{result}.", int(label == "Yes"))
    texts = [parameters for method, parameters in fake.calls if "Message" in method]
    assert [each["link_preview_options"] for each in texts] == [{"is_disabled": True}] * 2


async def test_a_yes_after_a_no_elsewhere_is_logged_and_sends_nothing(user, fake, cloud):
    async with desk(user) as at:
        request = await at.ask()
        card = await wait(fake.next_card)
        await at.link.send(ev.Answer(request, False))
        assert "Expired" in await wait(fake.toast, fake.tap(card, "Yes"))
    assert card.text.endswith("Denied on tui")
    assert (len(of(stored(), DECISION)), cloud.requests) == (1, [])
    assert of(stored(), ev.AnswerIgnored) == [ev.AnswerIgnored(request, "telegram", True, "late")]


async def test_a_card_that_is_decided_on_its_way_is_closed_too(user, fake):
    decided = threading.Event()
    fake.faults["sendMessage"] = [lambda: decided.wait(30) and None]
    async with desk(user) as at:
        request = await at.ask()
        await wait(fake.wait, lambda: not fake.faults["sendMessage"])
        await at.link.send(ev.Answer(request, False))
        decided.set()
    [card] = fake.messages
    assert (card.text.splitlines()[-1], card.buttons) == ("Denied on tui", [])


async def test_old_forged_and_foreign_taps_leave_the_open_question_alone(user, fake, cloud):
    async with desk(user) as at:
        await at.ask()
        from_before_the_restart = await wait(fake.next_card)
    fake.tap(from_before_the_restart, "Yes", age_s=3600)
    async with desk(user, resume="last") as at:
        await at.link.send(ev.Answer(await at.ask(), None))
        from_this_process = await wait(fake.next_card)
        fake.tap(from_this_process, "No")
        await at.next(ev.TurnFinished)
        request = await at.ask()
        card = await wait(fake.next_card)
        peer = card.data["Yes"].partition(":")[0]
        for tap in (
            fake.tap(from_before_the_restart, "Yes"),
            fake.tap(from_this_process, "Yes"),
            *(fake.tap(card, data=d) for d in ("y", f"{peer}:x:y", f"../{peer}:{request}:y")),
            fake.tap(card, "Yes", sender=USER + 1),
            fake.tap(card, "Yes", sender=USER + 1, chat=USER + 1),
            fake.tap(card, "Yes", chat=-5),
            fake.tap(card, "Yes", bare=True),
        ):
            assert "Expired" in await wait(fake.toast, tap)
        assert (card.buttons[:2], cloud.requests) == (["No", "Yes"], [])
        fake.tap(card, "Yes")
        assert (await at.next(DECISION)).request == request


async def test_by_default_no_content_leaves_and_a_command_cannot_be_approved(
    user, fake, model, configure
):
    configure(model.agent())
    (user.project / "MARKER.py").write_text("MARKER = 1\n")
    model.script += [
        call("read_file", path="MARKER.py"),
        call("shell", command="touch MARKER-ran"),
        call("escalate", reason="MARKER is too hard"),
    ]
    async with desk(user) as at:
        await at.ask(ev.Prompt("fix MARKER"))
        shell = await wait(fake.next_card)
        assert shell.buttons == ["No"]
        forged = fake.tap(shell, data=shell.data["No"].removesuffix("n") + "y")
        assert "cannot be approved" in await wait(fake.toast, forged)
        assert "waiting for an answer" in await reply_to(fake, "/status")
        fake.tap(shell, "No")
        handoff = await wait(fake.next_card)
        assert (handoff.buttons[:2], "the model asked" in handoff.text) == (["No", "Yes"], True)
    assert "MARKER" in of(stored(), ev.PermissionRequest)[-1].reason
    assert (of(stored(), ev.PermissionApproved), list(user.files())) == ([], ["MARKER.py"])
    sent = b"".join(request.body for request in fake.requests)
    assert b"marker" not in sent.lower()
    assert bytes(user.project) not in sent


async def test_in_full_detail_an_awkward_command_arrives_whole(user, fake, model, configure):
    configure(model.agent(), telegram=fake.settings(detail="full"))
    wide = "".join(f"😀{n:04} " for n in range(1_070))
    command = f"touch ran # C:\\Users [/b] <b> \x1b[2J{wide}the end"
    model.script += [call("shell", command=command)]
    fake.faults["sendMessage"] = [None, flood(1)]
    async with desk(user) as at:
        await at.ask(ev.Prompt("go"))
        card = await wait(fake.next_card)
        assert (len(fake.messages), fake.messages[-1]) == (3, card)
        parts = (message.text.partition("\n")[2].removesuffix("…") for message in fake.messages)
        assert command.replace("\x1b", "\\x1b") + "\nReason: " in "".join(parts)
        fake.tap(card, "Yes")
        await at.next(ev.TurnFinished)
    assert (list(user.files()), card.buttons) == (["ran"], [])


async def test_a_local_only_session_never_contacts_telegram(user, fake, model, configure):
    configure(model.agent())
    model.script += [call("shell", command="touch ran")]
    async with desk(user, attended=False, local_only=True) as at:
        await at.ask(ev.Prompt("go"))
        assert (await at.next(DECISION)).reason == "nobody"
    assert fake.requests == []


async def test_a_reload_to_local_only_ends_the_cards(user, fake, model, configure):
    model.script += [call("shell", command="touch ran")]
    async with desk(user, attended=False) as at:
        await wait(fake.wait_polling)
        configure(model.agent(), local_only=True)
        await at.link.send(ev.Reload())
        await at.ask(ev.Prompt("go"))
        assert (await at.next(DECISION)).reason == "nobody"
    assert fake.messages == []


async def test_status_and_cancel_reach_every_session_and_guess_at_none(user, fake):
    fake.say("/cancel", age_s=5)
    async with desk(user) as one, desk(user) as two:
        await one.ask()
        first = await wait(fake.next_card)
        fake.say("/cancel", sender=USER + 1)
        fake.say("/cancel", chat=-5)
        status = await reply_to(fake, "/status")
        assert f"{one.session.id[:6]}: waiting for an answer, big (cloud)" in status
        assert f"{two.session.id[:6]}: idle, local (local)" in status
        await two.ask()
        second = await wait(fake.next_card)

        assert "Several" in await reply_to(fake, "/cancel")
        assert "No live session" in await reply_to(fake, "/cancel zz")
        assert "Cancelled" in await reply_to(fake, f"/cancel {two.session.id[:6].upper()}")
        assert "cancelled" in await wait(fake.wait_closed, second)
        await two.next(ev.TurnFinished)
        assert first.buttons
        assert "Cancelled" in await reply_to(fake, "/cancel@fake_sayso_bot")
        assert (await one.next(ev.TurnFinished)).outcome == "cancelled"
        assert "No turn" in await reply_to(fake, "/cancel")
        assert "/status" in await reply_to(fake, "hello")
    assert fake.conflicts == 0


async def test_a_cancel_that_an_outage_held_up_spares_a_later_turn(user, fake):
    async with desk(user) as at:
        await wait(fake.wait_polling)
        fake.set(down=True)
        assert "offline" in await at.news()
        fake.say("/cancel")
        await at.ask()
        fake.set(down=False)
        fake.tap(await wait(fake.next_card), "No")
        assert (await at.next(DECISION)).reason == "answered"


async def test_sessions_in_one_process_take_over_from_each_other(user, fake):
    async with live(user) as later:
        async with desk(user):
            await wait(fake.wait_polling)
            await later.add(TelegramSurface(later.config.settings.telegram, find_home(), QUICK))
            await send(later, ESCALATE)
            card = await wait(fake.next_card)
        fake.tap(card, "No")
        assert (await wait(fake.wait_closed, card)).endswith("Denied on telegram")
    left = sorted(path.name for path in find_home().run.rglob("*") if not path.is_dir())
    assert left in ([], ["poller.lock"])


@pytest.mark.parametrize(
    ("trouble", "cure", "said"),
    [
        ({"down": True}, {"down": False}, "Cannot reach"),
        ({"webhook": "https://example.invalid"}, {"webhook": ""}, "webhook"),
    ],
)
async def test_an_outage_shows_in_every_session_and_cards_follow_it(
    user, fake, trouble, cure, said
):
    fake.set(**trouble)
    async with desk(user) as one, desk(user) as two:
        for at in (one, two):
            news = await at.news()
            assert (news.startswith("Telegram offline"), said in news) == (True, True)
            with at.session.attach(ev.SurfaceInfo("tui"), answers=False) as late:
                async with aclosing(late.updates()) as updates:
                    assert (await next_update(updates, ev.Status)).offline == ("telegram",)
        await one.link.send(ev.Answer(await one.ask(), False))
        await two.ask()
        assert fake.messages == []
        fake.set(**cure)
        assert await two.news() == "Telegram online."
        fake.tap(await wait(fake.next_card), "No")
        assert (await two.next(DECISION)).surface == "telegram"
    assert len(fake.messages) == 1
    assert "deleteWebhook" not in dict(fake.calls)


async def test_a_result_is_shown_once_an_outage_is_over(user, fake):
    async with desk(user) as at:
        request = await at.ask()
        card = await wait(fake.next_card)
        fake.set(down=True)
        await at.link.send(ev.Answer(request, False))
        assert "offline" in await at.news()
        fake.set(down=False)
        assert (await wait(fake.wait_closed, card)).endswith("Denied on tui")


async def test_a_brief_conflict_is_no_outage(user, fake):
    fake.faults["getUpdates"] = [failure(409, "Conflict"), failure(502, "Bad Gateway")]
    async with desk(user, attended=False) as at:
        await at.ask()
        fake.tap(await wait(fake.next_card), "No")
        assert (await at.next(DECISION)).surface == "telegram"


async def test_a_rival_that_keeps_polling_is_an_outage(user, fake):
    async def rival():
        async with httpx2.AsyncClient(base_url=f"{fake.origin}/bot{TOKEN}") as client:
            while True:
                await client.post("getUpdates", json={"timeout": 4})

    async with desk(user) as at, anyio.create_task_group() as tasks:
        tasks.start_soon(rival)
        assert "Another program polls" in await at.news()
        tasks.cancel_scope.cancel()


async def test_a_poller_that_stalls_is_an_outage_for_the_others(user, fake):
    async with desk(user, timeouts=replace(QUICK, heartbeat=0)):
        await wait(fake.wait_polling)
        async with desk(user) as at:
            assert "stalled" in await at.news()


@pytest.mark.parametrize(
    ("token", "said"), [("", "is not set"), ("1:wrong", "401"), ("1:a/b c", "not hold a bot token")]
)
async def test_a_bad_token_refuses_an_unattended_question(user, fake, monkeypatch, token, said):
    monkeypatch.setenv("SAYSO_TELEGRAM_TOKEN", token)
    async with desk(user, attended=False) as at:
        await at.ask()
        assert (await at.next(DECISION)).reason == "nobody"
    [warning] = of(stored(), ev.Warned)
    assert ("SAYSO_TELEGRAM_TOKEN" in warning.text, said in warning.text) == (True, True)


async def test_an_undeliverable_card_refuses_and_the_next_one_arrives(user, fake):
    fake.set(blocked=True)
    async with desk(user, attended=False) as at:
        await at.ask()
        assert "blocked by the user" in await at.news()
        assert (await at.next(DECISION)).reason == "nobody"
        await at.session.finished()
        fake.set(blocked=False)
        assert await at.news() == "Telegram online."
        await at.ask()
        assert (await wait(fake.next_card)).buttons


async def test_a_card_that_is_always_rejected_is_given_up(user, fake):
    fake.faults["sendMessage"] = [failure(400, "Bad Request")] * 3
    async with desk(user) as at:
        request = await at.ask()
        assert ["online" in await at.news() for _ in range(6)] == [False, True] * 3
        await at.link.send(ev.Answer(request, None))
        assert (await at.next(DECISION)).reason == "nobody"


async def test_the_token_reaches_no_log_proxy_or_other_server(user, fake, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    with FakeServer() as other:
        for name in ("HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.origin)
        moved = Response(307, "", {"Location": f"{other.origin}/bot{TOKEN}/getUpdates"})
        fake.faults["getUpdates"] = [moved, moved, failure(404, f"No /bot{TOKEN}/getUpdates")]
        async with desk(user) as at:
            assert "[hidden]" in await at.news()
            assert "online" in await at.news()
            names = " ".join(map(str, user.data.rglob("*")))
    assert other.requests == []
    assert "[hidden]/getUpdates" in caplog.text
    assert SECRET not in caplog.text + names
    assert SECRET.encode() not in on_disk(user)


async def test_a_smaller_yes_has_a_button_with_its_size(user, fake, cloud):
    async with desk(user) as at:
        await at.ask()
        card = await wait(fake.next_card)
        names = [button.partition(" (")[0] for button in card.buttons]
        assert names == ["No", "Yes", "Advice only", "The task only", "This turn only"]
        fake.tap(card, advice := card.buttons[2])
        await at.next(ev.AttemptFinished)
    [post] = cloud.posts
    assert (advice, "tools" in post.json()) == (f"Advice only ({len(post.body)} B)", False)


async def test_with_prompts_the_phone_starts_a_turn_and_hears_how_it_ended(
    user, fake, configure, model
):
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    configure(model.agent(), telegram=fake.settings(prompts=True, detail="full"))
    model.script = ["A zebra with tr0ub4dor-and-3."]
    async with desk(user):
        await wait(fake.wait_polling)
        fake.say("!touch ran")
        assert "only at your machine" in await wait(fake.next_reply)
        fake.say("what is it?")
        replies = [await wait(fake.next_reply) for _ in range(3)]
    assert model.chats[0]["messages"][-1]["content"] == "what is it?"
    assert (replies[-1], any("Done, by local" in each for each in replies)) == (
        "A zebra with [withheld].",
        True,
    )
    [row] = user.json("replay", "ledger")
    logged = [each.text for each in of(stored(), ev.ChatSent)]
    assert (row["via"], row["bytes"]) == ("chat", len("".join(logged).encode()))
    assert (len(logged), set(logged) <= set(replies)) == (2, True)


async def test_by_default_text_is_no_prompt_and_a_long_turns_card_holds_no_reply(
    user, fake, configure, model
):
    configure(model.agent(), telegram=fake.settings(long_turn_s=0))
    model.script = ["A zebra."]
    async with desk(user) as at:
        await wait(fake.wait_polling)
        fake.say("do it")
        assert "prompts = true" in await wait(fake.next_reply)
        await at.link.send(ev.Prompt("go"))
        assert "Done, by local" in await wait(fake.next_reply)
    assert (len(model.chats), "zebra" in str(fake.calls)) == (1, False)


async def test_after_a_private_read_a_full_card_holds_no_words_of_the_models(
    user, fake, configure, model
):
    (user.project / ".env").write_text("PASSWORD=tr0ub4dor-and-3\n")
    configure(model.agent(), telegram=fake.settings(detail="full"))
    model.script = [call("escalate", reason="It is troubadour in leetspeak")]
    async with desk(user) as at:
        await at.ask(ev.Prompt("what is in @.env"))
        card = await wait(fake.next_card)
        assert (card.buttons[:2], "has read a private file" in card.text) == (["No", "Yes"], True)
    assert "troubadour" in of(stored(), ev.PermissionRequest)[0].reason
    assert [word for word in ("troubadour", ".env") if word in str(fake.calls)] == []


@pytest.mark.parametrize(
    ("padding", "said"), [(0, "[withheld"), (3545, "stays on your machine")], ids=["whole", "cut"]
)
async def test_a_command_that_is_partly_withheld_cannot_be_approved(
    user, fake, configure, model, padding, said
):
    (user.project / ".env").write_text('PASSWORD="tr0ub4dor and 3 more"\n')
    configure(model.agent(), telegram=fake.settings(detail="full"))
    model.script = [call("shell", command=f"touch {'x' * padding} tr0ub4dor and 3 more")]
    async with desk(user) as at:
        await at.ask(ev.Prompt("go"))
        card = await wait(fake.next_card)
        assert (said in card.text, card.buttons) == (True, ["No"])
    assert "tr0" not in str(fake.calls)


async def test_a_prompt_can_start_with_a_mention(user, fake, configure, model):
    configure(model.agent(), telegram=fake.settings(prompts=True))
    async with desk(user) as at:
        await wait(fake.wait_polling)
        fake.say("@notes.txt is wrong")
        assert (await at.next(ev.TurnStarted)).prompt == "@notes.txt is wrong"


@pytest.mark.parametrize("detail", ["minimal", "full"])
@pytest.mark.parametrize(
    ("prompt", "button"),
    [
        (ev.Prompt("fix `feed`", "escalation"), "Only 1 file"),
        (ev.Prompt("fix it", "escalation", only=("zoo/okapi.py",)), "Yes"),
        (ev.Prompt("why `feed`?", ask=True), "With a budget (20.0 kB more from 1 path)"),
    ],
)
async def test_only_a_full_card_names_the_paths_behind_a_button(
    user, fake, configure, prompt, button, detail
):
    (user.project / "zoo").mkdir()
    (user.project / "zoo/okapi.py").write_text("def feed(): ...\n")
    configure(telegram=fake.settings(detail=detail))
    async with desk(user) as at:
        await at.ask(prompt)
        card = await wait(fake.next_card)
        assert ("zoo/" in card.text, "dependencies" in card.text) == (
            detail == "full",
            button == "Only 1 file",
        )
        fake.tap(card, next(each for each in card.buttons if each.startswith(button)))
        yes = await at.next(ev.PermissionApproved)
        await wait(fake.wait_closed, card)
    assert (yes.only, yes.folders) == (((), ("zoo/",)) if prompt.ask else (("zoo/okapi.py",), ()))
    assert any(b"zoo" in each.body for each in fake.requests) == (detail == "full")
