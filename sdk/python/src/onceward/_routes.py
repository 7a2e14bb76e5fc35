"""Which writes get a key, and in which header."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

KEY_HEADER = "Idempotency-Key"
KEY_HEADERS = (KEY_HEADER, "X-Idempotency-Key")
WRITES = ("POST", "PUT", "PATCH", "DELETE")
_PARAMETER = re.compile(r"\{[^{}]*\}")


@dataclass(frozen=True)
class Route:
    """A write, such as `Route("POST", "/accounts/{id}/archive")`."""

    method: str
    path: str
    header: str | None = KEY_HEADER
    """Where the key goes. None: the route takes no key, though a template elsewhere may match its path."""


class RouteTable:
    def __init__(self, routes: Iterable[Route | str] | None) -> None:
        if isinstance(routes, str):
            raise TypeError(f"routes must be a list, such as [{routes!r}]")
        self._every_write = routes is None
        self._routes: dict[tuple[str, int], list[tuple[list[re.Pattern[str]], str | None]]] = defaultdict(list)
        for route in sorted(map(_checked, routes or ()), key=_vagueness):
            patterns = [_pattern(segment) for segment in _segments(route.path)]
            self._routes[route.method, len(patterns)].append((patterns, route.header))

    def header_for(self, method: str, raw_path: str) -> str | None:
        """The header that carries this request's key, or None if its route isn't declared idempotent."""
        if self._every_write:
            return KEY_HEADER if method in WRITES else None
        segments = _segments(raw_path)
        for patterns, header in self._routes.get((method, len(segments)), ()):
            if all(pattern.fullmatch(segment) for pattern, segment in zip(patterns, segments, strict=True)):
                return header
        return None


def _checked(route: Route | str) -> Route:
    words = route.split() if isinstance(route, str) else [route.method, route.path]
    if len(words) != 2 or words[0].upper() not in WRITES or not words[1].startswith("/"):
        raise ValueError(
            f"the route {route!r} must be POST, PUT, PATCH or DELETE, then a path: 'POST /payments/{{id}}'"
        )
    return Route(words[0].upper(), words[1], KEY_HEADER if isinstance(route, str) else route.header)


def _segments(path: str) -> list[str]:
    return [unquote(segment) for segment in path.split("/") if segment]


def _pattern(segment: str) -> re.Pattern[str]:
    return re.compile(".+".join(map(re.escape, _PARAMETER.split(segment))), re.DOTALL)


def _vagueness(route: Route) -> list[int]:
    """From the left, a literal segment beats `{id}.json`, which beats `{id}`."""
    return [bool(_PARAMETER.search(s)) + bool(_PARAMETER.fullmatch(s)) for s in _segments(route.path)]
