"""Run a user's transform with the global random generators seeded, so that each sample is reproducible."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from clippipes.clips.views import across
from clippipes.core.seeding import seeded
from clippipes.errors import UsageError

Transform = Callable[[torch.Tensor], Any]


def apply_seeded(transform: Transform, view: torch.Tensor, seed: int) -> Any:
    """Transform one (T, C, H, W) view under seeded global generators. The result may be a dict or list."""
    with seeded(seed):
        return across(lambda results: _checked(view, results[0]), [transform(view.contiguous())])


def _checked(view: torch.Tensor, result: Any) -> torch.Tensor:
    if not isinstance(result, torch.Tensor | np.ndarray) or result.ndim != 4 or _moves_channels(view, result):
        found = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise UsageError(
            f"transform returned {found}: it must return a (T, C, H, W) tensor, or a dict or list of them. "
            "To reorder the axes of a batch, pass layout="
        )
    return torch.as_tensor(result).as_subclass(torch.Tensor)


def _moves_channels(view: torch.Tensor, result: Any) -> bool:
    """Whether `result` looks like (C, T, H, W) or (T, H, W, C). Any number of channels is allowed."""
    frames, channels, _, width = result.shape
    return bool(channels not in (1, 3) and (width == 3 or (frames == 3 and channels == len(view))))
