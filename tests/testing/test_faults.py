from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import fsspec
import pytest

from clippipes.errors import UsageError
from clippipes.testing import FaultyFolder, FaultyProxy
from tests.storage.web import web_server

DATA = bytes(range(200))


@pytest.fixture
def proxy(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    with web_server(tmp_path) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with closing(HTTPConnection(proxy.url.removeprefix("http://"))) as client:
        yield client


def get(client, **headers):
    client.request("GET", "/a", headers=headers)
    response = client.getresponse()
    return response.status, response.read()


def test_one_connection_serves_many_requests_and_all_are_counted(proxy, client):
    assert get(client) == (200, DATA)
    first = client.sock
    assert get(client, Range="bytes=5-9") == (206, DATA[5:10])
    assert client.sock is first is not None
    assert (proxy.requests, proxy.bytes_sent, proxy.log[1].range) == (2, 205, "bytes=5-9")


def test_planned_faults_come_in_order(proxy, client):
    proxy.fail_next(1, "503", after=1)
    proxy.fail_next(2, "403")
    answers = [get(client) for _ in range(5)]
    assert [status for status, _ in answers] == [200, 503, 403, 403, 200]
    assert b"SlowDown" in answers[1][1]


@pytest.mark.parametrize(
    ("fault", "error"), [("reset", ConnectionError), ("short", IncompleteRead), ("stall", ConnectionError)]
)
def test_a_broken_connection_looks_real_to_a_client(proxy, client, fault, error):
    proxy.stall_seconds = 0.01
    proxy.fail_next(1, fault)
    with pytest.raises(error):
        get(client)


def test_a_seed_fixes_which_requests_fail(proxy, client):
    runs = []
    for seed in (1, 1, 2):
        proxy.fail_fraction(0.5, ["500"], seed=seed)
        runs.append([get(client)[0] for _ in range(16)])
    assert runs[0] == runs[1] != runs[2]
    assert set(runs[0]) == {200, 500}


def test_a_folder_counts_delays_and_fails_reads(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(DATA)
    folder, pauses = FaultyFolder(tmp_path), []
    monkeypatch.setattr("clippipes.testing.faults.time", type("Clock", (), {"sleep": pauses.append}))
    folder.latency_seconds = 5
    folder.fail_next()
    filesystem = fsspec.filesystem("faulty")
    with pytest.raises(ConnectionError):
        filesystem.cat_file(f"{folder.url}/a")
    with filesystem.open(f"{folder.url}/a") as file:
        assert file.read() == DATA
    assert (folder.requests, folder.bytes_sent, pauses) == (2, len(DATA), [5, 5])


def test_uploads_go_around_the_proxy(s3, dataset):
    url = s3.upload(dataset)
    assert s3.requests == 0
    assert len(fsspec.filesystem("s3", **s3.storage_options).find(url)) == 12
    assert s3.requests == 1


def test_mistakes_are_refused(proxy):
    for mistake in (
        lambda: proxy.fail_next(1, "404"),
        lambda: proxy.fail_fraction(10),
        lambda: FaultyProxy("127.0.0.1:8333"),
    ):
        with pytest.raises(UsageError):
            mistake()
