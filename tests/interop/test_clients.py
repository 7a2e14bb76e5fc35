"""Real clients retry through `onceward serve` to real frameworks, while responses are lost."""

import json
import os
import re
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path

import requests
import stripe

API_KEY = "sk_test_interop"
PAY = "/v1/payment_intents"
SECRET_ROUTE = "\n[[gateway.route]]\npath = '/v1/setup_intents'\nstore-body = false"


class LossyNetwork(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and cuts the next `to_lose` of them just as their response arrives."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.to_lose = port, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            while True:
                source = select.select([request, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is server and self.to_lose > 0:
                    self.to_lose -= 1
                    return
                (server if source is request else request).sendall(data)


class Cases:
    """What must hold in front of any API. A subclass gives the API's command and the gateway's routes."""

    @classmethod
    def start(cls, command, **options):
        process = cls.enterClassContext(subprocess.Popen(command, text=True, **options))
        cls.addClassCleanup(process.terminate)
        return process

    @classmethod
    def setUpClass(cls):
        cls.api = f"http://127.0.0.1:{int(cls.start(cls.command, stdout=subprocess.PIPE).stdout.readline())}"
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        config, log = cls.folder / "onceward.toml", cls.folder / "log"
        config.write_text(cls.routes.format(api=cls.api) + SECRET_ROUTE)
        requests.get(f"{cls.api}/ledger", timeout=60)

        flags = f"--api 127.0.0.1:0 --gateway 127.0.0.1:0 --upstream {cls.api} --caller api-key --log-level debug"
        command = [os.environ["ONCEWARD_BIN"], "serve", "--config", config, "--data-dir", cls.folder / "data"]
        node = cls.start(command + flags.split(), stderr=cls.enterClassContext(log.open("w")))
        deadline = time.monotonic() + 60
        while not (found := re.search(r"gateway=127\.0\.0\.1:(\d+)\s", log.read_text())):
            assert node.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        cls.network = cls.enterClassContext(LossyNetwork(int(found[1])))
        cls.addClassCleanup(cls.network.shutdown)

    def rows(self, description):
        ledger = requests.get(f"{self.network.url}/ledger", timeout=60).json()
        return [row for row in ledger if row["description"] == description]

    def stripe_pays(self, description, url, timeout=60):
        http = stripe.RequestsClient(timeout=timeout)
        client = stripe.StripeClient(API_KEY, base_addresses={"api": url}, max_network_retries=6, http_client=http)
        payment = {"amount": 1500, "currency": "usd", "description": description, "metadata": {"order": "a b&c"}}
        return client.v1.payment_intents.create(payment)

    def curl_pays(self, description, *options, path=PAY):
        command = ["curl", "--silent", "--retry", "6", "--retry-all-errors", "--retry-delay", "1", *options]
        command += ["-H", f"Authorization: Bearer {API_KEY}", "-d", f"amount=1500&description={description}"]
        return json.loads(subprocess.check_output([*command, self.network.url + path], timeout=120))

    def test_without_the_gateway_a_lost_response_pays_twice(self):
        with LossyNetwork(int(self.api.rpartition(":")[2])) as direct:
            direct.to_lose = 1
            self.stripe_pays("unprotected", direct.url)
            direct.shutdown()
        self.assertEqual(len(self.rows("unprotected")), 2)

    def test_stripe_pays_once_while_responses_are_lost(self):
        self.network.to_lose = 2
        payment = self.stripe_pays("stripe", self.network.url)
        self.assertEqual(payment.last_response.headers["Idempotency-Replayed"], "true")
        self.assertEqual([row["id"] for row in self.rows("stripe")], [payment.id])
        self.assertNotEqual(self.stripe_pays("stripe", self.network.url).id, payment.id)

    def test_stripe_pays_once_when_it_gives_up_on_a_slow_run(self):
        payment = self.stripe_pays("slow-stripe", self.network.url, timeout=0.5)
        self.assertEqual([row["id"] for row in self.rows("slow-stripe")], [payment.id])

    def test_curl_pays_once_while_responses_are_lost(self):
        self.network.to_lose = 2
        payment = self.curl_pays("curl", "-H", "Idempotency-Key: curl-1")
        self.assertEqual((self.network.to_lose, self.rows("curl")), (0, [payment]))

    def test_curl_pays_once_when_it_gives_up_on_a_slow_run(self):
        payment = self.curl_pays("slow-curl", "-H", "Idempotency-Key: curl-2", "--fail", "--max-time", "0.5")
        self.assertEqual(self.rows("slow-curl"), [payment])

    def test_no_spelling_that_the_framework_accepts_pays_without_a_key(self):
        for path in [PAY, f"{PAY}/", PAY.upper(), "/v1%2Fpayment_intents", "/v1/%70ayment_intents"]:
            self.assertEqual(self.curl_pays("keyless", path=path)["code"], "idempotency_key_required")
        self.assertEqual(self.rows("keyless"), [])

    def test_no_key_credential_or_unstored_body_is_in_the_data_or_the_log(self):
        self.curl_pays("a-stored-body", "-H", "Idempotency-Key: a-private-key")
        self.curl_pays("a-secret-body", "-H", "Idempotency-Key: another-key", path="/v1/setup_intents")
        self.assertEqual(len(self.rows("a-secret-body")), 1)
        written = b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())
        texts = ["a-stored-body", "a-secret-body", "a-private-key", API_KEY]
        self.assertEqual([text for text in texts if text.encode() in written], ["a-stored-body"])


class FastApi(Cases, unittest.TestCase):
    command = (sys.executable, "fastapi_app.py")
    routes = "[gateway]\nopenapi = '{api}/openapi.json'"


class Express(Cases, unittest.TestCase):
    command = ("node", "express_app.cjs")
    routes = f"[[gateway.route]]\npath = '{PAY}'\nlevel = 'required'"
