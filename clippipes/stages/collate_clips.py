"""Lists of decoded samples to batches of tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import torch

from clippipes.clips.buffers import stack
from clippipes.clips.views import across
from clippipes.core.map import Map
from clippipes.core.run import GAP, Run
from clippipes.errors import UsageError, check_choice

Uneven = Literal["pad", "list"]

_BY_FRAME = ("frame_indices", "pts_seconds")
_BY_VIEW = ("crop_box", "crop_scale", "crop_flip")


def check_layout(layout: str) -> None:
    if not isinstance(layout, str) or sorted(layout) != sorted("TCHW"):
        raise UsageError(f"layout={layout!r} is not valid: pass an order of T, C, H and W, such as 'CTHW'")


@dataclass(eq=False, repr=False)
class CollateClips(Map):
    NAME = "collate_clips"
    keeps_examples = False
    layout: str
    uneven: Uneven | None = None

    def setup(self) -> None:
        check_layout(self.layout)
        check_choice("uneven", self.uneven, (None, *get_args(Uneven)))
        self.declare(layout=self.layout)

    def process(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        for item in items:
            with run.stats.timing("collate_seconds"):
                batch = item if item is GAP else self._collate(item)
            yield batch

    def _collate(self, samples: Any) -> dict[str, Any]:
        if not isinstance(samples, list) or not isinstance(samples[0], dict) or "video" not in samples[0]:
            raise UsageError(
                "collate_clips takes lists of decoded clips: call batch and decode_clips before it"
            )
        videos = [sample["video"] for sample in samples]
        batch = {"video": across(partial(self._videos, [s.get("path") for s in samples]), videos)}
        for key in dict.fromkeys(key for sample in samples for key in sample if key != "video"):
            values = [sample.get(key) for sample in samples]
            if key in _BY_FRAME and self.uneven:
                batch[key] = across(list if self.uneven == "list" else partial(_padded, fill=-1), values)
            elif key in (*_BY_FRAME, *_BY_VIEW) and all(isinstance(value, dict) for value in values):
                batch[key] = across(_collate, values)
            else:
                batch[key] = _collate(values, may_differ=bool(self.uneven))
        if self.uneven == "pad":
            batch["frame_mask"], batch["true_size"] = across(_frame_mask, videos), across(_true_sizes, videos)
        return batch

    def _videos(self, paths: list[Any], clips: list[torch.Tensor]) -> Any:
        axes = ["TCHW".index(axis) - 4 for axis in self.layout]
        videos = [clip.movedim(axes, [-4, -3, -2, -1]) for clip in clips]
        if self.uneven == "list":
            return [video.contiguous() for video in videos]
        odd = next((at for at, clip in enumerate(clips) if clip.shape != clips[0].shape), None)
        if odd is None:
            return stack(videos).contiguous()
        if self.uneven == "pad":
            return _padded(videos, fill=0)
        raise UsageError(
            f"{paths[0]} gives a clip of shape {tuple(clips[0].shape)}, and {paths[odd]} "
            f"{tuple(clips[odd].shape)}: "
            "crop to one size, as with decode_clips(CenterCrop(224)), or pass uneven='pad' or 'list'"
        )


def _padded(tensors: list[torch.Tensor], fill: int) -> torch.Tensor:
    """Stacked, with each axis filled at its end."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    batch = tensors[0].new_full((len(tensors), *shape), fill)
    for row, tensor in zip(batch, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return batch


def _true_sizes(clips: list[torch.Tensor]) -> torch.Tensor:
    return torch.tensor([(clip.shape[-4], *clip.shape[-2:]) for clip in clips])


def _frame_mask(clips: list[torch.Tensor]) -> torch.Tensor:
    lengths = _true_sizes(clips)[:, :1]
    return torch.arange(int(lengths.max())) < lengths


def _collate(values: list[Any], may_differ: bool = False) -> Any:
    """A tensor of tensors or numbers, and a list of anything else."""
    if all(isinstance(value, torch.Tensor) for value in values):
        return values if may_differ and len({value.shape for value in values}) > 1 else torch.stack(values)
    if all(isinstance(value, int) for value in values):
        return torch.tensor(values)
    if all(isinstance(value, int | float) for value in values):
        return torch.tensor(values, dtype=torch.float64)
    return values
