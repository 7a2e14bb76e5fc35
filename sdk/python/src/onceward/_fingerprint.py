"""What makes two requests to `once` the same. The TypeScript package computes the same digests."""

import hashlib
import json
from decimal import MAX_PREC, Context, Decimal
from typing import Any

_EXACT = Context(prec=MAX_PREC)


def fingerprint(request: Any) -> str:
    """Bytes are equal as bytes. JSON values are equal in any key order, and numbers by value."""
    if isinstance(request, bytes | bytearray | memoryview):
        return "bytes:" + hashlib.sha256(request).hexdigest()
    try:
        value = json.loads(json.dumps(request, allow_nan=False), parse_int=Decimal, parse_float=Decimal)
        text = _canonical(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"the request must be bytes or a JSON value: {error}") from error
    return "json:" + hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _canonical(value: Any) -> str:
    if isinstance(value, dict):
        # JavaScript's order of strings.
        names = sorted(value, key=lambda name: name.encode("utf-16-be", "surrogatepass"))
        return "{" + ",".join(f"{_canonical(name)}:{_canonical(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    if isinstance(value, Decimal):
        return f"{value.normalize(_EXACT):e}" if value else "0e+0"
    return json.dumps(value, ensure_ascii=False)
