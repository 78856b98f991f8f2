"""`prepare`: re-encode or repack a dataset once, into a folder that is itself a source."""

import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from fractions import Fraction
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.hdf5 import import_h5py
from clippipes.containers.members import is_compressed_tar
from clippipes.errors import (
    DatasetError,
    MissingFileError,
    UsageError,
    check_choice,
    check_int,
)
from clippipes.formats.index_file import Index
from clippipes.formats.index_rows import Row, with_entries
from clippipes.formats.prepared import INDEX, LABELS, MARKER, Marker, encoded_labels
from clippipes.jobs.compressed import compressed_files, extract, uncompressed
from clippipes.jobs.convert import Target, Task, convert
from clippipes.jobs.destination import check_apart, claim, listing_of, write_if_changed
from clippipes.jobs.index import origins_of, output_url
from clippipes.jobs.journal import Journal, find_rows, unreadable
from clippipes.jobs.names import target_names
from clippipes.jobs.pool import Pool, scratch_folder
from clippipes.jobs.prepare_lerobot import LEROBOT_GOP, is_lerobot, prepare_lerobot
from clippipes.jobs.replaced import replaced_among
from clippipes.jobs.report import PrepareReport
from clippipes.jobs.shards import SHARD_NAME, Piece, write_shard
from clippipes.jobs.streams import check_streams, out_of_step, pixels_by_row
from clippipes.labels.classes import Classes
from clippipes.labels.roles import Columns
from clippipes.labels.rows import strings
from clippipes.labels.several import PLACE, file_rows, places_of, whole_examples
from clippipes.masking import redact
from clippipes.media.audio import Audio, as_audio
from clippipes.media.request import PixelKind
from clippipes.media.video.encode import CRF, GOP, Encoding
from clippipes.sampling.hashing import Ints
from clippipes.sampling.timeline import exact
from clippipes.sources.videos.build import labelled
from clippipes.sources.videos.catalog import Catalog, cells_of, location_of
from clippipes.sources.videos.finding import source_url
from clippipes.sources.videos.index import with_file_info
from clippipes.sources.videos.listing import ANY_SPLIT, FrameFolders, Listing
from clippipes.sources.videos.prepared import open_catalog
from clippipes.sources.videos.video import SEGMENT_COLUMNS
from clippipes.storage import urls
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo

Format = Literal["files", "tar", "hdf5"]

SHARD_BYTES = 256 << 20


def prepare(
    source: Source,
    dest: urls.StrPath,
    *,
    short_side: int | None = 256,
    gop: int = GOP,
    crf: int = CRF,
    fps: float | Fraction | None = None,
    audio: Audio | bool | None = None,
    pixels: PixelKind | Mapping[str, PixelKind | None] | None = None,
    format: Format = "files",
    copy: bool = False,
    cut: bool = False,
    shard_bytes: int = SHARD_BYTES,
    annotations: urls.StrPath | Sequence[urls.StrPath] | None = None,
    annotation_format: str | None = None,
    split: str | None = None,
    fold: int | None = None,
    classes: Classes | None = None,
    strict: bool = False,
    columns: Columns | None = None,
    records: str | None = None,
    sidecars: bool = False,
    frame_folders: FrameFolders = False,
    frame_rate: float | Fraction | None = None,
    index: urls.StrPath | None = None,
    storage_options: Mapping[str, Any] | None = None,
    num_workers: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
) -> PrepareReport:
    """Write a copy of a dataset that decodes fast, with its labels and an index.

    Videos are re-encoded as upright H.264 in MP4, and `dest` is then a source itself. Unreadable videos are
    reported and left out. Reruns and ranks work as in `build_index`.

    Args:
        source: Anything that `list_videos` takes, compressed tars, or a LeRobot dataset. It is never changed.
        dest: The path or URL of a folder outside the source. It must be new, empty, or prepared with the same
            settings.
        short_side: Scale larger videos down to this short side; none is scaled up. None keeps the size. Sides
            are rounded to even numbers.
        gop: The frames from one keyframe to the next. A LeRobot dataset always gets 2.
        crf: x264's quality, from 1 (best) to 51 (smallest).
        fps: Keep the frames that a sampler with this `fps` would pick. With None, frame i stays frame i.
        audio: True keeps the sound as 16 kHz mono AAC, and an `Audio` chooses the sample rate and channels.
            None drops the sound.
        pixels: As in `Pipe.decode_clips`. "raw" and "index" streams are stored losslessly.
        format: "files" for loose files, or "tar" or "hdf5" for shards.
        copy: Keep each video's bytes, sound included, and only repack.
        cut: Write each segment as a separate video, and drop the rest of its source.
        shard_bytes: Close a shard once it holds this many bytes.
        annotations, annotation_format, fold, classes, strict, columns, records: As in `list_videos`.
        sidecars, frame_folders, frame_rate, index, storage_options: As in `list_videos`.
        split: As in `list_videos`, except that None takes every split.
        num_workers, rank, world_size: As in `build_index`.

    Returns:
        A `PrepareReport`.

    Raises:
        UsageError: Arguments are invalid or conflict, such as `copy` with an encoding option, or `dest` is
            not usable.
        DatasetError: The source cannot be listed, or none of its videos is readable.
        StorageError: Reading or writing failed. Run the job again to resume.
        RuntimeError: A worker process died.

    Example:
        >>> cp.prepare("videos", "videos-prepared", short_side=32, num_workers=0).written
        12
        >>> cp.list_videos("videos-prepared")[0].info.height
        32
    """
    check_choice("format", format, get_args(Format))
    check_int("shard_bytes", shard_bytes)
    encoding = Encoding(short_side=short_side, gop=gop, crf=crf, fps=fps, audio=as_audio(audio))
    if copy and (cut or pixels or encoding != Encoding()):
        raise UsageError(
            "copy=True does not re-encode; leave out cut, short_side, gop, crf, fps, pixels and audio"
        )
    if format == "hdf5":
        import_h5py()
    storage, root, pool = (
        Storage(storage_options),
        output_url("dest", dest),
        Pool(num_workers, rank, world_size),
    )
    listing = Listing(
        annotations,
        annotation_format,
        split or ANY_SPLIT,
        fold,
        classes,
        strict,
        columns,
        frame_folders,
        frame_rate,
        records,
        sidecars,
    )
    if is_lerobot(storage, source):
        others = fps or audio or copy or cut or index or format != "files"
        if others or gop not in (GOP, LEROBOT_GOP) or listing != Listing(split=ANY_SPLIT):
            raise UsageError(
                "a LeRobot dataset keeps its layout and steps: pass only short_side, crf and pixels"
            )
        return prepare_lerobot(
            storage, source_url(source), root, replace(encoding, gop=LEROBOT_GOP), pixels, pool
        )
    catalog = _list(source, storage, listing, index)
    bounds = [name for name in SEGMENT_COLUMNS if name in catalog.table.column_names]
    if cut and not bounds:
        raise UsageError(
            f"cut=True, but {catalog.root} has no segments; "
            "name their start and end with columns=, or omit cut"
        )
    if copy and frame_folders:
        raise UsageError("copy=True cannot repack a folder of images as one file; omit copy to encode them")
    if fps is not None and not cut and {"start_frame", "end_frame"} & set(bounds):
        raise UsageError("fps would renumber the frames that bound the segments; omit fps, or pass cut=True")
    check_streams(catalog.table, cut, fps is not None)
    kinds = pixels_by_row(catalog.table, pixels)
    check_apart(source, catalog, root)
    settings: dict[str, Any] = {
        "format": format,
        "copy": bool(copy),
        "split": listing.chosen_split,
        "fold": fold,
    }
    settings |= {"cut": True} if cut else {}
    settings |= {} if copy else asdict(encoding) | {"fps": fps and str(exact(fps))}
    claim(storage, root, Marker(settings, catalog.classes, 2 if PLACE in catalog.table.column_names else 1))

    cut_by = bounds if cut else []
    videos, of_row = _distinct(catalog, format, copy, cut_by, kinds)
    origins, written = videos["origin"].combine_chunks(), 0
    with scratch_folder() as scratch:
        with Journal(storage, urls.join(root, INDEX), scratch) as journal:
            done, places, stored = _progress(journal, origins, storage, root)
            owned = np.array([pool.owns(share) for share in videos["share"].to_pylist()])
            places[replaced_among(catalog, videos, owned, done, places, pool)] = -1
            todo = np.flatnonzero(owned & (places < 0)).tolist()
            left = videos.take(pa.array(todo, pa.int64()))
            work = partial(
                convert, storage, None if copy else encoding, scratch, root if format == "files" else None
            )
            tasks = _tasks(catalog, left, cut_by, scratch)
            pieces = chain.from_iterable(pool.map(work, tasks, len(left["source"].unique()), "Preparing"))
            for rows in _stored(pieces, storage, root, format, shard_bytes):
                journal.add(*rows)
                if rows[0].get("file"):
                    journal.flush()
                written += sum("error" not in row for row in rows)
        if todo:
            done, places, stored = _progress(journal, origins, storage, root)
        if (places >= 0).all():  # Another rank may not yet have redone a file that was replaced.
            places[replaced_among(catalog, videos, ~owned, done, places, pool)] = -1
        rows_done = done.table.select(["name", "file", "size", "error"]).take(
            pa.array(places, mask=places < 0)
        )
        bad = unreadable(done, places, videos["shown"].to_pylist())
        if complete := bool((places >= 0).all()):
            journal.merge(done, places)
            # Once images are a video, nothing shows that one of them was missing.
            apart = out_of_step(catalog, pool) if "by_frame" in catalog.table.column_names else {}
            bad = {redact(catalog.table["name"][row].as_py()): cause for row, cause in apart.items()} | bad
            _finish(catalog, rows_done.take(of_row), list(apart), root, stored, bad, cut_by)
    size = pc.sum(rows_done["size"]).as_py() or 0
    return PrepareReport(videos=len(places), written=written, bytes=size, unreadable=bad, complete=complete)


def _list(source: Source, storage: Storage, listing: Listing, index: urls.StrPath | None) -> Catalog:
    source = list(source) if isinstance(source, Iterator) else source
    try:
        return open_catalog(source, storage, listing, index)
    except DatasetError:
        if (found := compressed_files(source, storage)) is None:
            raise
    return labelled(*found, storage, listing)


def _distinct(
    catalog: Catalog, format: Format, copy: bool, cut_by: list[str], kinds: list[Any]
) -> tuple[pa.Table, Ints]:
    """Each video to write, with its target, origin and share, and the video of each of the catalog's rows."""
    sources = with_entries(catalog.table, catalog.table["name"].combine_chunks())
    marks = _marks(catalog.table, cut_by)
    of_row = np.asarray(
        pc.binary_join_element_wise(sources, marks, "\0").dictionary_encode().indices, np.int64
    )
    _, firsts, uses = np.unique(of_row, return_index=True, return_counts=True)
    videos = with_file_info(catalog.storage, catalog.root, catalog.table.take(firsts), remote=True)
    sources, marks = sources.take(firsts).dictionary_encode().indices, marks.take(firsts)
    targets = target_names(videos, marks.to_pylist(), keep_suffix=copy)
    # A shard holds the label too, for other tools, where one label says everything.
    plain = (uses == 1) & (format != "files") & (videos["label"].to_numpy() >= 0)
    for name in () if cut_by else set(SEGMENT_COLUMNS).intersection(videos.column_names):
        plain &= np.asarray(pc.is_null(videos[name]))
    labels = pa.array(videos["label"].to_numpy(), mask=~plain)
    first_targets = dict(zip(sources.to_pylist()[::-1], targets[::-1], strict=True))
    shares = [  # One rank reads a source, or all of a compressed tar.
        redact(archive) if archive and is_compressed_tar(archive) else first_targets[source]
        for archive, source in zip(cells_of(videos, "file"), sources.to_pylist(), strict=True)
    ]
    shown = pc.binary_join_element_wise(videos["name"], marks, " at ") if cut_by else videos["name"]
    kinds = [kinds[row] for row in firsts]
    columns = {
        "pixels": strings(kinds),
        "target": strings(targets),
        "share": strings(shares),
        "shard_label": labels,
        "source": sources,
        "shown": shown,
    }
    made_as = [f"{name}\0{kind}" if kind else name for name, kind in zip(targets, kinds, strict=True)]
    for name, column in (columns | {"origin": origins_of(videos, made_as, labels.to_pylist())}).items():
        videos = videos.append_column(name, column)
    return videos, of_row


def _marks(table: pa.Table, cut_by: list[str]) -> pa.Array:
    """Each row's segment as text, such as `0.5-2` or `15-end`."""
    bounds = [
        table[name].combine_chunks().cast(pa.string()).fill_null(name.partition("_")[0]) for name in cut_by
    ]
    return pc.binary_join_element_wise(*bounds, "-") if bounds else pa.repeat("", len(table))


def _progress(
    journal: Journal, origins: pa.Array, storage: Storage, root: str
) -> tuple[Index, Ints, dict[str, FileInfo]]:
    """The journal, each video's row in it or -1, and the destination's files. Lost files are not done."""
    done = journal.read()
    stored, rows = listing_of(storage, root), done.table
    holders = pc.coalesce(rows["file"], rows["name"]).to_pylist()
    sizes = pa.array([stored[name].size if name in stored else None for name in holders], pa.int64())
    kept = pc.or_(pc.is_valid(rows["error"]), pc.fill_null(pc.equal(sizes, rows["file_size"]), False))
    unstamped = pc.replace_substring_regex(rows["origin"], "\t.*", "")
    return done, find_rows(origins, pc.if_else(kept, unstamped, None)).copy(), stored


def _tasks(catalog: Catalog, videos: pa.Table, cut_by: list[str], scratch: Path) -> Iterator[Task]:
    def task(rows: list[Row]) -> Task:
        targets = [
            Target(
                {"name": row["target"], "origin": row["origin"]},
                row["shard_label"],
                {name: row[name] for name in cut_by},
            )
            for row in rows
        ]
        return Task(location_of(catalog.root, rows[0]), rows[0]["file_version"], targets, rows[0]["pixels"])

    packed = (
        "file" in videos.column_names
        and videos.num_rows
        and is_compressed_tar(videos["file"][0].as_py() or "")
    )
    videos = videos.sort_by([(name, "ascending") for name in ["file", "offset"] * bool(packed) + ["source"]])
    rows = (video for batch in videos.to_batches(1024) for video in batch.to_pylist())
    tasks = (task(list(group)) for _, group in groupby(rows, lambda row: row["source"]))
    if not packed:
        yield from tasks
        return
    for (url, info), members in groupby(tasks, lambda task: (task.location.url, task.location.file)):
        with uncompressed(catalog.storage, url, info) as stream:
            for member in members:
                path = scratch / uuid.uuid4().hex
                extract(stream, member.location.offset, member.location.size or 0, path)
                yield member._replace(extracted=path)


def _stored(
    pieces: Iterable[Piece], storage: Storage, root: str, format: Format, shard_bytes: int
) -> Iterator[list[Row]]:
    """Rows, as soon as their videos are in the destination."""
    waiting: list[Piece] = []
    size = 0
    for piece in pieces:
        if format == "files" or "error" in piece.row:
            yield [piece.row]
            continue
        waiting.append(piece)
        if (size := size + piece.row["size"]) >= shard_bytes:
            yield write_shard(storage, root, format, waiting)
            waiting, size = [], 0
    if waiting:
        yield write_shard(storage, root, format, waiting)


def _finish(
    catalog: Catalog,
    rows: pa.Table,
    left_out: list[int],
    root: str,
    stored: Iterable[str],
    bad: dict[str, str],
    cut_by: list[str],
) -> None:
    """Write the labels, which make `root` a source, and remove shards that a killed or earlier run left."""
    table = catalog.table.drop_columns(
        [name for name in ("name", "file", *cut_by) if name in catalog.table.column_names]
    )
    place, keep = places_of(table), np.array(pc.is_null(rows["error"]))
    keep[left_out] = False
    keep = whole_examples(place, keep)
    files = rows.take(file_rows(place, keep))
    table = table.append_column("name", files["name"])
    if rows["file"].null_count < rows.num_rows:
        table = table.append_column("file", files["file"])
    table = table.filter(keep)
    if not (keep if place is None else keep & (place >= 0)).any():
        for name in () if LABELS in stored else (INDEX, MARKER):  # Leave the folder free for another try.
            with suppress(MissingFileError):
                catalog.storage.remove(urls.join(root, name))
        name, cause = next(iter(bad.items()))
        raise DatasetError(f"{catalog.root}: none of its {len(bad)} videos can be read ({name}: {cause})")
    write_if_changed(catalog.storage, urls.join(root, LABELS), encoded_labels(table, catalog.classes))
    for name in set(stored).difference(rows["file"].unique().to_pylist()):
        if re.fullmatch(SHARD_NAME, name):
            with suppress(MissingFileError):
                catalog.storage.remove(urls.join(root, name))
