"""Any set of frames equals the same frames of a start-to-end decode."""

import io
import random

import numpy as np
import pytest

import clippipes as cp
from clippipes.media.pixels import Painter
from clippipes.media.video.engine import VideoFile
from clippipes.media.video.scan import full_table, quick_table
from clippipes.sampling.spatial import View
from clippipes.storage.reader import Reader
from tests.video.zoo import ZOO, h264, plain_decode


def decode_with(table, data, frames):
    """Decode from an unmended `table`, so that no earlier read can have put it right."""
    video = VideoFile(Reader.of(data), table)

    def work(table):
        out, painter = np.zeros((len(frames), 3, table.height, table.width), np.uint8), Painter(table)
        for number, frame in video.decode(frames):
            painter.paint(frame, View.whole(table.height, table.width), out[frames.index(number)])
        return out

    return video.read(work)


def clips_of(count, how_many=3):
    draw = random.Random(count)
    for stride in range(2, 2 + how_many):
        yield list(range(draw.randrange(count), count, stride))[:8]
        yield draw.sample(range(count), min(count, 4))


@pytest.mark.parametrize("name", ZOO)
def test_every_frame_of_every_kind(name):
    data = ZOO[name]()
    truth = plain_decode(data)
    count = len(truth)
    info = cp.probe(data)
    assert (info.num_frames, 3, info.height, info.width) == truth.shape
    assert np.array_equal(cp.read_frames(data, range(count)), truth)
    table = quick_table(Reader.of(data))
    for frames in [*([number] for number in range(count)), *clips_of(count)]:
        assert np.array_equal(decode_with(table, data, frames), truth[frames]), frames
    indexed = full_table(Reader.of(data))
    assert indexed.num_frames == count and (np.diff(indexed.frame_pts) > 0).all()
    for frames in clips_of(count):
        assert np.array_equal(decode_with(indexed, data, frames), truth[frames]), frames


@pytest.mark.parametrize("folder", ["awkward", "formats", "hmdb51", "kinetics", "ucf101"])
def test_real_videos(shared_data, folder):
    paths = sorted((shared_data / "videos" / folder).iterdir())
    assert paths
    for path in paths:
        truth = plain_decode(path)
        assert cp.probe(path).num_frames == len(truth), path
        for frames in (range(len(truth)), [0, len(truth) - 1], *clips_of(len(truth), 1)):
            assert np.array_equal(cp.read_frames(path, frames), truth[frames]), (path, frames)


def test_any_order_repeats_and_sources(tmp_path):
    (tmp_path / "v [1].mp4").write_bytes(h264())
    frames = [30, 3, 3, np.int64(11)]
    truth = plain_decode(h264())[frames]
    with open(tmp_path / "v [1].mp4", "rb") as file:
        for source in (tmp_path / "v [1].mp4", f"file://{file.name}", file, h264(), io.BytesIO(h264())):
            assert np.array_equal(cp.read_frames(source, frames), truth)
        assert not file.closed
    assert cp.read_frames(h264(), []).shape == (0, 3, 64, 80)


@pytest.mark.parametrize("frames", [[32], [-1], [1.0], 3])
def test_frames_that_do_not_exist_are_refused(frames):
    with pytest.raises(cp.UsageError, match="frame"):
        cp.read_frames(h264(), frames)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("header_last.mp4", "h264"),
        ("late_start.mpegts", "h264"),
        ("h264.avi", "h264"),
        ("h264.h264", "h264"),
        ("vp9_live.webm", "vp9"),
        ("av1.mkv", "av1"),
        ("mpeg2.vob", "mpeg2video"),
        ("joined.ts", "h264"),
    ],
)
def test_probe_tells_rate_duration_and_codec(name, codec):
    info = cp.probe(ZOO[name]())
    assert (info.fps, info.duration, info.codec) == (25, 32 / 25, codec)


def test_a_replaced_file_is_read_afresh(tmp_path):
    for name in ("header_last.mp4", "hevc.mp4"):
        (tmp_path / "v.mp4").write_bytes(ZOO[name]())
        assert np.array_equal(cp.read_frames(tmp_path / "v.mp4", [15]), plain_decode(ZOO[name]())[[15]])
