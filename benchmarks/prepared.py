"""What `prepare` does to the size and quality of the Kinetics footage."""

import os

import numpy as np

import clippipes as cp
from benchmarks import footage


def run():
    sources = footage.dataset("256p", 4), footage.prepared("256p", 4)
    paths = [[video.path for video in cp.list_videos(source)] for source in sources]
    errors = []
    for pair in zip(*paths, strict=True):
        before, after = (cp.read_frames(path, range(cp.probe(path).num_frames)).float() for path in pair)
        errors.append(float((before - after).square().mean()))
    sizes = [sum(os.path.getsize(path) for path in side) for side in paths]
    psnr = 10 * np.log10(255**2 / np.array(errors))
    return {
        "size against the originals": sizes[1] / sizes[0],
        "RGB PSNR dB": [round(float(db), 1) for db in psnr],
    }
