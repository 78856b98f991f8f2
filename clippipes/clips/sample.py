"""A clip and its arrays, as the dict that users get."""

from typing import Any

import torch

from clippipes.clips.clip import Clip
from clippipes.clips.render import Rendered
from clippipes.clips.transform import Transform, apply_seeded
from clippipes.stats import Stats


def arrays_of(clip: Clip, rendered: Rendered, transform: Transform | None, stats: Stats) -> dict[str, Any]:
    """`video` as (T, C, H, W) and transformed. The axis of views stays only where there are views."""
    arrays = {**rendered, "video": rendered["video"].transpose(1, 2)}
    if transform is not None:
        with stats.timing("transform_seconds"):
            views = [
                apply_seeded(transform, v, clip.seed("transform", n)) for n, v in enumerate(arrays["video"])
            ]
            arrays["video"] = views[0][None] if len(views) == 1 else torch.stack(views)
    if clip.views is None and len(arrays["video"]) == 1:
        return {key: value[0] if isinstance(value, torch.Tensor) else value for key, value in arrays.items()}
    return arrays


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
