"""`clippipes index`."""

from typing import Annotated

from typer import Option

from clippipes.cli.options import (
    ColumnsOption,
    FrameFolders,
    FrameRate,
    Frames,
    Json,
    Rank,
    Records,
    Source,
    StorageOptions,
    Workers,
    WorldSize,
    parse_frames,
    parse_storage_options,
)
from clippipes.cli.output import count_of, finish
from clippipes.jobs.index import build_index
from clippipes.labels.roles import parse_columns


def index(
    source: Source,
    output: Annotated[
        str, Option("--output", "-o", metavar="INDEX", help="The Parquet file to write: a path or a URL.")
    ],
    columns: ColumnsOption = None,
    records: Records = None,
    frame_folders: FrameFolders = False,
    frames: Frames = None,
    frame_rate: FrameRate = None,
    num_workers: Workers = None,
    rank: Rank = None,
    world_size: WorldSize = None,
    storage_option: StorageOptions = None,
    as_json: Json = False,
) -> None:
    """Store every video's frame table, so that a clip costs one request.

    Pass the result to a recipe as index=. Run it again to carry on after a kill, or to take in new and
    changed files. It exits 1 if a file is unreadable; the index is written all the same.
    """
    options = parse_storage_options(storage_option)
    report = build_index(
        source,
        output,
        columns=parse_columns(columns or ()) or None,
        records=records,
        frame_folders=parse_frames(frames) or frame_folders,
        frame_rate=frame_rate,
        storage_options=options,
        num_workers=num_workers,
        rank=rank,
        world_size=world_size,
    )
    finish(report, f"Scanned {report.scanned:,} of {count_of(report.videos, 'video')}", output, as_json)
