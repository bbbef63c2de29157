import contextlib

import pytest
from harness import Daemon


@pytest.fixture(scope="session")
def daemon():
    """Shared by all tests. One that kills workers or needs a configuration uses `start_daemon`."""
    with Daemon() as shared:
        yield shared
        assert shared.json("status")["worker_crashes"] == 0, shared.log[-8000:]


@pytest.fixture
def start_daemon():
    """start_daemon(config=None, env=None) gives a daemon that lasts for this test."""
    with contextlib.ExitStack() as stack:
        yield lambda config=None, env=None: stack.enter_context(Daemon(config, env))


@pytest.fixture(scope="session")
def need(daemon):
    """need("vulkan") skips the test where that plugin is not available."""
    available = {plugin["name"] for plugin in daemon.json("backends")["backends"] if plugin["available"]}

    def skip_without(*plugins):
        if missing := set(plugins) - available:
            pytest.skip(f"no {', '.join(sorted(missing))} plugin here")

    return skip_without
