"""A small web server over a folder, with the habits of real ones as switches."""

import re
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from clippipes.testing import FaultyProxy
from clippipes.testing.proxy import serving

SIGNATURE = "sig=a%2Fb%3a%7E%2B%41"


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        return None if self.is_diverted() else super().send_head()

    def is_diverted(self):
        """`/signed/NAME` leads to NAME with a signature, which must come back as it was spelled."""
        if self.path.startswith("/signed/"):
            self.send_response(302)
            self.send_header("Location", f"{unquote(self.path.removeprefix('/signed'))}?{SIGNATURE}")
            self.end_headers()
        elif "?sig=" in self.path and not self.path.endswith(SIGNATURE):
            self.send_error(403)
        else:
            return False
        return True

    def do_GET(self):
        if self.is_diverted():
            return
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
