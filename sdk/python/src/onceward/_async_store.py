"""The store client for asyncio and trio."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import httpx

from . import _clock
from ._errors import IdempotencyError, ShowingKey, StoreUnavailableError
from ._fingerprint import fingerprint
from ._once import Outcome, Result, frees_the_key, replay
from ._retry import NETWORK_ERRORS
from ._store_calls import LIMITS, Claim, Nodes, OnUnknown, StoreCall, StoredResponse

T = TypeVar("T")

# How long a cancelled call goes on trying to store a result that it already has.
_GRACE = 5


class AsyncStore:
    """`Store`, with every call awaited. Work that blocks the event loop also blocks the renewal of its lease."""

    def __init__(
        self,
        addresses: str | Iterable[str],
        token: str,
        *,
        timeout: float = 7,
        give_up_after: float = 30,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._nodes = Nodes(addresses, token, timeout, give_up_after)
        self._client = httpx.AsyncClient(transport=transport or httpx.AsyncHTTPTransport(limits=LIMITS))

    async def once(
        self,
        caller: str,
        key: str,
        request: Any,
        work: Callable[[Claim], Awaitable[T]],
        *,
        lease: float | None = None,
        retention: float | None = None,
        on_unknown: OnUnknown = "rerun",
        deadline: float = 150,
    ) -> Outcome[T]:
        """As `Store.once`. Cancelling the work leaves the key claimed until the lease runs out."""
        with ShowingKey(key):
            claim = await self.claim(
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
                await self.renew(claim)
            # The renewal is shielded, since cancelled work may take its time to stop, and still holds the key.
            renewal = anyio.CancelScope(shield=True)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_renewing, claim, renewal)
                try:
                    return await self._run(claim, work)
                except BaseException as error:
                    # Raised outside the task group, which would wrap it in an ExceptionGroup.
                    failure = error
                finally:
                    renewal.cancel()
            raise failure

    async def claim(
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
        """As `Store.claim`."""
        call = self._nodes.claim(caller, key, fingerprint, lease, retention, on_unknown, deadline)
        return (await self._send(call)).claimed()

    async def complete(self, claim: Claim, response: StoredResponse) -> None:
        """As `Store.complete`."""
        await self._send(self._nodes.complete(claim, response))

    async def release(self, claim: Claim) -> None:
        """As `Store.release`."""
        await self._send(self._nodes.release(claim))

    async def renew(self, claim: Claim) -> None:
        """As `Store.renew`."""
        (await self._send(self._nodes.renew(claim))).renewed(claim)

    async def lookup(self, caller: str, key: str) -> dict[str, Any]:
        """As `Store.lookup`."""
        return (await self._send(self._nodes.lookup(caller, key))).answer

    async def aclose(self) -> None:
        await self._client.aclose()

    async def __aenter__(self) -> "AsyncStore":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, claim: Claim, work: Callable[[Claim], Awaitable[T]]) -> Outcome[T]:
        try:
            # A plain function has done its work by now: failing to await it must not free the key.
            value: Any = work(claim)
            if inspect.isawaitable(value):
                value = await value
        except Exception as error:
            if frees_the_key(error):
                with suppress(IdempotencyError):
                    await self.release(claim)
            raise
        result = Result(claim.key, value)
        refusal = None
        try:
            await self.complete(claim, result.response)
        except IdempotencyError as error:
            refusal = error
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(_GRACE, shield=True), suppress(IdempotencyError):
                await self.complete(claim, result.response)
            raise
        return result.outcome(refusal)

    async def _keep_renewing(self, claim: Claim, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await anyio.sleep(claim.renewal_due_in())
                try:
                    await self.renew(claim)
                except StoreUnavailableError:
                    continue
                except Exception:
                    claim._end()
                    return

    async def _send(self, call: StoreCall) -> StoreCall:
        while True:
            try:
                delay = call.wait_after(await self._client.send(call.next_request()))
            except NETWORK_ERRORS as error:
                delay = call.wait_after(error)
            if delay is None:
                return call
            await _clock.async_sleep(delay)
