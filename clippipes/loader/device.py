"""Move batches to a device ahead of their use, and normalise them there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from clippipes.errors import UsageError
from clippipes.loader.workers import Step
from clippipes.pipes.ahead import look_ahead


@dataclass(frozen=True)
class Normalize:
    """Turns pixels from 0 to 255 into `(pixels / 255 - mean) / std`, on the device where they are.

    `channel_axis` is -4 for (..., C, T, H, W), and -3 for (..., T, C, H, W) or for images.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    dtype: torch.dtype = torch.float32
    channel_axis: int = -4

    def __post_init__(self) -> None:
        if len(self.mean) != len(self.std) or not all(value > 0 for value in self.std):
            raise UsageError(
                f"std={self.std!r} is not valid: pass a positive number for each of mean={self.mean!r}"
            )

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        has_axis = -pixels.ndim <= self.channel_axis < pixels.ndim
        if not has_axis or pixels.shape[self.channel_axis] != len(self.mean):
            raise UsageError(
                f"axis {self.channel_axis} of shape {tuple(pixels.shape)} is not {len(self.mean)} channels: "
                "pass the layout's channel_axis"
            )
        shape = (-1, *[1] * (pixels.ndim - 1 - self.channel_axis % pixels.ndim))
        mean, std = (
            torch.tensor(v).to(pixels.device, non_blocking=True).view(shape) for v in (self.mean, self.std)
        )
        return pixels.to(torch.float32, copy=True).sub_(mean * 255).div_(std * 255).to(self.dtype)


def check_device(device: torch.device | str) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise UsageError(f"device={device!r} is not valid: pass, say, 'cuda:0'") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device={str(device)!r} is not available: torch sees {torch.cuda.device_count()} CUDA devices"
        )
    if device.type != "cuda":  # There, this would make a context, which workers cannot inherit.
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError):
            raise UsageError(f"device={str(device)!r} is not available to this build of torch") from None
    return device


def on_device(steps: Iterator[Step], device: torch.device) -> Iterator[Step]:
    """For CUDA, the next batch is copied on a side stream while this one is in use."""
    if device.type != "cuda":
        yield from (step._replace(item=map_tensors(step.item, lambda t: t.to(device))) for step in steps)
        return
    side: Any = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def start(step: Step) -> tuple[Step, Any]:
        with torch.cuda.stream(side):
            item = map_tensors(step.item, lambda t: pinned(t).to(device, non_blocking=True))
            return step._replace(item=item), side.record_event()

    for step, copied in look_ahead(map(start, steps), lambda waiting: len(waiting) > 1):
        current = torch.cuda.current_stream(device)
        current.wait_event(copied)
        map_tensors(step.item, lambda t, stream=current: t.record_stream(stream))  # type: ignore[misc]
        yield step


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor


def map_tensors(item: Any, fn: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(item, torch.Tensor):
        return fn(item)
    if isinstance(item, dict):
        return {key: map_tensors(value, fn) for key, value in item.items()}
    if isinstance(item, tuple) and hasattr(item, "_make"):
        return item._make(map_tensors(value, fn) for value in item)
    if type(item) in (list, tuple):
        return type(item)(map_tensors(value, fn) for value in item)
    return item
