"""Texts that reach a request or a chat by a way other than the conversation."""

import pytest

from sayso import events as ev
from sayso.core.text import fenced
from sayso.surfaces.telegram.chat import card_for
from support.model import call
from support.rigs.codex import write
from support.session import live, of, send, turn

SECRET = "tr0ub4dor-and-3"


@pytest.fixture(autouse=True)
def _setting(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    write(user.project / ".env", f"PASSWORD={SECRET}\n")


async def test_the_review_of_a_private_file_stays_off_a_card(user, model):
    model.script = [call("write_file", path=".env", content="DEBUG=1\n", append=True)]
    async with live(user) as session:
        [question] = (await turn(session, answer=False, mode="review")).questions
    assert SECRET in question.request.subject
    assert "PASSWORD" not in str(card_for(question.request, "abcdef", full=True))


async def test_whatever_a_surface_sends_off_is_cleaned(user):
    async with live(user) as session:
        receipt = await send(session, ev.Disclose("chat.example", f"Run x {SECRET}?", False))
    assert (receipt.message.startswith("Run x"), SECRET in receipt.message) == (True, False)


async def test_a_skills_description_is_cleaned(user, cloud):
    write(user.home / ".claude/skills/db/SKILL.md", f"Log in with {SECRET}")
    async with live(user) as session:
        await turn(session, order="escalation")
    assert ("Log in with" in str(cloud.chats), SECRET in str(cloud.chats)) == (True, False)


async def test_an_at_sign_in_piped_text_attaches_nothing(user, cloud):
    write(user.project / "picture.png", "zebra")
    async with live(user) as session:
        piped = fenced(" @pytest.mark.slow\n see @picture.png", "")
        seen = await turn(session, f"review\n\n{piped}", order="escalation")
    assert (len(cloud.chats), "image_url" in str(cloud.chats)) == (1, False)
    assert of(seen.events, ev.Warned) == []
