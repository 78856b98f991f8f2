"""Functions on clips of shape (C, T, H, W)."""

import math

import torch

from clippipes.errors import UsageError, check_choice, check_int


def uniform_temporal_subsample(x: torch.Tensor, num_samples: int, temporal_dim: int = -3) -> torch.Tensor:
    """`num_samples` evenly spaced frames from the first to the last, with repeats if there are too few."""
    check_int("num_samples", num_samples)
    # Rounded in float32, as pretrained models saw it: whole-number arithmetic picks a few other frames.
    places = torch.linspace(0, x.shape[temporal_dim] - 1, num_samples, dtype=torch.float32)
    return x.index_select(temporal_dim, places.long().to(x.device))


def short_side_scale(
    x: torch.Tensor, size: int, interpolation: str = "bilinear", backend: str = "pytorch"
) -> torch.Tensor:
    """Scale the short side to `size`, with no antialiasing. The long side is rounded down."""
    check_choice("backend", backend, ("pytorch",))
    if x.ndim != 4 or not x.is_floating_point():
        raise UsageError(f"the clip is {x.dtype} {tuple(x.shape)}: pass a float tensor of shape (C, T, H, W)")
    shape = [math.floor(side / min(x.shape[2:]) * size) for side in x.shape[2:]]
    return torch.nn.functional.interpolate(x, shape, mode=interpolation)


def uniform_crop(images: torch.Tensor, size: int, spatial_idx: int) -> torch.Tensor:
    """A square from the start (0), middle (1) or end (2) of the long side, centred on the other."""
    check_choice("spatial_idx", spatial_idx, (0, 1, 2))
    height, width = images.shape[-2:]
    if min(height, width) < size:
        raise UsageError(f"a crop of {size} does not fit {width}x{height} frames: scale the short side first")
    places = (1, spatial_idx) if width >= height else (spatial_idx, 1)
    top, left = (
        ((side - size) * place + 1) // 2 for side, place in zip((height, width), places, strict=True)
    )
    return images[..., top : top + size, left : left + size]


def div_255(x: torch.Tensor) -> torch.Tensor:
    return x / 255
