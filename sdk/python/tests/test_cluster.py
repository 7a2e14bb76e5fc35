"""Against three real nodes."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import onceward

CALLS = 1000
AT_ONCE = 32
# A third of the tries go to the dead node, so one call in thousands would use up the default retries.
RETRY = onceward.RetryPolicy(retries=30, backoff=0.02, max_backoff=1)


def payment(number):
    return {"accountId": "acc_demo", "amount": 150000, "currency": "VND", "reference": f"order-{number}"}


def pay_in_threads(url):
    client = httpx.Client(transport=onceward.Transport(retry=RETRY), timeout=30)
    with client, ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(lambda number: client.post(url, json=payment(number)), range(CALLS)))


def pay_in_tasks(url):
    async def main():
        slots = asyncio.Semaphore(AT_ONCE)
        async with httpx.AsyncClient(transport=onceward.AsyncTransport(retry=RETRY), timeout=30) as client:

            async def pay(number):
                async with slots:
                    return await client.post(url, json=payment(number))

            return await asyncio.gather(*map(pay, range(CALLS)))

    return asyncio.run(main())


@pytest.mark.parametrize("pay", [pay_in_threads, pay_in_tasks])
def test_each_call_is_one_row_though_responses_are_lost_and_the_leader_is_killed(harness, pay):
    responses = pay(harness("/cluster/misbehave", calls=CALLS))
    report = harness("/cluster/report")
    assert [response.status_code for response in responses] == [201] * CALLS
    paid = [[f"order-{n}", onceward.key_of(r), r.json()["paymentId"]] for n, r in enumerate(responses)]
    assert report["rows"] == sorted(paid)
    assert report["taken_over"]
    assert report["lost"] > CALLS / 10
    assert sum(map(onceward.was_replayed, responses)) > CALLS / 10


@pytest.fixture
def store(harness):
    cluster = harness("/cluster")
    with onceward.Store(cluster["apis"], cluster["token"]) as store:
        yield store


def test_work_outlives_its_lease_and_its_node_and_runs_once(harness, store):
    attempts = []

    def work(claim):
        attempts.append(claim.attempt)
        harness("/cluster/kill-first")
        time.sleep(claim.lease * 1.5)
        return {"id": claim.id}

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: store.once("worker", "slow", {"n": 1}, work), range(8)))
    assert attempts == [1]
    assert sorted(outcome.replayed for outcome in outcomes) == [False] + [True] * 7
    assert all(outcome.stored and outcome.value == outcomes[0].value for outcome in outcomes)
    assert store.lookup("worker", "slow")["state"] == "completed"


def test_an_error_frees_the_key_and_a_result_binds_it(store):
    with pytest.raises(ZeroDivisionError):
        store.once("worker", "fails", {}, lambda _: 1 / 0)
    largest = "x" * (262_144 - 2)
    assert store.once("worker", "fails", {}, lambda _: largest, deadline=0).stored
    assert store.once("worker", "fails", {}, pytest.fail).value == largest
    with pytest.raises(onceward.KeyReusedError):
        store.once("worker", "fails", {"other": 1}, pytest.fail)


def test_a_result_that_cannot_be_stored_is_not_made_again(store):
    for work in (lambda _: {1}, pytest.fail):
        with pytest.raises(onceward.ResultNotStoredError):
            store.once("worker", "a-set", {}, work)


def test_cancelled_work_is_held_for_an_operator(harness):
    async def main(cluster):
        async def work(_):
            asyncio.current_task().cancel()
            await asyncio.sleep(60)

        async with onceward.AsyncStore(cluster["apis"], cluster["token"]) as store:
            with pytest.raises(asyncio.CancelledError):
                await asyncio.create_task(store.once("worker", "held", {}, work, lease=1, on_unknown="hold"))
            with pytest.raises(onceward.OutcomeUnknownError):
                await store.once("worker", "held", {}, pytest.fail, on_unknown="hold")

    asyncio.run(main(harness("/cluster")))


def test_a_wrong_token_and_a_bad_key_are_named(harness, store):
    with pytest.raises(onceward.IdempotencyError, match="idempotency_key_invalid"):
        store.once("worker", "two words", {}, pytest.fail)
    with (
        onceward.Store(harness("/cluster")["apis"], "not-the-token-at-all") as stranger,
        pytest.raises(onceward.IdempotencyError, match="idempotency_token_invalid"),
    ):
        stranger.lookup("worker", "k")
