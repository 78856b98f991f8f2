"""The encoded videos in an HDF5 file, with the labels beside them."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from clippipes import limits
from clippipes.errors import ClipPipesError, DatasetError
from clippipes.storage.hdf5 import entry_name, import_h5py
from clippipes.storage.members import LABEL_NAMES, Member
from clippipes.storage.reader import Reader

_NAME_COLUMNS = ("names", "name", "paths", "path", "filenames", "filename", "ids", "id", "video_ids", "keys")


def scan_hdf5(reader: Reader) -> list[Member]:
    """A video is a 1-D byte dataset, or a row of a variable-length one. No other file is ever opened."""
    h5py = import_h5py()
    try:
        with h5py.File(reader.open(), "r") as file:
            return list(_group(h5py, file, "", reader.name, {file.id}))
    except ClipPipesError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DatasetError(f"{reader.name}: not a whole HDF5 file ({error}); copy it again") from None


def _group(h5py: Any, group: Any, prefix: str, shown: str, above: set[Any]) -> Iterator[Member]:
    # Soft links are passed over too: their paths can lead through an external link.
    items = {
        key: group[key] for key in sorted(group) if isinstance(group.get(key, getlink=True), h5py.HardLink)
    }
    datasets = {
        key: item
        for key, item in items.items()
        if isinstance(item, h5py.Dataset) and not item.is_virtual and not item.external
    }
    beside = {key.lower(): item for key, item in datasets.items()}
    label = next((beside[key] for key in LABEL_NAMES if key in beside and key != "classes"), None)
    names = next((beside[key] for key in _NAME_COLUMNS if key in beside), None)
    videos = {key: item for key, item in datasets.items() if item is not label and _holds_bytes(h5py, item)}
    ragged = {key: item for key, item in videos.items() if item.dtype.kind == "O"}
    where = f"{shown}: group /{prefix}"

    for key, item in ragged.items():
        count = len(item)
        if count > limits.MAX_VIDEO_PACKETS:
            raise DatasetError(f"{where}: {key} claims {count} videos; split it into several files")
        columns = {
            other: _column(column, count, where)
            for other, column in datasets.items()
            if column is not label and column is not names and other.lower() != "classes"
            if column.shape == (count,) and other not in ragged
        }
        labels = [None] * count if label is None else _column(label, count, where)
        keys = range(count) if names is None else _column(names, count, where)
        # The dataset's own name is no folder: it would be taken for a class.
        stem = f"{prefix}{key}_" if names is None or len(ragged) > 1 else prefix
        for row in range(count):
            name = stem + posixpath.normpath(str(keys[row])).lstrip("/")
            extras = {other: column[row] for other, column in columns.items()}
            yield Member(name, None, len(item[row]), entry_name(prefix + key, row), labels[row], extras)

    whole = {} if ragged else videos
    by_name = _labels_by_name(list(whole), label, names, where)
    for key, item in whole.items():
        extras = _attributes(item)
        own, shared = _pop_label(extras), _pop_label(_attributes(group))
        found = next((value for value in (own, by_name.get(key), shared) if value is not None), None)
        offset = item.id.get_offset() if item.id.get_storage_size() else None
        entry = entry_name(prefix + key) if offset is None else None
        yield Member(prefix + key, offset, len(item), entry, found, extras)

    for key, item in items.items():
        if isinstance(item, h5py.Group) and item.id not in above:
            inner = list(_group(h5py, item, f"{prefix}{key}/", shown, above | {item.id}))
            if not videos and label is not None and inner and all(m.label is None for m in inner):
                found = _labels_by_name(
                    [m.name.removeprefix(f"{prefix}{key}/") for m in inner], label, names, where
                )
                inner = [replace(m, label=value) for m, value in zip(inner, found.values(), strict=True)]
            yield from inner


def _holds_bytes(h5py: Any, dataset: Any) -> bool:
    element = h5py.check_vlen_dtype(dataset.dtype) if dataset.dtype.kind == "O" else dataset.dtype
    return (
        dataset.ndim == 1 and isinstance(element, np.dtype) and element.kind in "ui" and element.itemsize == 1
    )


def _labels_by_name(keys: list[str], label: Any, names: Any, where: str) -> dict[str, Any]:
    """Pair a label dataset with a dataset per video. HDF5 keeps no order, so the pairing must be stated."""
    if label is None or not keys:
        return {}
    if len(keys) == 1 and names is None and label.shape in ((), (1,)):
        return {keys[0]: _plain(np.ravel(label[()])[0])}
    labels = _column(label, len(keys), where)
    rows = [str(row) for row in range(len(keys))]
    order = rows if names is None else [str(name) for name in _column(names, len(keys), where)]
    found = dict(zip(order, labels, strict=True))
    stems = [key if key in found else posixpath.splitext(key)[0] for key in keys]
    stems = [stem if stem in found else stem.lstrip("0") or "0" for stem in stems]
    if set(stems) != set(found):
        raise DatasetError(
            f"{where}: nothing says which video each row of {label.name} belongs to; add a dataset "
            "`names` in the same order, or give each video a `label` attribute"
        )
    return {key: found[stem] for key, stem in zip(keys, stems, strict=True)}


def _column(dataset: Any, count: int, where: str) -> list[Any]:
    if dataset.shape not in ((count,), (count, 1)):
        raise DatasetError(
            f"{where}: {dataset.name} has shape {dataset.shape} beside {count} videos; store one value "
            "a video (for several labels, a variable-length list of class numbers)"
        )
    return [_plain(value) for value in dataset[()].reshape(count)]


def _attributes(item: Any) -> dict[str, Any]:
    return {key: _plain(value) for key, value in item.attrs.items()}


def _pop_label(attributes: dict[str, Any]) -> Any:
    keys = {key.lower(): key for key in attributes if key.lower() != "classes"}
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
