"""Functions that start a pipe by listing a dataset."""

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
from clippipes.sources.videos.listing import ONLY_SPLIT, FrameFolders, Listing
from clippipes.sources.videos.prepared import open_catalog
from clippipes.sources.videos.video import Video
from clippipes.stages.list_digits import Digits
from clippipes.stages.list_files import AnyFiles
from clippipes.stages.list_tfrecords import Records
from clippipes.stages.list_videos import Videos
from clippipes.stages.one_split import require_one_split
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
    """List a video dataset, without opening any video.

    Args:
        source: A folder, glob, path list, table, archive or prepared dataset at any fsspec URL; a Python
            list of paths, (path, label) pairs or dicts; or a `datasets.Dataset`, DataFrame or Arrow table.
        annotations: A label file, or a folder, pattern or list of label files. The rows are matched to the
            source's videos, and set the order.
        annotation_format: "path_list", "table", "kinetics", "ucf101", "hmdb51", "something_something",
            "charades" or "charades_segments". None detects the format.
        split: The split to take, such as "train". "val", "valid", "validation" and "dev" are synonyms, as
            are "test" and "eval", unless the dataset has both names. "all" takes every split, unless one
            has that name.
        fold: The fold to take, as in UCF101.
        classes: The class names in label order, or a file of them. None sorts the names, except that a
            held-out split takes the classes of the training split.
        strict: Raise `DatasetError` instead of warning, for example about a row with no file.
        columns: The table's column for each role, such as `{"path": "vid_name", "label": 2, "end": None}`.
            A dotted name, such as "action.0", selects part of a cell.
        records: The key of the records to take, in JSON that has several lists or nested lists.
        sidecars: Read `x.txt`, `x.json` and `x.cls` beside `x.mp4`.
        frame_folders: True treats a folder of numbered images as a video, and a lone image as a one-frame
            video. If the names are ambiguous, pass a pattern for the frames, such as `"flow_x_*.jpg"`, or
            "stills". A dict of patterns names several streams in one folder.
        frame_rate: The frame rate of frame folders. None means 30.
        index: An index file from `build_index`. A prepared dataset includes its own.
        storage_options: Options for fsspec, such as an endpoint and credentials.
        cache: A local folder or `DiskCache` that caches remote bytes.

    Returns:
        A pipe of `cp.Video`, in a fixed order.

    Raises:
        UsageError: An option is invalid or cannot apply to this source, such as an unknown `fold`.
        DatasetError: The folder layout, a label file or the index cannot be used.
        StorageError: The source or a label file is missing or unreadable.

    Example:
        >>> videos = cp.list_videos("videos")
        >>> len(videos), videos.classes, videos[4].label
        (12, ['cat', 'dog', 'fox'], 1)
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
    catalog = open_catalog(source, Storage(storage_options, cache), listing, index)
    if split not in (None, ONLY_SPLIT):
        return Pipe(Videos(catalog).after())
    named = tuple(name for name in catalog.extra_columns if name == catalog.taken.get("split"))
    videos = Videos(catalog, named if "split" in (columns or {}) else catalog.split_columns()).after()
    if split == ONLY_SPLIT:
        require_one_split(videos)
    return Pipe(videos)


def list_files(
    source: Source,
    *,
    pattern: str = "*",
    storage_options: Mapping[str, Any] | None = None,
    cache: DiskCache | StrPath | None = None,
) -> Pipe[File]:
    """List files of any type, such as latents or features.

    Args:
        source: A file, folder or glob at any URL, or a list of those. A folder includes all its subfolders,
            even `train` and `val` together. A tar or zip is listed as its members.
        pattern: A glob that file names must match, without their folders, such as `"*.npz"`.
        storage_options, cache: As in `list_videos`.

    Returns:
        A pipe of `cp.File`, sorted by name. `Pipe.read_ranges` adds their bytes.

    Raises:
        UsageError: `source` is not a path or a list of paths, or `pattern` contains a slash.
        MissingFileError: The source has no files.
        DatasetError: No file matches `pattern`, or an archive cannot be used.

    Example:
        >>> files = cp.list_files("videos", pattern="*.mp4").read_ranges()
        >>> len(files), files[0].data[4:8]
        (12, b'ftyp')
    """
    if not isinstance(pattern, str) or "/" in pattern:
        raise UsageError(
            f"pattern={pattern!r} is not valid: pass a glob for file names, with no folder, such as '*.npz'"
        )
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
    """List the examples of QMNIST, MNIST, Fashion-MNIST, KMNIST or EMNIST.

    Args:
        root: A folder at any URL, with the IDX files in it, in `raw/` or in `*/raw/`.
        split: "train" or "test". QMNIST also has "test10k" (the first 10,000 test rows, which are MNIST's),
            "test50k" (the rest) and "nist".
        dataset: Chooses among several datasets under `root`, such as "FashionMNIST" or "emnist-letters".
            None takes the only one, or else QMNIST.
        download: Download the split's missing QMNIST files. A file is kept only if its MD5 checksum matches.
        download_url: The folder to download from, such as a mirror.
        storage_options: As in `list_videos`.

    Returns:
        A pipe of `cp.Digit`, in file order.

    Raises:
        UsageError: `split` or `dataset` is invalid, or `dataset` is needed to choose among several.
        StorageError: The files are missing, or cannot be read or downloaded.
        DatasetError: A file is damaged, or the image and label counts differ.

    Example:
        >>> from pathlib import Path
        >>> from struct import pack
        >>> (root := Path("idx_files")).mkdir()
        >>> _ = (root / "train-images-idx3-ubyte").write_bytes(pack(">4i1568x", 0x803, 2, 28, 28))
        >>> _ = (root / "train-labels-idx1-ubyte").write_bytes(pack(">2i2B", 0x801, 2, 7, 3))
        >>> [(digit.label, digit.image.shape) for digit in cp.list_digits(root)]
        [(7, (28, 28)), (3, (28, 28))]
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
    """List the records of TFRecord files as byte ranges.

    By default each file is a class, named after the file without its suffix and numbered in file order.
    Labels from pairs or from `label` keep their values if they are numbers, and are sorted if they are names.

    Args:
        source: A file, folder or glob at any URL, or a list of those. (path, label) pairs give a class
            several files, as in `[("a/*.tfrecord", "ant"), ("b", "bee")]`. A folder yields its files
            `*.tfrecord(s)`, `*.tfrec`, `*.record(s)` and `*-00000-of-00008`, sorted.
        label: Takes a record's bytes, and returns its label as a number, a name or None. Listing then reads
            all the data.
        classes: The class names in label order, or a file of them.
        storage_options, cache: As in `list_videos`.

    Returns:
        A pipe of `cp.Record`, in file order. `Pipe.read_ranges` adds their bytes.

    Raises:
        UsageError: An argument is invalid, only some paths have labels, or pairs are combined with `label`.
        MissingFileError: A path has no TFRecord files.
        DatasetError: A file is damaged or compressed, there are no records, or a label is invalid.

    Example:
        >>> from tfrecord import TFRecordWriter
        >>> writer = TFRecordWriter("ant.tfrecord")
        >>> writer.write({"legs": (6, "int")})
        >>> writer.close()
        >>> records = cp.list_tfrecords("ant.tfrecord")
        >>> len(records), records.classes
        (1, ['ant'])
    """
    storage = Storage(storage_options, cache)
    return Pipe(Records(load_records(source, storage, label, resolve_classes(classes, storage))).after())
