"""How the transports fit with the rest of httpx and Python."""

import asyncio
import pickle

import httpx
import pytest

import onceward

URL = "http://api.test/payments"


def client_answering(*statuses, **options):
    keys, answers = [], iter(statuses)

    def respond(request):
        keys.append(request.headers.get("idempotency-key"))
        return httpx.Response(next(answers), headers={"location": "/next"})

    return httpx.Client(transport=onceward.Transport(httpx.MockTransport(respond)), **options), keys


class Refreshing(httpx.Auth):
    def auth_flow(self, request):
        if (yield request).status_code == 401:
            request.headers["authorization"] = "Bearer new"
            yield request


def test_a_token_refreshed_after_a_try_that_may_have_run_keeps_the_key(waits):
    client, keys = client_answering(504, 401, 201, auth=Refreshing())
    response = client.post(URL)
    assert keys == [onceward.key_of(response)] * 3


def test_a_request_object_sent_again_is_a_new_call():
    client, keys = client_answering(307, 201, 201, 201, follow_redirects=True)
    request = client.build_request("POST", URL)
    for _ in range(3):
        client.send(request)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_a_see_other_shows_the_key_of_its_post():
    client, keys = client_answering(303, 200, follow_redirects=True)
    response = client.post(URL)
    assert keys == [onceward.key_of(response), None]
    assert keys[0]


def test_a_status_error_and_its_wrapper_show_the_key():
    client, keys = client_answering(402)
    with pytest.raises(httpx.HTTPStatusError) as raised:
        client.post(URL).raise_for_status()
    wrapper = RuntimeError("a generated client's own error")
    wrapper.__cause__ = raised.value
    assert [onceward.key_of(wrapper)] == keys


def test_a_mistake_in_the_request_is_not_retried():
    retries = []
    with httpx.Client(transport=onceward.Transport(on_retry=retries.append)) as client:
        with pytest.raises(httpx.UnsupportedProtocol):
            client.post("ftp://127.0.0.1/payments")
        assert retries == []


def test_a_read_timeout_is_retried(harness, waits):
    url = harness("/call/start", case={"answers": ["silent", 201]})
    retries = []
    with httpx.Client(transport=onceward.Transport(on_retry=retries.append), timeout=1) as client:
        assert client.post(url).status_code == 201
    assert isinstance(retries[0].error, httpx.ReadTimeout)


def test_an_asyncio_timeout_shows_the_key_and_an_async_hook_is_awaited():
    retries = []

    async def hook(retry):
        retries.append(retry)

    async def main():
        busy = httpx.MockTransport(lambda _: httpx.Response(429, headers={"retry-after": "100"}))
        async with httpx.AsyncClient(transport=onceward.AsyncTransport(busy, on_retry=hook)) as client:
            await asyncio.wait_for(client.post(URL), 0.2)

    with pytest.raises(asyncio.TimeoutError) as raised:
        asyncio.run(main())
    assert [(retry.key, retry.status) for retry in retries] == [(onceward.key_of(raised.value), 429)]


def test_an_error_survives_a_task_queue():
    error = onceward.KeyReusedError("why", code="idempotency_key_reused", key="k", differs=("body",))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), vars(copy), str(copy)) == (type(error), vars(error), str(error))


def test_a_bad_policy_names_the_setting():
    with pytest.raises(ValueError, match="deadline must be zero or more"):
        onceward.RetryPolicy(deadline=-1)
