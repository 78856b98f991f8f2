"""What is asked of one file, and the back end that answers with tensors."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import torch

from clippipes.media.source import FrameSource
from clippipes.sampling.augment import Edit
from clippipes.sampling.spatial import View

PixelKind = Literal["rgb", "raw", "index"]
"""Colours; grey values, such as depths, unchanged; or a palette's numbers."""

Shape = tuple[int, int, int, int]
"""Views, frames, height and width. The back end adds the channels."""


class Cut(NamedTuple):
    """One view of some frames."""

    frames: Sequence[int]
    view: View
    interpolation: str = "fast"
    antialias: bool = True
    edits: tuple[Edit, ...] = ()
    """Augmentation, which is applied last."""


class Request(NamedTuple):
    """One (V, T, C, H, W) tensor, with a view for each cut."""

    cuts: list[Cut]
    pixels: PixelKind | None = None
    """None is "rgb", except that grey of more than 8 bits is refused."""
    out: torch.Tensor | None = None
    """A row of a batch. It is used if it has the right shape."""

    @property
    def shape(self) -> Shape:
        frames, view = self.cuts[0][:2]
        return len(self.cuts), len(frames), view.crop.height, view.crop.width


Rows = Callable[[int, Shape, PixelKind | None, str], Sequence[torch.Tensor]]
"""Gives that many rows of one new batch tensor. The last argument names a file, for errors."""


class Backend(Protocol):
    """Makes the tensors and fills them. It alone knows their dtype, channels, strides and device."""

    def rows(self) -> Rows:
        """A source of batch tensors for one named view, which may reuse the memory of earlier ones."""

    def blank(self, shape: Shape, pixels: PixelKind | None, out: torch.Tensor | None) -> torch.Tensor:
        """Zeros."""

    def prepare(self, video: FrameSource, requests: Sequence[Request]) -> Callable[[], list[torch.Tensor]]:
        """Do all that comes before decoding, and return the function that decodes, in one pass."""
