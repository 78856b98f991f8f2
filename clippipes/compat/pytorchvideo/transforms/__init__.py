"""Transforms of samples, and of clips of shape (C, T, H, W). They mix with torchvision's, and need none."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from clippipes.compat.pytorchvideo.transforms import functional
from clippipes.errors import UsageError, check_int

__all__ = [
    "ApplyTransformToKey",
    "Div255",
    "Normalize",
    "Permute",
    "RandomShortSideScale",
    "RemoveKey",
    "ShortSideScale",
    "UniformCropVideo",
    "UniformTemporalSubsample",
    "functional",
]


class ApplyTransformToKey:
    """Replaces one value of a sample, in place."""

    def __init__(self, key: str, transform: Callable[[Any], Any]) -> None:
        self._key, self._transform = key, transform

    def __call__(self, x: dict[str, Any]) -> dict[str, Any]:
        x.update({self._key: self._transform(x[self._key])})
        return x


class RemoveKey(Module):
    """Removes a key from a sample, if it is there."""

    def __init__(self, key: str) -> None:
        super().__init__()
        self._key = key

    def forward(self, x: dict[str, Any]) -> dict[str, Any]:
        x.pop(self._key, None)
        return x


class UniformTemporalSubsample(Module):
    """Keeps `num_samples` evenly spaced frames."""

    def __init__(self, num_samples: int, temporal_dim: int = -3) -> None:
        super().__init__()
        check_int("num_samples", num_samples)
        self._arguments = (num_samples, temporal_dim)

    def forward(self, x: Tensor) -> Tensor:
        return functional.uniform_temporal_subsample(x, *self._arguments)


class ShortSideScale(Module):
    """Scales the short side to `size`."""

    def __init__(self, size: int, interpolation: str = "bilinear", backend: str = "pytorch") -> None:
        super().__init__()
        check_int("size", size)
        self._arguments = (size, interpolation, backend)

    def forward(self, x: Tensor) -> Tensor:
        return functional.short_side_scale(x, *self._arguments)


class RandomShortSideScale(Module):
    """Scales the short side to a size from `min_size` to `max_size`, drawn from torch's global generator."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: str = "bilinear", backend: str = "pytorch"
    ) -> None:
        super().__init__()
        check_int("min_size", min_size)
        check_int("max_size", max_size, min_size)
        self._sizes, self._arguments = (min_size, max_size + 1), (interpolation, backend)

    def forward(self, x: Tensor) -> Tensor:
        return functional.short_side_scale(x, int(torch.randint(*self._sizes, ())), *self._arguments)


class UniformCropVideo(Module):
    """Crops a sample at the start, middle or end of its long side, as its `aug_index` is 0, 1 or 2."""

    def __init__(self, size: int, video_key: str = "video", aug_index_key: str = "aug_index") -> None:
        super().__init__()
        check_int("size", size)
        self._size, self._key, self._place_key = size, video_key, aug_index_key

    def forward(self, x: dict[str, Any]) -> dict[str, Any]:
        x[self._key] = functional.uniform_crop(x[self._key], self._size, x[self._place_key])
        return x


class Normalize(Module):
    """`(x - mean) / std` for each channel. It does not divide by 255."""

    def __init__(
        self, mean: Sequence[float] | float, std: Sequence[float] | float, inplace: bool = False
    ) -> None:
        super().__init__()
        if not torch.as_tensor(std).all():
            raise UsageError(f"std={std!r} is not valid: pass numbers other than 0")
        self.mean, self.std, self.inplace = mean, std, inplace

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or not x.is_floating_point():
            raise UsageError(
                f"the clip is {x.dtype} {tuple(x.shape)}: pass a float tensor of shape (C, T, H, W)"
            )
        mean, std = (torch.as_tensor(value).to(x).reshape(-1, 1, 1, 1) for value in (self.mean, self.std))
        return (x if self.inplace else x.clone()).sub_(mean).div_(std)


class Div255(Module):
    """Scales 0 to 255 into 0 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.div_255(x)


class Permute(Module):
    """Reorders axes."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self._dims = tuple(dims)

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self._dims)
