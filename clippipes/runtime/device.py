"""Move batches to a device ahead of their use, and normalise them there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch

from clippipes.core.ahead import look_ahead
from clippipes.errors import UsageError, check_type
from clippipes.runtime.steps import Step


@dataclass(frozen=True)
class Normalize:
    """Converts uint8 pixels to `(pixels / 255 - mean) / std`, on the pixels' device.

    Pass it as `Loader(normalize=...)`, or call it on a tensor, or on a dict or list of tensors.

    Args:
        mean, std: One number, or one for each channel.
        dtype: The result's floating-point type.
        channel_axis: The axis of the channels. None infers it from the shape. In a direct call, a shape
            can be ambiguous, as for clips of three frames, and then the axis must be given.

    Raises:
        UsageError: An argument is invalid. When called, the pixels are not uint8, or the channel axis is
            missing or ambiguous.

    Example:
        >>> cp.Normalize(0.5, 0.25)(torch.tensor([0, 255], dtype=torch.uint8))
        tensor([-2.,  2.])
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    _: KW_ONLY
    dtype: torch.dtype = torch.float32
    channel_axis: int | None = None

    def __post_init__(self) -> None:
        try:
            mean, std = self._values()
            valid = len(std) > 0 and bool((std > 0).all() and std.isfinite().all() and mean.isfinite().all())
        except (TypeError, ValueError, RuntimeError):
            valid = False
        if not valid:
            raise UsageError(
                f"mean={self.mean!r}, std={self.std!r} is not valid: pass one number, or one for each "
                "channel, all finite, with std above 0"
            )
        if not isinstance(self.dtype, torch.dtype) or not self.dtype.is_floating_point:
            raise UsageError(f"dtype={self.dtype!r} is not valid: pass a float type, such as torch.float32")
        check_type("channel_axis", self.channel_axis, int | None, "an axis, such as -4")

    def __call__(self, pixels: Any) -> Any:
        """Normalise a uint8 tensor, or each tensor in a dict or list."""
        return map_tensors(pixels, partial(self._one, None))

    def _one(self, layout: str | None, pixels: torch.Tensor) -> torch.Tensor:
        """Normalise one tensor. The batch's collated `layout` resolves an ambiguous channel axis."""
        if pixels.dtype != torch.uint8:  # Floats may already be in [0, 1], and would be scaled twice.
            raise UsageError(
                f"Normalize takes uint8 pixels, but got {pixels.dtype}: return uint8 from the transform, "
                "or normalise in the transform instead"
            )
        mean, std = (values.to(pixels.device, non_blocking=True) * 255 for values in self._values())
        shape = (
            -1,
            *[1] * (0 if len(mean) == 1 else self._axes_after_channels(pixels.shape, len(mean), layout)),
        )
        return pixels.float().sub_(mean.view(shape)).div_(std.view(shape)).to(self.dtype)

    def _values(self) -> Sequence[torch.Tensor]:
        pair = (torch.as_tensor(v, dtype=torch.float32).flatten() for v in (self.mean, self.std))
        return torch.broadcast_tensors(*pair)  # type: ignore[no-any-return, no-untyped-call]

    def _axes_after_channels(self, shape: torch.Size, channels: int, layout: str | None) -> int:
        axes = range(-4, 0) if self.channel_axis is None else [self.channel_axis]
        fitting = [axis for axis in axes if -len(shape) <= axis < len(shape) and shape[axis] == channels]
        if layout and len(fitting) > 1 and layout.index("C") - 4 in fitting:
            fitting = [layout.index("C") - 4]
        if len(fitting) != 1:
            raise UsageError(
                f"shape {tuple(shape)} has {'several axes' if fitting else 'no axis'} of size {channels} "
                "that could be the channels: check mean and std, or pass channel_axis, such as -4 for "
                "(B, C, T, H, W)"
            )
        return len(shape) - 1 - fitting[0] % len(shape)


def check_device(device: torch.device | str) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        raise UsageError(f"device={device!r} is not valid: pass a device, such as 'cuda:0'") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device={str(device)!r} is not available: torch sees {torch.cuda.device_count()} CUDA devices"
        )
    if device.type != "cuda":  # On CUDA, this probe would create a context, which workers cannot inherit.
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError):
            raise UsageError(f"device={str(device)!r} is not available to this build of torch") from None
    return device


def on_device(steps: Iterator[Step], device: torch.device) -> Iterator[Step]:
    """Move batches to `device`. On CUDA, copy the next batch on a side stream while this one is in use."""
    if device.type != "cuda":
        yield from (step._replace(item=map_tensors(step.item, partial(_moved, device))) for step in steps)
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


def _moved(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    is_refused = device.type == "mps" and tensor.dtype == torch.float64  # MPS has no float64.
    return (tensor.float() if is_refused else tensor).to(device)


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
