"""The shared cases of `once`, through both stores, and what only Python can get wrong."""

import asyncio
import hashlib
import json
import time
from dataclasses import dataclass

import anyio
import pytest

import onceward
from cases import each, every_flavour
from onceward._fingerprint import fingerprint

VALUES = {"returns_a_set": {1}, "returns_too_much": "é" * 131_072}
ERRORS = {
    "fails": LookupError,
    "times_out": TimeoutError,
    "cannot_tell": onceward.OutcomeUnknownError,
    "is_cancelled": KeyboardInterrupt,
}


class Driver:
    def __init__(self, case):
        self.kind = case.get("work")
        self.options = case.get("options", {})
        self.seen = {"runs": 0}

    def work(self, claim):
        self.seen["runs"] += 1
        while self.kind == "outlives_its_claim" and claim.is_live():
            time.sleep(0.01)
        if self.kind in ERRORS:
            raise ERRORS[self.kind]("from the work")
        return VALUES.get(self.kind, {"paid": "€5"})

    def returned(self, outcome):
        self.seen |= vars(outcome) | {"shown_key": outcome.key}

    def raised(self, error):
        name = "own" if type(error) is LookupError else type(error).__name__
        self.seen |= {
            "error": name if isinstance(error, Exception) else "cancelled",
            "shown_key": onceward.key_of(error),
        }
        self.seen["has_value"] = getattr(error, "value", None) is not None

    def run(self, store):
        with store:
            try:
                self.returned(store.once("billing", "k1", {}, self.work, **self.options))
            except (Exception, KeyboardInterrupt) as error:
                self.raised(error)

    async def async_run(self, store):
        async def work(claim):
            if self.kind == "is_cancelled":
                self.seen["runs"] += 1
                scope.cancel()
                await anyio.sleep_forever()
            return await anyio.to_thread.run_sync(self.work, claim)

        async with store:
            with anyio.CancelScope() as scope:
                try:
                    self.returned(await store.once("billing", "k1", {}, work, **self.options))
                except BaseException as error:
                    self.raised(error)
                    if not isinstance(error, Exception):
                        raise


@every_flavour
@each("once")
def test_once(case, flavour, harness, waits):
    nodes, driver = harness("/once/start", case=case), Driver(case)
    if flavour == "sync":
        driver.run(onceward.Store(nodes, "secret\r\n", **case.get("store", {})))
    else:
        anyio.run(driver.async_run, onceward.AsyncStore(nodes, "secret", **case.get("store", {})), backend=flavour)
    assert harness("/once/judge", client=driver.seen | {"waits": waits}) == []


@each("fingerprints")
def test_fingerprints(case):
    digest = hashlib.sha256(case["canonical"].encode()).hexdigest()
    assert {fingerprint(json.loads(text)) for text in case["same"]} == {f"json:{digest}"}
    assert fingerprint(case["canonical"].encode()) == f"bytes:{digest}"


def test_large_integers_stay_apart():
    assert fingerprint(2**53) != fingerprint(2**53 + 1)
    assert fingerprint(10**40) != fingerprint(10**40 + 1)


@pytest.mark.parametrize("value", [{1}, float("nan"), object()])
def test_a_request_that_is_not_json_is_refused(value):
    with pytest.raises(TypeError, match="bytes or a JSON value"):
        fingerprint({"a": value})


@pytest.mark.parametrize(
    ("addresses", "token", "cause"),
    [([], "t", "at least one node"), ("ftp://a", "t", "ftp://a"), ("a:port", "t", "a:port"), ("a:1", " \n", "token")],
)
def test_bad_settings_name_the_cause(addresses, token, cause):
    with pytest.raises(ValueError, match=cause):
        onceward.Store(addresses, token)


def script(harness, **expect):
    return harness("/once/start", case={"answers": expect.pop("answers", {}), "expect": expect})


def verdict(harness):
    return harness("/once/judge", client={"waits": [], "shown_key": "k1"})


def test_async_work_in_the_blocking_store_is_not_taken_for_done(harness):
    async def work(_):
        pytest.fail("nothing awaits this")

    nodes = script(harness, sent=["claim 0", "release 0"])
    with onceward.Store(nodes, "secret") as store, pytest.raises(TypeError, match="AsyncStore"):
        store.once("billing", "k1", {}, work)
    assert verdict(harness) == []


def test_a_frozen_exception_comes_through_as_it_is(harness):
    @dataclass(frozen=True)
    class DeclinedError(Exception):
        pass

    def work(_):
        raise DeclinedError

    with onceward.Store(script(harness), "secret") as store, pytest.raises(DeclinedError):
        store.once("billing", "k1", {}, work)


def test_a_task_cancelled_after_its_work_still_stores_the_result(harness):
    async def main(nodes):
        def work(_):
            asyncio.current_task().cancel()
            return 7

        async with onceward.AsyncStore(nodes, "secret") as store:
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(store.once("billing", "k1", {}, work))

    asyncio.run(main(script(harness, body="7")))
    assert verdict(harness) == []
