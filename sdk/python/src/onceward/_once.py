"""The decisions of `once`: what is stored for a result, and which failures free the key. No I/O."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._errors import IdempotencyError, OutcomeUnknownError, ResultNotStoredError, StoreUnavailableError
from ._read_ahead import MAX_BODY
from ._store_calls import StoredResponse

T = TypeVar("T")

_OMITTED = ("idempotency-body-omitted", "true")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What `once` returns."""

    value: T
    """The first result, as it reads back from JSON, so that the first caller and its duplicates see the same."""
    key: str
    replayed: bool
    stored: bool
    """False if no node took the result: the work is done, but a duplicate may run it again."""


def frees_the_key(error: Exception) -> bool:
    """An error says that the work failed. Work that was cut short may have taken effect."""
    return not isinstance(error, OutcomeUnknownError | TimeoutError | asyncio.TimeoutError)


def replay(key: str, stored: StoredResponse) -> Outcome[Any]:
    if stored.body_omitted or _OMITTED in stored.headers:
        raise ResultNotStoredError(f"the work for key {key} is done, but its result could not be stored", key=key)
    try:
        return Outcome(json.loads(stored.body), key, replayed=True, stored=True)
    except ValueError:
        raise ResultNotStoredError(f"key {key} is finished, but what is stored is not JSON", key=key) from None


class Result(Generic[T]):
    """What the work returned. If that can't be stored a marker is, since the work must not run again."""

    def __init__(self, key: str, value: T) -> None:
        self._key = key
        self._value = value
        self._flaw: str | None = None
        try:
            text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
            body = text.encode(errors="backslashreplace")
            if len(body) > MAX_BODY:
                raise ValueError(f"its JSON has {len(body)} bytes, and the limit is {MAX_BODY}")
            self.response = StoredResponse(200, (("content-type", "application/json"),), body)
        except (TypeError, ValueError, RecursionError) as error:
            self._flaw = str(error)
            self.response = StoredResponse(200, (_OMITTED,))

    def outcome(self, refusal: IdempotencyError | None) -> Outcome[T]:
        if refusal and not isinstance(refusal, StoreUnavailableError):
            refusal.value = self._value
            raise refusal
        if self._flaw:
            detail = f"the work for key {self._key} is done, but its result can't be stored: {self._flaw}"
            raise ResultNotStoredError(detail, key=self._key, value=self._value) from refusal
        return Outcome(json.loads(self.response.body), self._key, replayed=False, stored=refusal is None)
