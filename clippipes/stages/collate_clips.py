"""Collate lists of decoded samples into batches of tensors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import torch

from clippipes.clips.views import across
from clippipes.core.map import Map
from clippipes.core.run import GAP, Run
from clippipes.errors import UsageError, check_choice, check_type
from clippipes.media.buffers import stack

Uneven = Literal["pad", "list"]

_BY_FRAME = {"frame_indices": -1, "pts_seconds": -1, "frame_mask": False}
"""The per-frame keys, and the padding value of each."""
_BY_VIEW = ("crop_box", "crop_scale", "crop_flip", "source_size", "source_fps", "source_frames")


def check_layout(layout: str) -> None:
    if not isinstance(layout, str) or sorted(layout) != sorted("TCHW"):
        raise UsageError(f"layout={layout!r} is not valid: pass an order of T, C, H and W, such as 'CTHW'")


@dataclass(eq=False, repr=False)
class CollateClips(Map):
    NAME = "collate_clips"
    keeps_examples = False
    layout: str
    uneven: Uneven | None = None
    ragged: Sequence[str] | None = None

    def setup(self) -> None:
        check_layout(self.layout)
        check_choice("uneven", self.uneven, (None, *get_args(Uneven)))
        self.ragged = [self.ragged] if isinstance(self.ragged, str) else self.ragged
        check_type("ragged", self.ragged, list | tuple | set | None, "a list of keys, such as ['boxes']")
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
        _check_forms(samples)
        videos, is_list = [sample["video"] for sample in samples], isinstance(samples[0].get("path"), list)
        if is_list:
            batch = {"video": [across(lambda own: self._laid_out(own[0]).contiguous(), [v]) for v in videos]}
        else:
            batch = {"video": across(partial(self._videos, [s.get("path") for s in samples]), videos)}
        keys = dict.fromkeys(key for sample in samples for key in sample if key != "video")
        if missing := [key for key in self.ragged or () if key not in keys]:
            raise UsageError(
                f"ragged= lists {missing}, but the samples only have the keys {list(keys)}: make them agree"
            )
        has_mask = any(map(_has_mask, samples))
        by_frame = [] if is_list else [key for key in _BY_FRAME if has_mask or key != "frame_mask"]
        for key in keys:
            values = [sample.get(key) for sample in samples]
            if key == "frame_mask" and has_mask:  # In a mix, a sample with no mask has no padded frames.
                values = [
                    _all_real(s) if mask is None else mask for s, mask in zip(samples, values, strict=True)
                ]
            batch[key] = values if key in (self.ragged or ()) else self._column(key, values, by_frame)
        if self.uneven == "pad" and not is_list:
            batch["frame_mask"] = batch["frame_mask"] if has_mask else across(_frame_mask, videos)
            batch["true_size"] = across(_true_sizes, videos)
        return batch

    def _column(self, key: str, values: list[Any], by_frame: list[str]) -> Any:
        if key in by_frame and self.uneven:
            return across(list if self.uneven == "list" else partial(_padded, fill=_BY_FRAME[key]), values)
        if key in (*by_frame, *_BY_VIEW) and all(isinstance(value, dict) for value in values):
            return across(partial(_collate, key), values)
        is_own = key not in ("label", "audio", *_BY_VIEW)
        if self.uneven == "list" and is_own and any(getattr(value, "ndim", 0) for value in values):
            return values
        return _collate(key, values)

    def _laid_out(self, clip: torch.Tensor) -> torch.Tensor:
        return clip.movedim(["TCHW".index(axis) - 4 for axis in self.layout], [-4, -3, -2, -1])

    def _videos(self, paths: list[Any], clips: list[torch.Tensor]) -> Any:
        videos = clips if self.layout == "TCHW" else list(map(self._laid_out, clips))
        if self.uneven == "list":
            return [video.contiguous() for video in videos]
        odd = next((at for at, clip in enumerate(clips) if clip.shape != clips[0].shape), None)
        if odd is None:
            return stack(videos).contiguous()
        if self.uneven == "pad":
            return _padded(videos, fill=0)
        raise UsageError(
            f"{paths[0]} has a clip of shape {tuple(clips[0].shape)}, but {paths[odd]} has "
            f"{tuple(clips[odd].shape)}: "
            "crop to one size, as with decode_clips(CenterCrop(224)), or pass uneven='pad' or 'list'"
        )


def _check_forms(samples: list[dict[str, Any]]) -> None:
    """Check that `video` has the same structure in every sample. Datasets in a mix may differ."""

    def form(sample: dict[str, Any]) -> str:
        if isinstance(sample.get("path"), list):
            return "a list of videos"
        return (
            f"the views {sorted(map(str, sample['video']))}"
            if isinstance(sample["video"], dict)
            else "one video"
        )

    if odd := next((sample for sample in samples if form(sample) != form(samples[0])), None):
        raise UsageError(
            f"`video` cannot be collated: {samples[0].get('path')} has {form(samples[0])}, but "
            f"{odd.get('path')} has {form(odd)}. Give the datasets the same streams, or make every example a "
            'list of videos, as with columns={"path": ["video"]}'
        )


def _has_mask(sample: dict[str, Any]) -> bool:
    """Whether the sample has a `frame_mask` that was made by a sampler."""
    mask, numbers = sample.get("frame_mask"), sample.get("frame_indices")
    if isinstance(mask, torch.Tensor) and isinstance(numbers, torch.Tensor):
        return mask.dtype == torch.bool and mask.shape == numbers.shape
    return isinstance(mask, dict) and isinstance(numbers, dict)


def _all_real(sample: dict[str, Any]) -> Any:
    return across(lambda numbers: numbers[0] >= 0, [sample["frame_indices"]])


def _padded(tensors: list[torch.Tensor], fill: int) -> torch.Tensor:
    """Stack the tensors, padding the end of each axis with `fill`."""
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


def _collate(key: str, values: list[Any]) -> Any:
    """Stack tensors or numbers into a tensor. Anything else stays a list."""
    if all(isinstance(value, torch.Tensor) for value in values):
        if len(shapes := sorted({tuple(value.shape) for value in values})) > 1:
            raise UsageError(
                f"`{key}` cannot be collated: it has the shapes {shapes[0]} and {shapes[-1]}; "
                f"give it one shape in all samples, or pass ragged=[{key!r}] to collate_clips to get a list"
            )
        return torch.stack(values)
    if all(isinstance(value, int) for value in values):
        return torch.tensor(values)
    if all(isinstance(value, int | float) for value in values):
        return torch.tensor(values, dtype=torch.float64)
    return values
