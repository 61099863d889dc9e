import pytest

from sayso.config.agents import Prices
from support.host import run_engine
from support.hosted import hosted_api
from support.loop import engine, explore, host, play

__all__ = ["engine", "explore", "host", "play"]

FREE = Prices(input=0, output=0)
"""Spares a test the loading of the price list."""


@pytest.fixture(params=["messages", "responses"])
def api(request):
    with hosted_api(request.param) as api:
        yield api


@pytest.fixture
def ask(api, engine, host):
    """Run one attempt off the machine, against these replies in the protocol of `api`."""

    async def ask(*replies, brief="go", **settings):
        api.script(*replies)
        known = {"egress": "cloud", "prices": FREE}
        agent = engine(**api.settings | known | settings)
        return await run_engine(agent, brief, host, off_machine=True)

    return ask
