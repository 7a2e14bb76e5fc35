"""Reads a keyed response's body before handing it over, so that one that breaks off can still be retried."""

from collections.abc import AsyncIterator, Iterator

import httpx

# A larger body is never stored, so a retry could not bring it back.
MAX_BODY = 262_144


def _is_worth_reading(response: httpx.Response) -> bool:
    """Event streams, downloads and other bodies of no stated length must reach the caller as they arrive."""
    if response.is_closed:
        return False
    length = response.headers.get("content-length", "")
    if length.isdecimal():
        return int(length) <= MAX_BODY
    media_type: str = response.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower().endswith(("/json", "+json"))


def read_ahead(response: httpx.Response) -> None:
    if _is_worth_reading(response) and isinstance(response.stream, httpx.SyncByteStream):
        response.stream = stream = _Stream(response.stream)
        stream.fill()


async def async_read_ahead(response: httpx.Response) -> None:
    if _is_worth_reading(response) and isinstance(response.stream, httpx.AsyncByteStream):
        response.stream = stream = _AsyncStream(response.stream)
        await stream.fill()


class _Stream(httpx.SyncByteStream):
    def __init__(self, source: httpx.SyncByteStream) -> None:
        self._source = source
        self._rest = iter(source)
        self._start = bytearray()

    def fill(self) -> None:
        for chunk in self._rest:
            self._start += chunk
            if len(self._start) > MAX_BODY:
                return

    def __iter__(self) -> Iterator[bytes]:
        yield bytes(self._start)
        yield from self._rest

    def close(self) -> None:
        self._source.close()


class _AsyncStream(httpx.AsyncByteStream):
    def __init__(self, source: httpx.AsyncByteStream) -> None:
        self._source = source
        self._rest = aiter(source)
        self._start = bytearray()

    async def fill(self) -> None:
        async for chunk in self._rest:
            self._start += chunk
            if len(self._start) > MAX_BODY:
                return

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield bytes(self._start)
        async for chunk in self._rest:
            yield chunk

    async def aclose(self) -> None:
        await self._source.aclose()
