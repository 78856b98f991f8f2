"""Cropping, scaling and converting one frame: the compiled kernel against FFmpeg's scaler."""

import time
from random import Random
from unittest import mock

import numpy as np
import torch

import clippipes as cp
from benchmarks import footage
from clippipes.media import scaler
from clippipes.media.pixels import Painter
from clippipes.media.video.read import open_source


def measure(path, spatial):
    """Microseconds a frame for clips of 16, each with a crop of its own, and the worst PSNR."""
    video = open_source(path, None)
    frames = [frame for _, frame in video.decode(range(0, 64, 4))]
    out, times, errors = np.zeros((3, 16, 224, 224), np.uint8), [], []
    for seed in range(20):
        [view] = spatial.views(video.table.height, video.table.width, Random(seed))
        began, painter = time.perf_counter(), Painter(video.table)
        for step, frame in enumerate(frames):
            painter.paint(frame, view, out[:, step])
        times.append((time.perf_counter() - began) / len(frames))
        Painter(video.table, "bilinear").paint(frames[0], view, truth := np.empty_like(out[:, 0]))
        errors.append(np.square(out[:, 0] - truth.astype(float)).mean())
    return 1e6 * np.median(times), 10 * np.log10(255**2 / max(errors))


def run():
    torch.set_num_threads(1)
    results = {}
    for kind in ("256p", "720p"):
        for name, spatial in {
            "whole": cp.Resize((224, 224)),
            "random crop": cp.RandomResizedCrop(224),
        }.items():
            ours, theirs = [], []
            for path in footage.kinetics(kind):
                ours.append(measure(path, spatial))
                with mock.patch.object(scaler, "_kernel", None):
                    theirs.append(measure(path, spatial))
            (kernel, kernel_db), (ffmpeg, ffmpeg_db) = np.transpose(ours), np.transpose(theirs)
            results[f"{kind}, {name}"] = {
                "kernel µs": kernel.mean(),
                "FFmpeg µs": ffmpeg.mean(),
                "ratio": ffmpeg.mean() / kernel.mean(),
                "least dB": [kernel_db.min(), ffmpeg_db.min()],
            }
    return results
