"""The store API's messages, and the choice of node for each try. No I/O."""

import base64
import math
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import httpx

from . import _clock
from ._errors import IN_FLIGHT, IdempotencyError, StoreUnavailableError, is_transient, problem_of
from ._retry import backoff

OnUnknown = Literal["rerun", "hold"]

# Renewals must never queue behind claims that are waiting for another holder.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100)
_LONGEST_POLL = 5
_SAME_ON_EVERY_NODE = ("idempotency_store_full", "idempotency_quota_exceeded")


@dataclass(frozen=True)
class StoredResponse:
    """A key's result: at most 256 KB of body and 64 KB of headers."""

    status: int
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""
    body_omitted: bool = False
    """A nearly full store dropped the body."""


@dataclass
class Claim:
    """The right to run the work for a key."""

    caller: str
    key: str
    id: str
    """The same for every attempt. Write it under a unique constraint, in the work's own transaction."""
    attempt: int
    fence: int
    lease: float
    token: str = field(repr=False)
    _live_until: float = field(repr=False)

    def is_live(self) -> bool:
        """False if the lease may have run out, so that another holder may be running the work."""
        return _clock.now() < self._live_until

    def renewal_due_in(self) -> float:
        """Seconds until a third of the lease is used."""
        return max(0.0, self._live_until - self.lease * 2 / 3 - _clock.now())

    def _end(self) -> None:
        self._live_until = -math.inf


class Nodes:
    """The cluster's addresses, and the calls that can be made to it."""

    def __init__(self, addresses: str | Iterable[str], token: str, timeout: float, give_up_after: float) -> None:
        listed = addresses.replace(",", " ").split() if isinstance(addresses, str) else addresses
        self.urls = [_base_url(address.strip()) for address in listed]
        if not self.urls:
            raise ValueError("the store needs the API address of at least one node")
        token = token.removeprefix("\ufeff").strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("the token must be one line of ASCII text: the nodes' ONCEWARD_TOKEN")
        self.headers = {"authorization": f"Bearer {token}"}
        self.timeout = timeout
        self.give_up_after = give_up_after
        self.preferred = 0

    def claim(
        self,
        caller: str,
        key: str,
        fingerprint: str,
        lease: float | None,
        retention: float | None,
        on_unknown: OnUnknown,
        deadline: float,
    ) -> "StoreCall":
        # Every try names one holder, so that a grant whose answer was lost is granted again, not left in flight.
        body: dict[str, Any] = {"fingerprint": fingerprint, "holder": secrets.token_hex(16), "on_unknown": on_unknown}
        for name, seconds in (("lease_ms", lease), ("retention_ms", retention)):
            if seconds is not None:
                body[name] = round(seconds * 1000)
        return StoreCall(self, "claim", {"caller": caller, "key": key, **body}, deadline=deadline)

    def complete(self, claim: Claim, response: StoredResponse) -> "StoreCall":
        body = {
            "status": response.status,
            "headers": response.headers,
            "body": base64.b64encode(response.body).decode(),
        }
        call = self._by_holder("complete", claim, response=body)
        # Giving up on a result means that the work may run again.
        call.give_up_after = max(self.give_up_after, claim.lease)
        return call

    def release(self, claim: Claim) -> "StoreCall":
        claim._end()
        return self._by_holder("release", claim)

    def renew(self, claim: Claim) -> "StoreCall":
        call = self._by_holder("renew", claim, lease_ms=round(claim.lease * 1000))
        # A silent node must leave time to ask another.
        call.timeout = min(self.timeout, claim.lease / 4)
        return call

    def lookup(self, caller: str, key: str) -> "StoreCall":
        return StoreCall(self, "lookup", {"caller": caller, "key": key})

    def _by_holder(self, verb: str, claim: Claim, **more: Any) -> "StoreCall":
        return StoreCall(self, verb, {"caller": claim.caller, "key": claim.key, "token": claim.token, **more})


class StoreCall:
    """One command, tried on node after node. Every command is safe to repeat."""

    def __init__(self, nodes: Nodes, verb: str, body: dict[str, Any], deadline: float = 0) -> None:
        self.timeout = nodes.timeout
        self.give_up_after = nodes.give_up_after
        self.answer: dict[str, Any] = {}
        self._nodes = nodes
        self._verb = verb
        self._body = body
        self._key: str = body["key"]
        self._node = nodes.preferred
        self._failures = 0
        self._started = self._last_heard = _clock.now()
        self._in_flight_until = self._started + deadline

    def next_request(self) -> httpx.Request:
        timeout = httpx.Timeout(self.timeout + self._body.get("wait_ms", 0) / 1000, connect=min(self.timeout, 2))
        url = f"{self._nodes.urls[self._node]}/v1/{self._verb}"
        return httpx.Request(
            "POST", url, headers=self._nodes.headers, json=self._body, extensions={"timeout": timeout.as_dict()}
        )

    def wait_after(self, outcome: httpx.Response | Exception) -> float | None:
        """The wait before the next try, or None once `answer` is in. Raises a refusal."""
        if isinstance(outcome, Exception):
            return self._fail_over(f"{type(outcome).__name__}: {outcome}")
        problem = problem_of(outcome, self._key)
        if problem and problem.code == IN_FLIGHT:
            return self._wait_for_holder(problem)
        if is_transient(outcome) and not (problem and problem.code in _SAME_ON_EVERY_NODE):
            return self._fail_over(problem.detail if problem else f"status {outcome.status_code}")
        if problem:
            raise problem
        try:
            self.answer = dict(outcome.raise_for_status().json())
        except (httpx.HTTPStatusError, ValueError, TypeError):
            detail = f"{self._nodes.urls[self._node]} answered {outcome.status_code}, not as a node's API port does"
            raise IdempotencyError(detail, key=self._key, status=outcome.status_code) from None
        self._nodes.preferred = self._node
        return None

    def claimed(self) -> Claim | StoredResponse:
        answer = self.answer
        if answer["outcome"] == "replay":
            stored = answer["response"]
            headers = tuple((name, value) for name, value in stored["headers"])
            return StoredResponse(
                stored["status"], headers, base64.b64decode(stored["body"]), stored.get("body_omitted", False)
            )
        # The grant may date from the first try.
        lease = answer["lease_ms"] / 1000
        grant = answer["id"], answer["attempt"], answer["fence"], lease, answer["token"], self._started + lease
        return Claim(self._body["caller"], self._key, *grant)

    def renewed(self, claim: Claim) -> None:
        claim._live_until = self._started + claim.lease

    def _wait_for_holder(self, problem: IdempotencyError) -> float:
        self._failures, self._last_heard = 0, _clock.now()
        left = self._in_flight_until - self._last_heard
        if left <= 0:
            raise problem
        # From here on the node does the waiting, and answers as soon as the first run ends.
        self._body["wait_ms"] = math.ceil(min(left, _LONGEST_POLL) * 1000)
        return backoff(0.1, 0.1, 0)

    def _fail_over(self, cause: str) -> float:
        urls = self._nodes.urls
        self._failures += 1
        rounds, into_round = divmod(self._failures, len(urls))
        if rounds and _clock.now() - self._last_heard >= self.give_up_after:
            detail = f"no node could {self._verb}; the last was {urls[self._node]} ({cause})"
            raise StoreUnavailableError(detail, code="idempotency_store_unavailable", key=self._key, retryable=True)
        self._node = (self._node + 1) % len(urls)
        return 0 if into_round else backoff(0.05, 1, rounds - 1)


def _base_url(address: str) -> str:
    try:
        url = httpx.URL(address if "://" in address else f"http://{address}")
        if url.scheme in ("http", "https") and url.host:
            return str(url).rstrip("/")
    except httpx.InvalidURL:
        pass
    raise ValueError(f"the address {address!r} must be HOST:PORT, or an http or https URL")
