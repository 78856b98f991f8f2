"""Open every video of a dataset, and sum up what is found."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.clips.clip import segment_of
from clippipes.clips.files import open_video
from clippipes.errors import BAD_FILE, VideoError, cause_of
from clippipes.formats.index_rows import with_entries
from clippipes.jobs.pool import Pool
from clippipes.jobs.streams import out_of_step
from clippipes.labels.several import PLACE, places_of, whole_examples
from clippipes.masking import redact
from clippipes.media.pixels import Painter
from clippipes.media.source import FrameSource
from clippipes.media.video.engine import miscounted
from clippipes.media.video.read import VideoInfo, describe
from clippipes.media.video.table import FrameTable
from clippipes.sampling.clips import Strided
from clippipes.sampling.spatial import View
from clippipes.sources.videos.catalog import Catalog
from clippipes.storage.naming import shown_apart


@dataclass
class _Finding:
    """Of one file, and of the examples that come from it, by their rows."""

    name: str
    info: VideoInfo | None = None
    keyframes: int = 0
    bad: dict[int, str] = field(default_factory=dict)
    short: dict[int, int] = field(default_factory=dict)


def check_dataset(
    catalog: Catalog, sampler: Strided, *, deep: bool, num_workers: int | None
) -> tuple[dict[str, Any], NDArray[np.bool_]]:
    """A JSON-safe report, and which of the catalog's rows can be read. `deep` decodes every frame.

    A file that several rows name is opened once. A storage failure is raised, not blamed on the file.
    """
    table, place, pool = catalog.table, places_of(catalog.table), Pool(num_workers, 0, 1)
    names = table["name"].combine_chunks()
    is_streams = "stream" in table.column_names  # Streams may be several series of images in one folder.
    files = (with_entries(table, names) if is_streams else names).dictionary_encode().indices.to_numpy()
    order = np.argsort(files, kind="stable")
    order = order if place is None else order[place[order] >= 0]
    groups = np.split(order, np.flatnonzero(np.diff(files[order])) + 1)
    by_file = catalog if place is None else catalog.with_table(table.drop_columns(PLACE))
    work = partial(_inspect, by_file, sampler, deep)
    findings = list(pool.map(work, groups, len(groups), "Decoding" if deep else "Opening"))

    finding_of = dict(zip((files[group[0]] for group in groups), findings, strict=True))
    for row, cause in out_of_step(catalog, pool).items():
        finding_of[files[row]].bad.setdefault(row, cause)
    for finding, name in zip(findings, shown_apart(finding.name for finding in findings), strict=True):
        finding.name = name
        if is_streams:  # Only the first stream is sampled.
            finding.short = {row: n for row, n in finding.short.items() if not table[PLACE][row].as_py()}
    readable = np.ones(len(table), bool)
    readable[[row for finding in findings for row in finding.bad]] = False
    readable = whole_examples(place, readable)
    infos = [finding.info for finding in findings if finding.info is not None]
    report = {
        "deep": deep,
        "examples": len(catalog),
        "videos": len(findings),
        "readable_videos": len(infos),
        "hours": sum(info.duration for info in infos) / 3600,
        "with_audio": sum(info.has_audio for info in infos),
        "duration": _spread(info.duration for info in infos),
        "frames_per_keyframe": _spread(f.info.num_frames / f.keyframes for f in findings if f.info),
        "codecs": _tally(info.codec for info in infos),
        "sizes": _tally(f"{info.width}x{info.height}" for info in infos),
        "rates": _tally(f"{round(info.fps, 2):g}" for info in infos),
        **_classes(catalog, readable if place is None else readable & (place <= 0)),
        "clip_span": sampler.span,
        "too_short": [{"name": f.name, "frames": length} for f in findings for length in f.short.values()],
        "unreadable": {f.name: "; ".join(dict.fromkeys(f.bad.values())) for f in findings if f.bad},
        "columns": catalog.taken,
        "listing_notes": catalog.notes,
    }
    return report, readable


def _inspect(catalog: Catalog, sampler: Strided, deep: bool, rows: NDArray[np.int64]) -> _Finding:
    videos = catalog.videos(rows)
    finding = _Finding(redact(catalog.table["name"][rows[0]].as_py()))
    try:
        file = open_video(videos[0])
        table = _read_whole(file) if deep else file.table
    except BAD_FILE as error:
        finding.bad = dict.fromkeys(rows.tolist(), cause_of(error, videos[0].path))
        return finding
    finding.info, finding.keyframes = describe(table), len(table.key_frame)
    for video in videos:
        try:
            video.check_row(table)
            length = segment_of(video, table)[1].length_at(sampler.rate)
        except VideoError as error:
            finding.bad[video.index] = cause_of(error, video.path)
            continue
        if length < sampler.span:
            finding.short[video.index] = length
    return finding


def _read_whole(file: FrameSource) -> FrameTable:
    """Decode from start to end, and then as training does: seeking to each keyframe, and converting."""
    trusted = file.table  # First, since this finds the truncation that a decoder takes for the end.
    count = file.count_by_decoding()
    keys = [*np.unique(trusted.key_frame).tolist(), trusted.num_frames]
    for first, stop in pairwise(keys):
        if file.read(partial(_paint, file, range(first, stop))) != count:
            raise miscounted(file.reader.name, trusted.num_frames, count)
    return trusted


def _paint(file: FrameSource, numbers: range, table: FrameTable) -> int:
    """Returns the number of frames that the table has."""
    painter, small = Painter(table), View.whole(table.height, table.width, (16, 16))
    for number, frame in file.decode(n for n in numbers if n < table.num_frames):
        for view in [small, View.whole(table.height, table.width)][: 1 + (number == numbers[0])]:
            painter.paint(frame, view, np.empty((3, *view.size), np.uint8))
    return table.num_frames


def _classes(catalog: Catalog, readable: NDArray[np.bool_]) -> dict[str, Any]:
    """Readable examples by class. One with several labels counts for each."""
    table, names = catalog.table.filter(readable), catalog.classes or []
    if "labels" in table.column_names:
        lists = table["labels"].combine_chunks()
        labels, unlabelled = lists.flatten().to_numpy(), sum(not labels for labels in lists.to_pylist())
    else:
        labels = table["label"].to_numpy()
        unlabelled = int((labels < 0).sum())
    counts, uses = np.bincount(labels[labels >= 0], minlength=len(names)), Counter(names)
    return {
        "class_counts": {
            name if uses[name] == 1 else f"{name} ({label})": int(counts[label])
            for label, name in enumerate(names)
        },
        "imbalance": float(counts.max() / counts[counts > 0].min()) if counts.any() else None,
        "unlabelled": unlabelled,
    }


def _tally(values: Iterable[str]) -> dict[str, int]:
    return dict(Counter(values).most_common())


def _spread(values: Iterable[float]) -> dict[str, float] | None:
    found = np.fromiter(values, float)
    if not len(found):
        return None
    return {"min": float(found.min()), "median": float(np.median(found)), "max": float(found.max())}
