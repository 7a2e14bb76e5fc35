"""Typed errors, and how a response or an error shows its key."""

import asyncio
from typing import Any

import httpx

KEY_FIELD = "idempotency_key"
IN_FLIGHT = "idempotency_in_flight"


class IdempotencyError(Exception):
    """A refusal by Onceward. `retryable` says whether the same request, with the same key, may succeed later."""

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        key: str | None = None,
        status: int | None = None,
        retryable: bool = False,
        differs: tuple[str, ...] = (),
        value: Any = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.key = key
        self.status = status
        self.retryable = retryable
        self.differs = differs
        """For a reused key, the parts of the request that differ from the first."""
        self.value = value
        """What the work returned, if `once` ran it and could not store that."""

    def __str__(self) -> str:
        return f"{self.code}: {self.detail} (key {self.key})" if self.code else self.detail


class KeyExpiredError(IdempotencyError):
    """The key is past its retention. The first request may have run: a person must decide whether to send another."""


class KeyReusedError(IdempotencyError):
    """The key was first used for a different request."""


class InFlightError(IdempotencyError):
    """The first request with this key was still running at the deadline."""


class OutcomeUnknownError(IdempotencyError):
    """Nobody knows whether the first run took effect. Work raises this to keep `once` from releasing the key."""


class ClaimLostError(IdempotencyError):
    """The lease ran out, and another holder took the key over."""


class StoreUnavailableError(IdempotencyError):
    """No node could reach a quorum, or none answered."""


class ResultNotStoredError(IdempotencyError):
    """The work is done and won't run again, but its result is not in the store."""


_BY_CODE: dict[str, type[IdempotencyError]] = {
    "idempotency_key_expired": KeyExpiredError,
    "idempotency_key_reused": KeyReusedError,
    IN_FLIGHT: InFlightError,
    "idempotency_outcome_unknown": OutcomeUnknownError,
    "idempotency_claim_lost": ClaimLostError,
    "idempotency_store_unavailable": StoreUnavailableError,
}


def code_of(response: httpx.Response) -> str | None:
    """Only this header tells our refusal from the application's own, whatever the body says."""
    code: str | None = response.headers.get("idempotency-error")
    return code


def is_transient(response: httpx.Response) -> bool:
    return response.status_code >= 500 or response.status_code in (408, 425, 429) or code_of(response) == IN_FLIGHT


def problem_of(response: httpx.Response, key: str | None) -> IdempotencyError | None:
    code = code_of(response)
    if code is None:
        return None
    try:
        body = dict(response.json())
    except (ValueError, TypeError, httpx.ResponseNotRead):
        body = {}
    return _BY_CODE.get(code, IdempotencyError)(
        body.get("detail", f"the server answered {response.status_code}"),
        code=code,
        key=key,
        status=response.status_code,
        retryable=body.get("retryable", is_transient(response)),
        differs=tuple(body.get("differs", ())),
    )


def raise_for_problem(response: httpx.Response) -> httpx.Response:
    """Raises an `IdempotencyError` if Onceward refused the request. Returns any response of the application's own."""
    if problem := problem_of(response, key_of(response)):
        raise problem
    return response


def was_replayed(response: httpx.Response) -> bool:
    """Whether this is the stored response of an earlier request. Stripe spells the header the second way."""
    names = ("idempotency-replayed", "idempotent-replayed")
    return any(hop.headers.get(name, "").lower() == "true" for hop in (*response.history, response) for name in names)


def key_of(outcome: httpx.Response | BaseException) -> str | None:
    """The key of the call that ended in this response or error, or in an error that this one was raised from."""
    if isinstance(outcome, httpx.Response):
        keys = (hop.extensions.get(KEY_FIELD) for hop in (*outcome.history, outcome))
        return next(filter(None, keys), None)
    if isinstance(outcome, httpx.HTTPStatusError):
        return key_of(outcome.response)
    if isinstance(outcome, IdempotencyError) and outcome.key:
        return outcome.key
    # In Python 3.10 a cancelled task raises a new error, with its own as the context.
    cause = outcome.__context__ if isinstance(outcome, asyncio.CancelledError) else outcome.__cause__
    return getattr(outcome, KEY_FIELD, None) or (key_of(cause) if cause and cause is not outcome else None)


class ShowingKey:
    """Marks whatever is raised, a cancellation too: only with its key can the call be safely sent again.

    The error of a call made inside `once` keeps that call's key. This is no `contextmanager`, since that assigns to
    the exception, and a frozen one would be replaced by the failure to do so.
    """

    def __init__(self, key: str | None) -> None:
        self._key = key

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and self._key and not key_of(error):
            vars(error)[KEY_FIELD] = self._key
