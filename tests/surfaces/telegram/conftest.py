import pytest

from support.session import GIVES_UP
from support.telegram import FakeTelegram


@pytest.fixture
def fake(monkeypatch):
    with FakeTelegram() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def configure(user, cloud, fake):
    def configure(local=GIVES_UP, **settings):
        agents = {"local": local, "big": cloud.agent(egress="cloud", consent="ask")}
        settings = {"telegram": fake.settings(), **settings}
        user.configure(escalation_agent="big", agents=agents, **settings)

    configure()
    return configure
