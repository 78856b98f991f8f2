"""A loopback HTTP proxy that counts, delays and breaks requests to a local server."""

import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from socketserver import BaseServer, ThreadingTCPServer
from typing import Any, Self
from urllib.parse import urlsplit

from clippipes.errors import UsageError
from clippipes.testing.faults import Faults

_S3_ERRORS = {
    "500": (500, "InternalError"),
    "503": (503, "SlowDown"),
    "403": (403, "AccessDenied"),
    "throttle": (400, "Throttling"),
    "expired": (400, "ExpiredToken"),
}
_HOP_HEADERS = ("connection", "keep-alive", "expect")


class FaultyProxy(Faults):
    """A proxy for a local HTTP server that counts, delays and fails requests, inside a `with` block.

    It has the attributes and methods of `FaultyFolder`, and serves every process that uses it. Headers pass
    unchanged, including Host, so signed S3 requests stay valid.

    Args:
        upstream: The local server's address, such as `http://127.0.0.1:8333`.

    Attributes:
        url: The proxy's address, which is set on entering the block.

    Raises:
        UsageError: `upstream` is not an `http://` address on the loopback interface.

    Example:
        >>> from clippipes.testing import FaultyProxy, local_s3
        >>> with local_s3() as s3, FaultyProxy(s3.url) as proxy:
        ...     proxy.fail_next(1, "503")
        ...     options = s3.storage_options | {"endpoint_url": proxy.url}
        ...     cp.probe(s3.upload("videos/cat/video_000000.mp4"), storage_options=options).num_frames
        30
    """

    url: str

    def __init__(self, upstream: str) -> None:
        super().__init__()
        address = urlsplit(upstream)
        if address.scheme != "http" or address.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise UsageError(
                f"upstream={upstream!r} is not valid: pass a local server, such as http://127.0.0.1:8333"
            )
        self._upstream = address.netloc

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self._serving = serving(self._server)
        self._serving.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._serving.__exit__(None, None, None)


@contextmanager
def serving(server: BaseServer) -> Iterator[None]:
    """Run `server` on a thread of its own, and close it afterwards."""
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self, proxy: FaultyProxy) -> None:
        self.proxy = proxy
        self.clients: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), _Relay)

    def server_close(self) -> None:
        super().server_close()
        for client in list(self.clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


class _Relay(BaseHTTPRequestHandler):
    """One client connection, and the upstream connection that goes with it."""

    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self._upstream = HTTPConnection(self.server.proxy._upstream)
        self.server.clients.add(self.connection)
        try:
            with suppress(OSError, HTTPException):  # Either side hung up, and the other now sees that.
                super().handle()
        finally:
            self.server.clients.discard(self.connection)
            self._upstream.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _relay(self) -> None:
        proxy, body = self.server.proxy, self._request_body()
        fault = proxy._admit(self.command, self.path, self.headers["Range"])
        if fault in _S3_ERRORS:
            status, code = _S3_ERRORS[fault]
            self._say(
                status, "application/xml", f"<Error><Code>{code}</Code><Message>Injected</Message></Error>"
            )
        elif fault == "page":
            self._say(200, "text/html", "<!DOCTYPE html><html><body>Back soon</body></html>")
        elif fault == "stall":
            self.close_connection = True
            self.connection.settimeout(proxy.stall_seconds)
            self.connection.recv(1)  # Returns when the client gives up.
        elif fault == "reset" or (fault == "short" and self.command == "HEAD"):
            self.close_connection = True
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        else:
            try:
                response = self._forward(body)
            except ConnectionError:  # The server closed a connection that sat idle.
                self._upstream.close()
                response = self._forward(body)
            with response:
                self._answer(response, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def _request_body(self) -> bytes:
        """The body as it was sent, with any chunk framing left in."""
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = [self.rfile.readline()]
        while length := int(pieces[-1].partition(b";")[0] or b"0", 16):
            pieces += [self.rfile.read(length + 2), self.rfile.readline()]
        while pieces[-1].strip():
            pieces.append(self.rfile.readline())
        return b"".join(pieces)

    def _forward(self, body: bytes) -> HTTPResponse:
        self._upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
        for name, value in self.headers.items():
            if name.lower() not in _HOP_HEADERS:
                self._upstream.putheader(name, value)
        self._upstream.endheaders(body or None)
        return self._upstream.getresponse()

    def _answer(self, response: HTTPResponse, fault: str | None) -> None:
        cut, piece_bytes = fault == "short", 1 if fault == "trickle" else 1 << 20
        self.send_response_only(response.status, response.reason)
        for name, value in response.getheaders():
            if name.lower() not in (*_HOP_HEADERS, "transfer-encoding"):
                self.send_header(name, value)
        unsized = b""
        if response.length is None:
            unsized = response.read()
            self.send_header("Content-Length", str(len(unsized)))
        self.end_headers()
        left = (len(unsized) or response.length or 0) // (2 if cut else 1)
        while left and (piece := unsized[:left] or response.read(min(left, piece_bytes))):
            self.server.proxy._count_bytes(len(piece))  # First, so that a client never sees a stale count.
            self.wfile.write(piece)
            left -= len(piece)
            time.sleep(fault == "trickle")
        self.close_connection |= cut or left > 0

    def _say(self, status: int, kind: str, text: str) -> None:
        body = text.encode()
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
