"""The httpx transports: they do the sending and waiting that a `Call` decides on."""

import inspect
import threading
from collections.abc import Callable, Iterable

import httpx

from . import _clock
from ._call import Call
from ._errors import ShowingKey
from ._read_ahead import async_read_ahead, read_ahead
from ._retry import NETWORK_ERRORS, Retry, RetryPolicy
from ._routes import Route, RouteTable


class Transport(httpx.BaseTransport):
    """Gives each write one key and retries it: `httpx.Client(transport=onceward.Transport())`.

    `transport` does the sending; TLS, proxy and pool settings go there. `routes` lists the writes that get a key,
    by default all. Closing the client from another thread ends a backoff with `httpx.CloseError`.
    """

    def __init__(
        self,
        transport: httpx.BaseTransport | None = None,
        *,
        routes: Iterable[Route | str] | None = None,
        retry: RetryPolicy | None = None,
        on_retry: Callable[[Retry], object] | None = None,
    ) -> None:
        self._routes = RouteTable(routes)
        self._transport = transport or httpx.HTTPTransport()
        self._policy = retry or RetryPolicy()
        self._on_retry = on_retry
        self._closed = threading.Event()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        call = Call(request, self._routes, self._policy)
        if not call.may_retry:
            return self._transport.handle_request(request)
        closed = self._closed
        with ShowingKey(call.key):
            request.read()
            while isinstance(outcome := self._try(call), Retry):
                if self._on_retry:
                    self._on_retry(outcome)
                if _clock.sleep(outcome.delay, closed):
                    raise httpx.CloseError("the client was closed while it waited to retry")
            return call.finish(outcome)

    def _try(self, call: Call) -> httpx.Response | Retry:
        response = None
        try:
            response = self._transport.handle_request(call.next_request())
            if retry := call.retry_after(response):
                response.close()
                return retry
            if call.key:
                read_ahead(response)
            return response
        except BaseException as error:
            if response is not None:
                response.close()
            if isinstance(error, NETWORK_ERRORS) and (retry := call.retry_after(error)):
                return retry
            raise

    def close(self) -> None:
        # Like httpx's own transport, this one can serve another client afterwards.
        closed, self._closed = self._closed, threading.Event()
        closed.set()
        self._transport.close()


class AsyncTransport(httpx.AsyncBaseTransport):
    """`Transport` for `httpx.AsyncClient`, under asyncio or trio. `on_retry` may be async."""

    def __init__(
        self,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        routes: Iterable[Route | str] | None = None,
        retry: RetryPolicy | None = None,
        on_retry: Callable[[Retry], object] | None = None,
    ) -> None:
        self._routes = RouteTable(routes)
        self._transport = transport or httpx.AsyncHTTPTransport()
        self._policy = retry or RetryPolicy()
        self._on_retry = on_retry

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        call = Call(request, self._routes, self._policy)
        if not call.may_retry:
            return await self._transport.handle_async_request(request)
        with ShowingKey(call.key):
            await request.aread()
            while isinstance(outcome := await self._try(call), Retry):
                if self._on_retry and inspect.isawaitable(reported := self._on_retry(outcome)):
                    await reported
                await _clock.async_sleep(outcome.delay)
            return call.finish(outcome)

    async def _try(self, call: Call) -> httpx.Response | Retry:
        response = None
        try:
            response = await self._transport.handle_async_request(call.next_request())
            if retry := call.retry_after(response):
                await response.aclose()
                return retry
            if call.key:
                await async_read_ahead(response)
            return response
        except BaseException as error:
            if response is not None:
                await response.aclose()
            if isinstance(error, NETWORK_ERRORS) and (retry := call.retry_after(error)):
                return retry
            raise

    async def aclose(self) -> None:
        await self._transport.aclose()
