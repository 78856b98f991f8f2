"""TFRecord files to a table of labelled byte ranges, and the record that one row becomes."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.labels.classes import ClassFinder
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sources.origin import Origin
from clippipes.sources.tfrecords.scan import scan, verify
from clippipes.sources.train_split import reading_train, train_beside, train_labels
from clippipes.storage import urls
from clippipes.storage.listing import is_folder, list_files
from clippipes.storage.patterns import common_root, is_pattern, list_pattern, relative_name
from clippipes.storage.reader import Location
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source

_SUFFIX = re.compile(
    r"(?:\.(?:tfrecords?|tfrec|records?)(?:-\d+(?:-of-\d+)?)?|(?<=-of-\d{5}))(?:\.gz)?$", re.I
)
_MOST_NUMBERED_CLASSES = 1 << 20


@dataclass(frozen=True, slots=True)
class Record:
    """One record of a TFRecord file, from `list_tfrecords`.

    Attributes:
        path: The path or URL of the record's file.
        index: The record's row in the listing.
        label: The class number, or -1 for no label.
        data: The record's bytes without the TFRecord framing, or `None` before `read_ranges`. Bytes that
            fail the record's checksum raise `DatasetError`, even if you set them with `dataclasses.replace`.
        valid: False for a copy that only pads an epoch.
        dataset_index: After `concat` or `mix`, the index of the pipe that the record came from.
    """

    path: str
    index: int
    label: int
    location: Location = field(repr=False)
    checksum: int = field(repr=False)
    data: bytes | None = field(default=None, repr=False)
    valid: bool = True
    dataset_index: int | None = None
    origin: Origin = field(default=Origin(Storage(), None), repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.data is not None:
            verify(self.data, self.checksum, self.path, self.location.offset)


@dataclass(frozen=True, eq=False)
class RecordTable:
    """For each record: its file's number, its `FRAME` and its label."""

    files: list[Location]
    owners: NDArray[np.int64]
    frames: NDArray[Any]
    labels: NDArray[np.int64]
    classes: list[str] | None
    storage: Storage
    hashed_labels: NDArray[np.int64]
    """What a checkpoint hashes: the labels before shards share one, and before `train` renumbers them."""

    def records(self, rows: NDArray[np.int64]) -> Iterable[Record]:
        origin = Origin(self.storage, self.classes)
        columns = (rows, self.owners[rows], self.frames[rows], self.labels[rows])
        for index, owner, (offset, size, crc), label in zip(*(c.tolist() for c in columns), strict=True):
            url, info = self.files[owner].url, self.files[owner].file
            yield Record(redact(url), index, label, Location(url, info, offset, size), crc, origin=origin)


def load_records(
    source: Source, storage: Storage, label: Callable[[bytes], Any] | None, classes: Sequence[str] | None
) -> RecordTable:
    """Without `classes`, a held-out split's names take the numbers of the training split beside it."""
    table = _load(source, storage, label, classes)
    is_numbered = label is not None and table.classes == [str(n) for n in range(len(table.classes or ()))]
    if classes or not table.classes or is_numbered or not isinstance(source, str | os.PathLike):
        return table
    found, train = [], None
    with reading_train(url := urls.normalize(source)):
        found = train_beside(storage, url)
        train = found and (
            _load(found, storage, label, None).classes
            if label
            else _file_classes(_files(found, storage)[0])[1]
        )
    if not train or (labels := train_labels(table.classes, train, url, found[0])) is None:
        return table
    return replace(table, labels=np.array([*labels, -1])[table.labels], classes=train)


def _load(
    source: Source, storage: Storage, label: Callable[[bytes], Any] | None, classes: Sequence[str] | None
) -> RecordTable:
    if label is not None and not callable(label):
        raise UsageError(f"label={label!r} is not valid: pass a function from a record's bytes to its label")
    files, given = _files(source, storage)
    if given and (label is not None or len(given) < len(files)):
        raise UsageError(
            "the source mixes labelled and unlabelled files, or has labels as well as label=: give every "
            "file a label, or pass label=, or neither"
        )
    values: list[Any] = []
    visit = None if label is None else lambda data: values.append(label(data))
    with thread_pool(8, "list") as pool:  # The user's function stays on the caller's thread, and in order.
        scans = (map if label else pool.map)(lambda file: scan(storage, file, visit), files)
        frames = list(track(scans, "Listing records", len(files)))
    owners = np.repeat(np.arange(len(files)), [len(found) for found in frames])
    if not len(owners):
        raise DatasetError(f"{files[0].url}: no records there, or in any other file of the source")
    if label is not None:
        labels, classes = _numbered(values, classes, lambda row: redact(files[owners[row]].url))
        return RecordTable(files, owners, np.concatenate(frames), labels, classes, storage, labels)
    by_name = not given and not classes
    if not given:
        given, in_file_order = _file_classes(files)
        classes = classes or in_file_order
    labels, classes = _numbered(given, classes, lambda row: redact(files[row].url))
    hashed = _numbered(stems := _stems(files), list(dict.fromkeys(stems)), str)[0] if by_name else labels
    return RecordTable(
        files, owners, np.concatenate(frames), labels[owners], classes, storage, hashed[owners]
    )


def _stems(files: list[Location]) -> list[str]:
    root = common_root([file.url for file in files])
    return [_SUFFIX.sub("", relative_name(root, file.url).partition("?")[0]) for file in files]


def _file_classes(files: list[Location]) -> tuple[list[Any], list[str]]:
    """Each file's class, and the classes. Shards share one, and the shards of a single set have none."""
    stems = _stems(files)
    names = [re.sub(r"-\d+-of-\d+$", "", stem) for stem in stems]
    if names != stems and len(set(names)) == 1:
        return [None] * len(names), []
    return names, list(dict.fromkeys(names))


def _files(source: Source, storage: Storage) -> tuple[list[Location], list[Any]]:
    """The source's files, and the labels of those that it pairs with one."""
    if isinstance(source, set | frozenset):
        raise UsageError("the source cannot be a set, which has no order: pass a list")
    alone = isinstance(source, str) or not isinstance(source, Iterable)
    entries: Any = [source] if alone else source.items() if isinstance(source, Mapping) else source
    files, labels = [], []
    for entry in entries:
        path, *label = entry if isinstance(entry, list | tuple) and len(entry) == 2 else (entry,)
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise UsageError(f"{path!r} is not a path: pass files, folders, patterns or (path, label) pairs")
        found = _expand(storage, urls.normalize(path))
        files += found
        labels += label * len(found)
    if not files:
        raise DatasetError("the source is an empty list; pass at least one TFRecord file")
    return files, labels


def _expand(storage: Storage, url: str) -> list[Location]:
    try:
        info = storage.info(url)
    except MissingFileError:
        if not is_pattern(url):
            raise
        root, listing = list_pattern(storage, url)
    else:
        if not (is_folder(storage, url) if urls.is_http(url) else info.is_folder):
            return [Location(url, info)]
        root, listing = url, {n: i for n, i in list_files(storage, url).items() if _SUFFIX.search(n)}
    if not listing:
        raise MissingFileError(f"{url}: no TFRecord files there; check the path, or name them with a pattern")
    return [Location(urls.join(root, name), info) for name, info in listing.items()]


def _numbered(
    values: list[Any], classes: Sequence[str] | None, where: Callable[[int], str]
) -> tuple[NDArray[np.int64], list[str] | None]:
    """Labels for `values`, which are all numbers or all names. None stands for no label."""
    values = [_plain(value) for value in values]
    names = {value for value in values if isinstance(value, str)}
    classes = list(classes or sorted(names))
    finder, labels = ClassFinder(classes), np.full(len(values), -1)
    for row, value in enumerate(values):
        if isinstance(value, str):
            labels[row] = finder.label(value, where(row))
        elif isinstance(value, int) and not names and -1 <= value < (len(classes) or 1 << 63):
            labels[row] = value
        elif value is not None:
            below = f" and below {len(classes)}" if classes and not names else ""
            raise DatasetError(
                f"{where(row)}: {repr(value)[:80]} cannot be a label; give only names, or only whole numbers "
                f"from 0{below}"
            )
    if not classes and labels.max() < _MOST_NUMBERED_CLASSES:
        classes = [str(number) for number in range(labels.max() + 1)]
    return labels, classes or None


def _plain(value: Any) -> Any:
    """Parsers give a feature as an array or list of one value, and text as bytes."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Sequence) and not isinstance(value, str | bytes) and len(value) == 1:
        value = value[0]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
