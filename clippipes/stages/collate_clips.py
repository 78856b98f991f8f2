"""Lists of decoded samples to batches of tensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from clippipes.clips.buffers import stack
from clippipes.core.map import Map
from clippipes.core.run import GAP, Run
from clippipes.errors import UsageError


def check_layout(layout: str) -> None:
    if not isinstance(layout, str) or sorted(layout) != sorted("TCHW"):
        raise UsageError(f"layout={layout!r} is not valid: pass an order of T, C, H and W, such as 'CTHW'")


@dataclass(eq=False, repr=False)
class CollateClips(Map):
    NAME = "collate_clips"
    keeps_examples = False
    layout: str

    def setup(self) -> None:
        check_layout(self.layout)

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
        first = samples[0]
        for sample in samples:
            if sample["video"].shape != first["video"].shape:
                raise UsageError(
                    f"{first.get('path')} gives a clip of shape {tuple(first['video'].shape)}, "
                    f"and {sample.get('path')} {tuple(sample['video'].shape)}: "
                    "crop to one size, as with decode_clips(CenterCrop(224))"
                )
        axes = ["TCHW".index(axis) - 4 for axis in self.layout]
        videos = [sample["video"].movedim(axes, [-4, -3, -2, -1]) for sample in samples]
        keys = dict.fromkeys(key for sample in samples for key in sample if key != "video")
        others = {key: _collate([sample.get(key) for sample in samples]) for key in keys}
        return {"video": stack(videos).contiguous(), **others}


def _collate(values: list[Any]) -> Any:
    """A tensor of tensors or numbers, and a list of anything else."""
    if all(isinstance(value, torch.Tensor) for value in values):
        return torch.stack(values)
    if all(isinstance(value, int) for value in values):
        return torch.tensor(values)
    if all(isinstance(value, int | float) for value in values):
        return torch.tensor(values, dtype=torch.float64)
    return values
