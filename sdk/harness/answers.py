"""Plays the answers that cases.yaml names."""

import base64
import gzip
import itertools
import json
from collections.abc import Iterator

from serving import Handler

# code: (status, Retry-After)
PROBLEMS = {
    "idempotency_in_flight": (409, 2),
    "idempotency_key_expired": (409, None),
    "idempotency_outcome_unknown": (409, None),
    "idempotency_claim_lost": (409, None),
    "idempotency_key_reused": (422, None),
    "idempotency_store_unavailable": (503, 1),
    "idempotency_store_full": (503, 30),
}
TOKEN = "the-grant's-token"
JSON = ("content-type", "application/json")
CHUNKED = ("transfer-encoding", "chunked")


def in_turn(answers: list) -> Iterator:
    listed = [one for one in answers for _ in range(one.get("times", 1) if isinstance(one, dict) else 1)]
    return itertools.chain(listed, itertools.repeat(listed[-1]))


def play(handler: Handler, answer: int | str | dict) -> None:
    match answer:
        case "drop":
            pass
        case "silent":
            handler.wait_for_hang_up()
        case "cut":
            handler.answer(200, [JSON], b'{"half":"of this"}', cut=True)
        case "cut_chunked":
            # After `Connection: close`, Node 20 takes the end of the connection for the end of a chunked body.
            handler.head(200, [JSON, CHUNKED], connection="keep-alive")
            handler.chunk(b'{"half":')
        case "large_chunked":
            handler.head(200, [JSON, CHUNKED])
            for data in [b"7" * 50_000] * 20 + [b""]:
                handler.chunk(data)
        case "gzip":
            handler.answer(200, [("content-encoding", "gzip")], gzip.compress(b"unzipped"))
        case "events":
            handler.head(200, [("content-type", "text/event-stream"), CHUNKED])
            handler.chunk(b"data: 1\n\n")
            handler.wait_for_hang_up()
        case "grant":
            play(handler, {"grant": 120})
        case {"grant": lease}:
            send(handler, outcome="claimed", token=TOKEN, attempt=1, id="ab12", fence=7, lease_ms=lease * 1000)
        case {"replay": text}:
            headers = [["idempotency-body-omitted", "true"]] if "marker" in answer else []
            response = {"status": 200, "headers": headers, "body": base64.b64encode(text.encode()).decode()}
            send(
                handler,
                outcome="replay",
                response=response | ({"body_omitted": True} if "body_omitted" in answer else {}),
            )
        case str(code) | {"problem": code}:
            status, after = PROBLEMS[code]
            body = {"code": code, "detail": "scripted", "retryable": after is not None}
            body |= {"differs": ["body"]} if status == 422 else {}
            headers = [("idempotency-error", code), *([("retry-after", after)] if after else [])]
            handler.answer(status, headers, json.dumps(body).encode())
        case int(status):
            handler.answer(status, [], b"" if status == 204 or handler.command == "HEAD" else b"{}")
        case {"status": status}:
            handler.answer(status, answer.get("headers", {}).items(), answer.get("body", "").encode())
        case _:
            raise ValueError(f"no such answer: {answer}")


def send(handler: Handler, **body: object) -> None:
    handler.answer(200, [JSON], json.dumps(body).encode())
