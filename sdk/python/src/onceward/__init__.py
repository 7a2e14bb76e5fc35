"""Writes that are safe to retry.

`Transport` and `AsyncTransport` give each write of an httpx client one `Idempotency-Key`, and retry it.
`Store` and `AsyncStore` run a function once for a key, with no gateway.
"""

from ._async_store import AsyncStore
from ._errors import (
    ClaimLostError,
    IdempotencyError,
    InFlightError,
    KeyExpiredError,
    KeyReusedError,
    OutcomeUnknownError,
    ResultNotStoredError,
    StoreUnavailableError,
    key_of,
    raise_for_problem,
    was_replayed,
)
from ._once import Outcome
from ._openapi import routes_from_openapi
from ._retry import Retry, RetryPolicy
from ._routes import Route
from ._store import Store
from ._store_calls import Claim, StoredResponse
from ._transport import AsyncTransport, Transport

__all__ = [
    "AsyncStore",
    "AsyncTransport",
    "Claim",
    "ClaimLostError",
    "IdempotencyError",
    "InFlightError",
    "KeyExpiredError",
    "KeyReusedError",
    "Outcome",
    "OutcomeUnknownError",
    "ResultNotStoredError",
    "Retry",
    "RetryPolicy",
    "Route",
    "Store",
    "StoreUnavailableError",
    "StoredResponse",
    "Transport",
    "key_of",
    "raise_for_problem",
    "routes_from_openapi",
    "was_replayed",
]
