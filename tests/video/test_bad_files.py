import io
import random
from contextlib import suppress

import av
import numpy as np
import psutil
import pytest

import clippipes as cp
from clippipes.media.video.read import open_source
from tests.storage.web import web_server
from tests.video.sound import with_sound
from tests.video.zoo import ZOO, encode, h264, pictures, plain_decode


def refused(path, data, cause=""):
    path.write_bytes(data)
    with pytest.raises(cp.VideoError, match=f"{path.name}: .*{cause}"):
        cp.probe(path)
    return True


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>404 Not Found</html>\n" * 50, "not a video"),
        (bytes(5000), "not a video"),
        (random.Random(0).randbytes(5000), "not a video"),
        (b"\0\0\0\x18ftypisom" + bytes(12), ""),
        (b"\x1a\x45\xdf\xa3\x80\x18\x53\x80\x67" + bytes(30), ""),
    ],
    ids=["empty", "text", "zeros", "noise", "bare mp4", "bare matroska"],
)
def test_what_is_not_a_video(tmp_path, data, cause):
    assert refused(tmp_path / "v.mp4", data, cause)


@pytest.mark.parametrize(("format", "codec"), [("mp4", "aac"), ("matroska", "flac"), ("wav", "pcm_s16le")])
def test_sound_alone(tmp_path, format, codec):
    assert refused(tmp_path / "v.mp4", with_sound(format, codec, video=False), "only audio")


def test_cover_art_is_not_a_video(tmp_path):
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        sound, cover = container.add_stream("aac", 8000), container.add_stream("png")
        cover.width, cover.height, cover.pix_fmt = 80, 64, "rgb24"
        cover.disposition = av.stream.Disposition.attached_pic.value
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 4096), np.float32), "fltp", "stereo")
        silence.sample_rate = 8000
        container.mux(cover.encode(av.VideoFrame.from_ndarray(next(pictures()))) + cover.encode(None))
        container.mux(sound.encode(silence) + sound.encode(None))
    assert refused(tmp_path / "v.mp4", file.getvalue(), "only audio")


@pytest.mark.parametrize(
    "name",
    [
        "header_last.mp4",
        "header_first.mp4",
        "fragmented.mp4",
        "h264.matroska",
        "vp9.webm",
        "mpeg4.avi",
        "hevc_cra.ts",
    ],
)
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.97])
def test_a_truncated_file(tmp_path, name, kept):
    data = ZOO[name]()
    assert refused(tmp_path / name, data[: int(len(data) * kept) | 1])


@pytest.mark.parametrize("name", ["h264.h264", "mpeg2.vob", "vp9_live.webm", "h264.flv"])
def test_a_truncated_stream_with_no_declared_length_never_gives_half_a_frame(name):
    data = ZOO[name]()
    cut = data[: len(data) // 2]
    whole = {frame.tobytes() for frame in plain_decode(data)}
    for number in range(32):
        with suppress(cp.VideoError, cp.UsageError):
            assert cp.read_frames(cut, [number]).numpy().tobytes() in whole


def test_damage_is_an_error_only_for_clips_that_cross_it(tmp_path):
    data = bytearray(h264())
    with av.open(io.BytesIO(data)) as container:
        packet = list(container.demux(video=0))[11]
    data[packet.pos + 20 : packet.pos + packet.size] = bytes(packet.size - 20)
    (tmp_path / "v.mp4").write_bytes(data)
    with pytest.raises(cp.VideoError, match=r"v\.mp4: damaged"):
        cp.read_frames(tmp_path / "v.mp4", [12, 16])
    assert np.array_equal(cp.read_frames(tmp_path / "v.mp4", [5, 25]), plain_decode(h264())[[5, 25]])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "v.m3u8",
            "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
        ),
        ("v.ffconcat", "ffconcat version 1.0\nfile '{}'\n"),
    ],
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.ts").write_bytes(ZOO["h264.mpegts"]())
    (tmp_path / name).write_text(text.format("real.ts"))
    assert len(plain_decode(name)) == 32  # Left to itself, FFmpeg would follow it.
    with web_server(tmp_path) as web:
        for target in ("real.ts", tmp_path / "real.ts", f"{web.url}/real.ts"):
            for disguise in (name, "v.mp4"):
                assert refused(tmp_path / disguise, text.format(target).encode(), "not a video")
        assert web.requests == 0


def test_a_header_that_claims_enormous_frames(tmp_path):
    data = bytearray(encode("mov", "mjpeg", pix_fmt="yuvj420p", frames=pictures(2)))
    huge = (16000).to_bytes(2) * 2
    data = data.replace(b"\0\x40\0\x50", huge).replace(b"\0\x50\0\x40", huge)
    assert refused(tmp_path / "v.mov", data, "past the limit")


def test_a_clip_too_large_for_memory_is_refused_before_it_is_decoded():
    with pytest.raises(cp.UsageError, match="past the limit"):
        cp.read_frames(h264(), [0] * 600_000)


def garble(data, draw):
    data = bytearray(data)
    for _ in range(draw.choice([1, 3, 20])):
        # Headers lie at the ends, and damage there reaches the most code.
        at = draw.choice([draw.randrange(len(data)), draw.randrange(900), -draw.randrange(9, 1200)])
        length = draw.choice([1, 1, 4])
        data[at : at + length] = draw.choice([draw.randbytes(length), bytes(length), b"\xff" * length])
    return bytes(data[: draw.randrange(len(data))] if draw.random() < 0.15 else data)


@pytest.mark.parametrize(
    "name",
    [
        *("header_last.mp4", "header_first.mp4", "fragmented.mp4", "hevc_cra.mp4", "av1.mp4"),
        *("h264.matroska", "vp9.webm", "mpeg4.avi", "h264.mpegts", "mpeg2.vob"),
    ],
)
def test_garbled_files_raise_only_our_errors_and_leave_nothing_open(tmp_path, name):
    data, draw, process = ZOO[name](), random.Random(name), psutil.Process()
    for turn in range(20):
        path = tmp_path / f"{turn}-{name}"
        path.write_bytes(garble(data, draw))
        with suppress(cp.ClipPipesError):
            info = cp.probe(path)
            frames = cp.read_frames(path, [0, info.num_frames // 2, info.num_frames - 1])
            assert frames.shape[:2] == (3, 3)
    assert not [file for file in process.open_files() if file.path.startswith(str(tmp_path))]


def test_containers_are_closed_after_errors_and_abandoned_reads(monkeypatch):
    opened, real = [], av.open
    data = ZOO["h264.mpegts"]()
    monkeypatch.setattr(
        av, "open", lambda *args, **options: opened.append(real(*args, **options)) or opened[-1]
    )
    frames = open_source(data, None).decode(range(32))
    next(frames)
    frames.close()
    with pytest.raises(cp.VideoError):
        cp.probe(data[: 4 * 188])
    assert len(opened) >= 3
    for container in opened:
        with pytest.raises((AssertionError, ValueError), match="not open"):
            next(container.demux())
