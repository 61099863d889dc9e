import os

import pytest

from sayso.sandbox import bubblewrap
from sayso.sandbox.layout import HAS_NAMESPACES


@pytest.mark.skipif(not HAS_NAMESPACES, reason="macOS mounts nothing")
async def test_a_mount_that_hangs_is_not_waited_for_and_is_no_failure(monkeypatch):
    monkeypatch.setattr(bubblewrap, "_PATIENCE_S", 0.01)
    with bubblewrap.Mounting() as mounts, os.fdopen(os.dup(*mounts.descriptors)):
        assert not await mounts.has_failed()
