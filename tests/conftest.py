import gc
import os
import signal

import pytest
from hypothesis import settings

from support.model import FakeModel
from support.user import User

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("quick")


def pytest_configure(config):
    config.outer_environ = dict(os.environ)
    gc.set_threshold(50_000)
    # A shell's background job ignores Ctrl+C, and the programs that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all that the tests import.


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """Every test runs as a new user, and inherits nothing from this machine's environment."""
    user = User(tmp_path)
    user.become(monkeypatch)
    return user


@pytest.fixture
def model():
    """A model server on this machine."""
    with FakeModel() as server:
        yield server


@pytest.fixture
def cloud():
    """A second server, for tests to declare as cloud."""
    with FakeModel() as server:
        yield server
