"""A small HTTP server on loopback that can also answer badly."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    respond: Callable[["Handler", bytes], None]


class Handler(BaseHTTPRequestHandler):
    """One request a connection: to return without answering is to drop it."""

    protocol_version = "HTTP/1.1"
    server: Server

    def take(self) -> None:
        with suppress(ConnectionError):
            self.server.respond(self, self.read_body())
        self.close_connection = True

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = take

    def read_body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def head(self, status: int, headers: Iterable[tuple[str, object]], connection: str = "close") -> None:
        self.send_response_only(status)
        for name, value in [*headers, ("connection", connection)]:
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status: int, headers: Iterable[tuple[str, object]], body: bytes, cut: bool = False) -> None:
        self.head(status, [*headers, ("content-length", len(body))])
        self.wfile.write(body[: len(body) // 2] if cut else body)

    def chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def wait_for_hang_up(self) -> None:
        self.rfile.read(1)

    def log_message(self, *_: object) -> None:
        pass


def serve(respond: Callable[[Handler, bytes], None]) -> str:
    server = Server(("127.0.0.1", 0), Handler)
    server.respond = respond
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
