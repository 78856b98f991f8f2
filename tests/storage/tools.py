"""A web server whose every answer the test decides."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from clippipes.testing.proxy import serving


@contextmanager
def server(answer):
    """`answer(handler)` gives the status, the headers and the body."""

    def handle(handler):
        handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        status, headers, body = answer(handler)
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(b"" if handler.command == "HEAD" else body)

    methods = dict.fromkeys(["do_GET", "do_HEAD", "do_POST"], handle) | {"log_message": lambda *_: None}
    running = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods))
    with serving(running):
        yield f"http://127.0.0.1:{running.server_port}"
