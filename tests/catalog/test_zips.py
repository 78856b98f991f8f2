import io
import random
import warnings
import zipfile

import pytest
from PIL import Image

import clippipes as cp
from clippipes.containers.zip import scan_zip
from clippipes.storage.reader import Reader
from tests.catalog.trees import column, contents, load, pairs, tree, write
from tests.jobs.tools import EveryFrame, evaluation, labelled, seen

pytestmark = pytest.mark.filterwarnings(
    "error::clippipes.errors.ClipPipesWarning", "ignore:scanning archives"
)

METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}


class Unseekable(io.BytesIO):
    """zipfile then writes each member's sizes after its data."""

    def seek(self, *_):
        raise OSError


def write_zip(path, members, method=zipfile.ZIP_STORED, streamed=False):
    """Every other member has a zip64 field in its local header, and none in the directory."""
    with zipfile.ZipFile(file := (Unseekable if streamed else io.BytesIO)(), "w", method) as archive:
        for number, (name, content) in enumerate(members.items()):
            with archive.open(name, "w", force_zip64=bool(number % 2)) as member:
                member.write(content)
    return write(path, file.getvalue())


def videos_of(dataset):
    return {str(path.relative_to(dataset)): path.read_bytes() for path in sorted(dataset.rglob("*.mp4"))}


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_serves_wherever_a_tar_does(dataset, tmp_path, method):
    videos = videos_of(dataset)
    archive = write_zip(
        tmp_path / "in/a.zip", videos | {"__MACOSX/x/._1.mp4": b"", "x/": b""}, METHODS[method]
    )
    manifest = write(
        tmp_path / "list.txt", "".join(f"in/a.zip/{name} {n // 4}\n" for n, name in enumerate(videos))
    )
    assert cp.build_index(archive, tmp_path / "index.parquet", num_workers=0).scanned == 12
    cp.prepare(archive, tmp_path / "out", copy=True, num_workers=0)
    for source in (archive, archive.parent, [archive], manifest, tmp_path / "out"):
        assert seen(evaluation(source)) == labelled()
    assert seen(cp.Loader(evaluation(archive, index=tmp_path / "index.parquet"), num_workers=1)) == labelled()
    assert cp.probe(f"{archive}/{next(iter(videos))}").num_frames == 30


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_an_indexed_clip_in_a_bucket_is_one_request(dataset, tmp_path, s3, method, streamed):
    url = s3.upload(write_zip(tmp_path / "a.zip", videos_of(dataset), METHODS[method], streamed))
    options = {"storage_options": s3.storage_options}
    s3.reset_counts()
    cp.list_videos(url, **options)
    assert s3.requests < 10
    cp.build_index(url, tmp_path / "index.parquet", num_workers=1, **options)
    pipe = evaluation(url, index=tmp_path / "index.parquet", **options)
    s3.reset_counts()
    assert (seen(pipe), s3.requests) == (labelled(), 12)


def test_zip64_offsets_past_4_gib(tmp_path):
    with (tmp_path / "a.zip").open("wb") as file:
        file.seek(5 << 30)  # A hole, which takes no room.
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("1.mp4", b"far")
    assert contents(load(tmp_path / "a.zip")) == [b"far"]


@pytest.mark.parametrize("method", METHODS)
def test_sidecars_and_frames_in_a_zip(tmp_path, method):
    members = {"clip.json": b'{"label": 3}', "clip.txt": b"Grey.\r\n"}
    for n in range(6):
        Image.new("RGB", (16, 16), (10 * n,) * 3).save(picture := io.BytesIO(), "PNG")
        members[f"clip/{n}.png"] = picture.getvalue()
    videos = cp.list_videos(write_zip(tmp_path / "a.zip", members, METHODS[method]), frame_folders=True)
    [sample] = videos.sample_clips(EveryFrame()).decode_clips()
    assert (sample["label"], sample["txt"]) == (3, "Grey.")
    assert sample["video"][:, 0, 0, 0].tolist() == [0, 10, 20, 30, 40, 50]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_without_the_utf8_flag(tmp_path, encoding):
    name = "x\\café.mp4".encode(encoding)
    archive = write_zip(tmp_path / "a.zip", {"q" * len(name): b"x"})
    write(archive, archive.read_bytes().replace(b"q" * len(name), name))
    assert column(load(archive), "name") == ["a.zip/x/café.mp4"]


def test_zips_beside_loose_videos_count_unless_they_are_unpacked(tmp_path):
    tree(tmp_path, "a/1.mp4")
    write_zip(tmp_path / "more.zip", {"a/1.mp4": b"a/1.mp4", "b/2.mp4": b"2"})
    write_zip(tmp_path / "notes.zip", {"README": b""})
    assert pairs(load(tmp_path)) == [("a/1.mp4", 0), ("more.zip/b/2.mp4", 1)]
    table = write(tmp_path / "metadata.csv", "file_name,label\nb/2.mp4,7\na/1.mp4,8")
    for options in ({}, {"annotations": table}):
        assert pairs(load(tmp_path, **options)) == [("more.zip/b/2.mp4", 7), ("a/1.mp4", 8)]


def test_what_cannot_be_read_is_refused_at_listing(tmp_path, monkeypatch):
    with pytest.raises(cp.DatasetError, match="neither stored nor deflated"):
        load(write_zip(tmp_path / "a.zip", {"1.mp4": b"x"}, zipfile.ZIP_LZMA))
    whole = write_zip(tmp_path / "b.zip", {"1.mp4": b"x" * 999}).read_bytes()
    for part in (whole[:-9], whole[500:]):
        with pytest.raises(cp.DatasetError, match="not a complete zip"):
            load(write(tmp_path / "b.zip", part))
    monkeypatch.setattr("clippipes.limits.TABLE_BYTES_ALWAYS_ALLOWED", 1000)
    with pytest.raises(cp.DatasetError, match="inflates to 1,000,000 bytes"):
        load(write_zip(tmp_path / "c.zip", {"1.mp4": bytes(10**6)}, zipfile.ZIP_DEFLATED))


def test_a_deflated_member_that_is_damaged_is_a_bad_file(dataset, tmp_path):
    archive = write_zip(tmp_path / "a.zip", videos_of(dataset), zipfile.ZIP_DEFLATED)
    data = bytearray(archive.read_bytes())
    data[900] ^= 1
    with pytest.warns(cp.ClipPipesWarning, match="checksum"):
        assert seen(evaluation(write(archive, bytes(data)), on_error="mark")) == labelled()[1:]


def test_garbled_zips_give_only_our_errors(tmp_path):
    whole = write_zip(
        tmp_path / "a.zip", {"é/1.mp4": b"1", "é/1.json": b"{}", "2.mp4": b"2"}, zipfile.ZIP_DEFLATED
    ).read_bytes()
    rng, outcomes = random.Random(0), set()
    for _ in range(1500):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 8, 255, rng.randrange(256)])
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.add(len(scan_zip(Reader.of(data))))
        except cp.DatasetError:
            outcomes.add("refused")
    assert {2, "refused"} <= outcomes
