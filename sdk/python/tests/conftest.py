import subprocess
import sys
import time

import anyio
import httpx
import pytest

from cases import SDK
from onceward import _clock


@pytest.fixture(scope="session")
def harness():
    """Sends a command to the servers of sdk/harness."""
    command = [sys.executable, SDK / "harness"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(base_url=process.stdout.readline().strip(), timeout=120, trust_env=False) as client,
    ):

        def send(name, /, **arguments):
            response = client.post(name, json=arguments)
            assert response.is_success, response.text
            return response.json()

        yield send


@pytest.fixture
def waits(monkeypatch):
    """Skips every backoff, moves the clock on by it, and lists it here."""
    skipped = []

    async def async_sleep(seconds):
        skipped.append(seconds)
        await anyio.lowlevel.checkpoint()

    monkeypatch.setattr(_clock, "now", lambda: time.monotonic() + sum(skipped))
    monkeypatch.setattr(_clock, "sleep", lambda seconds, stop: skipped.append(seconds) or stop.is_set())
    monkeypatch.setattr(_clock, "async_sleep", async_sleep)
    return skipped
