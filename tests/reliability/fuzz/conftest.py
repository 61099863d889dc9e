import pytest
from anyio.from_thread import start_blocking_portal


@pytest.fixture
def portal():
    """An event loop that outlasts the examples, so that they all meet the same agent or session."""
    with start_blocking_portal() as portal:
        yield portal


@pytest.fixture
def agents(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
