"""The compiled kernel against torch's resize of FFmpeg's RGB."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from random import Random
from types import SimpleNamespace

import av
import numpy as np
import pytest

import clippipes as cp
from clippipes.media import scaler
from clippipes.media.pixels import Painter
from clippipes.sampling.spatial import Box, View
from tests.video.zoo import h264, pictures

ROOT = Path(__file__).parents[2]
FORMATS = ["yuv420p", "yuvj420p", "yuv422p", "yuv444p", "yuv420p10le", "nv12", "p010le"]
needs_kernel = pytest.mark.skipif(
    scaler._kernel is None and not os.environ.get("CLIPPIPES_REQUIRE_KERNEL"), reason="it was not compiled"
)


def smooth_frame(draw, height, width, format):
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / draw.uniform(25, 60) + y / draw.uniform(25, 60) + draw.random() * 6) for _ in "rgb"]
    rgb = av.VideoFrame.from_ndarray((128 + 90 * np.stack(waves, -1)).astype(np.uint8))
    frame = rgb.reformat(format=format, threads=1)
    frame.colorspace = draw.choice([1, 2, 5, 6, 7, 9])
    frame.color_range = 2 if "j" in format else draw.choice([1, 2])
    return frame


def part_of(draw, height, width):
    rows, columns = draw.randint(1, height), draw.randint(1, width)
    return Box(draw.randint(0, height - rows), draw.randint(0, width - columns), rows, columns)


@needs_kernel
@pytest.mark.parametrize("format", FORMATS)
def test_any_size_crop_turn_and_matrix(format):
    draw = Random(format)
    for _ in range(25):
        stored, turn = (4 * draw.randint(4, 50), 16 * draw.randint(1, 12)), draw.randrange(8)
        frame = smooth_frame(draw, *stored, format)
        height, width = stored[::-1] if turn & 1 else stored
        size = draw.randint(1, 150), draw.randint(1, 150)
        view = View(part_of(draw, height, width), size, part_of(draw, *size), draw.random() < 0.5)
        ours, truth = np.zeros((2, 3, *view.crop[2:]), np.uint8)
        assert scaler.Scaler(height, width, turn).paint(frame, [(view, ours)])
        table = SimpleNamespace(height=height, width=width, orientation=turn)
        Painter(table, "bilinear").paint(frame, view, truth)
        assert np.square(ours - truth.astype(float)).mean() < 255**2 / 1e4, (stored, turn, view)  # 40 dB.


@needs_kernel
def test_the_portable_loops_give_the_same_bytes():
    subprocess.run(
        [sys.executable, ROOT / "tests/video/kernel_cases.py", scaler._kernel.__file__], check=True
    )


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="it needs gcc's sanitizer")
def test_no_byte_outside_a_plane_is_touched(tmp_path):
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(library):
        pytest.skip("gcc has no AddressSanitizer here")
    include = f"-I{sysconfig.get_paths()['include']}"
    flags = ["-O1", "-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", include]
    sources = (ROOT / "clippipes/media/kernel").glob("*.c")
    subprocess.run(["gcc", *flags, *sources, "-lm", "-o", tmp_path / "_kernel.so"], check=True)
    watched = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    command = [sys.executable, ROOT / "tests/video/kernel_cases.py", tmp_path / "_kernel.so"]
    subprocess.run(command, env=os.environ | watched, check=True)


def first_clip(folder):
    (folder / "a.mp4").write_bytes(h264())
    clips = cp.list_videos(folder).sample_clips(cp.RandomClips(4))
    return next(iter(clips.decode_clips(cp.Resize((40, 40)))))["video"].float()


@needs_kernel
def test_a_pipeline_uses_it(tmp_path, monkeypatch):
    monkeypatch.delattr(Painter, "_by_ffmpeg")
    assert first_clip(tmp_path).std() > 10
    assert "kernel" in scaler.scaler_name()


def test_without_it_ffmpegs_scaler_serves(tmp_path, monkeypatch):
    expected = first_clip(tmp_path)
    monkeypatch.setattr(scaler, "_kernel", None)
    assert (first_clip(tmp_path) - expected).abs().mean() < 8
    assert scaler.scaler_name() == "FFmpeg's"


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("turn", range(8))
def test_crops_that_share_a_pass_equal_those_painted_alone(turn, flip):
    frame = av.VideoFrame.from_ndarray(next(iter(pictures(1, (90, 120))))).reformat(format="yuv420p")
    height, width = (120, 90) if turn & 1 else (90, 120)
    table = SimpleNamespace(height=height, width=width, orientation=turn)
    crops = [Box(3, 0, 48, 48), Box(20, 17, 48, 48), Box(9, 29, 40, 33)]
    views = [View(Box(0, 0, height, width), (70, 66), crop, flip) for crop in crops]
    together = [(view, np.zeros((3, *view.crop[2:]), np.uint8)) for view in views]
    Painter(table).paint_all(frame, together)
    for view, shared in together:
        Painter(table).paint(frame, view, alone := np.ones_like(shared))
        assert np.array_equal(shared, alone)
