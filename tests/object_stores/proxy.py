"""An HTTP proxy in front of the store, which notes each request and can spoil it."""

import contextlib
import http.client
import http.server
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from seaweed import PORT

Fault = Literal["throttle", "drop request", "drop reply", "cut reply", "delay", "refuse"]


class Request(NamedTuple):
    method: str
    path: str
    fault: Fault | None
    reply_bytes: int


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        #: Is given the method and the path.
        self.choose: Callable[[str, str], Fault | None] = lambda method, path: None
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.choose(self.command, self.path)
        if fault == "throttle":
            status, headers, reply = 503, {}, b"<Error><Code>SlowDown</Code></Error>"
        elif fault == "refuse":
            # S3 too quotes the request, with its key and token.
            status, headers, reply = 403, {}, f"<Error><Code>AccessDenied</Code>{self.headers}</Error>".encode()
        elif fault == "drop request":
            status, headers, reply = 0, {}, b""
        else:
            status, headers, reply = self.forward(body)
        self.server.requests.append(Request(self.command, self.path, fault, len(reply)))
        self.close_connection = fault in ("drop request", "drop reply", "cut reply")
        if fault in ("drop request", "drop reply"):
            return
        if fault == "delay":
            time.sleep(0.2)
        self.send_response_only(status)
        for name, value in ({"content-length": str(len(reply))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply[: len(reply) // 2] if fault == "cut reply" else reply)

    def forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as upstream:
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            answer = upstream.getresponse()
            headers = {name.lower(): value for name, value in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            return answer.status, headers, answer.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def log_message(self, *arguments: Any) -> None:
        pass
