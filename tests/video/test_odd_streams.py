"""Streams whose first packet, tags or damage could make a frame depend on how it is reached."""

import random
import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes.cli import main
from clippipes.testing import write_video


def encode(path, codec="libx264", frames=24, format=None, pixels="yuv420p", rate=30, first=0, **options):
    """Moving noise, which uses every kind of prediction."""
    noise = np.random.default_rng(first).integers(0, 256, (24, 64, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    with av.open(str(path), "w", format=format) as container:
        stream = container.add_stream(codec, rate, options=options)
        stream.height, stream.width, stream.pix_fmt = 64, 96, pixels
        for number in range(frames):
            picture = np.ascontiguousarray(noise[number % 30 :][:64, 3 * number % 150 :][:, :96])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture // 2 + number, "rgb24")))
        container.mux(stream.encode(None))
    return path


def plain_decode(path):
    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


def assert_each_frame_alone_is_right(path):
    truth = plain_decode(path)
    assert cp.probe(path).num_frames == len(truth)
    assert [n for n in range(len(truth)) if not cp.read_frames(path, [n])[0].equal(truth[n])] == []


@pytest.mark.parametrize(("build", "options"), [(b"148", {"qp": "0"}), (b"033", {"bf": "2", "crf": "20"})])
def test_an_old_encoders_tag_counts_after_a_seek(tmp_path, build, options):
    path = encode(tmp_path / "v.mp4", g="6", **options)
    path.write_bytes(re.sub(rb"(?<=x264 - core )\d{3}", build, path.read_bytes()))
    assert_each_frame_alone_is_right(path)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_joined_lossy_and_lossless_streams(tmp_path, suffix, order):
    settings = [{"crf": "20"}, {"qp": "0"}][::order]
    parts = [
        encode(tmp_path / f"{n}.h264", frames=12, g="4", bf="0", first=n, **s) for n, s in enumerate(settings)
    ]
    (tmp_path / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    with av.open(str(tmp_path / "joined.h264")) as source, av.open(str(tmp_path / f"v.{suffix}"), "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(p for p in source.demux() if p.size):
            packet.stream, packet.time_base = stream, Fraction(1, 30)
            packet.pts = packet.dts = number
            out.mux(packet)
    assert_each_frame_alone_is_right(tmp_path / f"v.{suffix}")


@pytest.mark.parametrize("matrix", ["YCgCo", "bt2020c", "ictcp"])
def test_a_matrix_that_cannot_be_converted_is_a_bad_file_for_training_and_for_check(tmp_path, matrix, capsys):
    path = encode(tmp_path / "v.mp4", frames=4, **{"x264-params": f"colormatrix={matrix}"})
    for spatial in (None, cp.Resize(32), cp.RandomResizedCrop(16)):
        with pytest.raises(cp.VideoError, match=r"v\.mp4: .*converted"):
            list(cp.list_videos(path).sample_clips(cp.RandomClips(2)).decode_clips(spatial))
    assert main(["check", str(path), "--deep", "--num-workers", "0"]) == 1
    assert "v.mp4: its frames cannot be" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "rate"),
    [
        ("v.h264", "libx264", "yuv420p", 30),
        ("v.hevc", "libx265", "yuv420p", 12),
        ("v.m2v", "mpeg2video", "yuv420p", 60),
        ("v.mjpeg", "mjpeg", "yuvj420p", 25),
        ("v.apng", "apng", "rgb24", 10),
    ],
)
def test_a_raw_stream_opens_at_its_own_rate(tmp_path, name, codec, pixels, rate):
    quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
    path = encode(tmp_path / name, codec, 6, pixels=pixels, rate=rate, **quiet)
    assert (cp.probe(path).fps, cp.probe(path).duration) == pytest.approx((rate, 6 / rate))
    assert_each_frame_alone_is_right(path)


def outcomes(path, order):
    """What each frame, and the count, give when they are asked for in this order."""
    found = {}
    for number in order:
        try:
            found[number] = cp.read_frames(path, [number]).sum().item(), cp.probe(path).num_frames
        except cp.ClipPipesError as error:
            found[number] = type(error), cp.probe(path).num_frames
    return found


def assert_history_is_of_no_account(path, tmp_path):
    count = cp.probe(shutil.copy(path, tmp_path / "counted.mp4")).num_frames
    copies = (shutil.copy(path, tmp_path / f"{n}.mp4") for n in range(count))
    alone = {n: outcomes(copy, [n])[n] for n, copy in enumerate(copies)}
    assert outcomes(path, range(count)) == outcomes(path, reversed(range(count))) == alone
    clips = cp.list_videos([path]).sample_clips(cp.UniformClips(4))
    singly, together = (
        clips.batch(size).decode_clips(cp.Resize((8, 8)), on_error="mark") for size in (1, 99)
    )
    assert [s["frame_indices"].tolist() for [s] in singly] == [
        s["frame_indices"].tolist() for s in together[0]
    ]


@pytest.mark.filterwarnings("ignore:cannot read")
@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_gives_the_same_whatever_was_read_before(tmp_path, seed):
    path = tmp_path / "damaged.mp4"
    write_video(path, num_frames=24, codec="hevc", gop=8)
    with av.open(str(path)) as container:
        start = random.Random(seed).choice([p.pos for p in container.demux() if p.size and not p.is_keyframe])
    content = bytearray(path.read_bytes())
    content[start + 4] = 0x7C  # A kind of unit that decoders pass over.
    path.write_bytes(content)
    assert_history_is_of_no_account(path, tmp_path)
    assert main(["check", str(path), "--deep", "--num-workers", "0"]) == 1


@pytest.mark.filterwarnings("ignore:cannot read")
def test_the_real_faulty_files(shared_data, tmp_path):
    folder = shared_data / "faults/decoding"
    for name in ("old_x264_444_two_keyframes.mp4", "old_x264_lossless_tag.mp4", "raw.mjpeg", "anim.apng"):
        assert_each_frame_alone_is_right(folder / name)
    assert (cp.probe(folder / "raw.h264").fps, cp.probe(folder / "raw.h264").duration) == (30, 3)
    assert_history_is_of_no_account(folder / "damaged_hevc.mp4", tmp_path)
    for name, code in {"ycgco": 1, "bt2020c": 1, "damaged_hevc": 1, "old_x264_lossless_tag": 0}.items():
        assert main(["check", str(folder / f"{name}.mp4"), "--deep", "--num-workers", "0"]) == code
