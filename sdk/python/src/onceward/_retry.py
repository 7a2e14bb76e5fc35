"""Whether to try again, and when. No I/O."""

import random
import time
from dataclasses import dataclass, fields
from email.utils import mktime_tz, parsedate_tz

import httpx

from . import _clock
from ._errors import IN_FLIGHT, code_of, is_transient, was_replayed

NETWORK_ERRORS = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError, httpx.ProxyError)


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """How long a call keeps trying. Times are in seconds."""

    retries: int = 6
    """Retries after a network error, a 5xx, 408, 425 or 429. In-flight waits don't count."""
    backoff: float = 0.25
    """The longest first wait. It doubles with each retry."""
    max_backoff: float = 8
    deadline: float = 150
    """How long to wait for a key that is in flight: keep it above the lease. Also the longest `Retry-After` obeyed."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not value >= 0:
                raise ValueError(f"{field.name} must be zero or more, not {value}")


@dataclass(frozen=True)
class Retry:
    """What `on_retry` is told, before the wait."""

    key: str | None
    method: str
    url: str
    attempt: int
    """The try that just failed, from 1."""
    delay: float
    status: int | None
    code: str | None
    """The `Idempotency-Error` header."""
    error: Exception | None


def backoff(first: float, longest: float, step: int) -> float:
    return min(longest, first * 2.0 ** min(step, 32)) * random.uniform(0.5, 1)


class Schedule:
    """The waits of one call. Each method returns the next wait, or None to stop."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._failures = 0
        self._waits = 0
        self._in_flight_until = 0.0

    def after_error(self) -> float | None:
        if self._failures >= self._policy.retries:
            return None
        self._failures += 1
        return self._backoff(self._failures - 1)

    def after_response(self, response: httpx.Response) -> float | None:
        # A replay never changes, whatever its status.
        if not is_transient(response) or was_replayed(response):
            return None
        asked = _retry_after(response)
        if asked > self._policy.deadline:
            return None
        delay = self._after_in_flight() if code_of(response) == IN_FLIGHT else self.after_error()
        if delay is None or not asked:
            return delay
        return max(delay, asked + random.uniform(0, self._policy.backoff))

    def _after_in_flight(self) -> float | None:
        # Counted from the first 409, since the try before it may have used up any amount of time.
        if self._waits == 0:
            self._in_flight_until = _clock.now() + self._policy.deadline
        if _clock.now() >= self._in_flight_until:
            return None
        self._waits += 1
        return self._backoff(min(self._waits - 1, 3))

    def _backoff(self, step: int) -> float:
        return backoff(self._policy.backoff, self._policy.max_backoff, step)


def _retry_after(response: httpx.Response) -> float:
    """Seconds or a date. A date is read against the server's own `Date`, so that our clock needn't agree with it."""
    value = response.headers.get("retry-after", "")
    try:
        return max(0.0, float(value))
    except ValueError:
        until, sent = _timestamp(value), _timestamp(response.headers.get("date", ""))
        return max(0.0, until - (sent or time.time()))


def _timestamp(date: str) -> float:
    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else 0
    except (ValueError, OverflowError):
        return 0
