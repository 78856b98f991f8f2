import io
from fractions import Fraction

import av
import numpy as np
import pytest

import clippipes as cp
from clippipes.media.audio import read_audio
from clippipes.media.video.encode import Encoding, encode
from clippipes.media.video.engine import VideoFile
from clippipes.media.video.read import timeline_of
from clippipes.media.video.scan import full_table
from clippipes.storage.reader import Reader
from clippipes.testing import read_stamps, write_video
from tests.video import zoo
from tests.video.sound import FLASH_FRAMES, with_sound


@pytest.fixture
def again(tmp_path):
    def again(data, **options):
        encode(
            VideoFile(Reader.of(data)),
            {tmp_path / "out.mp4": lambda table: (0, timeline_of(table))},
            Encoding(**options),
        )
        return (tmp_path / "out.mp4").read_bytes()

    return again


def everything(data):
    return cp.read_frames(data, range(cp.probe(data).num_frames)).float()


@pytest.mark.parametrize("name", zoo.ZOO)
def test_each_frame_keeps_its_number_time_and_picture(again, name):
    source = zoo.ZOO[name]()
    result = again(source, crf=10)
    before, after = (full_table(Reader.of(data)) for data in (source, result))
    times = [[(pts - t.frame_pts[0]) * t.time_base for pts in t.frame_pts] for t in (before, after)]
    assert times[0] == times[1] and after.orientation == 0
    theirs, ours = everything(source), everything(result)
    assert ours.shape[2:] == (before.height & ~1, before.width & ~1)
    theirs, ours = (x[:, :, : after.height, : after.width].flatten(1) for x in (theirs, ours))
    distances = ((ours[:, None] - theirs[None, :]) ** 2).mean(2)
    assert (distances.diagonal() <= 1.05 * distances.min(1).values + 1).all()


@pytest.mark.parametrize(
    ("codec", "context"),
    [
        ("libx264", {"colorspace": 1, "color_range": 1}),
        ("libx264", {"colorspace": 1, "color_range": 2}),
        ("libx264", {"colorspace": 9, "color_range": 1, "pix_fmt": "yuv420p10le"}),
        ("libx264", {"colorspace": 5, "color_range": 2, "pix_fmt": "yuv444p"}),
        ("mjpeg", {"pix_fmt": "yuvj420p"}),
        ("png", {"pix_fmt": "rgb24"}),
        ("png", {"pix_fmt": "gray"}),
    ],
)
def test_colours_are_kept(again, codec, context):
    colours = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (245, 245, 245), (10, 10, 10)]
    source = zoo.encode("mov", codec, frames=[np.full((32, 32, 3), c, np.uint8) for c in colours], **context)
    assert (everything(again(source, crf=5)) - everything(source)).abs().max() <= 4


@pytest.mark.parametrize(
    ("size", "expected"),
    [((96, 160), (48, 80)), ((160, 96), (80, 48)), ((40, 64), (40, 64)), ((33, 35), (32, 34))],
)
def test_videos_are_scaled_down_and_never_up(again, size, expected):
    info = cp.probe(again(zoo.encode("mp4", frames=zoo.pictures(2, size), pix_fmt="yuv444p"), short_side=48))
    assert (info.height, info.width) == expected


@pytest.mark.parametrize("count", [1, 2, 3, 9, 33])
@pytest.mark.parametrize("fps", [None, 12.5, Fraction(60000, 1001)])
def test_fps_keeps_the_frames_that_a_sampler_would_pick(again, tmp_path, count, fps):
    write_video(tmp_path / "in.mkv", num_frames=count)
    source = (tmp_path / "in.mkv").read_bytes()
    timeline, rate = timeline_of(full_table(Reader.of(source))), fps and Fraction(fps)
    result = again(source, fps=fps)
    expected = timeline.frames_at(list(range(timeline.length_at(rate))), rate)
    assert read_stamps(everything(result).byte())[1].tolist() == expected
    assert fps is None or cp.probe(result).fps == pytest.approx(float(fps))


def test_a_strided_clip_decodes_few_frames_that_it_does_not_need(again, tmp_path):
    write_video(tmp_path / "in.mp4", num_frames=200, gop=200)
    result = again((tmp_path / "in.mp4").read_bytes())
    assert result.index(b"moov") < result.index(b"mdat")
    video = VideoFile(Reader.of(result))
    assert len(list(video.decode(range(101, 165, 4)))) == 16
    assert video.reader.stats["frames_decoded"] <= 30


@pytest.mark.parametrize(("format", "start"), [("mp4", 0), ("matroska", 2)])
def test_sound_stays_in_step(again, monkeypatch, format, start):
    monkeypatch.setattr("clippipes.media.video.encode._SOUND_SECONDS", 1)
    source = with_sound(format, "aac" if format == "mp4" else "flac", start=start)
    assert not cp.probe(again(source)).has_audio
    result = again(source, audio=cp.Audio(channels=2))
    with av.open(io.BytesIO(result)) as container:
        assert container.streams.audio[0].sample_rate == 16000
    (sound,) = read_audio(Reader.of(result), [(Fraction(0), Fraction(3))], None, None)
    for frame in FLASH_FRAMES:
        assert abs(sound[0, frame * 640 - 600 : frame * 640 + 600].argmax() - 600) <= 16
    assert np.abs(sound[1]).max() < 0.05
