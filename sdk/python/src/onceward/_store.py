"""The store client for blocking code."""

import inspect
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from . import _clock
from ._errors import IdempotencyError, ShowingKey, StoreUnavailableError
from ._fingerprint import fingerprint
from ._once import Outcome, Result, frees_the_key, replay
from ._retry import NETWORK_ERRORS
from ._store_calls import LIMITS, Claim, Nodes, OnUnknown, StoreCall, StoredResponse

T = TypeVar("T")


class Store:
    """A client for the nodes' API ports. Threads may share one. Times are in seconds.

    A call moves on to the next node after `timeout` or a failure, and raises `StoreUnavailableError` once none has
    answered for `give_up_after`. `transport` is the place for TLS and proxy settings.
    """

    def __init__(
        self,
        addresses: str | Iterable[str],
        token: str,
        *,
        timeout: float = 7,
        give_up_after: float = 30,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._nodes = Nodes(addresses, token, timeout, give_up_after)
        self._client = httpx.Client(transport=transport or httpx.HTTPTransport(limits=LIMITS))

    def once(
        self,
        caller: str,
        key: str,
        request: Any,
        work: Callable[[Claim], T],
        *,
        lease: float | None = None,
        retention: float | None = None,
        on_unknown: OnUnknown = "rerun",
        deadline: float = 150,
    ) -> Outcome[T]:
        """Runs `work` once for this caller's key, renewing the lease meanwhile, and gives every duplicate its result.

        `request` (a JSON value or bytes) tells a duplicate from a reused key. A duplicate waits up to `deadline`
        for the first run. An exception from `work` releases the key, except a timeout, an interrupt or
        `OutcomeUnknownError`: after those it stays claimed until the lease runs out.
        """
        with ShowingKey(key):
            claim = self.claim(
                caller,
                key,
                fingerprint(request),
                lease=lease,
                retention=retention,
                on_unknown=on_unknown,
                deadline=deadline,
            )
            if isinstance(claim, StoredResponse):
                return replay(key, claim)
            if not claim.renewal_due_in():
                self.renew(claim)
            done = threading.Event()
            threading.Thread(target=self._keep_renewing, args=(claim, done), name="onceward-renew", daemon=True).start()
            try:
                return self._run(claim, work)
            finally:
                done.set()

    def claim(
        self,
        caller: str,
        key: str,
        fingerprint: str,
        *,
        lease: float | None = None,
        retention: float | None = None,
        on_unknown: OnUnknown = "rerun",
        deadline: float = 0,
    ) -> Claim | StoredResponse:
        """Claims a key, or returns its result. Nothing renews this claim but `renew`."""
        return self._send(self._nodes.claim(caller, key, fingerprint, lease, retention, on_unknown, deadline)).claimed()

    def complete(self, claim: Claim, response: StoredResponse) -> None:
        """Stores the key's result, trying for at least a lease."""
        self._send(self._nodes.complete(claim, response))

    def release(self, claim: Claim) -> None:
        """Frees the key of work that had no effect."""
        self._send(self._nodes.release(claim))

    def renew(self, claim: Claim) -> None:
        """Starts the lease afresh."""
        self._send(self._nodes.renew(claim)).renewed(claim)

    def lookup(self, caller: str, key: str) -> dict[str, Any]:
        """The key's `state` (absent, in_flight, unknown, completed or expired), attempt and times."""
        return self._send(self._nodes.lookup(caller, key)).answer

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, claim: Claim, work: Callable[[Claim], T]) -> Outcome[T]:
        try:
            value = work(claim)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError("the work is async, so it has not run: use AsyncStore")
        except Exception as error:
            if frees_the_key(error):
                with suppress(IdempotencyError):
                    self.release(claim)
            raise
        result = Result(claim.key, value)
        refusal = None
        try:
            self.complete(claim, result.response)
        except IdempotencyError as error:
            refusal = error
        return result.outcome(refusal)

    def _keep_renewing(self, claim: Claim, done: threading.Event) -> None:
        while not done.wait(claim.renewal_due_in()):
            try:
                self._send(self._nodes.renew(claim), done).renewed(claim)
            except StoreUnavailableError:
                continue
            except Exception:
                claim._end()
                return

    def _send(self, call: StoreCall, stop: threading.Event | None = None) -> StoreCall:
        while True:
            try:
                delay = call.wait_after(self._client.send(call.next_request()))
            except NETWORK_ERRORS as error:
                delay = call.wait_after(error)
            if delay is None:
                return call
            if _clock.sleep(delay, stop or threading.Event()):
                raise IdempotencyError("the work has ended")
