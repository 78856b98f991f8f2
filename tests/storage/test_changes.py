"""Files that change after they were listed never give a wrong sample."""

import gzip
import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import clippipes as cp
from clippipes.testing import write_video
from tests.idx_files import idx_bytes
from tests.jobs.tools import evaluation, seen, write_tar
from tests.loader.tools import resumed, shown, state_after, train
from tests.storage.web import web_server

pytestmark = pytest.mark.filterwarnings("ignore:(scanning archives|.*has changed since it was indexed)")


def content(tmp_path, video_id, num_frames=30):
    write_video(tmp_path / "draft.mp4", video_id=video_id, num_frames=num_frames)
    return (tmp_path / "draft.mp4").read_bytes()


def packed(tmp_path, kind, videos):
    path = tmp_path / f"draft.{kind}"
    if kind == "tar":
        with tarfile.open(path, "w") as tar:
            for video in videos:
                tar.add(video, f"{video.parent.name}/{video.name}")
    else:
        with h5py.File(path, "w") as file:
            for video in videos:
                data = np.frombuffer(video.read_bytes(), np.uint8)
                file.create_dataset(
                    f"{video.parent.name}/{video.name}", data=data, chunks=kind == "hdf5" or None
                )
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["tar", "h5", "hdf5"])
@pytest.mark.parametrize("place", ["local", "memory", "faulty", "s3", "http"], indirect=True)
def test_a_repacked_archive_is_an_error(place, dataset, tmp_path, kind):
    videos = sorted(dataset.rglob("*.mp4"))
    place.put(f"shard.{kind}", packed(tmp_path, kind, videos))
    pipe = train(f"{place.root}/shard.{kind}", storage_options=place.options, on_error="mark")
    place.put(f"shard.{kind}", packed(tmp_path, kind, videos[:0:-1]))
    with pytest.raises(cp.DatasetError, match=f"shard.{kind} has changed since it was listed"):
        list(pipe)


@pytest.mark.parametrize("extra", ["nothing", "cache", "index"])
@pytest.mark.parametrize("num_frames", [9, 30, 90])
@pytest.mark.parametrize("place", ["local", "memory", "s3"], indirect=True)
def test_a_replaced_file_is_read_afresh_and_never_poisons_the_cache(place, tmp_path, num_frames, extra):
    old, options = content(tmp_path, 1), {"storage_options": place.options, "batch_size": 1}
    place.put("a/v.mp4", old)
    if extra == "index":
        cp.build_index(place.root, tmp_path / "index", storage_options=place.options, num_workers=0)
    options |= {} if extra == "nothing" else {extra: tmp_path / extra}
    pipe = train(place.root, **options)
    place.put("a/v.mp4", content(tmp_path, 2, num_frames))
    [batch] = pipe
    assert (shown(batch), bool(batch["failed"])) == ([2], False)
    place.put("a/v.mp4", old)
    assert [shown(batch) for batch in train(place.root, **options)] == [[1]]


def test_a_replacement_between_the_header_and_the_clip_is_seen(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("clippipes.media.video.layout.WHOLE_FILE_BYTES", 0)
    url = s3.upload(content(tmp_path, 1, 60), "v.mp4")
    pipe = train([url], batch_size=1, storage_options=s3.storage_options)
    assert shown(pipe[0]) == [1]
    s3.upload(content(tmp_path, 2, 40), "v.mp4")
    assert shown(pipe[0]) == [2]


def test_checking_the_version_costs_no_request(s3, dataset):
    pipe = train(s3.upload(dataset), storage_options=s3.storage_options)
    s3.reset()
    assert (len(list(pipe)), s3.requests) == (6, 12)


def test_a_version_id_is_honoured(s3, tmp_path):
    client, bucket = s3._client, s3.bucket.removeprefix("s3://")
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    versions = [
        client.put_object(Bucket=bucket, Key="v.mp4", Body=content(tmp_path, n))["VersionId"] for n in (1, 2)
    ]
    urls = [f"{s3.bucket}/v.mp4?versionId={version}" for version in versions]
    for source, expected in ((urls, [1, 2]), (urls[0], [1])):
        clips = cp.list_videos(source, storage_options=s3.storage_options).sample_clips(cp.RandomClips(1))
        assert shown(clips.batch(2).decode_clips().collate_clips()[0]) == expected


def test_a_server_that_ignores_ranges_costs_one_download(dataset, tmp_path):
    (served := tmp_path / "served").mkdir()
    (served / "shard.tar").write_bytes(
        packed(tmp_path, "tar", sorted(dataset.rglob("*.mp4"))) + bytes(1 << 20)
    )
    with web_server(served, longest_range=0) as web:
        with pytest.warns(cp.ClipPipesWarning, match="ignores Range"):
            pipe = train(f"{web.url}/shard.tar")
        assert sorted(n for batch in cp.Loader(pipe, num_workers=2) for n in shown(batch)) == list(range(12))
        assert web.bytes_sent < 1.01 * (served / "shard.tar").stat().st_size


@pytest.mark.parametrize(
    "rows",
    [
        ["path,label,start", "v.mp4,a,0", "v.mp4,a,1"],
        ["path,label,caption", "v.mp4,a,one", "v.mp4,a,two"],
        ["path,labels", "v.mp4,a;b", "v.mp4,b"],
        ["path,label", "http://127.0.0.1/get?id=1&sig=SIGN,a", "http://127.0.0.1/get?id=2&sig=SIGN,a"],
        ["path,label", "http://127.0.0.1/get?key=1&md5=SIGN,a", "http://127.0.0.1/get?key=2&md5=SIGN,a"],
    ],
)
def test_a_checkpoint_is_refused_by_a_manifest_in_another_order(tmp_path, rows):
    def listed(lines, signature="old"):
        (tmp_path / "rows.csv").write_text("\n".join(lines).replace("SIGN", signature))
        return cp.list_videos(tmp_path / "rows.csv")

    state = state_after(listed(rows), 1)
    assert len(list(resumed(listed(rows, "renewed"), state))) == 1
    with pytest.raises(cp.CheckpointError, match="in another order"):
        resumed(listed([rows[0], *rows[:0:-1]]), state)
    del state["sequence"][0]["details"]  # As release 0.1.0 wrote it.
    assert len(list(resumed(listed(rows), state))) == 1


def test_the_cache_of_indexes_and_scans_keeps_to_its_cap_and_spares_what_is_in_use(
    dataset, tmp_path, monkeypatch
):
    monkeypatch.setenv("CLIPPIPES_CACHE_DIR", str(cache := tmp_path / "cache"))
    monkeypatch.setenv("CLIPPIPES_CACHE_BYTES", "100000")
    cp.build_index(dataset, tmp_path / "index", num_workers=0)
    in_use = next(iter(cp.list_videos(dataset, index=tmp_path / "index"))).origin.index
    (tmp_path / "0.tar").write_bytes(packed(tmp_path, "tar", sorted(dataset.rglob("*.mp4"))))
    for number in range(1, 60):
        assert len(cp.list_videos(shutil.copy(tmp_path / "0.tar", tmp_path / f"{number}.tar"))) == 12
    assert 70_000 < sum(512 * path.stat().st_blocks for path in (cache, *cache.iterdir())) <= 100_000
    assert in_use.path.exists()


def overwrite(path, data):
    """As `cp -p` of a file with the same size and time does. The inode stays too."""
    before = path.stat()
    assert len(data) == before.st_size
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def labelled_archive(tmp_path, kind, videos, labels):
    path = tmp_path / f"draft.{kind}"
    if kind == "tar":
        sidecars = {f"{n}.cls": b"%d" % label for n, label in enumerate(labels)}
        write_tar(path, {f"{n}.mp4": video for n, video in enumerate(videos)} | sidecars)
    elif kind == "parquet":
        pq.write_table(pa.table({"video": videos, "label": labels}), path, compression="none")
    else:
        with h5py.File(path, "w") as file:
            rows = file.create_dataset("videos", (len(videos),), h5py.vlen_dtype(np.uint8))
            for row, video in enumerate(videos):
                rows[row] = np.frombuffer(video, np.uint8)
            file["labels"] = labels
    return path.read_bytes()


@pytest.fixture(scope="module")
def equally_long(tmp_path_factory):
    """Videos 0 and 1, of 20 and 30 frames, filled to one size with a box that players pass over."""
    videos = [content(tmp_path_factory.mktemp("long"), n, 20 + 10 * n) for n in range(2)]
    return [video + (8000 - len(video)).to_bytes(4) + b"free".ljust(7996 - len(video)) for video in videos]


@pytest.mark.parametrize("kind", ["tar", "h5", "parquet"])
def test_an_archive_replaced_with_its_size_and_time_kept_gives_its_new_labels(tmp_path, equally_long, kind):
    path, index, out = tmp_path / f"data/a.{kind}", tmp_path / "index", tmp_path / "out"
    path.parent.mkdir()
    path.write_bytes(labelled_archive(tmp_path, kind, equally_long, [0, 1]))
    job = {"copy": True, "format": "tar", "num_workers": 0}
    cp.build_index(path, index, num_workers=0)
    cp.prepare(path, out, **job)
    running = [evaluation(path), evaluation(path, index=index)]
    member = next(iter(cp.list_videos(path))).path
    assert cp.probe(member).num_frames == 20

    path.chmod(0o600)
    os.link(path, tmp_path / "link")
    assert [seen(pipe) for pipe in running] == [[(0, 0), (1, 1)]] * 2
    assert all(video.index_row is not None for video in cp.list_videos(path, index=index))
    assert (cp.build_index(path, index, num_workers=0).scanned, cp.prepare(path, out, **job).written) == (
        0,
        0,
    )

    overwrite(path, labelled_archive(tmp_path, kind, equally_long, [1, 0]))
    for pipe in running:
        with pytest.raises(cp.DatasetError, match="has changed since it was listed"):
            list(pipe)
    assert seen(evaluation(path)) == seen(evaluation(path, index=index)) == [(0, 1), (1, 0)]

    overwrite(path, labelled_archive(tmp_path, kind, equally_long[::-1], [0, 1]))
    assert cp.probe(member).num_frames == 30
    assert seen(running[0]) == [(1, 0), (0, 1)]
    with pytest.warns(cp.ClipPipesWarning, match="2 video"):
        assert [video.info.num_frames for video in cp.list_videos(path, index=index)] == [30, 20]
    assert (cp.build_index(path, index, num_workers=0).scanned, cp.prepare(path, out, **job).written) == (
        2,
        2,
    )
    assert seen(evaluation(out)) == seen(evaluation(path, index=index)) == [(1, 0), (0, 1)]


def test_a_video_replaced_with_its_size_and_time_kept_is_measured_and_prepared_again(
    tmp_path, equally_long, monkeypatch
):
    (data := tmp_path / "data").mkdir()
    for name in "abcd":
        (data / f"{name}.mp4").write_bytes(equally_long[0])
    index, out = tmp_path / "index", tmp_path / "out"

    def lengths(source, **options):
        return [video.info.num_frames for video in cp.list_videos(source, **options)]

    def prepared(source, rank):
        return cp.prepare(source, out, copy=True, num_workers=0, rank=rank, world_size=2)

    cp.build_index(data, index, num_workers=0)
    copy = shutil.copytree(data, tmp_path / "copy")  # Each rank has its own, with other inodes.
    reports = [prepared(data, 0), prepared(copy, 1)]
    assert [report.complete for report in reports] == [False, True]
    assert lengths(data) == [20] * 4

    overwrite(data / "b.mp4", equally_long[1])
    assert lengths(data) == [20, 30, 20, 20]
    for checked_bytes in (1 << 30, 0):
        monkeypatch.setattr("clippipes.sources.videos.index._CHECKED_BYTES", checked_bytes)
        with pytest.warns(cp.ClipPipesWarning, match="1 video"):
            assert lengths(data, index=index) == [20, 30, 20, 20]
        assert all(video.index_row is not None for video in cp.list_videos(copy, index=index))
    reports = [prepared(data, 0), prepared(data, 1)]
    assert sum(report.written for report in reports) == 1
    assert [report.complete for report in reports] == [reports[0].written == 1, True]
    assert lengths(out) == [20, 30, 20, 20]


def test_prepare_notices_a_replaced_frame_and_a_replaced_compressed_tar(tmp_path, equally_long):
    def image(level):
        Image.new("L", (16, 16), level).save(tmp_path / "draft.png", compress_level=0)
        return (tmp_path / "draft.png").read_bytes()

    def archive(video):
        return gzip.compress(write_tar(tmp_path / "draft.tar", {"v.mp4": video}).read_bytes(), 0)

    (tmp_path / "frames/v").mkdir(parents=True)
    (tmp_path / "frames/v/0.png").write_bytes(image(0))
    for source, path, contents, options in (
        ("frames", tmp_path / "frames/v/1.png", map(image, (0, 200)), {"frame_folders": True}),
        ("a.tar.gz", tmp_path / "a.tar.gz", map(archive, equally_long), {"copy": True}),
    ):
        job = partial(cp.prepare, tmp_path / source, tmp_path / f"{source}-out", num_workers=0, **options)
        path.write_bytes(next(contents))
        assert job().written == 1
        path.chmod(0o600)
        assert job().written == 0
        overwrite(path, next(contents))
        assert job().written == 1


def test_a_tar_of_frames_survives_a_chmod_in_mid_run_and_not_new_labels(tmp_path):
    Image.new("L", (32, 32)).save(tmp_path / "draft.png")
    frames = {f"v/{n}.png": (tmp_path / "draft.png").read_bytes() for n in range(3)}
    path, index = write_tar(tmp_path / "a.tar", frames | {"v.cls": b"1"}), tmp_path / "index"
    cp.build_index(path, index, frame_folders=True, num_workers=0)
    pipe = evaluation(path, index=index, frame_folders=True)
    path.chmod(0o600)
    assert [batch["label"][batch["valid"]].tolist() for batch in pipe] == [[1]]
    overwrite(path, write_tar(tmp_path / "draft.tar", frames | {"v.cls": b"0"}).read_bytes())
    with pytest.raises(cp.DatasetError, match="has changed since it was listed"):
        list(pipe)


def test_a_manifest_and_an_idx_file_replaced_with_their_size_and_time_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("clippipes.sources.videos.large_tables.LARGE_BYTES", 0)
    manifest, idx = tmp_path / "list.txt", tmp_path / "a.gz"
    for label, write in enumerate((Path.write_bytes, overwrite)):
        write(manifest, b"a.mp4 %d\n" % label)
        write(idx, gzip.compress(idx_bytes(np.full(3, label, "u1")), 0))
        assert [video.label for video in cp.list_videos(manifest)] == [label]
        assert cp.read_idx(idx).tolist() == [label] * 3
