import gc
import multiprocessing
import sys
from types import SimpleNamespace

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from aiobotocore.client import AioBaseClient

import clippipes as cp
from clippipes.errors import WorkerError
from tests.jobs.tools import LAYOUTS, evaluation, labelled, seen, write_archive
from tests.storage.web import web_server

pytestmark = pytest.mark.filterwarnings("error::clippipes.ClipPipesWarning")


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    """Twenty minutes at 25 fps with the header last: one GOP of noise, again and again."""
    path = tmp_path_factory.mktemp("long") / "long.mp4"
    noise = np.random.default_rng(0).integers(0, 256, (50, 16, 16, 3), np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "ultrafast", "crf": "10", "g": "50"})
        stream.width = stream.height = 16
        packets = [p for picture in noise for p in stream.encode(av.VideoFrame.from_ndarray(picture))]
        packets = [(bytes(p), p.is_keyframe) for p in packets + stream.encode(None)]
        for number in range(30_000):
            packet = av.Packet(packets[number % 50][0])
            packet.pts = packet.dts = number
            packet.stream, packet.time_base = stream, stream.codec_context.time_base
            packet.is_keyframe, packet.duration = packets[number % 50][1], 1
            container.mux(packet)
    return path


def clip_of(source, first, **options):
    frames = cp.FrameNumbers(range(first, first + 64, 4))
    return cp.list_videos(source, **options).sample_clips(frames).batch(1).read_ranges().decode_clips()


def test_a_clip_of_an_indexed_mp4_costs_one_request_for_its_own_span(s3, long_video, tmp_path):
    index = tmp_path / "index.parquet"
    cp.build_index(long_video.parent, index)
    assert index.stat().st_size < 20 * 30_000
    url = s3.upload(long_video, "videos/long.mp4")
    with av.open(str(long_video)) as container:
        entries = container.streams.video[0].index_entries
        span = entries[20_070].pos + entries[20_070].size - entries[20_000].pos
    for source in (f"{s3.bucket}/videos", [url]):  # A list gives no sizes.
        pipe = clip_of(source, 20_010, index=index, storage_options=s3.storage_options).collate_clips("TCHW")
        s3.reset_counts()
        (batch,) = pipe
        assert s3.requests == 1 and s3.bytes_sent <= 1.25 * span
        assert torch.equal(batch["video"][0], cp.read_frames(long_video, range(20_010, 20_074, 4)))


def test_a_long_mp4_without_an_index_costs_its_header_once(s3, long_video):
    data, options = long_video.read_bytes(), {"storage_options": s3.storage_options}
    assert len(data) > 8 << 20
    url = s3.upload(long_video)
    first, later = clip_of(url, 9_000, **options), clip_of(url, 25_000, **options)
    s3.reset_counts()
    list(first)
    assert s3.requests <= 4 and s3.bytes_sent <= len(data) - data.rindex(b"moov") + 1_000_000
    s3.reset_counts()
    list(later)
    assert s3.requests == 1


def test_an_index_stays_valid_in_a_bucket_and_under_failures(s3, dataset, tmp_path, quick_retries):
    def batches(source, **options):
        pipe = cp.recipes.kinetics_train(source, batch_size=4, num_frames=4, size=32, **options)
        s3.reset_counts()
        return torch.cat([batch["video"] for batch in pipe])

    cp.build_index(dataset, tmp_path / "index.parquet", num_workers=0)
    url, index, options = s3.upload(dataset), s3.upload(tmp_path / "index.parquet"), s3.storage_options
    local = batches(dataset)
    assert torch.equal(batches(url, index=index, storage_options=options), local)
    assert s3.requests == 12
    s3.fail_fraction(0.1, seed=3)
    assert cp.build_index(url, index, storage_options=options, num_workers=0).scanned == 0
    assert any(request.fault for request in s3.log)
    for chosen in (index, None):
        assert torch.equal(batches(url, index=chosen, storage_options=options), local)


def test_a_storage_failure_stops_the_job_and_blames_no_file(s3, dataset, tmp_path):
    url, index, options = s3.upload(dataset), tmp_path / "index.parquet", s3.storage_options
    cp.build_index(url, tmp_path / "counted.parquet", storage_options=options, num_workers=0)
    s3.fail_next(1, "403", after=s3.requests - 5)
    with pytest.raises(cp.StorageError, match=r"^s3://.*access denied"):
        cp.build_index(url, index, storage_options=options, num_workers=0)
    assert not index.exists()
    report = cp.build_index(url, index, storage_options=options, num_workers=2)
    assert (report.scanned, report.unreadable) == (5, {})
    assert options["secret"] not in repr(pq.read_table(index).to_pylist())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_indexed_archive_is_never_scanned_in_a_bucket(s3, dataset, tmp_path, layout):
    archive, index = write_archive(tmp_path, dataset, layout), tmp_path / "index.parquet"
    assert cp.build_index(archive, index, num_workers=0).scanned == 12
    assert seen(evaluation(archive, index=index)) == labelled()
    pipe = evaluation(s3.upload(archive), index=index, storage_options=s3.storage_options)
    assert [request.method for request in s3.log] == ["HEAD"]
    s3.reset_counts()
    assert seen(cp.Loader(pipe, num_workers=2, multiprocessing_context="fork")) == labelled()
    assert s3.requests == 12 or layout in ("chunked", "ragged")


@pytest.mark.timeout(30)
def test_a_forgotten_hdf5_file_does_not_deadlock_the_storage_client(s3, dataset, tmp_path, monkeypatch):
    archive, index = write_archive(tmp_path, dataset, "chunked"), tmp_path / "index.parquet"
    cp.build_index(archive, index, num_workers=0)
    pipe = evaluation(s3.upload(archive), index=index, storage_options=s3.storage_options)
    call = AioBaseClient._make_api_call
    monkeypatch.setattr(AioBaseClient, "_make_api_call", lambda *given: (gc.collect(1), call(*given))[1])
    gc.disable()
    try:
        cycle = [h5py.File(archive)]
        cycle.append(cycle)
        del cycle
        assert seen(cp.Loader(pipe, num_workers=1, multiprocessing_context="fork")) == labelled()
    finally:
        gc.enable()


def test_every_kind_of_archive_reaches_spawned_workers(s3, dataset, tmp_path):
    for layout in LAYOUTS:
        archive = write_archive(tmp_path, dataset, layout)
        s3.upload(archive, f"shards/{layout}{archive.suffix}")
    url, index, options = f"{s3.bucket}/shards", f"{s3.bucket}/index.parquet", s3.storage_options
    assert cp.build_index(url, index, storage_options=options, num_workers=2).scanned == 48
    pipe = evaluation(url, index=index, storage_options=options)
    assert seen(cp.Loader(pipe, num_workers=1, multiprocessing_context="spawn")) == 4 * labelled()


def test_a_remote_archive_without_an_index_is_scanned_once(s3, dataset, tmp_path):
    url = s3.upload(write_archive(tmp_path, dataset, "tar"))
    with pytest.warns(cp.ClipPipesWarning, match="scanning archives"):
        evaluation(url, storage_options=s3.storage_options)
    assert seen(evaluation(url, storage_options=s3.storage_options)) == labelled()


def test_a_member_that_changed_in_a_bucket_is_never_decoded_with_old_offsets(s3, dataset, tmp_path):
    archive, index = write_archive(tmp_path, dataset, "tar"), tmp_path / "index.parquet"
    cp.build_index(archive, index, num_workers=0)
    url = s3.upload(bytes(512) + archive.read_bytes()[:-512], "a.tar")
    with pytest.raises(cp.DatasetError, match="changed since it was indexed"):
        list(evaluation(url, index=index, storage_options=s3.storage_options, on_error="mark"))


@pytest.mark.parametrize("format", ["files", "tar", "hdf5"])
def test_a_prepared_dataset_works_wherever_it_is_copied(s3, dataset, tmp_path, format):
    cp.prepare(dataset, tmp_path / "out", format=format, copy=True, shard_bytes=10_000, num_workers=0)
    pipe = evaluation(s3.upload(tmp_path / "out"), storage_options=s3.storage_options)
    s3.reset_counts()
    assert seen(pipe) == labelled()
    assert s3.requests == 12
    with web_server(tmp_path) as server:
        assert seen(evaluation(f"{server.url}/out")) == labelled()


@pytest.mark.parametrize("format", ["files", "tar"])
def test_prepare_reads_and_writes_buckets(s3, dataset, format):
    url, dest, options = s3.upload(dataset), f"{s3.bucket}/out", {"storage_options": s3.storage_options}
    assert cp.prepare(url, dest, format=format, num_workers=2, **options).written == 12
    assert cp.prepare(url, dest, format=format, **options).written == 0
    assert seen(evaluation(dest, **options)) == labelled()


def test_a_script_without_a_main_guard_is_told_so(dataset, tmp_path, monkeypatch):
    """The script starts a process as it is imported, as an unguarded job does, without loading torch."""
    (script := tmp_path / "script.py").write_text(
        "import multiprocessing\nmultiprocessing.get_context('spawn').Process().start()\n"
    )
    # Workers get a copy of memory://, and Python never ends a long write to one that has died.
    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.store", {})
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(script), __spec__=None))
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "spawn")
    with pytest.raises(WorkerError, match='under `if __name__ == "__main__":`'):
        cp.build_index(dataset, tmp_path / "index", num_workers=1)
    # After HDFS has been used, a job spawns its workers whatever Python's own start method is.
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda: "fork")
    monkeypatch.setattr("clippipes.storage.clients.hdfs.HdfsClient.java_pid", 1)
    with pytest.raises(WorkerError, match="start method 'spawn'"):
        cp.prepare(dataset, tmp_path / "out", num_workers=1)
