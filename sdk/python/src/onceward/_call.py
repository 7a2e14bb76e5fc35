"""One call through a transport: its key, and what follows each try. No I/O."""

import httpx
from uuid6 import uuid7

from ._errors import KEY_FIELD, code_of
from ._retry import Retry, RetryPolicy, Schedule
from ._routes import KEY_HEADER, KEY_HEADERS, RouteTable

_READS = ("GET", "HEAD", "OPTIONS")

# httpx answers these itself, above the transport, by sending the request again with new credentials or to a new
# URL. That is still the same call, and an earlier try of it may have run, so it must keep its key.
_RESENT_BY_HTTPX = (301, 307, 308, 401, 403)
_KEY_FOR_RESEND = "onceward_key_for_resend"


class Call:
    def __init__(self, request: httpx.Request, routes: RouteTable, policy: RetryPolicy) -> None:
        self._request = request
        self._schedule = Schedule(policy)
        self._tries = 0
        self._headers = request.headers.copy()
        self.key = None if request.method in _READS else self._choose_key(routes)
        self.may_retry = request.method in _READS or self.key is not None

    def _choose_key(self, routes: RouteTable) -> str | None:
        request = self._request
        header = routes.header_for(request.method, request.url.raw_path.partition(b"?")[0].decode())
        key = next((request.headers[name] for name in (header, *KEY_HEADERS) if name and name in request.headers), None)
        if key is None and header:
            # A list, because a redirect copies the extensions: taking the key must empty the original's too.
            kept = request.extensions.get(_KEY_FOR_RESEND)
            key = kept.pop() if kept else str(uuid7())
        if not key:
            return None
        self._headers.setdefault(header or KEY_HEADER, key)
        return key

    def next_request(self) -> httpx.Request:
        """A copy, so that the caller's request never holds a key for its next use. The body must have been read."""
        self._tries += 1
        original = self._request
        request = httpx.Request(
            original.method, original.url, headers=self._headers, stream=original.stream, extensions=original.extensions
        )
        request.read()
        return request

    def retry_after(self, outcome: httpx.Response | Exception) -> Retry | None:
        if isinstance(outcome, httpx.Response):
            delay = self._schedule.after_response(outcome)
            status, code, error = outcome.status_code, code_of(outcome), None
        else:
            delay = self._schedule.after_error()
            status, code, error = None, None, outcome
        if delay is None:
            return None
        return Retry(self.key, self._request.method, str(self._request.url), self._tries, delay, status, code, error)

    def finish(self, response: httpx.Response) -> httpx.Response:
        if self.key:
            response.extensions[KEY_FIELD] = self.key
            if response.status_code in _RESENT_BY_HTTPX:
                self._request.extensions[_KEY_FOR_RESEND] = [self.key]
        return response
