"""The functions that list a dataset, and start a pipe."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from clippipes.errors import UsageError
from clippipes.labels.class_files import resolve_classes
from clippipes.labels.roles import Columns
from clippipes.pipes.pipe import Pipe
from clippipes.sources.any_files import File, FileTable
from clippipes.sources.digits.dataset import Digit, Split, load_digits
from clippipes.sources.digits.files import QMNIST_URL
from clippipes.sources.tfrecords.table import Record, load_records
from clippipes.sources.videos.listing import FrameFolders, Listing
from clippipes.sources.videos.prepared import open_catalog
from clippipes.sources.videos.video import Video
from clippipes.stages.list_digits import Digits
from clippipes.stages.list_files import AnyFiles
from clippipes.stages.list_tfrecords import Records
from clippipes.stages.list_videos import Videos
from clippipes.storage import urls
from clippipes.storage.cache import DiskCache
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source, StrPath


def list_videos(
    source: Source | Any,
    *,
    annotations: StrPath | Sequence[StrPath] | None = None,
    annotation_format: str | None = None,
    split: str | None = None,
    fold: int | None = None,
    classes: Sequence[str] | StrPath | None = None,
    strict: bool = False,
    columns: Columns | None = None,
    records: str | None = None,
    sidecars: bool = False,
    frame_folders: FrameFolders = False,
    frame_rate: float | Fraction | None = None,
    index: StrPath | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[Video]:
    """List a dataset now, and give its examples in a fixed order. No video is opened.

    Args:
        source: A folder, glob, path list, table, archive or prepared dataset on any fsspec URL; a Python list
            of paths, (path, label) pairs or dicts; or a `datasets.Dataset`, DataFrame or Arrow table.
        annotations: A label file, or a folder, pattern or list of them, to match to the videos.
        annotation_format: Its format, such as "kinetics", where its content does not tell.
        split: The part to take, such as "train"; or "all".
        fold: The fold to take, as in UCF101.
        classes: The class names in label order, or a file of them.
        strict: Raise where the listing would warn, as of a row without a file.
        columns: A table's column for each role, such as {"path": "vid_name", "label": 2, "end": None}.
            A dotted name, such as "action.0", takes a part of a cell.
        records: The key of the records, in JSON with several lists or with lists within its records.
        sidecars: Read `x.txt` and `x.json` beside `x.mp4`, as in a tar.
        frame_folders: Take a folder of numbered images for a video, and a lone image for one of one frame.
            Where names do not prove which: a pattern of the frames, such as "flow_x_*.jpg", or "stills".
        frame_rate: Their frames a second, by default 30.
        index: A file that `build_index` wrote. A prepared dataset brings its own.
        storage_options: For fsspec, such as an endpoint and keys.
        cache: A local folder or `DiskCache` that keeps remote bytes.

    Example:
        >>> videos = cp.list_videos("k400/val", annotations="val.csv")  # doctest: +SKIP
    """
    listing = Listing(
        annotations,
        annotation_format,
        split,
        fold,
        classes,
        strict,
        columns,
        frame_folders,
        frame_rate,
        records,
        sidecars,
    )
    return Pipe(Videos(open_catalog(source, Storage(storage_options, cache), listing, index)).after())


def list_files(
    source: Source,
    *,
    pattern: str = "*",
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[File]:
    """List any files now, such as latents or features, and give them by name. `read_ranges` adds their bytes.

    Args:
        source: A file, folder or glob on any URL, or a list of those. A tar or zip stands for its members.
        pattern: The file names to take, without their folders, such as "*.npz".
        storage_options: For fsspec.
        cache: A local folder or `DiskCache` that keeps remote bytes.

    Example:
        >>> latents = cp.list_files("s3://bucket/latents/*.tar").read_ranges()  # doctest: +SKIP
    """
    if not isinstance(pattern, str) or "/" in pattern:
        raise UsageError(f"pattern={pattern!r} is not valid: pass one for a file's own name, such as '*.npz'")
    return Pipe(AnyFiles(FileTable(source, Storage(storage_options, cache), pattern)).after())


def list_digits(
    root: StrPath,
    split: Split = "train",
    *,
    dataset: str | None = None,
    download: bool = False,
    download_url: str = QMNIST_URL,
    storage_options: Mapping[str, Any] | None = None,
) -> Pipe[Digit]:
    """The examples of QMNIST, MNIST, Fashion-MNIST, KMNIST or EMNIST, in file order.

    Args:
        root: A folder on any URL. The IDX files lie in it, in `raw/` or in `*/raw/`.
        split: "train" or "test", or QMNIST's "test10k", "test50k" or "nist".
        dataset: Which of several there, such as "emnist-letters". By default QMNIST.
        download: Fetch the QMNIST files that the split lacks, and check their checksums.
        download_url: The folder that they come from.
        storage_options: For fsspec.
    """
    storage, fetch_from = Storage(storage_options), download_url if download else None
    return Pipe(Digits(load_digits(storage, urls.normalize(root), split, dataset, fetch_from)).after())


def list_tfrecords(
    source: Source,
    *,
    label: Callable[[bytes], Any] | None = None,
    classes: Sequence[str] | StrPath | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[Record]:
    """List the records of TFRecord files now, as byte ranges, and give them in file order.

    Args:
        source: A file, folder or glob on any URL, or a list of those or of (path, label) pairs.
        label: Turns a record's bytes into a number or name. Without it or pairs, each file is a class.
        classes: The class names in label order, or a file of them.
        storage_options: For fsspec.
        cache: A local folder or `DiskCache` that keeps remote bytes.
    """
    storage = Storage(storage_options, cache)
    return Pipe(Records(load_records(source, storage, label, resolve_classes(classes, storage))).after())
