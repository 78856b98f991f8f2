"""The compiled pixel kernel, from kernel/."""

from typing import Any

Axis = tuple[int, int, int, int, int, int, int, bool]
"""The frame's extent, the start and length of the part to scale, its new size, the first and the count of
the outputs to keep, the chroma's subsampling as a shift, and whether to flip."""

def plan(
    down: Axis,
    across: Axis,
    layout: tuple[int, int, bool],
    colours: tuple[float, float, bool],
    portable: bool,
    /,
) -> object:
    """`layout` is a sample's bytes, the shift to its top 8 bits, and whether U and V share a plane.

    `colours` is red's and blue's shares of luma, and whether the range is full.
    One thread may use a plan at a time.
    """

def paint(
    plan: object,
    y: Any,
    y_stride: int,
    u: Any,
    u_stride: int,
    v: Any,
    v_stride: int,
    targets: list[tuple[int, int, Any]],
    /,
) -> None:
    """A target is a top and left in the planned picture, and a uint8 (3, H, W) with contiguous rows."""

def split(packed: Any, planar: Any, /) -> None:
    """Copy a uint8 (H, W, 3) to a (3, H, W). Both have contiguous rows."""

def has_avx2() -> bool: ...
