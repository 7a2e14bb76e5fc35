"""`onceward serve` in front of real nginx and real uWSGI, whose habits have made keys run twice."""

import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_read_timeout 1s; }}
    }}
}}
"""


def reserve_port():
    """A socket whose port nobody else is given, though a server can ask for it by number."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def until(check):
    deadline = time.monotonic() + 60
    while not (found := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Servers(unittest.TestCase):
    def start(self, *command):
        log = self.folder / f"{Path(command[0]).name}.log"
        output = self.enterContext(log.open("w"))
        process = self.enterContext(subprocess.Popen(command, stdout=output, stderr=output))
        self.addCleanup(process.terminate)
        return log

    def serve(self, command):
        port = self.enterContext(reserve_port()).getsockname()[1]
        self.start(*command(port))
        until(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        options = "--plugin python3 --wsgi-file wsgi_app.py --threads 8 --die-on-term --disable-logging --http-socket"
        self.uwsgi = self.serve(lambda port: ["uwsgi-core", *options.split(), f"127.0.0.1:{port}"])

    def nginx(self):
        def command(port):
            (self.folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=self.uwsgi))
            return ["nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]

        return self.serve(command)

    def gateway(self, upstream):
        flags = f"--api 127.0.0.1:0 --gateway 127.0.0.1:0 --upstream {upstream} --caller api-key"
        log = self.start(os.environ["ONCEWARD_BIN"], "serve", "--data-dir", self.folder / "data", *flags.split())
        url = "http://" + until(lambda: re.search(r"gateway=(\S+)\s", log.read_text()))[1]

        def post(path, key, body=b"{}"):
            headers = {"Authorization": "Bearer sk_1", "Idempotency-Key": str(key)}
            return requests.post(url + path, data=body, headers=headers, timeout=60)

        return post

    def runs(self):
        return int(requests.get(f"{self.uwsgi}/runs", timeout=60).text)

    def test_a_run_that_outlasts_nginx_is_not_started_again(self):
        post = self.gateway(self.nginx())
        self.assertEqual(post("/slow", "k").status_code, 504)
        self.assertEqual(post("/slow", "k").headers.get("Idempotency-Error"), "idempotency_in_flight")
        self.assertEqual(self.runs(), 1)

    def test_uwsgi_closing_each_connection_fails_no_request(self):
        post = self.gateway(self.uwsgi)
        with ThreadPoolExecutor(8) as clients:
            statuses = list(clients.map(lambda key: post("/pay", key).status_code, range(600)))
        self.assertEqual((statuses.count(201), self.runs()), (600, 600))

    def test_an_upload_that_is_refused_unread_gets_its_refusal(self):
        post = self.gateway(self.uwsgi)
        self.assertEqual([post("/locked", key, bytes(8 << 20)).status_code for key in range(12)], [401] * 12)
