"""The encoded videos in an HDF5 file, with the labels beside them."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from clippipes.containers.hdf5 import entry_name, import_h5py, open_file
from clippipes.containers.members import (
    LABEL_NAMES,
    Member,
    check_unpacked_size,
    check_video_count,
    warn_of_skipped,
)
from clippipes.errors import ClipPipesError, DatasetError
from clippipes.storage.reader import Reader

_NAME_COLUMNS = ("names", "name", "paths", "path", "filenames", "filename", "ids", "id", "video_ids", "keys")


def scan_hdf5(reader: Reader) -> list[Member]:
    """A video is a 1-D byte dataset, or a row of a variable-length one. No other file is ever opened."""
    scan = _Scan(import_h5py(), reader)
    try:
        with open_file(reader) as file:
            members = list(scan.group(file, ""))
    except ClipPipesError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DatasetError(f"{reader.name}: not a complete HDF5 file ({error}); copy it again") from None
    for name, count in Counter(member.name for member in members).items():
        if count > 1 or ".." in name.split("/"):
            raise DatasetError(
                f"{reader.name}: the name {name!r} is repeated or contains `..`; give each video a unique "
                "name without `..`"
            )
    warn_of_skipped(
        reader.name,
        scan.skipped,
        "they are links, or keep their data elsewhere; copy their data into this file",
    )
    return members


class _Scan:
    def __init__(self, h5py: Any, reader: Reader) -> None:
        self.h5py, self._reader = h5py, reader
        self.skipped: list[str] = []
        self._seen: set[Any] = set()
        self._videos = self._unpacked = 0

    def group(self, group: Any, prefix: str) -> Iterator[Member]:
        self._seen.add(group.id)
        items = {key: item for key in sorted(group) if (item := self._own(group, key, prefix)) is not None}
        datasets = {key: item for key, item in items.items() if isinstance(item, self.h5py.Dataset)}
        beside = {key.lower(): item for key, item in datasets.items() if key.lower() != "classes"}
        label = next((beside[key] for key in LABEL_NAMES if key in beside), None)
        names = next((beside[key] for key in _NAME_COLUMNS if key in beside), None)
        rest = {key: item for key, item in datasets.items() if item is not label and item is not names}
        videos = {key: item for key, item in rest.items() if self._holds_bytes(item)}
        ragged = {key: item for key, item in videos.items() if item.dtype.kind == "O"}
        where = f"{self._reader.name}: group /{prefix}"
        # A dataset that was never written takes no room, whatever its shape.
        counts = {(len(item),) for item in ragged.values()}
        read = [item for key, item in datasets.items() if key not in rest or item.shape in counts]
        self._videos += sum(map(len, ragged.values()))
        self._unpacked += sum(item.nbytes for item in [*read, *videos.values()] if item.shape)
        check_video_count(self._reader.name, self._reader.size, self._videos)
        check_unpacked_size(self._reader.name, self._reader.size, self._unpacked)

        members = []
        for key, item in ragged.items():
            # The dataset's own name makes no folder: it would be taken for a class.
            stem = f"{prefix}{key}_" if names is None or len(ragged) > 1 else prefix
            columns = {
                name: column for name, column in rest.items() if name not in ragged and name != "classes"
            }
            yield from self._rows(item, prefix + key, stem, label, names, columns, where)
        if not ragged:
            members = [_whole(item, prefix + key, group) for key, item in videos.items()]
        for key, item in items.items():
            if isinstance(item, self.h5py.Group) and item.id not in self._seen:
                members += self.group(item, f"{prefix}{key}/")
        if label is not None and not ragged and any(member.label is None for member in members):
            found = _labels_by_name([m.name.removeprefix(prefix) for m in members], label, names, where)
            members = [replace(member, label=value) for member, value in zip(members, found, strict=True)]
        yield from members

    def _own(self, group: Any, key: str, prefix: str) -> Any:
        """An item that lies in this file. A soft link is not followed: its path may cross an external one."""
        if isinstance(group.get(key, getlink=True), self.h5py.HardLink):
            item = group[key]
            if not (isinstance(item, self.h5py.Dataset) and (item.is_virtual or item.external)):
                return item
        self.skipped.append(prefix + key)
        return None

    def _holds_bytes(self, dataset: Any) -> bool:
        kind = dataset.dtype
        if kind.kind == "V":  # `np.void(data)`, which is how h5py's manual stores binary data.
            return dataset.shape == () and not kind.names and dataset.id.get_offset() is not None
        kind = self.h5py.check_vlen_dtype(kind) if kind.kind == "O" else kind
        return dataset.ndim == 1 and isinstance(kind, np.dtype) and kind.kind in "ui" and kind.itemsize == 1

    def _rows(
        self, dataset: Any, path: str, stem: str, label: Any, names: Any, columns: dict[str, Any], where: str
    ) -> Iterator[Member]:
        count = len(dataset)
        extras = {key: _column(item, count, where) for key, item in columns.items() if item.shape == (count,)}
        labels = [None] * count if label is None else _column(label, count, where)
        keys = range(count) if names is None else _column(names, count, where)
        for row, size in enumerate(self._lengths(dataset)):
            name = stem + posixpath.normpath(str(keys[row])).lstrip("/")
            own = {key: column[row] for key, column in extras.items()}
            yield Member(name, None, size, entry_name(path, row), labels[row], own)

    def _lengths(self, dataset: Any) -> list[int]:
        """h5py would read each video to measure it. On disk a row is 16 bytes that begin with its length."""
        count, stored = len(dataset), dataset.id.get_storage_size()
        raw = b""
        if dataset.file.id.get_create_plist().get_sizes()[0] == 8 and stored >= 16 * count > 0:
            if (offset := dataset.id.get_offset()) is not None:
                raw = bytes(self._reader.read(offset, offset + 16 * count))
            elif dataset.chunks and not dataset.id.get_create_plist().get_nfilters():
                starts = range(0, count, dataset.chunks[0])
                raw = b"".join(dataset.id.read_direct_chunk((start,))[1] for start in starts)
        if len(raw) < 16 * count:
            return [len(dataset[row]) for row in range(count)]
        return list(map(int, np.frombuffer(raw, "<u4", 4 * count)[::4]))


def _whole(dataset: Any, path: str, group: Any) -> Member:
    extras = _attributes(dataset)
    label = _pop_label(extras)
    label = _pop_label(_attributes(group)) if label is None and group.name != "/" else label
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    return Member(
        path, offset, int(dataset.nbytes), entry_name(path) if offset is None else None, label, extras
    )


def _labels_by_name(keys: list[str], label: Any, names: Any, where: str) -> list[Any]:
    """Pair a label dataset with a dataset per video. HDF5 keeps no order, so the pairing must be stated."""
    if len(keys) == 1 and label.shape == ():
        return [_plain(label[()])]
    labels = _column(label, len(keys), where)
    order = range(len(keys)) if names is None else _column(names, len(keys), where)
    found = dict(zip(map(str, order), labels, strict=True))
    paired = []
    for key in keys:
        stem = posixpath.splitext(base := key.rpartition("/")[2])[0]
        spellings = (key, key.partition("/")[2], base, stem, stem.lstrip("0") or "0")
        paired.append(next((spelled for spelled in spellings if spelled in found), ""))
    if len(keys) > 1 and sorted(paired) != sorted(found):
        raise DatasetError(
            f"{where}: nothing says which video each row of {label.name} belongs to; add a dataset "
            "`names` in the same order, or give each video a `label` attribute"
        )
    return [found[key] for key in paired] if len(keys) > 1 else labels


def _column(dataset: Any, count: int, where: str) -> list[Any]:
    if dataset.shape not in ((count,), (count, 1)):
        raise DatasetError(
            f"{where}: {dataset.name} has shape {dataset.shape} but there are {count} videos; store one "
            "value for each video (for several labels, a variable-length list of class numbers)"
        )
    return [_plain(value) for value in dataset[()].reshape(count)]


def _attributes(item: Any) -> dict[str, Any]:
    return {key: _plain(value) for key, value in item.attrs.items()}


def _pop_label(attributes: dict[str, Any]) -> Any:
    keys = {key.lower(): key for key in attributes if key.lower() != "classes"}  # That lists all names.
    return next((attributes.pop(keys[key]) for key in LABEL_NAMES if key in keys), None)


def _plain(value: Any) -> Any:
    """`value` in types that JSON holds."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float) else None
