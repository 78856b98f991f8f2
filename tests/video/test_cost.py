"""What a read costs, in frames decoded, scans, requests and bytes."""

import io
import shutil
import threading
import time
from functools import cache

import av
import numpy as np
import pytest

import clippipes as cp
from clippipes.clips import fetch
from clippipes.media.video.engine import VideoFile
from clippipes.media.video.read import open_source
from clippipes.media.video.scan import full_table
from clippipes.storage import store
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.testing import FaultyFolder
from tests.video.zoo import ZOO, encode, h264, header_first, pictures, plain_decode, remux


def decode(url, frames, options=None, table=None):
    """Decode `frames`, and return the counters."""
    video = VideoFile(Reader.at(Storage(options), Location(str(url))), table)
    assert video.read(lambda _: sorted(number for number, _ in video.decode(frames))) == sorted(frames)
    return video.reader.stats


@cache
def long_mp4():
    """About 6 MB: 1,200 frames, with a keyframe every ten."""
    part = encode("mp4", frames=pictures(40, (96, 96)), options={"qp": "8"})

    def repeat(packets):
        for turn in range(30):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts = (time + turn * 40 * packet.duration for time in (packet.pts, packet.dts))
                copy.time_base, copy.duration = packet.time_base, packet.duration
                copy.is_keyframe = packet.is_keyframe
                yield copy

    return remux(part, "mp4", repeat)


def span_bytes(data, first, last):
    with av.open(io.BytesIO(data)) as container:
        return sum(packet.size for packet in list(container.demux(video=0))[first:last])


@pytest.mark.parametrize(
    "name",
    [
        *("header_last.mp4", "fragmented.mp4", "open_gop.mp4", "hevc_cra.mp4", "av1.mp4", "vp9_live.webm"),
        *("h264.matroska", "h264.avi", "h264.mpegts", "mpeg2.vob", "mpeg4.avi", "joined.ts", "still.vob"),
    ],
)
def test_a_file_is_scanned_at_most_once_and_later_reads_seek(tmp_path, name):
    (tmp_path / name).write_bytes(ZOO[name]())
    assert decode(tmp_path / name, [1])["scans"] <= 1
    stats = decode(tmp_path / name, [27])
    assert stats["scans"] == 0 and stats["frames_decoded"] <= 12


@pytest.mark.parametrize(
    "name",
    [
        *("header_last.mp4", "header_first.mp4", "no_b_frames.mp4", "edit_list.mp4", "open_gop.mp4"),
        *("variable_rate.mp4", "hevc_cra.mp4", "hevc_layers.mp4", "vp9.mp4", "av1.mp4", "cut_short.mp4"),
        *("scaling_lists.mp4", "hevc.mp4", "ten_bit.mp4"),
    ],
)
def test_an_ordinary_mp4_is_never_scanned(tmp_path, name):
    (tmp_path / name).write_bytes(ZOO[name]())
    for number in range(cp.probe(ZOO[name]()).num_frames):
        assert decode(tmp_path / name, [number])["scans"] == 0


def test_real_mp4s_are_never_scanned(shared_data):
    for path in (shared_data / "videos/kinetics").iterdir():
        count = cp.probe(path.read_bytes()).num_frames
        stats = decode(path, list(range(count - 1, 0, -16)))
        assert stats["scans"] == 0 and stats["frames_decoded"] <= count


def test_unwanted_frames_that_nothing_refers_to_are_skipped(tmp_path):
    (tmp_path / "v.mp4").write_bytes(h264())
    assert decode(tmp_path / "v.mp4", [9, 19, 29])["frames_decoded"] < 20


@pytest.mark.parametrize("arrange", [bytes, header_first], ids=["header last", "header first"])
def test_a_remote_mp4_costs_its_header_and_then_one_request_a_clip(s3, arrange):
    data = arrange(long_mp4())
    url, options = s3.upload(data), s3.storage_options
    assert len(data) > 4 << 20
    decode(url, list(range(600, 664, 4)), options)
    assert s3.requests <= 4 and s3.bytes_sent < 1 << 20, s3.log
    s3.reset()
    decode(url, list(range(900, 930, 4)), options)
    assert [request.method for request in s3.log].count("GET") == 1
    assert s3.bytes_sent <= span_bytes(data, 900, 930)


def test_an_indexed_clip_costs_one_request(s3):
    data = long_mp4()
    decode(s3.upload(data), list(range(305, 340, 2)), s3.storage_options, full_table(Reader.of(data)))
    assert s3.requests == 1 and s3.bytes_sent <= span_bytes(data, 300, 340)


@pytest.mark.parametrize("format", ["matroska", "mpegts"])
def test_other_containers_are_read_by_range_once_scanned(tmp_path, format):
    (tmp_path / "v").write_bytes(remux(long_mp4(), format))
    folder = FaultyFolder(tmp_path)
    decode(f"{folder.url}/v", [0])
    folder.reset()
    decode(f"{folder.url}/v", [1000, 1004])
    assert folder.bytes_sent < len(long_mp4()) / 3


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("name", ["header_last.mp4", "h264.mpegts"])
def test_a_flaky_server_gives_the_same_frames(s3, name):
    url = s3.upload(ZOO[name]())
    for fault in ("503", "short", "reset"):
        s3.fail_next(1, fault, after=1)
    for _ in range(2):
        frames = cp.read_frames(url, [5, 25], storage_options=s3.storage_options)
        assert np.array_equal(frames, plain_decode(ZOO[name]())[[5, 25]])


@pytest.mark.parametrize("name", ["header_last.mp4", "h264.matroska", "h264.mpegts", "mpeg2.vob"])
def test_a_storage_failure_at_any_read_is_never_taken_for_damage(name, monkeypatch):
    monkeypatch.setattr("clippipes.media.video.layout._FIRST_READ_BYTES", 256)
    data, reads = ZOO[name](), []

    def read(failing_at):
        def fetch(start, end):
            reads.append(start)
            if len(reads) == failing_at:
                raise cp.StorageError("outage")
            return data[start:end]

        reads.clear()
        video = VideoFile(Reader(name, lambda: len(data), fetch))
        video.read(lambda _: list(video.decode([25])))

    read(None)
    for failing_at in range(1, len(reads) + 1):
        with pytest.raises(cp.StorageError, match="outage"):
            read(failing_at)


@pytest.mark.parametrize(("delay", "readers"), [(0, {"decode"}), (0.02, {"decode", "read"})])
def test_local_files_are_fetched_ahead_once_they_prove_slow(tmp_path, monkeypatch, delay, readers):
    (path := tmp_path / "a.mp4").write_bytes(ZOO["h264.mov"]())
    paths = [shutil.copy(path, tmp_path / f"{number}.mp4") for number in range(24)]
    read, seen = store._read_local, set()

    def slowly(*arguments):
        seen.add(threading.current_thread().name.split("-")[1].partition("_")[0])
        time.sleep(delay)
        return read(*arguments)

    clips = cp.list_videos(paths).sample_clips(cp.RandomClips(2))
    monkeypatch.setattr(store, "_read_local", slowly)
    monkeypatch.setattr(fetch, "_PROMPT_SECONDS", 0.01 if delay else 60)
    assert len(list(clips.read_ranges(concurrency=2).decode_clips(threads=1))) == 24
    assert seen == readers


def test_two_far_frames_of_a_local_file_leave_the_rest_unread(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 128, 128, 3), np.uint8)
    (path := tmp_path / "a.mp4").write_bytes(encode("mp4", frames=noise, params="keyint=2:qp=10"))
    video = open_source(path, None)
    assert 1 << 19 < path.stat().st_size < 2 << 20 and video.table.num_frames == 60
    video.reader.stats.clear()
    assert video.read(lambda _: [number for number, _ in video.decode([20, 50])]) == [20, 50]
    assert 0 < video.reader.stats["bytes_read"] < path.stat().st_size // 10
