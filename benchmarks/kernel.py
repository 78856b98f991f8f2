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
    """For the kernel and for FFmpeg: microseconds a frame, as each leaves the decoder, and the worst PSNR."""
    video, out = open_source(path, None), np.ones((8, 3, 16, 224, 224), np.uint8)
    times, errors = np.zeros((2, len(out))), np.zeros((2, len(out)))
    for seed, clip in enumerate(out):
        [view] = spatial.views(video.table.height, video.table.width, Random(seed))
        for side, kernel in enumerate((scaler._kernel, None)):
            with mock.patch.object(scaler, "_kernel", kernel):
                painter = Painter(video.table)
                for step, frame in video.decode(range(16)):
                    began = time.perf_counter()
                    painter.paint(frame, view, clip[:, step])
                    times[side, seed] += (time.perf_counter() - began) / 16
            Painter(video.table, "bilinear").paint(frame, view, truth := np.empty_like(clip[:, 0]))
            errors[side, seed] = np.square(clip[:, -1] - truth.astype(float)).mean()
    return 1e6 * np.median(times, axis=1), 10 * np.log10(255**2 / errors.max(axis=1))


def run():
    torch.set_num_threads(1)
    results = {}
    for kind in ("256p", "720p"):
        for name, spatial in {
            "whole": cp.Resize((224, 224)),
            "random crop": cp.RandomResizedCrop(224),
        }.items():
            found = np.array([measure(path, spatial) for path in footage.kinetics(kind)])
            kernel, ffmpeg = found[:, 0].mean(axis=0)
            results[f"{kind}, {name}"] = {
                "kernel µs": kernel,
                "FFmpeg µs": ffmpeg,
                "ratio": ffmpeg / kernel,
                "least dB": found[:, 1].min(axis=0).tolist(),
            }
    return results
