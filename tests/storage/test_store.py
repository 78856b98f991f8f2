import multiprocessing
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from clippipes.errors import MissingFileError, StorageError
from clippipes.stats import Stats
from clippipes.storage import urls
from clippipes.storage.store import Storage
from tests.storage.web import web_server

DATA = random.Random(0).randbytes(100_000)


def test_ranges_equal_slices(place):
    place.put("a.bin", DATA)
    url, size = f"{place.root}/a.bin", len(DATA)
    edges = [(0, 1), (0, size), (5, 5), (9, 3), (size - 1, size + 9), (size, size + 9), (size + 5, size + 9)]
    # The last is as long as the file, so a whole body looks like the right answer.
    for start, end in [*edges, (100, 70_000), (10, size + 10)]:
        assert place.storage.read(url, start, end, Stats()) == DATA[start:end], (start, end)
    assert place.storage.read_all(url) == DATA
    assert place.storage.info(url).size == size


def test_an_empty_file_is_not_an_error(place):
    place.put("empty", b"")
    assert place.storage.read(f"{place.root}/empty", 0, 10, Stats()) == b""
    assert place.storage.info(f"{place.root}/empty").size == 0


def test_a_missing_file_is_named(place):
    url, storage = f"{place.root}/absent.mp4", place.storage
    assert not storage.exists(url)
    for use in (storage.info, storage.read_all, lambda url: storage.read(url, 0, 9, Stats())):
        with pytest.raises(MissingFileError, match=r"absent\.mp4: no such file"):
            use(url)


@pytest.mark.parametrize("place", ["s3", "http"], indirect=True)
@pytest.mark.parametrize("end", [2000, 200_000])
def test_a_range_costs_one_request_and_its_bytes(place, end):
    place.put("a.bin", DATA)
    stats = Stats()
    data = place.storage.read(f"{place.root}/a.bin", 1000, end, stats)
    assert (place.faults.requests, place.faults.bytes_sent) == (1, len(data))
    assert (stats["requests"], stats["bytes_read"]) == (1, len(DATA[1000:end]))


@pytest.mark.parametrize("place", ["local", "memory", "s3"], indirect=True)
def test_write_replace_and_remove(place, tmp_path):
    url, storage = f"{place.root}/new [1]/a*.bin", place.storage
    storage.write(url, b"first")
    before = storage.info(url)
    (tmp_path / "source").write_bytes(DATA)
    storage.write(url, tmp_path / "source")
    assert storage.read_all(url) == DATA
    assert storage.info(url).version not in (None, before.version)
    storage.remove(url)
    assert not storage.exists(url)


def test_a_failed_local_write_leaves_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(StorageError):
        Storage().write(str(tmp_path / "a"), tmp_path / "absent")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


def test_aws_variables_stand_in_for_options(s3, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    assert Storage().read(s3.upload(DATA), 3, 9, Stats()) == DATA[3:9]


def test_an_unknown_protocol_is_our_error():
    with pytest.raises(StorageError, match="check the URL"):
        Storage().info("nonesuch://a/b")


def test_a_signed_url_reaches_the_server_as_it_was_written(tmp_path):
    (tmp_path / "a b.bin").write_bytes(DATA)
    with web_server(tmp_path) as web:
        url = urls.normalize(f"{web.url}/a b.bin?Credential=x%2Fy&Signature=a%2Bb%3D/")
        assert Storage().read(url, 0, 4, Stats()) == DATA[:4]
        assert web.log[0].path == "/a%20b.bin?Credential=x%2Fy&Signature=a%2Bb%3D/"


@pytest.mark.parametrize("place", ["s3", "http", "memory"], indirect=True)
def test_threads_share_one_storage(place):
    place.put("a.bin", DATA)
    with ThreadPoolExecutor(8) as pool:
        pieces = pool.map(
            lambda at: place.storage.read(f"{place.root}/a.bin", at, at + 5000, Stats()),
            range(0, len(DATA), 5000),
        )
    assert b"".join(pieces) == DATA


@pytest.mark.parametrize(
    ("place", "method"), [("s3", "fork"), ("http", "fork"), ("memory", "spawn")], indirect=["place"]
)
def test_a_child_reads_after_its_parent_did(place, method):
    place.put("a.bin", DATA)
    request = (f"{place.root}/a.bin", 7, 99, Stats())
    assert place.storage.read(*request) == DATA[7:99]
    # The storage goes along when the child starts, as a dataset does to a worker.
    child = multiprocessing.get_context(method).Process(target=place.storage.read, args=request, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert place.storage.read(*request) == DATA[7:99]
    assert pickle.loads(pickle.dumps(place.storage)).read(*request) == DATA[7:99]
