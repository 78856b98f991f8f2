import errno
import gzip
import multiprocessing
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import clippipes as cp
from clippipes.errors import ClipPipesWarning, UsageError
from clippipes.media.video import kept_tables
from clippipes.process import Memo
from clippipes.sources.tfrecords.scan import checksum
from clippipes.storage.cache import BLOCK_BYTES, DiskCache
from clippipes.storage.derived import derived_file
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo
from clippipes.testing import FaultyFolder, write_video
from tests.idx_files import idx_bytes
from tests.jobs.tools import write_tar
from tests.storage.web import web_server

DATA = random.Random(0).randbytes(10 * BLOCK_BYTES + 1234)
fork = multiprocessing.get_context("fork")


@pytest.fixture
def remote(tmp_path):
    (tmp_path / "remote").mkdir()
    (tmp_path / "remote/a").write_bytes(DATA)
    return FaultyFolder(tmp_path / "remote")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def read(storage, url, start=0, end=1 << 30):
    return bytes(Reader.at(storage, Location(url)).read(start, end))


def read_at_random(storage, url, seed, count):
    draw = random.Random(seed)
    for _ in range(count):
        start = draw.randrange(len(DATA) + BLOCK_BYTES)
        end = start + draw.randrange(2 * BLOCK_BYTES)
        assert read(storage, url, start, end) == DATA[start:end]


def bytes_in(folder):
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*") if path.is_file())


def test_only_absent_blocks_are_fetched(s3, folder):
    url = s3.upload(DATA)
    read(Storage(s3.storage_options, folder), url, 3 * BLOCK_BYTES + 5, 4 * BLOCK_BYTES + 5)
    assert read(Storage(s3.storage_options, folder), url) == DATA
    assert read(Storage(s3.storage_options, folder), url) == DATA
    assert s3.bytes_sent == len(DATA)
    assert sum(request.method == "GET" for request in s3.log) == 3


@pytest.mark.parametrize("max_bytes", [1000, 4 * BLOCK_BYTES])
def test_the_cap_holds(remote, folder, max_bytes):
    storage = Storage(cache=DiskCache(folder, max_bytes))
    for seed in range(30):
        read_at_random(storage, f"{remote.url}/a", seed, 1)
        assert bytes_in(folder) <= max_bytes


def test_a_block_in_use_outlives_the_others(remote, folder):
    storage, url = Storage(cache=DiskCache(folder, 5 * BLOCK_BYTES)), f"{remote.url}/a"
    read(storage, url, 0, 1)
    for number in range(1, 10):
        for block in folder.rglob("*-[0-9]*"):  # File times are too coarse to order reads this quick.
            os.utime(block, (0, block.stat().st_mtime - 10))
        read(storage, url, 0, 1)
        read(storage, url, number * BLOCK_BYTES, number * BLOCK_BYTES + 1)
    assert remote.requests == 10


def test_many_processes_share_one_cache(remote, folder):
    storage = Storage(cache=DiskCache(folder, 6 * BLOCK_BYTES))
    children = [
        fork.Process(target=read_at_random, args=(storage, f"{remote.url}/a", n, 60)) for n in range(4)
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert BLOCK_BYTES < bytes_in(folder) <= 6 * BLOCK_BYTES


def test_a_kill_while_writing_costs_only_a_fetch(remote, folder):
    storage, url = Storage(cache=DiskCache(folder, 4 * BLOCK_BYTES)), f"{remote.url}/a"

    def die_holding_the_lock():
        os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        read(storage, url)

    for _ in range(6):
        child = fork.Process(target=die_holding_the_lock)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    assert read(storage, url) == DATA
    assert BLOCK_BYTES < bytes_in(folder) <= 4 * BLOCK_BYTES


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: bytes(len(b)), lambda b: b[::-1]]
)
def test_damaged_files_are_fetched_again(remote, folder, damage):
    storage, url = Storage(cache=folder), f"{remote.url}/a"
    read(storage, url)
    for path in folder.glob("*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert read(storage, url) == read(storage, url) == DATA
    assert remote.requests == 2


def test_a_changed_object_of_the_same_size_is_fetched_again(s3, folder):
    storage = Storage(s3.storage_options, folder)
    for content in (b"first", b"other"):
        assert read(storage, s3.upload(content, "a")) == content


def test_urls_that_differ_only_in_a_secret_looking_query_are_different_files(tmp_path, folder):
    with web_server(tmp_path) as web:
        for content in (b"one", b"two"):
            (tmp_path / "get").write_bytes(content)
            url = f"{web.url}/get?key={content.decode()}"
            assert (
                bytes(Reader.at(Storage(cache=folder), Location(url, FileInfo(3, "same"))).read(0, 3))
                == content
            )


def test_local_files_are_not_copied(remote, folder, tmp_path):
    assert read(Storage(cache=folder), str(tmp_path / "remote/a")) == DATA
    assert not folder.exists()


def test_a_cache_that_cannot_be_written_only_warns(remote, folder):
    folder.write_text("a file, where a folder should be")
    with pytest.warns(ClipPipesWarning, match="continuing without it"):
        assert read(Storage(cache=folder), f"{remote.url}/a") == DATA


def test_the_cap_is_checked(folder):
    with pytest.raises(UsageError, match="max_bytes"):
        DiskCache(folder, 0)


def test_a_derived_file_is_built_by_one_process(tmp_path):
    def build(path):
        (tmp_path / str(os.getpid())).touch()
        path.write_bytes(DATA)

    children = [fork.Process(target=derived_file, args=((str(tmp_path),), build)) for _ in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert derived_file((str(tmp_path),), build).read_bytes() == DATA
    assert len(list(tmp_path.iterdir())) == 1


@pytest.fixture
def every_source(tmp_path, folder, monkeypatch):
    """A function that reads each kind of source that derives a file, and checks what it gives."""
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(folder))
    monkeypatch.setattr("clippipes.sources.videos.large_tables.LARGE_BYTES", 0)
    (data := tmp_path / "data").mkdir()
    write_video(data / "a.mkv", num_frames=7)
    video, length = (data / "a.mkv").read_bytes(), (6).to_bytes(8, "little")
    cp.build_index(data, tmp_path / "index", num_workers=0)
    write_tar(tmp_path / "a.tar", {"v.mkv": video, "v.cls": b"3"})
    (tmp_path / "list.txt").write_text("a.mp4 5\n")
    (tmp_path / "a.gz").write_bytes(gzip.compress(idx_bytes(np.arange(9, dtype="u1"))))
    (tmp_path / "a.tfrecord").write_bytes(
        b"".join(part + checksum(part).to_bytes(4, "little") for part in (length, b"record"))
    )
    (tmp_path / "large").write_bytes(DATA)
    remote = FaultyFolder(tmp_path)
    table = pa.table({"video": [video], "label": [4]})

    def check():
        kept_tables.tables.get().clear()
        sources = [(data, None), (data, tmp_path / "index"), (tmp_path / "a.tar", None)]
        found = [video for source, index in sources for video in cp.list_videos(source, index=index)]
        found += cp.list_videos(table)
        assert [(v.label, v.info.num_frames) for v in found] == [(-1, 7), (-1, 7), (3, 7), (4, 7)]
        assert cp.probe(data / "a.mkv").num_frames == 7
        assert [video.label for video in cp.list_videos(tmp_path / "list.txt")] == [5]
        assert cp.read_idx(tmp_path / "a.gz").tolist() == list(range(9))
        records = cp.list_tfrecords(f"{remote.url}/a.tfrecord").read_ranges()
        assert [record.data for record in records] == [b"record"]
        assert read(Storage(), f"{web.url}/large", 5, len(DATA) - 5) == DATA[5:-5]

    with web_server(tmp_path, longest_range=0) as web:
        yield check


@pytest.mark.filterwarnings("ignore:.*ignores Range")
def test_every_damaged_derived_file_is_made_again(every_source, folder):
    def flipped(data):
        middle = len(data) // 2
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]

    def entries():
        return {path: path.read_bytes() for path in folder.glob("[!.]*")}

    def contents(files):
        """A checksum file begins with its own checksum, and a hash of the inode and times of its file."""
        return {path: data[36:] if path.suffix == ".crc" else data for path, data in files.items()}

    every_source()
    whole = entries()
    assert len(whole) >= 15
    for damage in (lambda data: b"", lambda data: data[:-1], flipped):
        for checksums in (False, True):
            for path, data in whole.items():
                if (path.suffix == ".crc") == checksums:
                    path.unlink()  # Some are still mapped.
                    path.write_bytes(damage(data))
            every_source()
            assert contents(entries()) == contents(whole)


@pytest.mark.filterwarnings("ignore:.*ignores Range")
@pytest.mark.parametrize("fault", ["unwritable", "full", "no room allowed"])
def test_every_source_works_without_the_cache_folder(every_source, folder, monkeypatch, fault):
    def replace(draft, path, real=os.replace):
        if str(path).startswith(str(folder)):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(draft, path)

    if fault == "unwritable":
        monkeypatch.setenv("CLIPPIPES_CACHE_DIR", f"{__file__}/cache")
    elif fault == "full":
        monkeypatch.setattr(os, "replace", replace)
    else:
        monkeypatch.setenv("CLIPPIPES_CACHE_BYTES", "0")
    every_source()


def test_a_memo_computes_a_key_once_and_keeps_within_its_weight():
    memo, calls, started = Memo(10, len), [], threading.Barrier(4)

    def ask(_):
        started.wait()
        return memo.get("a", lambda: calls.append(1) or threading.Event().wait(0.02) or "123456")

    with ThreadPoolExecutor(4) as pool:
        assert (list(pool.map(ask, range(4))), calls) == (["123456"] * 4, [1])
    memo.get("b", lambda: "x" * 99)
    assert (memo.peek("a"), memo.peek("b")) == (None, "x" * 99)
