import dataclasses
import json
import random
import tarfile
import warnings

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from clippipes.containers import archives
from clippipes.containers.hdf5_scan import scan_hdf5
from clippipes.containers.members import Member
from clippipes.containers.tar_scan import scan_tar
from clippipes.errors import ClipPipesError, ClipPipesWarning, DatasetError
from clippipes.formats.index_rows import SCHEMA
from clippipes.sources.videos.index import open_index
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.load import load_catalog
from clippipes.storage.reader import Reader
from clippipes.storage.store import Storage
from tests.catalog.trees import column, contents, load, pairs, tree, write, write_tar

pytestmark = pytest.mark.filterwarnings("error::clippipes.errors.ClipPipesWarning")

VIDEOS = [b"first" * 300, b"second", b"third" * 70]
SHARD = {
    "b.cls": b"0\n",
    "b.mp4": VIDEOS[1],
    "a.rgb.mp4": VIDEOS[0],
    "a.json": b'{"label": 2, "camera": "left"}',
    "c" * 120 + ".mp4": VIDEOS[2],
    "c" * 120 + ".json": b"1",
    "._b.mp4": b"",
}


def as_array(data):
    return np.frombuffer(data, np.uint8)


def test_a_tar_is_labelled_by_its_sidecars(tmp_path):
    catalog = load(write_tar(tmp_path / "s.tar", SHARD))
    assert pairs(catalog)[:2] == [("s.tar/a.rgb.mp4", 2), ("s.tar/b.mp4", 0)]
    assert contents(catalog) == VIDEOS
    assert catalog.column("camera").to_pylist() == ["left", None, None]


def test_shards_and_loose_files_share_class_folders(tmp_path):
    shards = [write_tar(tmp_path / f"{n}.tar", {f"./{name}/v.mp4": VIDEOS[n]}) for n, name in enumerate("cb")]
    assert (
        pairs(load(tmp_path / "*.tar")) == pairs(load(shards)) == [("0.tar/c/v.mp4", 1), ("1.tar/b/v.mp4", 0)]
    )
    catalog = load(tree(tmp_path, "a/v.mp4"))
    assert (column(catalog, "label"), contents(catalog)) == ([0, 2, 1], [b"a/v.mp4", *VIDEOS[:2]])


def test_a_manifest_can_name_members(tmp_path):
    write_tar(tree(tmp_path, "x.mp4") / "s.tar", SHARD)
    assert contents(load(write(tmp_path / "l.txt", "s.tar/b.mp4 1\nx.mp4 0\n"))) == [VIDEOS[1], b"x.mp4"]
    for line, message in (("s.tar/z.mp4 1", "holds no such video"), ("s.tar 1", "this is an archive")):
        with pytest.raises(DatasetError, match=f"line 1: .*{message}"):
            load(write(tmp_path / "l.txt", line))


def test_tar_links_stay_inside(tmp_path):
    members = {
        "a/v.mp4": VIDEOS[0],
        "b/hard.mp4": {"type": tarfile.LNKTYPE, "linkname": "a/v.mp4"},
        "b/soft.mp4": {"type": tarfile.SYMTYPE, "linkname": "../a/v.mp4"},
        "b/out.mp4": {"type": tarfile.SYMTYPE, "linkname": "../../v.mp4"},
        "../climbs.mp4": b"x",
    }
    with pytest.warns(ClipPipesWarning, match="2 member"):
        catalog = load(write_tar(tmp_path / "s.tar", members))
    assert (column(catalog, "label"), contents(catalog)) == ([0, 1, 1], [VIDEOS[0]] * 3)


@pytest.mark.parametrize("name", ["part.tar.gz", "part.tgz", "misnamed.tar"])
def test_a_compressed_tar_names_the_command_that_repacks_it(tmp_path, name):
    for source in (write_tar(tmp_path / name, SHARD, "w:gz"), tmp_path):
        with pytest.raises(DatasetError, match="clippipes prepare --copy"):
            load(source)


def test_a_tar_cut_anywhere_is_an_error(tmp_path):
    data = write_tar(tmp_path / "s.tar", SHARD).read_bytes()
    for end in range(0, len(data.rstrip(b"\0")) + 256, 256):
        with pytest.raises(DatasetError, match="not a complete tar"):
            scan_tar(Reader.of(data[:end]))


def test_a_garbled_tar_gives_only_our_errors(tmp_path):
    data, rng, refused = write_tar(tmp_path / "s.tar", SHARD).read_bytes(), random.Random(0), 0
    for _ in range(300):
        garbled = bytearray(data)
        garbled[rng.choice([at for at in rng.sample(range(len(data)), 300) if data[at]])] = rng.randrange(256)
        try:
            with warnings.catch_warnings(action="ignore"):
                assert all(m.offset + m.size <= len(data) for m in scan_tar(Reader.of(garbled)))
        except ClipPipesError:
            refused += 1
    assert refused


def test_a_scan_is_kept_until_the_archive_changes(tmp_path, monkeypatch):
    scans = []
    counting = archives.CONTAINERS["tar"]._replace(
        scan=lambda reader, *_: scans.append(1) or scan_tar(reader)
    )
    monkeypatch.setattr(archives, "CONTAINERS", {"tar": counting})
    shard = write_tar(tmp_path / "s.tar", SHARD)
    assert (load(shard).table, len(scans)) == (load(shard).table, 1)
    assert contents(load(write_tar(shard, {"n.mp4": b"new" * 9000}))) == [b"new" * 9000]


def test_known_members_replace_the_scan(tmp_path):
    shard = write_tar(tmp_path / "s.tar", SHARD)
    expected = load(tmp_path)
    stored = json.dumps([dataclasses.asdict(member) for member in scan_tar(Reader.of(shard.read_bytes()))])
    write(shard, b"no longer a tar")
    known = {"s.tar": [Member(**fields) for fields in json.loads(stored)]}
    catalog = load(tmp_path, known_members=lambda name, info: known[name])
    same = ["name", "label", "offset", "size", "extras"]
    assert catalog.table.select(same) == expected.table.select(same)


def test_remote_archives_are_scanned_once_under_one_warning(tmp_path, s3):
    write_tar(tmp_path / "s.tar", SHARD)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.create_dataset("v", data=as_array(VIDEOS[0]), compression="gzip").attrs["label"] = 1
    url, storage = s3.upload(tmp_path), Storage(s3.storage_options)
    with pytest.warns(ClipPipesWarning, match="scanning archives") as caught:
        catalog = load_catalog(url, storage, Listing())
    assert len(caught) == 1
    assert contents(catalog) == [*VIDEOS, VIDEOS[0]]
    assert load_catalog(url, storage, Listing()).fingerprints == load(tmp_path).fingerprints


def test_hdf5_with_a_dataset_per_video(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w", userblock_size=512) as file:
        file["cat/a"] = as_array(VIDEOS[0])
        file["cat/b"] = np.void(VIDEOS[1])
        file.create_dataset("dog/c.mp4", data=as_array(VIDEOS[2]), chunks=(64,)).attrs["fps"] = 25.0
        file["dog/features"] = np.zeros((3, 3), np.uint8)
    catalog = load(tmp_path)
    assert pairs(catalog) == [("d.h5/cat/a", 0), ("d.h5/cat/b", 0), ("d.h5/dog/c.mp4", 1)]
    assert [offset is None for offset in column(catalog, "offset")] == [False, False, True]
    assert (contents(catalog), catalog.column("fps").to_pylist()) == (VIDEOS, [None, None, 25.0])


@pytest.mark.parametrize("layout", [{}, {"chunks": (2,)}, {"compression": "gzip"}])
def test_hdf5_with_one_variable_length_dataset(tmp_path, layout):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        videos = file.create_dataset("videos", (3,), h5py.vlen_dtype(np.uint8), **layout)
        for row, data in enumerate(VIDEOS):
            videos[row] = as_array(data)
        file["labels"] = np.array([2, 0, 1], np.uint8)
        file["camera"] = ["l", "r", "l"]
    catalog = load(tmp_path / "d.h5")
    assert (column(catalog, "label"), contents(catalog)) == ([2, 0, 1], VIDEOS)
    assert catalog.column("camera").to_pylist() == ["l", "r", "l"]


def test_scanning_hdf5_rows_reads_no_video(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("videos", (1,), h5py.vlen_dtype(np.uint8))[0] = np.ones(4 << 20, np.uint8)
    data, fetched = (tmp_path / "d.h5").read_bytes(), []
    reader = Reader(
        "d.h5", lambda: len(data), lambda start, end: fetched.append(end - start) or data[start:end]
    )
    assert [member.size for member in scan_hdf5(reader)] == [4 << 20]
    assert sum(fetched) < 1 << 20


def test_hdf5_labels_are_paired_by_name_and_never_by_guess(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for name in ("v2", "v10"):
            file[f"videos/{name}"] = as_array(name.encode())
        file["labels"] = ["two", "ten"]
    with pytest.raises(DatasetError, match="nothing says which video"):
        load(tmp_path)
    with h5py.File(tmp_path / "d.h5", "a") as file:
        file["names"] = ["v2", "v10"]
    catalog = load(tmp_path, classes=["two", "ten"])
    assert pairs(catalog) == [("d.h5/videos/v10", 1), ("d.h5/videos/v2", 0)]
    table = write(tmp_path / "c.csv", "id,actions,length\nv2,c001 0 1,2\nv10,,2\n")
    assert contents(load(tmp_path / "d.h5", annotations=table)) == [b"v2", b"v10"]


def test_hdf5_never_reads_another_file(tmp_path):
    other = write(tmp_path / "other.bin", b"private")
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["own"] = as_array(VIDEOS[0])
        file.create_dataset("raw", (7,), np.uint8, external=[(str(other), 0, 7)])
        file["link"] = h5py.ExternalLink(str(other), "/")
        file["soft"] = h5py.SoftLink("/link/x")
        file.create_virtual_dataset("virtual", h5py.VirtualLayout((7,), np.uint8))
        file["loop"] = file
    with pytest.warns(ClipPipesWarning, match="4 member"):
        assert pairs(load(tmp_path)) == [("d.h5/own", -1)]


def test_a_cut_hdf5_file_is_an_error(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["v"] = as_array(VIDEOS[0])
    with pytest.raises(DatasetError, match="not a complete HDF5 file"):
        load(write(tmp_path / "d.h5", (tmp_path / "d.h5").read_bytes()[:-100]))


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int8), [value])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (lambda: {"video": repeated(b"v", 200_000)}, "claims 200,000 videos"),
        (lambda: {"video": repeated(b"v", 2000), "text": repeated("a" * 10**6, 2000)}, "expand past"),
        (lambda: {"video": repeated(b"v" * 10**6, 2000)}, "expand past"),
        (
            lambda: {"video": [b"v"], "t": pa.ListArray.from_arrays([0, 2000], repeated("a" * 10**6, 2000))},
            "expand",
        ),
        (lambda: {"video": [bytes(130 << 20)]}, "expand past"),
    ],
)
def test_a_small_parquet_shard_that_expands_hugely_is_refused(tmp_path, columns, message):
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table(columns()), tmp_path / "s.parquet", **options)
    with pytest.raises(DatasetError, match=message):
        contents(load(tmp_path / "s.parquet"))


@pytest.mark.parametrize(
    ("count", "text", "message"),
    [(20_000_000, "S1", "claims 20,000,000"), (10_000, "S1000000", "expand past")],
)
def test_a_small_hdf5_file_that_claims_much_is_refused(tmp_path, count, text, message):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("videos", (count,), h5py.vlen_dtype(np.uint8))
        file.create_dataset("captions", (count,), text)
    with pytest.raises(DatasetError, match=message):
        load(tmp_path / "d.h5")


@pytest.mark.parametrize(
    ("count", "length", "message"), [(200_000, 1, "claims"), (2, 65 << 20, "expand past")]
)
def test_a_small_index_that_expands_hugely_is_refused(tmp_path, count, length, message):
    names = pa.repeat("a" * length, count)
    columns = [names if field.name == "name" else pa.nulls(count, field.type) for field in SCHEMA]
    table = pa.table(columns, schema=SCHEMA.with_metadata({"clippipes.index_version": "1"}))
    pq.write_table(table, tmp_path / "index", compression="zstd", use_dictionary=False)
    with pytest.raises(DatasetError, match=message):
        open_index(Storage(), str(tmp_path / "index"))
