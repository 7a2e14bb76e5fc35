"""The shared cases of a call, through both transports."""

import io
import threading
import time

import anyio
import httpx

import onceward
from cases import each, every_flavour

HALVES = (b"first-half.", b"second-half")
PAYLOAD = b"".join(HALVES)


async def async_halves():
    for half in HALVES:
        yield half


def arguments(step, base_url, stream):
    bodies = {
        "none": {},
        "json": {"json": {"note": PAYLOAD.decode()}},
        "bytes": {"content": b"\xff\x00" + PAYLOAD},
        "form": {"data": {"note": PAYLOAD.decode()}},
        "multipart": {"files": {"note": io.BytesIO(PAYLOAD)}},
        "stream": {"content": stream},
    }
    request = {"method": step.get("method", "POST"), "url": base_url + step.get("path", "/payments")}
    return request | {"headers": step.get("headers"), "follow_redirects": True} | bodies[step.get("body", "json")]


def seen_in(response, body):
    seen = {"status": response.status_code, "body": body.decode(), "replayed": onceward.was_replayed(response)}
    try:
        onceward.raise_for_problem(response)
    except onceward.IdempotencyError as error:
        seen |= {
            "problem": [type(error).__name__, error.code, error.retryable, error.differs],
            "problem_key": error.key,
        }
    return seen | {"shown_key": onceward.key_of(response)}


class Driver:
    """One client for all steps of a case."""

    def __init__(self, case, client, transport):
        options = {"routes": case.get("routes"), "retry": onceward.RetryPolicy(**case.get("retry", {}))}
        self.client = client(transport=transport(**options, on_retry=self.heard), timeout=30)
        self.hook = []
        self.cancel = None

    def heard(self, retry):
        self.hook.append([retry.attempt, retry.key])
        self.wakes_at = time.monotonic() + retry.delay
        if self.cancel:
            self.cancel()

    def failed(self, error, kind):
        slept_through = self.cancel and time.monotonic() >= self.wakes_at
        return {"error": kind, "shown_key": onceward.key_of(error), "slept_through": slept_through}

    def call(self, step, base_url):
        if "cancel_after" in step:
            self.cancel = threading.Timer(step["cancel_after"], self.client.close).start
        try:
            with self.client.stream(**arguments(step, base_url, (half for half in HALVES))) as response:
                return seen_in(response, next(response.iter_bytes()) if "first_chunk_only" in step else response.read())
        except httpx.TransportError as error:
            return self.failed(error, "cancelled" if isinstance(error, httpx.CloseError) else "network")

    async def async_call(self, step, base_url):
        with anyio.CancelScope() as scope:
            if "cancel_after" in step:
                self.cancel = lambda: setattr(scope, "deadline", anyio.current_time() + step["cancel_after"])
            try:
                async with self.client.stream(**arguments(step, base_url, async_halves())) as response:
                    if "first_chunk_only" in step:
                        return seen_in(response, await first_chunk(response))
                    return seen_in(response, await response.aread())
            except httpx.TransportError as error:
                return self.failed(error, "network")
            except anyio.get_cancelled_exc_class() as error:
                seen = self.failed(error, "cancelled")
                raise
        return seen


async def first_chunk(response):
    """Cancels the second read, which unwinds httpx's generators: trio warns of any that are left open."""
    with anyio.CancelScope() as scope:
        async for chunk in response.aiter_bytes():
            first = chunk
            scope.cancel()
    return first


@every_flavour
@each("calls")
def test_call(case, flavour, harness, request):
    waits = [] if "cancel_after" in case["steps"][0] else request.getfixturevalue("waits")

    def judge(driver, seen):
        assert harness("/call/judge", client=seen | {"hook": driver.hook, "waits": waits}) == []
        driver.hook.clear()

    async def drive():
        driver = Driver(case, httpx.AsyncClient, onceward.AsyncTransport)
        async with driver.client:
            for step in case["steps"]:
                judge(driver, await driver.async_call(step, harness("/call/start", case=step)))

    if flavour != "sync":
        anyio.run(drive, backend=flavour)
        return
    driver = Driver(case, httpx.Client, onceward.Transport)
    with driver.client:
        for step in case["steps"]:
            judge(driver, driver.call(step, harness("/call/start", case=step)))
