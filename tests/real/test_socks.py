"""Telegram behind a real SOCKS server, which passes every connection to the fake Bot API."""

import subprocess

import pytest

from sayso.config.settings import TelegramSettings
from sayso.surfaces.telegram.api import Api, TelegramError, TelegramTimeouts, TelegramUser
from support.http import free_port
from support.telegram import TOKEN, FakeTelegram

pytestmark = pytest.mark.real


@pytest.fixture
def fake():
    with FakeTelegram() as fake:
        yield fake


@pytest.fixture
def proxy(program, fake):
    address = f"127.0.0.1:{free_port()}"
    onward = fake.origin.replace("http", "tunnel")
    argv = [program("socks/bin/pproxy"), "-l", f"socks5://{address}#me:secret", "-r", onward]
    with subprocess.Popen(argv, env={"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE) as server:
        try:
            assert b"Serving on" in server.stdout.readline()
            yield address
        finally:
            server.terminate()


async def get_me(monkeypatch, proxy_url):
    monkeypatch.setenv("SAYSO_TELEGRAM_TOKEN", TOKEN)
    monkeypatch.setenv("ALL_PROXY", proxy_url)
    api = Api(TelegramSettings(api_url="http://telegram.invalid", user_id=1), TelegramTimeouts())
    async with api.connected():
        return await api.call_once("getMe", TelegramUser)


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_the_bot_is_reached_through_it(monkeypatch, fake, proxy, scheme):
    await get_me(monkeypatch, f"{scheme}://me:secret@{proxy}")
    assert [method for method, _ in fake.calls] == ["getMe"]


async def test_its_refusal_is_an_outage_that_shows_no_password(monkeypatch, fake, proxy):
    with pytest.raises(TelegramError, match="Cannot reach it") as refusal:
        await get_me(monkeypatch, f"socks5://me:mistyped@{proxy}")
    assert ("mistyped" in str(refusal.value), fake.calls) == (False, [])
