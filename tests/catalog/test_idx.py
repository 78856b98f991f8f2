import gzip
import pickle
import random
import struct
import tracemalloc

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.sources.digits.idx import IdxFile
from clippipes.storage.store import Storage
from tests.idx_files import PACKERS, TYPES, idx_bytes, write_idx
from tests.storage.web import web_server

ARRAY = np.arange(24, dtype="i4").reshape(2, 3, 4) * 70_001


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("kind", TYPES)
def test_every_type_and_rank_is_read_whatever_the_name(tmp_path, kind, packing):
    for number, shape in enumerate([(), (5,), (3, 8), (2, 3, 4), (2, 1, 2, 3, 2), (0, 4)]):
        array = np.asarray(np.random.default_rng(number).integers(-(2**31), 2**31, shape)).astype(kind)
        path = tmp_path / f"{number}.gz"
        path.write_bytes(PACKERS[packing](idx_bytes(array)))
        np.testing.assert_array_equal(cp.read_idx(path), array, strict=True)


def test_wide_values_are_big_endian_in_the_file_and_native_in_memory(tmp_path):
    (tmp_path / "a").write_bytes(bytes.fromhex("00000c01 00000002 00000005 0000086a"))
    assert torch.from_numpy(cp.read_idx(tmp_path / "a")).tolist() == [5, 2154]


def test_a_raw_file_is_mapped_in_place_and_a_compressed_one_unpacked_once(tmp_path, cache):
    array = np.arange(100_000).astype("u1")
    assert not cp.read_idx(write_idx(tmp_path / "raw", array)).flags.owndata
    assert unpacked(cache) == []
    path = write_idx(tmp_path / "a.gz", array)
    mapped = IdxFile(Storage(), str(path)).mapped()
    [copy] = unpacked(cache)
    written = copy.stat().st_ino
    assert np.array_equal(mapped.array, cp.read_idx(path))
    assert (unpacked(cache), copy.stat().st_ino) == ([copy], written)
    assert len(pickle.dumps(mapped)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(mapped)).array, array)
    assert cp.read_idx(write_idx(path, array[:3])).tolist() == [0, 1, 2]


@pytest.mark.parametrize("packing", PACKERS)
def test_s3_and_the_web(tmp_path, s3, packing):
    path = write_idx(tmp_path / f"a{packing}", ARRAY)
    assert np.array_equal(cp.read_idx(s3.upload(path), storage_options=s3.storage_options), ARRAY)
    assert s3.requests == 2
    changed = s3.upload(write_idx(path, ARRAY + 1))
    assert np.array_equal(cp.read_idx(changed, storage_options=s3.storage_options), ARRAY + 1)
    with web_server(tmp_path, longest_range=0) as web:
        assert np.array_equal(cp.read_idx(f"{web.url}/{path.name}"), ARRAY + 1)


def test_a_file_with_no_version_is_known_by_its_content(monkeypatch):
    info = Storage.info
    monkeypatch.setattr(Storage, "info", lambda *args: info(*args)._replace(version=None))
    for array in (ARRAY, ARRAY + 1):
        Storage().write("memory://idx/a", idx_bytes(array))
        assert np.array_equal(cp.read_idx("memory://idx/a"), array)
    Storage().remove("memory://idx/a")


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "magic number is missing"),
        (b"<html>Not found</html>", "magic number is 3c 68"),
        (b"\0\0\x0a\x01\0\0\0\0", "magic number"),
        (b"\0\0\x08\x41" + b"\0\0\0\1" * 65 + b"\0", "magic number"),
        (idx_bytes(ARRAY)[:9], "inside its header"),
        (idx_bytes(ARRAY)[:-1], "holds only 95"),
        (idx_bytes(ARRAY) + b"\0", "holds more"),
        (struct.pack(">4I", 0x803, 60_000_000, 28, 28) + bytes(784), "holds only 784"),
        (struct.pack(">4I", 0x803, *[2**32 - 1] * 3), "holds only 0|past the limit"),
        (struct.pack(">5I", 0x804, 0, *[2**32 - 1] * 3), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(tmp_path, cache, content, cause, packing):
    (tmp_path / "bad-file").write_bytes(PACKERS[packing](content))
    with pytest.raises(cp.DatasetError, match=f"bad-file.*({cause})"):
        cp.read_idx(tmp_path / "bad-file")
    assert unpacked(cache) == []


def test_decompression_stops_at_the_declared_size_and_at_the_limit(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(gzip.compress(idx_bytes(ARRAY)) + gzip.compress(bytes(1 << 20)) * 2000)
    tracemalloc.start()
    try:
        with pytest.raises(cp.DatasetError, match="holds more"):
            cp.read_idx(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()
    monkeypatch.setattr("clippipes.limits.MAX_IDX_BYTES", 95)
    with pytest.raises(cp.DatasetError, match="limit of 95 bytes"):
        cp.read_idx(write_idx(tmp_path / "b.xz", ARRAY))


def test_a_folder_or_a_missing_file(tmp_path):
    with pytest.raises(cp.DatasetError, match="folder"):
        cp.read_idx(tmp_path)
    with pytest.raises(cp.MissingFileError, match="absent"):
        cp.read_idx(tmp_path / "absent")


@pytest.mark.parametrize("packing", PACKERS)
def test_fuzzed_files_give_our_error_or_their_true_content(tmp_path, packing):
    good, chance, refused = PACKERS[packing](idx_bytes(ARRAY)), random.Random(0), 0
    for number in range(200):
        content = bytearray(good[: chance.randrange(len(good))] if number % 4 == 0 else good)
        for _ in range(number % 4):
            content[chance.randrange(len(good) if packing else 16)] = chance.randrange(256)
        (tmp_path / str(number)).write_bytes(content)
        try:
            found = cp.read_idx(tmp_path / str(number))
        except cp.DatasetError:
            refused += 1
        else:  # A raw file has no checksum, so its header may come to describe another array.
            assert np.array_equal(found, ARRAY) if packing else idx_bytes(found) == content
    assert refused > 150


def test_the_real_qmnist_labels(shared_data):
    folder = shared_data / "digits"
    train = cp.read_idx(folder / "qmnist-train-labels-idx2-int.gz")
    assert train[:3].tolist() == [
        [5, 4, 2154, 59, 35, 229421, 0, 0],
        [0, 0, 0, 0, 30, 0, 0, 0],
        [4, 4, 2232, 65, 34, 238481, 0, 0],
    ]
    assert np.bincount(train[:, 0]).tolist() == [5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949]
    test = cp.read_idx(folder / "qmnist-test-labels-idx2-int.gz")
    assert np.array_equal(test, np.loadtxt(folder / "qmnist-test-labels.tsv.gz", int))
    assert np.array_equal(test[:10_000, 0], cp.read_idx(folder / "t10k-labels-idx1-ubyte.gz"))
    nist = cp.read_idx(folder / "xnist-labels-idx2-int.xz")
    assert nist.shape == (402_953, 8)
    assert np.array_equal(nist[:, 4], nist[:, 0] + 30)


def unpacked(cache):
    return [path for path in cache.glob("*") if "." not in path.name]
