"""A video's id and a frame's number as a picture: a 5 × 5 grid of four greys, with a checksum."""

import zlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clippipes.errors import UsageError

FIELD_BITS = 18
_CHECK_BITS = 14
_CELLS = 5
_DARKEST, _STEP = 20, 72


def draw_stamp(video_id: int, frame_number: int, size: tuple[int, int]) -> NDArray[np.uint8]:
    """An RGB picture, (H, W, 3), that `read_stamps` reads back."""
    code = _with_checksum(video_id << FIELD_BITS | frame_number)
    digits = np.array([code >> 2 * cell & 3 for cell in range(_CELLS**2)]).reshape(_CELLS, _CELLS)
    rows, columns = (np.arange(length) * _CELLS // length for length in size)
    greys = (_DARKEST + _STEP * digits).astype(np.uint8)
    return np.repeat(greys[rows][:, columns, None], 3, axis=2)


def read_stamps(frames: torch.Tensor | NDArray[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Read the video id and frame number that `write_video` stamped into each frame.

    A stamp survives lossy compression, a horizontal flip, resizing to as little as 16 × 16, and cropping a
    tenth off the height and width. A frame that was cropped further, or has no stamp, reads as -1.

    Args:
        frames: A uint8 tensor or array `(..., C, H, W)`. For a CTHW batch, pass `video.transpose(-4, -3)`.

    Returns:
        `(video_ids, frame_numbers)`, two int64 tensors with the leading dimensions of `frames`.

    Raises:
        UsageError: `frames` is not uint8 with 1 or 3 channels on that axis.

    Example:
        >>> from clippipes.testing import read_stamps
        >>> read_stamps(cp.read_frames("videos/dog/video_000005.mp4", [3, 17]))
        (tensor([5, 5]), tensor([ 3, 17]))
    """
    pixels = torch.as_tensor(frames).cpu()
    if pixels.dtype != torch.uint8 or pixels.ndim < 3 or pixels.shape[-3] not in (1, 3):
        raise UsageError(
            f"frames are {pixels.dtype} {tuple(pixels.shape)}: pass uint8 (..., C, H, W); "
            "for a batch's (..., C, T, H, W), pass video.transpose(-4, -3)"
        )
    rows, columns = ((2 * torch.arange(_CELLS) + 1) * length // (2 * _CELLS) for length in pixels.shape[-2:])
    greys = pixels[..., rows, :][..., columns].float().mean(-3)
    grids = ((greys - _DARKEST) / _STEP).round().clamp(0, 3).long().reshape(-1, _CELLS, _CELLS)
    stamps = torch.tensor([_decode(grid) for grid in grids.numpy()], dtype=torch.int64)
    video_ids, frame_numbers = stamps.reshape(*pixels.shape[:-3], 2).unbind(-1)
    return video_ids, frame_numbers


def _decode(grid: NDArray[np.int64]) -> tuple[int, int]:
    for digits in (grid, grid[:, ::-1]):
        code = sum(digit << 2 * cell for cell, digit in enumerate(digits.ravel().tolist()))
        if code == _with_checksum(code >> _CHECK_BITS):
            return divmod(code >> _CHECK_BITS, 1 << FIELD_BITS)
    return -1, -1


def _with_checksum(payload: int) -> int:
    return payload << _CHECK_BITS | zlib.crc32(payload.to_bytes(5)) % (1 << _CHECK_BITS)
