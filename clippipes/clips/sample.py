"""A clip and its arrays, as the dict that users get."""

from typing import Any

import torch

from clippipes.clips.clip import Clip, Name
from clippipes.clips.render import Rendered
from clippipes.clips.transform import Transform, apply_seeded
from clippipes.clips.views import across
from clippipes.stats import Stats


def arrays_of(
    clip: Clip, rendered: Rendered, transforms: dict[Name, Transform], stats: Stats
) -> dict[str, Any]:
    """`video` as (T, C, H, W) and transformed. The axis of views stays only where there are views."""
    named = {}
    for name, own in rendered.named.items():
        arrays: dict[str, Any] = {**own, "video": own["video"].transpose(1, 2)}
        if name in transforms:
            with stats.timing("transform_seconds"):
                views = [
                    apply_seeded(transforms[name], view, clip.seed(f"transform{name}", number))
                    for number, view in enumerate(arrays["video"])
                ]
                arrays["video"] = across(lambda v: v[0][None] if len(v) == 1 else torch.stack(v), views)
        is_single = clip.views is None and len(own["video"]) == 1
        named[name] = across(lambda values: values[0][0], [arrays]) if is_single else arrays
    first, sound = next(iter(named)), dict(rendered.sound)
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
        "path": clip.path,
        "video_index": clip.index,
        "clip_index": clip.clip_index,
        "valid": valid,
        "failed": failed,
    }
    if clip.dataset_index is not None:
        sample["dataset_index"] = clip.dataset_index
    return sample | {f"extra_{key}" if key in sample else key: value for key, value in clip.extras.items()}
