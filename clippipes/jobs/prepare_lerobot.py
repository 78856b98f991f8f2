"""`prepare` of a LeRobot dataset: the same layout, with smaller frames that decode fast."""

import io
import json
import os
import uuid
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from clippipes.containers.parquet import opened, parquet, read_limited
from clippipes.errors import DatasetError, MissingFileError
from clippipes.formats.prepared import LEROBOT, MARKER, Marker
from clippipes.jobs.convert import Target, Task, convert
from clippipes.jobs.destination import check_outside, claim, listing_of, write_if_changed
from clippipes.jobs.pool import Pool, scratch_folder
from clippipes.jobs.report import PrepareReport
from clippipes.jobs.streams import pixels_by_row
from clippipes.labels.text import read_content
from clippipes.media.request import PixelKind
from clippipes.media.video.encode import Encoding
from clippipes.sources.lerobot.meta import INFO, Meta, as_lerobot_wrote, read_meta
from clippipes.sources.videos.finding import source_url
from clippipes.sources.videos.prepared import is_folder_name
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.local import digest
from clippipes.storage.reader import Location, Reader
from clippipes.storage.store import Storage
from clippipes.storage.versions import FileInfo, unstamped

LEROBOT_GOP = 2
_JPEG: dict[str, Any] = {"format": "JPEG", "quality": 90, "subsampling": 0}


def is_lerobot(storage: Storage, source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not is_folder_name(url := source_url(source)):
        return False
    try:
        return b'"codebase_version"' in read_content(storage, urls.join(url, INFO))
    except (MissingFileError, DatasetError):
        return False


def prepare_lerobot(
    storage: Storage, source: str, root: str, encoding: Encoding, pixels: Any, pool: Pool
) -> PrepareReport:
    """Files are written atomically, so one that is there is done. `meta/info.json` comes last.

    An unreadable video leaves an empty file, since leaving out its episodes would renumber the others.
    """
    check_outside(source, root)
    meta, listed = read_meta(storage, source), list_files(storage, source)
    kinds = dict(
        zip(meta.videos, pixels_by_row(pa.table({"stream": list(meta.videos)}), pixels), strict=True)
    )
    kinds |= dict.fromkeys(filter(meta.is_depth, meta.videos), "raw")
    videos = {name: kinds[camera] for camera, files in meta.videos.items() for name in files.names}
    others = [name for name in listed if name.startswith("meta/") or "/" not in name]
    names = [
        name for name in dict.fromkeys([*videos, *meta.data.names, *others]) if name not in (INFO, MARKER)
    ]
    settings = {
        "format": LEROBOT,
        "short_side": encoding.short_side,
        "gop": encoding.gop,
        "crf": encoding.crf,
    }
    versions = [(name, info.size, unstamped(info.version)) for name in names if (info := listed.get(name))]
    claim(storage, root, Marker(settings | {"source": digest(versions, meta.info)[:16]}, None))

    stored = listing_of(storage, root)
    todo = [name for name in names if pool.owns(name) and not (name in stored and stored[name].size)]
    with scratch_folder() as scratch:
        work = partial(_write, storage, meta, videos, listed, encoding, scratch, root)
        causes = dict(zip(todo, pool.map(work, todo, len(todo), "Preparing"), strict=True))
    stored = listing_of(storage, root)
    if complete := stored.keys() >= set(names):
        write_if_changed(storage, urls.join(root, INFO), json.dumps(_info(meta, encoding), indent=4).encode())
    sizes = {name: stored[name].size or 0 for name in videos if name in stored}
    return PrepareReport(
        videos=len(videos),
        written=sum(name in videos and cause is None for name, cause in causes.items()),
        bytes=sum(sizes.values()),
        unreadable={
            name: causes.get(name) or "another rank could not read it" for name in sizes if not sizes[name]
        },
        complete=complete,
    )


def _write(
    storage: Storage,
    meta: Meta,
    videos: Mapping[str, PixelKind | None],
    listed: Mapping[str, FileInfo],
    encoding: Encoding,
    scratch: Path,
    root: str,
    name: str,
) -> str | None:
    """Returns the cause if it is an unreadable video."""
    source, url = Location(urls.join(meta.root, name), listed.get(name)), urls.join(root, name)
    if name in videos:
        task = Task(source, None, [Target({"name": name, "origin": ""}, None, {})], videos[name])
        [piece] = convert(storage, encoding, scratch, root, task)
        if "error" in piece.row:
            storage.write(url, b"")
        return piece.row.get("error")
    reader, draft = Reader.at(storage, source), scratch / uuid.uuid4().hex
    if name in meta.data.names and len(meta.cameras) > len(meta.videos):
        _scale_images(reader, draft, meta, encoding)
    else:
        with draft.open("wb") as file:
            file.writelines(reader.chunks())
    storage.write(url, draft)
    draft.unlink()
    return None


def _scale_images(reader: Reader, draft: Path, meta: Meta, encoding: Encoding) -> None:
    with opened(reader) as file, parquet().ParquetWriter(draft, file.schema_arrow) as writer:
        for batch in read_limited(file, reader.name, reader.size):
            for camera in meta.cameras:
                if camera not in meta.videos:
                    cells = [
                        _scaled(cell, meta.is_depth(camera), encoding) for cell in batch[camera].to_pylist()
                    ]
                    at = batch.schema.get_field_index(camera)
                    batch = batch.set_column(at, batch.field(at), pa.array(cells, batch.field(at).type))
            writer.write_batch(batch, row_group_size=1024)


def _scaled(cell: dict[str, Any], is_depth: bool, encoding: Encoding) -> dict[str, Any]:
    """A damaged image stays as it is, for the loader to report."""
    try:
        image = Image.open(io.BytesIO(cell["bytes"]), formats=("JPEG", "PNG", "TIFF"))
        size, out = encoding.size(image.height, image.width)[::-1], io.BytesIO()
        if is_depth or image.mode.startswith(("I", "F")):  # RGB would make such values all white.
            image.resize(size, Image.Resampling.NEAREST).save(out, "TIFF", compression="tiff_adobe_deflate")
        else:
            image.convert("RGB").resize(size, Image.Resampling.BICUBIC).save(out, **_JPEG)
    except Exception:  # Pillow's parsers raise many kinds, and the bytes are already in memory.
        return cell
    return cell | {"bytes": out.getvalue(), "path": None}


def _info(meta: Meta, encoding: Encoding) -> dict[str, Any]:
    info = deepcopy(meta.info)
    with as_lerobot_wrote(urls.join(meta.root, INFO)):
        for camera in meta.cameras:
            feature = info["features"][camera]
            feature["shape"][meta.size_axes(camera)] = height, width = encoding.size(*meta.size_of(camera))
            if camera in meta.videos:
                own: dict[str, Any] = {"height": height, "width": width, "g": encoding.gop}
                if not meta.is_depth(camera):
                    own |= {"codec": "h264", "pix_fmt": "yuv420p", "crf": encoding.crf, "preset": "medium"}
                stated = feature.get("info") or {}
                stated |= {f"video.{name}": value for name, value in own.items() if f"video.{name}" in stated}
    return info
