"""A small web server over a folder, with the habits of real ones as switches."""

import re
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from clippipes.testing import FaultyProxy
from clippipes.testing.proxy import serving


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (asked and path.is_file() and self.server.longest_range):
            super().do_GET()
            return
        content, start = path.read_bytes(), int(asked[1])
        body = content[start : int(asked[2]) + 1][: self.server.longest_range]
        self.send_response(206 if body else 416)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def web_server(folder, longest_range=1 << 40):
    """Yield a `FaultyProxy` in front of `folder`. With `longest_range=0` the server ignores ranges."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
    server.longest_range = longest_range
    with serving(server), FaultyProxy(f"http://127.0.0.1:{server.server_port}") as proxy:
        yield proxy
