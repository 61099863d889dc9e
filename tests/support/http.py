"""A loopback HTTP server for fakes to build on. It remembers every request that reaches it."""

import json
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Response:
    """A dict or list is sent as JSON. Any other iterable is streamed, piece by piece."""

    status: int = 200
    body: bytes | str | dict | list | Iterable[bytes] = b""
    headers: dict = field(default_factory=dict)


class FakeServer:
    """Override `respond`, and use it in a `with` block."""

    def __init__(self, port=0):
        self.requests = []
        self.port = port

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    def respond(self, request):
        """Return a Response, or None to drop the connection."""
        return Response(404, "not found")

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.fake = self
        self.port = self._server.server_port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.fake.requests.append(request)
        if response := self.server.fake.respond(request):
            with suppress(ConnectionError):
                self.send(response)

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_CONNECT = serve  # noqa: N815

    def send(self, response):
        body, headers = response.body, dict(response.headers)
        if isinstance(body, dict | list):
            body = json.dumps(body)
            headers.setdefault("Content-Type", "application/json")
        if isinstance(body, str):
            body = body.encode()
        if isinstance(body, bytes):
            headers.setdefault("Content-Length", str(len(body)))
            body = [body]
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in body:
            self.wfile.write(piece)

    def log_message(self, *args):
        pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process):
    """Whether a server's process came to listen before it ended."""
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.05)
    return False
