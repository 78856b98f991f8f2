"""Tensor layouts."""

import torch


def thwc_to_cthw(data: torch.Tensor) -> torch.Tensor:
    """A view of (T, H, W, C) as (C, T, H, W)."""
    return data.movedim(3, 0)
