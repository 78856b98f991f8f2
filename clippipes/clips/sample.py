"""Build the sample dict that users receive from a clip and its arrays."""

from collections.abc import Sequence
from typing import Any

import torch

from clippipes.clips.clip import Clip, Name
from clippipes.clips.render import Part, Rendered
from clippipes.clips.transform import Transform, apply_seeded
from clippipes.clips.views import across
from clippipes.stats import Stats


def arrays_of(
    clip: Clip, rendered: Rendered, transforms: dict[Name, Transform], keys: Sequence[str], stats: Stats
) -> dict[str, Any]:
    """Return a sample's arrays. For a list of videos, each of `keys` maps to a list with one entry each."""
    if clip.parts is None:
        return _part_arrays(clip, rendered[0], transforms, stats)
    parts = [_part_arrays(*own, transforms, stats) for own in zip(clip.apart(), rendered, strict=True)]
    return {key: [part[key] for part in parts] for key in keys}


def _part_arrays(clip: Clip, part: Part, transforms: dict[Name, Transform], stats: Stats) -> dict[str, Any]:
    """Apply the transform to `video`, and drop the view axis unless the sample has views."""
    named = {}
    for name, own in part.named.items():
        arrays: dict[str, Any] = dict(own)
        if (transform := transforms.get(name, transforms.get(""))) is not None:
            # Streams that share a transform get the same draws, so that a random flip keeps them aligned.
            purpose = f"transform{'' if clip.streams and '' in transforms else name}"
            with stats.timing("transform_seconds"):
                views = [
                    apply_seeded(transform, view, clip.seed(purpose, number))
                    for number, view in enumerate(arrays["video"])
                ]
                arrays["video"] = across(lambda v: v[0][None] if len(v) == 1 else torch.stack(v), views)
        is_single = clip.views is None and len(own["video"]) == 1
        named[name] = across(lambda values: values[0][0], [arrays]) if is_single else arrays
    first, sound = next(iter(named)), dict(part.sound)
    if sound and clip.views is None and len(sound["audio"]) == 1:
        sound["audio"] = sound["audio"][0]
    return (
        {key: {name: named[name][key] for name in named} for key in named[first]} if first else named[""]
    ) | sound


def sample_of(
    clip: Clip, arrays: dict[str, Any], classes: list[str] | None, *, valid: bool, failed: bool
) -> dict[str, Any]:
    label: Any = clip.label
    if clip.labels is not None:
        label = torch.zeros(len(classes or clip.origin.classes or ()))
        label[list(clip.labels)] = 1
    sample = arrays | {
        "label": label,
        "path": clip.path if clip.parts is None else [part.path for part in clip.parts],
        "video_index": clip.index,
        "clip_index": clip.clip_index,
        "valid": valid,
        "failed": failed,
    }
    if clip.dataset_index is not None:
        sample["dataset_index"] = clip.dataset_index
    return sample | {f"extra_{key}" if key in sample else key: value for key, value in clip.extras.items()}
