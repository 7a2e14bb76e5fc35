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
        for method in WRITES:
            if method.lower() not in item:
                continue
            name = f"{method} {path}"
            operation = _object(item[method.lower()] or {}, name)
            header = _key_header(root, item, operation, name)
            servers = operation.get("servers") or item.get("servers") or root.get("servers") or [{}]
            prefixes = [prefix] if prefix is not None else [_server_path(_object(s, "servers")) for s in servers]
            routes += [Route(method, re.sub("/+", "/", f"/{p}/{path}"), header) for p in dict.fromkeys(prefixes)]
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
        # PyYAML reads YAML 1.1, which JSON is no subset of: it refuses tabs.
        return json.loads(text) if text.lstrip().startswith("{") else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"the OpenAPI document can't be parsed: {error}") from error


def _key_header(root: _Object, item: _Object, operation: _Object, name: str) -> str | None:
    marked = "x-dt-idempotent" in operation
    if marked and (level := operation["x-dt-idempotent"]) not in ("required", "optional"):
        raise ValueError(f"{name}: x-dt-idempotent must be required or optional, not {level!r}")
    declared = set()
    for entry in [*(operation.get("parameters") or ()), *(item.get("parameters") or ())]:
        parameter = _resolve(root, entry, name)
        if parameter.get("in") == "header":
            declared.add(str(parameter.get("name")).lower())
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


def _server_path(server: _Object) -> str:
    url = str(server.get("url", ""))
    for variable, spec in (server.get("variables") or {}).items():
        url = url.replace(f"{{{variable}}}", str(_object(spec, "servers").get("default", "")))
    return urlsplit(url).path.removeprefix("./").strip("/")


def _object(node: Any, name: str) -> _Object:
    if not isinstance(node, Mapping):
        raise ValueError(f"{name}: expected an object in the OpenAPI document")
    return node
