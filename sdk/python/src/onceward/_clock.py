"""Every reading of time and every backoff goes through here, so that a test can wait out a lease at once."""

import threading
import time

import anyio


def now() -> float:
    return time.monotonic()


def sleep(seconds: float, stop: threading.Event) -> bool:
    """Returns True if `stop` cut the wait short."""
    return stop.wait(seconds)


async def async_sleep(seconds: float) -> None:
    await anyio.sleep(seconds)
