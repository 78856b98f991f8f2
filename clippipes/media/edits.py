"""The pixels of augmentation, by OpenCV and numpy. They are changed in place, and without the GIL.

Each function takes a uint8 clip of shape (3, T, H, W), which lies in one block of memory in that order or as
(T, 3, H, W). It gives what torchvision's function of that name gives, to within the roundings in the manual.
Calls cover many frames where they can, since each has to take the GIL back.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from clippipes.process import ForkGuard
from clippipes.sampling.augment import Edit
from clippipes.sampling.spatial import Box

Clip = Any
Colour = tuple[int, ...]

_FLOOR = -0.499  # OpenCV rounds to the nearest level, and torchvision rounds down.
_LUMA = (0.2989, 0.587, 0.114)
_NOISE_MEAN, _NOISE_STD = 0.45 * 255, 0.225 * 255
_CACHED_PIXELS = 150_000  # So many pixels' 16-bit working arrays stay in a core's own cache.

cv2.setNumThreads(0)  # Clips are already spread over the cores, and OpenCV's threads do not survive `fork`.
_guard = ForkGuard()  # One global mutex protects OpenCV's thread-local data.


def apply_edits(clip: Clip, edits: Sequence[Edit]) -> None:
    with _guard.lock():
        for name, arguments in edits:
            globals()[name](clip, *arguments)


def brightness(clip: Clip, factor: float) -> None:
    cv2.convertScaleAbs(rows := _rows(clip), rows, factor, _FLOOR)


def saturation(clip: Clip, factor: float) -> None:
    grey = _grey(clip)
    for channel in _channels(clip):
        cv2.addWeighted(channel, factor, grey, 1 - factor, _FLOOR, channel)


def contrast(clip: Clip, factor: float) -> None:
    sums = [cv2.reduce(channel, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S) for channel in _channels(clip)]
    means = np.dot(np.hstack(sums).view(np.uint32), _LUMA) / clip[0, 0].size
    for frame, mean in zip(_channels(clip).swapaxes(0, 1), means.tolist(), strict=True):
        floored_mean = max(0, mean - 0.5)
        frame[...] = cv2.addWeighted(frame, factor, frame, 0, (1 - factor) * floored_mean + _FLOOR)


def grayscale(clip: Clip) -> None:
    _channels(clip)[...] = _grey(clip)


def hue(clip: Clip, turns: float) -> None:
    """Hue is counted in sixths of a turn times the pixel's chroma, which needs no division.

    OpenCV's own 8-bit HSV is no faster, and is off by up to six levels.
    """
    thirds = round(3 * turns)  # A third of a turn only exchanges the channels.
    sixths, channels = 6 * turns - 2 * thirds, _channels(clip)
    step = max(1, _CACHED_PIXELS // channels.shape[2])
    for first in range(0, channels.shape[1], step):
        part = channels[:, first : first + step]
        red, green, blue = wide = part.astype(np.int16)
        high, low = wide.max(0), wide.min(0)
        chroma = high - low
        angle = high - red + green + blue - low - low  # From red, in either direction.
        angle *= (green - blue) >> 15 | 1
        angle = cv2.addWeighted(angle, 1, chroma, sixths, 0)
        # A channel is highest within a sixth of a turn of its own hue, and lowest from two sixths away.
        np.subtract(angle, third := chroma + chroma, out=green)
        np.add(angle, third, out=blue)
        red[...] = angle
        np.abs(wide, out=wide)
        wide -= third + chroma
        np.abs(wide, out=wide)
        wide += low - chroma
        np.minimum(np.maximum(wide, low, out=wide), high, out=wide)
        for at, channel in enumerate(wide):
            part[(at + thirds) % 3] = channel


def sharpness(clip: Clip, factor: float) -> None:
    """Blends with a mean of 3 × 3 pixels in which the centre counts five times. The border stays."""
    if min(clip.shape[2:]) > 2:
        edges = np.s_[:, :, :: clip.shape[2] - 1], np.s_[..., :: clip.shape[3] - 1]
        borders, rows, share = [clip[edge].copy() for edge in edges], _rows(clip), (1 - factor) * 9 / 13
        cv2.addWeighted(rows, 1 - share, cv2.blur(rows, (3, 3)), share, _FLOOR, rows)
        clip[edges[0]], clip[edges[1]] = borders


def posterize(clip: Clip, bits: int) -> None:
    np.bitwise_and(rows := _rows(clip), 256 - (256 >> bits), out=rows)


def solarize(clip: Clip, threshold: float) -> None:
    rows = _rows(clip)
    rows ^= cv2.threshold(rows, math.ceil(threshold) - 1, 255, cv2.THRESH_BINARY)[1]


def autocontrast(clip: Clip) -> None:
    planes = _planes(clip)
    for plane, low, high in zip(
        planes, planes.min((1, 2)).tolist(), planes.max((1, 2)).tolist(), strict=True
    ):
        if 0 < high - low < 255:
            cv2.convertScaleAbs(plane, plane, scale := 255 / (high - low), _FLOOR - low * scale)


def equalize(clip: Clip) -> None:
    """By Pillow's rule, as in torchvision. OpenCV's `equalizeHist` has another."""
    planes = _planes(clip)
    counts = np.array([cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel() for plane in planes], int)
    below = counts.cumsum(1) - counts
    steps = np.where(counts > 0, below, 0).max(1, keepdims=True) // 255
    tables = np.minimum((below + steps // 2) // np.maximum(steps, 1), 255).astype(np.uint8)
    for plane, table, step in zip(planes, tables, steps.ravel().tolist(), strict=True):
        if step:
            cv2.LUT(plane, table, plane)


def blur(clip: Clip, sizes: tuple[int, int], sigmas: tuple[float, float]) -> None:
    # Past four sigmas, no weight can move a level.
    across, down = (
        min(size, 2 * math.ceil(4 * sigma) + 1) for size, sigma in zip(sizes, sigmas, strict=True)
    )
    kernels = cv2.getGaussianKernel(across, sigmas[0]), cv2.getGaussianKernel(down, sigmas[1])
    for plane in _planes(clip):
        cv2.sepFilter2D(plane, -1, *kernels, plane)


def erase(clip: Clip, box: Box, colour: Colour) -> None:
    clip[:, :, *box.slices] = np.array(colour, np.uint8).reshape(3, 1, 1, 1)


def erase_with_noise(clip: Clip, box: Box, seed: int) -> None:
    noise = np.random.default_rng(seed).normal(_NOISE_MEAN, _NOISE_STD, (3, 1, box.height, box.width))
    clip[:, :, *box.slices] = noise.round().clip(0, 255).astype(np.uint8)


def translate(clip: Clip, right: int, down: int, fill: Colour) -> None:
    height, width = clip.shape[2:]
    size = max(0, height - abs(down)), max(0, width - abs(right))
    kept = clip[:, :, *Box(max(0, -down), max(0, -right), *size).slices].copy()
    erase(clip, Box(0, 0, height, width), fill)
    clip[:, :, *Box(max(0, down), max(0, right), *size).slices] = kept


def shear(clip: Clip, across: float, down: float, fill: Colour) -> None:
    """About the top left corner."""
    _warp(clip, np.array([[1, across, across / 2], [down, 1, down / 2]]), fill)


def rotate(clip: Clip, degrees: float, fill: Colour) -> None:
    """Anticlockwise, about the centre."""
    height, width = clip.shape[2:]
    _warp(clip, cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -degrees, 1), fill)


def _warp(clip: Clip, to_source: Any, fill: Colour) -> None:
    """Four planes are warped as one picture's channels, which is half as fast again as one at a time."""
    planes = [(plane, level) for channel, level in zip(clip, fill, strict=True) for plane in channel]
    for first in range(0, len(planes), 4):
        group, levels = zip(*planes[first : first + 4], strict=True)
        warped = cv2.warpAffine(
            cv2.merge(group),
            to_source,
            group[0].shape[::-1],
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=levels,
        )
        cv2.split(warped, group)


def _grey(clip: Clip) -> Any:
    red, green, blue = _channels(clip)
    grey = cv2.addWeighted(red, _LUMA[0], green, _LUMA[1], 0)
    return cv2.addWeighted(grey, 1, blue, _LUMA[2], _FLOOR, grey)


def _channels(clip: Clip) -> Any:
    """A view of shape (3, T, H * W)."""
    return clip.reshape(*clip.shape[:2], -1)


def _planes(clip: Clip) -> Any:
    """A view of shape (3 * T, H, W), in the order of memory."""
    return (clip if clip.flags.c_contiguous else clip.swapaxes(0, 1)).reshape(-1, *clip.shape[2:])


def _rows(clip: Clip) -> Any:
    return _planes(clip).reshape(-1, clip.shape[3])
