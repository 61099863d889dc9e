"""The fake is only worth something if an independent client takes it for the Bot API."""

import asyncio

import pytest
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, error

from support.telegram import TOKEN, USER, FakeTelegram, flood


def keyboard(data):
    return InlineKeyboardMarkup([[InlineKeyboardButton("No", callback_data=data)]])


@pytest.fixture
async def peers():
    with FakeTelegram() as fake:
        async with Bot(TOKEN, base_url=f"{fake.origin}/bot") as bot:
            yield fake, bot


async def test_a_card_is_sent_tapped_and_edited(peers):
    fake, bot = peers
    sent = await bot.send_message(USER, "Well?", reply_markup=keyboard("n"))
    card = fake.next_card()
    tap = fake.tap(card, "No")
    fake.say("/status")

    first, second = await bot.get_updates(allowed_updates=["callback_query"])
    query = first.callback_query
    assert (query.data, query.from_user.id, query.message.id) == ("n", USER, sent.id)
    assert (second.message.text, second.message.chat.type) == ("/status", "private")
    await query.answer("Denied")
    await query.edit_message_text("Closed")
    assert (fake.toast(tap), fake.wait_closed(card), card.buttons) == ("Denied", "Closed", [])

    fake.say("no longer among the allowed updates")
    assert await bot.get_updates(offset=second.update_id) == (second,)
    assert await bot.get_updates(offset=second.update_id + 1) == ()
    assert await bot.get_updates() == ()
    with pytest.raises(error.BadRequest, match="too old"):
        await query.answer("again")
    with pytest.raises(error.BadRequest, match="not modified"):
        await query.edit_message_text("Closed")


@pytest.mark.filterwarnings("ignore::telegram.warnings.PTBDeprecationWarning")
async def test_limits_and_conflicts_are_enforced(peers):
    fake, bot = peers
    await bot.send_message(USER, "😀" * 2048, reply_markup=keyboard("é" * 32))
    with pytest.raises(error.BadRequest, match="too long"):
        await bot.send_message(USER, "😀" * 2048 + ".")
    with pytest.raises(error.BadRequest, match=r"(?i)button_data_invalid"):
        await bot.send_message(USER, "x", reply_markup=keyboard("é" * 32 + "."))
    with pytest.raises(error.BadRequest, match=r"(?i)chat not found"):
        await bot.send_message(USER + 1, "A bot cannot write first.")
    fake.faults["sendMessage"] = [flood(7)]
    with pytest.raises(error.RetryAfter, match="7"):
        await bot.send_message(USER, "x")

    first = asyncio.create_task(bot.get_updates(timeout=20))
    await asyncio.to_thread(fake.wait_polling)
    async with Bot(TOKEN, base_url=f"{fake.origin}/bot") as rival:
        await rival.get_updates()
    with pytest.raises(error.Conflict, match="other getUpdates"):
        await first
    await bot.set_webhook("https://example.invalid/hook")
    with pytest.raises(error.Conflict, match="webhook"):
        await bot.get_updates()
    with pytest.raises(error.InvalidToken):
        await Bot("1:wrong", base_url=f"{fake.origin}/bot").get_me()
