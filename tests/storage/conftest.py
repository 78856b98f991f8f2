import socket
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import fsspec
import pytest

from clippipes.storage.store import Storage
from clippipes.testing import FaultyFolder
from tests.storage.web import web_server

LONGEST_RANGES = {"http": 1 << 40, "http-no-ranges": 0, "http-short-ranges": 30_000}


@pytest.fixture(params=["local", "memory", "faulty", "s3", *LONGEST_RANGES])
def place(request, tmp_path):
    """An empty folder on each kind of storage: `root`, `storage`, `faults`, and `put(name, data)`."""
    kind, folder = request.param, tmp_path / "served" / "data"
    folder.mkdir(parents=True)

    def put(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    place = SimpleNamespace(root=str(folder), options={}, faults=None, put=put)
    with ExitStack() as stack:
        if kind == "memory":
            memory = fsspec.filesystem("memory")
            place.root = f"memory://{uuid.uuid4().hex}"
            place.put = lambda name, data: memory.pipe_file(f"{place.root}/{name}", data)
            memory.mkdir(place.root)
            stack.callback(memory.rm, place.root, recursive=True)
        elif kind == "faulty":
            place.faults = FaultyFolder(folder)
            place.root = place.faults.url
        elif kind == "s3":
            s3 = place.faults = request.getfixturevalue("s3")
            place.root, place.options = f"{s3.bucket}/data", s3.storage_options
            place.put = lambda name, data: s3.upload(data, f"data/{name}")
        elif kind in LONGEST_RANGES:
            place.faults = stack.enter_context(web_server(folder.parent, LONGEST_RANGES[kind]))
            place.root = f"{place.faults.url}/data"
        place.storage = Storage(place.options)
        yield place


@pytest.fixture
def loopback_only(monkeypatch):
    """Fail before a client that has lost its endpoint can look up any other host."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            pytest.fail(f"a client asked for {host}")
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
