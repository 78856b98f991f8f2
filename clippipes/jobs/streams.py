"""What `check` and `prepare` must know of examples with streams."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from clippipes.clips.files import Files, blamed
from clippipes.clips.pairing import check_image_streams
from clippipes.clips.streams import followers
from clippipes.clips.views import pixels_by_name
from clippipes.errors import BAD_FILE, UsageError, cause_of
from clippipes.jobs.pool import Pool
from clippipes.labels.several import PLACE
from clippipes.sampling.hashing import Ints
from clippipes.sources.videos.catalog import Catalog, cells_of


def out_of_step(catalog: Catalog, pool: Pool) -> dict[int, str]:
    """The cause, by the table row of the file at fault, for each example that training would refuse."""
    if "stream" not in catalog.table.column_names:
        return {}
    groups = np.array_split(np.arange(len(catalog)), -(-len(catalog) // 16))
    found = pool.map(partial(_problems, catalog), groups, len(groups), "Comparing streams")
    return {row: cause for problems in found for row, cause in problems.items()}


def _problems(catalog: Catalog, numbers: Ints) -> dict[int, str]:
    problems = {}
    for video in catalog.videos(numbers):
        files = Files(video.origin)
        try:
            check_image_streams(video, files)
            followers(video, files.table)
        except BAD_FILE as error:
            file = blamed(video, error)
            problems[video.index * len(video.files) + video.files.index(file)] = cause_of(error, file.path)
    return problems


def pixels_by_row(table: pa.Table, pixels: Any) -> list[Any]:
    kinds, streams = pixels_by_name(pixels), cells_of(table, "stream")
    if unknown := set(filter(None, kinds)).difference(streams):
        known = list(filter(None, dict.fromkeys(streams))) or "none"
        raise UsageError(
            f"pixels= names {sorted(unknown)}, but the streams are {known}: name only those streams"
        )
    return [kinds.get(stream, kinds.get("")) for stream in streams]


def check_streams(table: pa.Table, cut: bool, resample: bool) -> None:
    """Refuse what would move streams against one another when they are prepared."""
    if "stream" not in table.column_names:
        return
    if cut:
        raise UsageError(
            "cut=True would put the streams out of step; omit cut, and each example keeps its segment"
        )
    others = table.filter(np.asarray(table[PLACE]) > 0)
    has_starts = any(start is not None for start in cells_of(others, "start_seconds"))
    if resample and (has_starts or any(cells_of(others, "by_frame"))):
        raise UsageError("fps= would put these streams out of step; pass fps to the sampler instead")
