"""Three real nodes and the demo API, behind a load balancer that loses responses and kills a node."""

import http.client
import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from serving import Handler, serve

BINARY = os.environ.get("ONCEWARD_BIN") or Path(__file__).resolve().parents[2] / "target/debug/onceward"
PAYMENTS = "/v1/demo/payments"
FRAMING = ("connection", "content-length", "transfer-encoding")
NAMES = ("n1", "n2", "n3")


def exchange(address: str, method: str, path: str, headers: dict, body: bytes | None = None) -> tuple[int, list, bytes]:
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, [h for h in response.getheaders() if h[0].lower() not in FRAMING], response.read()


class Cluster:
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="onceward-sdk-")
        self.token = secrets.token_hex(16)
        self.processes: dict[str, subprocess.Popen] = {}
        self.reserved: list[socket.socket] = []
        self.demo = self.reserve()
        self.gateways, self.apis, self.peers = ({name: self.reserve() for name in NAMES} for _ in range(3))
        self.front = serve(self.balance)
        # A named host is no secure context, so a page there has no crypto.randomUUID.
        page = serve(lambda handler, _: handler.answer(200, [("content-type", "text/html")], b"<title>Shop</title>"))
        self.page = page.replace("127.0.0.1", "shop.test")
        self.lock = threading.Lock()
        self.turn = itertools.cycle(NAMES)

    def reserve(self) -> str:
        """On Linux the socket stays bound, which keeps the port for a node while it is down."""
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        self.reserved.append(holder)
        if sys.platform != "linux":
            holder.close()
        return address

    def spawn(self, name: str, *arguments: str) -> None:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("ONCEWARD_")}
        environment |= {"ONCEWARD_TOKEN": self.token, "ONCEWARD_CLUSTER_SECRET": self.token[::-1]}
        command = [BINARY, *arguments, "--data-dir", f"{self.folder.name}/{name}", "--supervised"]
        with open(f"{self.folder.name}/{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            )

    def heal(self) -> None:
        """Starts whatever is not running, and waits until all of it serves."""
        if "demo" not in self.processes:
            self.spawn("demo", "demo", "--listen", self.demo)
        self.until("the demo", lambda: exchange(self.demo, "GET", "/openapi.json", {})[0] == 200)
        for name in set(NAMES) - set(self.processes):
            flags = {
                "name": name,
                "api": self.apis[name],
                "peer": self.peers[name],
                "members": ",".join(f"{member}={address}" for member, address in self.peers.items()),
                "gateway": self.gateways[name],
                "upstream": f"http://{self.demo}",
                "openapi": f"http://{self.demo}/openapi.json",
                "caller": "api-key,anonymous",
                "cors-origins": self.page,
                "lease": "3s",
            }
            self.spawn(name, "serve", *(f"--{flag}={value}" for flag, value in flags.items()))
        probes = [
            *((a, "/healthz") for a in self.apis.values()),
            *((a, "/openapi.json") for a in self.gateways.values()),
        ]
        self.until("a quorum", lambda: all(exchange(address, "GET", path, {})[0] == 200 for address, path in probes))

    def until(self, what: str, probe: Callable[[], object]) -> object:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and all(process.poll() is None for process in list(self.processes.values())):
            with suppress(OSError, http.client.HTTPException):
                if found := probe():
                    return found
            time.sleep(0.02)
        logs = "".join(f"\n{log.name}:\n{log.read_text()[-2000:]}" for log in Path(self.folder.name).glob("*.log"))
        raise RuntimeError(f"gave up waiting for {what}{logs}")

    def leader(self) -> str:
        headers = {"authorization": f"Bearer {self.token}"}
        return self.until(
            "a leader", lambda: json.loads(exchange(self.apis["n1"], "GET", "/v1/status", headers)[2]).get("leader")
        )

    def kill(self, name: str) -> None:
        with self.processes.pop(name) as process:
            process.kill()

    def ledger(self, query: str = "") -> list[dict]:
        return json.loads(exchange(self.demo, "GET", PAYMENTS + query, {})[2])["payments"]

    def addresses(self) -> dict:
        """The leader comes first, since that is the node which a store client asks first."""
        self.heal()
        names = sorted(NAMES, key=self.leader().__ne__)
        self.first = names[0]
        gateways, apis = [f"http://{self.gateways[name]}" for name in names], [self.apis[name] for name in names]
        return {"gateways": gateways, "apis": apis, "token": self.token, "page": self.page}

    def kill_first(self) -> None:
        self.kill(self.first)

    def misbehave(self, calls: int) -> str:
        """Returns the balancer's URL. It kills the leader under the middle call, and loses every third's response."""
        self.heal()
        self.kill_at, self.keys, self.lost, self.killed_under = calls // 2, set(), 0, None
        self.earlier = {row["paymentId"] for row in self.ledger()}
        return self.front + PAYMENTS

    def report(self) -> dict:
        rows = [row for row in self.ledger() if row["paymentId"] not in self.earlier]
        return {
            "rows": sorted([row["reference"], row["idempotencyKey"], row["paymentId"]] for row in rows),
            "lost": self.lost,
            "taken_over": [row["runs"] > 1 for row in rows if row["idempotencyKey"] == self.killed_under] == [True],
        }

    def balance(self, handler: Handler, body: bytes) -> None:
        key = handler.headers["idempotency-key"]
        headers = {name: value for name, value in handler.headers.items() if name.lower() not in FRAMING}
        with self.lock:
            is_first_try = key is not None and key not in self.keys
            if is_first_try:
                self.keys.add(key)
            number, name = len(self.keys), next(self.turn)
        if is_first_try and number == self.kill_at:
            self.kill_under(key, headers, body)
            return
        with suppress(OSError, http.client.HTTPException):
            answer = exchange(self.gateways[name], handler.command, handler.path, headers, body)
            if not (is_first_try and number % 3 == 0):
                handler.answer(*answer)
                return
            with self.lock:
                self.lost += 1
            if number % 2:
                handler.answer(*answer, cut=True)

    def kill_under(self, key: str, headers: dict, body: bytes) -> None:
        """Kills the leader after the payment is recorded, and before its result is stored."""
        name = self.leader()
        with closing(http.client.HTTPConnection(self.gateways[name])) as connection:
            connection.request("POST", PAYMENTS, body, headers | {"demo-delay": "60s"})
            self.until("the payment", lambda: self.ledger(f"?key={key}"))
            self.kill(name)
        self.killed_under = key

    def stop(self) -> None:
        for name in list(self.processes):
            self.kill(name)
        self.folder.cleanup()
