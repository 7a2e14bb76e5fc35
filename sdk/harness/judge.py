"""Runs the server's side of a case, and lists what is wrong with what it and the client saw."""

import base64
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from answers import TOKEN, in_turn, play
from serving import Handler, serve

UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
# Every body that a suite sends holds this.
PAYLOAD = b"first-half.second-half"


@dataclass
class Script:
    case: dict
    answers: dict[str, Iterator]
    seen: list[dict] = field(default_factory=list)


# A suite runs one case at a time.
script = Script({}, {})
fresh_keys: set[str] = set()


def respond(node: int, handler: Handler, body: bytes) -> None:
    verb = handler.path.removeprefix("/v1/") if "claim" in script.answers else "call"
    script.seen.append({"node": node, "verb": verb, "headers": handler.headers, "body": body})
    play(handler, next(script.answers[verb]))


@functools.cache
def nodes() -> list[str]:
    return [serve(functools.partial(respond, node)) for node in range(3)]


def start_call(case: dict) -> str:
    global script
    script = Script(case, {"call": in_turn(case["answers"])})
    return nodes()[0]


def start_once(case: dict) -> list[str]:
    global script
    answers = {"claim": ["grant"], "renew": [200], "complete": [200], "release": [200]} | case.get("answers", {})
    script = Script(case, {verb: in_turn(listed) for verb, listed in answers.items()})
    return nodes()


def judge_call(client: dict) -> list[str]:
    expect, seen = script.case["expect"], script.seen
    sent = [(one["headers"]["idempotency-key"], one["headers"]["content-type"], one["body"]) for one in seen]
    key, _, body = sent[0]
    is_fresh = bool(UUID7.fullmatch(key or "")) and key not in fresh_keys
    fresh_keys.add(key)
    retries = expect.get("retries", len(seen) - (0 if "cancel_after" in script.case else 1))
    found = client | {
        "tries": len(seen),
        "key": "fresh" if is_fresh else key,
        "retries": len(client["hook"]),
        "tries are alike": len(set(sent)) == 1,
        "body is whole": body == b"" if script.case.get("body") == "none" else PAYLOAD in body,
        "length": len(client.get("body", "")),
    }
    always = {
        "tries are alike": True,
        "body is whole": True,
        "shown_key": key or None,
        "hook": [[attempt + 1, key] for attempt in range(retries)],
        "error": None,
    }
    if expect.get("problem"):
        always["problem_key"] = key
    return differences(always | expect, found)


def judge_once(client: dict) -> list[str]:
    expect = script.case["expect"]
    seen = [one | json.loads(one["body"]) for one in script.seen]
    claims, renewals, results = ([one for one in seen if one["verb"] == v] for v in ("claim", "renew", "complete"))
    found = client | {
        "sent": [f"{one['verb']} {one['node']}" for one in seen if one["verb"] != "renew"],
        "renewed_on": sorted({one["node"] for one in renewals} & {0, 1}),
        "claim": {name: claims[-1].get(name) for name in expect.get("claim", {})},
        "body": base64.b64decode(results[-1]["response"]["body"]).decode() if results else None,
        "holders": len({one["holder"] for one in claims}),
        "addressed": all((one["caller"], one["key"]) == ("billing", "k1") for one in seen),
        "authorized": all(one["headers"]["authorization"] == "Bearer secret" for one in seen),
        "proved": all(one["token"] == TOKEN for one in seen if one["verb"] != "claim"),
    }
    always = {"holders": 1, "addressed": True, "authorized": True, "proved": True, "shown_key": "k1", "error": None}
    return differences(always | expect, found)


def differences(expect: dict, found: dict) -> list[str]:
    def within(bounds: list[float], value: float) -> bool:
        return bounds[0] <= value <= bounds[1]

    waits = found["waits"]
    found = found | {"waited": sum(waits)}
    checks = {
        "waited": lambda bounds: within(bounds, sum(waits)),
        "waits": lambda bounds: len(bounds) == len(waits) and all(map(within, bounds, waits)),
    }
    return [
        f"{name}: expected {wanted!r}, found {found.get(name)!r:.500}"
        for name, wanted in expect.items()
        if not (checks[name](wanted) if name in checks else found.get(name) == wanted)
    ]
