"""The shared cases of routes."""

import httpx
import pytest

import onceward
from cases import SDK, each

DOCUMENTS = SDK.parents[1] / "shared" / "openapi"


def client_for(case):
    routes = case.get("routes")
    if "openapi" in case:
        routes = onceward.routes_from_openapi(case["openapi"], prefix=case.get("prefix"))
    echo = httpx.MockTransport(lambda request: httpx.Response(200, json=[h for h in request.headers if "key" in h]))
    return httpx.Client(transport=onceward.Transport(echo, routes=routes))


@each("routes")
def test_the_key_goes_to_declared_routes(case):
    client = client_for(case)
    for line, header in case["requests"].items():
        method, path = line.split()
        assert client.request(method, f"http://api.test{path}").json() == ([header] if header else []), line


@each("bad_routes")
def test_bad_routes_name_the_cause(case):
    with pytest.raises((ValueError, TypeError), match=case["message"]):
        client_for(case)


@pytest.mark.skipif(not DOCUMENTS.is_dir(), reason="../shared/openapi is absent")
@each("documents")
def test_real_documents(case):
    routes = onceward.routes_from_openapi(DOCUMENTS / case["file"])
    assert all(route.path.startswith(case["prefix"]) for route in routes)
    client = client_for({"routes": routes})
    keyed = [route for route in routes if client.request(route.method, f"http://api.test{route.path}").json()]
    assert len(keyed) == case["keyed"]
