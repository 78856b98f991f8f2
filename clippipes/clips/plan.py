"""Turn a clip and its files' frame tables into a request for each file, without any I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from clippipes.clips.augments import Augments
from clippipes.clips.clip import Clip, Name
from clippipes.clips.streams import TableOf, followers
from clippipes.errors import UsageError, VideoError
from clippipes.media.request import Cut, PixelKind, Request, Shape
from clippipes.media.video.read import timeline_of
from clippipes.media.video.table import FrameTable
from clippipes.sampling.augment import Edit, draw_edits
from clippipes.sampling.spatial import SameCrop, Spatial, View
from clippipes.sources.videos.video import ExampleFile

Arrays = dict[str, torch.Tensor]
Outs = Mapping[Name, torch.Tensor]
"""A clip's rows in the batch tensors, for the views whose tensors could be preallocated."""

_Crop = tuple[View, str, bool]
"""A `Cut` without its frames and edits."""


class Sampled(NamedTuple):
    file: ExampleFile
    clips: list[list[int]]


class Planned(NamedTuple):
    """A named view's request to its file, and its non-pixel arrays, which have a leading view axis."""

    file: ExampleFile
    request: Request
    arrays: Arrays


def sample_frames(clip: Clip, table_of: TableOf) -> dict[Name, Sampled]:
    """Return the frame numbers by stream name, or by sampler name if the clip has no streams.

    The first file's frame table determines the times.
    """
    first = clip.files[0]
    if clip.streams is None:
        return {name: Sampled(first, clips) for name, clips in clip.frames(table_of(first)).items()}
    follow, sampled = followers(clip, table_of), clip.frames(table_of(first))
    return {
        name: Sampled(file, list(map(follow[name], sampled.get(name) or sampled[""])))
        for name, file in clip.streams.items()
    }


@dataclass(frozen=True)
class Planner:
    """Plans clips. `spatial` and `pixels` are keyed by view name, or by "" for a shared value."""

    names: tuple[Name, ...]
    spatial: dict[Name, tuple[Spatial, ...] | SameCrop]
    pixels: dict[Name, PixelKind | None]
    augments: Augments
    return_crops: bool
    return_info: bool

    def names_of(self, clip: Clip) -> tuple[Name, ...]:
        return self.names if clip.streams is None else tuple(clip.streams)

    def pixels_of(self, name: Name) -> PixelKind | None:
        return self.pixels.get(name, self.pixels.get(""))

    def fixed_shape(self, clip: Clip, name: Name) -> Shape | None:
        """Return the shape of a view's pixels, or None if the shape depends on the video."""
        length, size = clip.sampler_of(name).num_frames, self._fixed_size(clip, name)
        return (self._count_views(clip, name), length, *size) if size and length else None

    def plan(self, clip: Clip, table_of: TableOf, outs: Outs) -> dict[Name, Planned]:
        sampled, names = sample_frames(clip, table_of), self.names_of(clip)
        of_name = {name: sampled.get(name) or sampled[""] for name in names}
        tables = {name: table_of(file) for name, (file, _) in of_name.items()}
        sizes = {name: (table.height, table.width) for name, table in tables.items()}
        crops = self._crops(clip, {name: file for name, (file, _) in of_name.items()}, sizes)
        planned = {}
        for name, (file, clips) in of_name.items():
            if len({len(frames) for frames in clips}) > 1:
                raise UsageError(
                    f"{clip.path}: its clips differ in length, so they cannot be views: leave out as_views"
                )
            each = len(crops[name]) // len(clips)
            cuts = [
                Cut(clips[at // each], *crop, self._edits(clip, name, at, crop[0]))
                for at, crop in enumerate(crops[name])
            ]
            arrays = self._arrays(cuts, tables[name])
            if clip.has_mask:
                mask = np.reshape(clip.mask(tables[names[0]], name, len(clips[0])), (len(clips), -1))
                arrays["frame_mask"] = torch.from_numpy(mask.repeat(each, 0))
            planned[name] = Planned(file, Request(cuts, self.pixels_of(name), outs.get(name)), arrays)
        return planned

    def blank(self, clip: Clip, name: Name, like: torch.Tensor | None) -> tuple[Shape, Arrays]:
        """Return the shape and arrays of a blank view. Sizes that depend on the video come from `like`."""
        length, height, width = (1, 1, 1) if like is None else (like.shape[1], *like.shape[3:])
        stated = {stream: file.size for stream, file in (clip.streams or {}).items() if file.size}
        if like is None and clip.streams and len(stated) == len(clip.streams):
            height, width = self._crops(clip, clip.streams, stated)[name][0][0].crop[2:]
        height, width = self._fixed_size(clip, name) or (height, width)
        views, length = self._count_views(clip, name), clip.sampler_of(name).num_frames or length
        arrays = self._arrays([Cut([-1] * length, View.whole(height, width))] * views, None)
        mask = {"frame_mask": torch.zeros(views, length, dtype=torch.bool)} if clip.has_mask else {}
        return (views, length, height, width), arrays | mask

    def _option(self, clip: Clip, name: Name) -> tuple[Spatial, ...] | SameCrop:
        """Return a view's `spatial` option. With a shared option, all streams follow the first one's crop."""
        if name in self.spatial and not clip.spatial:
            return self.spatial[name]
        options = (clip.spatial,) if clip.spatial else self.spatial[""]
        if options and clip.streams is not None and name != (first := next(iter(clip.streams))):
            return SameCrop(first)
        return options

    def _edits(self, clip: Clip, name: Name, number: int, view: View) -> tuple[Edit, ...]:
        """Draw a view's augmentations.

        With a shared `augment`, all streams get the same draws, and so do a view and its `SameCrop` views.
        """
        augments = self.augments.get(name, self.augments.get(""))
        if not augments or self.pixels_of(name) in ("raw", "index"):
            return ()
        if name not in self.augments and clip.streams:
            name = ""
        elif name not in self.augments and isinstance(option := self._option(clip, name), SameCrop):
            name = option.name
        return draw_edits(augments, *view.crop[2:], clip.seed(f"augment{name}", number))

    def _fixed_size(self, clip: Clip, name: Name) -> tuple[int, int] | None:
        option = self._option(clip, name)
        if not isinstance(option, SameCrop):
            return option[0].output_size if option else None
        followed = self._fixed_size(clip, option.name)
        return followed and option.output_beside(followed)

    def _count_views(self, clip: Clip, name: Name) -> int:
        option = self._option(clip, name)
        if isinstance(option, SameCrop):
            return self._count_views(clip, option.name)
        return (clip.views or 1) * (sum(own.crops for own in option) or 1)

    def _crops(
        self, clip: Clip, files: Mapping[Name, ExampleFile], sizes: dict[Name, tuple[int, int]]
    ) -> dict[Name, list[_Crop]]:
        """Return the crops of each named view, ordered by clip."""
        options = {name: self._option(clip, name) for name in files}
        crops: dict[Name, list[_Crop]] = {name: [] for name in files}
        for name, own in options.items():
            for number in range(clip.views or 1) if not isinstance(own, SameCrop) else ():
                seed = clip.seed(f"crop{name if name in self.spatial else ''}", number)
                crops[name] += _drawn(own, sizes[name], seed, files[name])  # type: ignore[arg-type]
        for name, own in options.items():
            if isinstance(own, SameCrop):
                crops[name] = [
                    (
                        view.moved(sizes[own.name], sizes[name], own.output_beside(view.crop[2:])),
                        own.interpolation or interpolation,
                        antialias or own.interpolation is not None,
                    )
                    for view, interpolation, antialias in crops[own.name]
                ]
        return crops

    def _arrays(self, cuts: list[Cut], table: FrameTable | None) -> Arrays:
        numbers, views = np.array([cut.frames for cut in cuts]), [cut.view for cut in cuts]
        if table is None:
            seconds = numbers.astype(np.float64)
        else:
            seconds = (
                table.frame_pts[numbers] * float(table.time_base.numerator) / table.time_base.denominator
            )
        arrays = {"frame_indices": torch.from_numpy(numbers), "pts_seconds": torch.from_numpy(seconds)}
        if self.return_crops:
            arrays["crop_box"] = torch.tensor([view.corners for view in views], dtype=torch.float32)
            arrays["crop_scale"] = torch.tensor([view.scale for view in views], dtype=torch.float32)
            arrays["crop_flip"] = torch.tensor([view.flip for view in views])
        if self.return_info:
            *size, frames = (table.height, table.width, table.num_frames) if table else (0, 0, 0)
            fps = float(timeline_of(table).fps) if table else 0.0
            arrays["source_size"] = torch.tensor([size] * len(cuts))
            arrays["source_fps"] = torch.tensor([fps] * len(cuts), dtype=torch.float64)
            arrays["source_frames"] = torch.tensor([frames] * len(cuts))
        return arrays


def _drawn(options: tuple[Spatial, ...], size: tuple[int, int], seed: int, file: ExampleFile) -> list[_Crop]:
    if not options:
        return [(View.whole(*size), "fast", True)]
    random = Random(seed)
    try:
        return [
            (view, option.interpolation, bool(option.antialias))
            for option in options
            for view in option.views(*size, random)
        ]
    except VideoError as error:
        raise VideoError(f"{file.path}: {error}") from None
