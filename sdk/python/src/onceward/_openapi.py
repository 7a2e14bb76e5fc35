"""Routes from an OpenAPI 3 document."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml

from ._routes import KEY_HEADER, KEY_HEADERS, WRITES, Route

_Object = Mapping[str, Any]
_MOST_URLS = 1024


class _Loader(yaml.SafeLoader):
    """PyYAML reads YAML 1.1, where `=` and `0000-00-00` are errors. Here they are text, as OpenAPI has them."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def routes_from_openapi(
    document: _Object | str | bytes | os.PathLike[str], *, prefix: str | None = None
) -> list[Route]:
    """The writes of a document: its `Path`, its JSON or YAML text, or the parsed object.

    A write gets a key if it has `x-dt-idempotent`, or declares an `Idempotency-Key` or `X-Idempotency-Key` header.
    `prefix` replaces the path of the document's `servers`.
    """
    root = _parse(document)
    if not isinstance(root, Mapping) or not str(root.get("openapi")).startswith("3."):
        raise ValueError("not an OpenAPI 3 document: it has no `openapi: 3.x` (to read a file, pass a pathlib.Path)")
    routes = []
    for path, entry in _object(root.get("paths") or {}, "paths").items():
        if str(path).startswith("x-"):
            continue
        item = _resolve(root, entry or {}, path)
        # Some generators tell the operations of one path apart by a query or a fragment.
        template = re.sub("[?#].*", "", str(path))
        for method in WRITES:
            if method.lower() not in item:
                continue
            name = f"{method} {path}"
            operation = _object(item[method.lower()] or {}, name)
            header = _key_header(root, item, operation, name)
            servers = operation.get("servers") or item.get("servers") or root.get("servers") or [{}]
            prefixes = (
                [prefix] if prefix is not None else [p for s in servers for p in _server_paths(_object(s, "servers"))]
            )
            routes += [Route(method, re.sub("/+", "/", f"/{p}/{template}"), header) for p in dict.fromkeys(prefixes)]
    return routes


def _parse(document: _Object | str | bytes | os.PathLike[str]) -> Any:
    if isinstance(document, os.PathLike):
        document = Path(document).read_bytes()
    if isinstance(document, bytes):
        document = document.decode()
    if not isinstance(document, str):
        return document
    text = document.removeprefix("\ufeff")
    try:
        # PyYAML refuses the tabs that JSON allows.
        return json.loads(text) if text.lstrip().startswith("{") else yaml.load(text, _Loader)
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"the OpenAPI document can't be parsed: {error}") from error


def _key_header(root: _Object, item: _Object, operation: _Object, name: str) -> str | None:
    marked = [v for field, v in (*operation.items(), *item.items()) if str(field).lower() == "x-dt-idempotent"]
    if marked and marked[0] not in ("required", "optional"):
        raise ValueError(f"{name}: x-dt-idempotent must be required or optional, not {marked[0]!r}")
    declared = set()
    for entry in [*(operation.get("parameters") or ()), *(item.get("parameters") or ())]:
        parameter = _resolve(root, entry, name)
        if parameter.get("in") == "header":
            declared.add(str(parameter.get("name")).strip().lower())
    return next((header for header in KEY_HEADERS if header.lower() in declared), KEY_HEADER if marked else None)


def _resolve(root: _Object, node: Any, name: str) -> _Object:
    seen = set()
    while "$ref" in _object(node, name):
        reference = str(node["$ref"])
        if not reference.startswith("#/"):
            raise ValueError(f"{name}: $ref {reference} is outside the document; bundle it into one file")
        if reference in seen:
            raise ValueError(f"{name}: $ref {reference} leads back to itself")
        seen.add(reference)
        target: Any = root
        try:
            for token in unquote(reference[2:]).split("/"):
                step = token.replace("~1", "/").replace("~0", "~")
                target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{name}: $ref {reference} points to nothing") from None
        node = {**_object(target, name), **{field: value for field, value in node.items() if field != "$ref"}}
    return _object(node, name)


def _server_paths(server: _Object) -> list[str]:
    urls = {str(server.get("url", "")).strip()}
    for variable, spec in _object(server.get("variables") or {}, "servers").items():
        values = [_object(spec, "servers").get("default"), *(spec.get("enum") or ())]
        urls = {url.replace(f"{{{variable}}}", str(value)) for url in urls for value in values}
        if len(urls) > _MOST_URLS:
            raise ValueError(f"the server variable {variable} has too many values; pass a prefix")
    return sorted(urlsplit(url).path.removeprefix(".").strip("/") for url in urls)


def _object(node: Any, name: str) -> _Object:
    if not isinstance(node, Mapping):
        raise ValueError(f"{name}: expected an object in the OpenAPI document")
    return node
