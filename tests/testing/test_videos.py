import subprocess
import sys

import av
import fsspec
import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from clippipes.errors import UsageError
from clippipes.testing import read_stamps, write_dataset, write_motion_dataset, write_video


def decode(url):
    with fsspec.open(url) as file, av.open(file) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("codec", "suffix", "size"),
    [
        ("h264", "mp4", (64, 64)),
        ("h264", "ts", (33, 47)),
        ("hevc", "mkv", (64, 96)),
        ("vp9", "webm", (64, 64)),
        ("mpeg4", "avi", (48, 64)),
        ("ffv1", "mkv", (16, 16)),
    ],
)
def test_stamps_survive_coding(tmp_path, codec, suffix, size):
    frames = decode(write_video(tmp_path / f"v.{suffix}", video_id=200_000, codec=codec, size=size))
    video_ids, numbers = read_stamps(frames)
    assert frames.shape == (30, 3, *size)
    assert (video_ids.tolist(), numbers.tolist()) == ([200_000] * 30, list(range(30)))


def test_the_default_video_has_b_frames_and_the_keyframes_asked_for(tmp_path):
    with av.open(write_video(tmp_path / "v.mp4", gop=10, fps=30000 / 1001)) as container:
        assert str(container.streams.video[0].average_rate) == "30000/1001"
        packets = [packet for packet in container.demux(video=0) if packet.size]
    assert [packet.pts for packet in packets] != sorted(packet.pts for packet in packets)
    assert [n for n, packet in enumerate(packets) if packet.is_keyframe] == [0, 10, 20]


def test_stamps_survive_resizing_flipping_and_trimming_but_never_lie(tmp_path):
    frames = decode(write_video(tmp_path / "v.mp4", video_id=7))
    resized = [interpolate(frames, size, mode="bilinear", antialias=True) for size in (16, 23, (40, 224))]
    for changed in (*resized, frames.flip(-1), frames[..., 3:-3, 3:-3]):
        assert read_stamps(changed)[1].tolist() == list(range(30))
    for ruined in (frames[..., :30, :30], torch.zeros_like(frames)):
        assert read_stamps(ruined)[1].tolist() == [-1] * 30
    assert read_stamps(frames.reshape(5, 6, 3, 64, 64))[0].shape == (5, 6)
    with pytest.raises(UsageError, match="transpose"):
        read_stamps(frames.transpose(0, 1))


def test_a_dataset_is_what_its_records_say():
    videos = write_dataset("memory://kit", classes=["b", "a"], videos_per_class=[1, 2], num_frames=[3, 5])
    found = [(video.class_name, video.label, video.video_id, video.num_frames) for video in videos]
    assert found == [("a", 0, 0, 3), ("a", 0, 1, 5), ("b", 1, 2, 3)]
    for video in videos:
        assert video.url.startswith(f"memory://kit/{video.class_name}/")
        assert read_stamps(decode(video.url))[0].tolist() == [video.video_id] * video.num_frames
    fsspec.filesystem("memory").rm("kit", recursive=True)


def test_motion_videos_move_as_their_class_says(tmp_path):
    shifts = {"down": (4, 0), "left": (0, -4), "right": (0, 4), "up": (-4, 0)}
    for video in write_motion_dataset(tmp_path, videos_per_class=1, num_frames=7, size=(64, 64)):
        first, *_, last = decode(video.url).float()
        errors = {name: (first.roll(by, (1, 2)) - last).abs().mean() for name, by in shifts.items()}
        assert min(errors, key=errors.get) == video.class_name


@pytest.mark.parametrize("options", [{"num_frames": 0}, {"video_id": 1 << 18}, {"codec": "nonesuch"}])
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(UsageError):
        write_video(tmp_path / "v.mp4", **options)
    assert not list(tmp_path.iterdir())


def test_the_kit_imports_without_its_extras():
    code = "import sys; sys.modules.update(moto=None, pytest=None); import clippipes.testing"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
