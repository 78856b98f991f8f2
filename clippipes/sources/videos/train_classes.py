"""The classes of the training split beside a held-out listing of videos, found as cheaply as they can be."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from clippipes.containers.images import is_image
from clippipes.containers.members import is_archive, is_video
from clippipes.errors import DatasetError, MissingFileError, UsageError
from clippipes.formats.prepared import MARKER, read_marker
from clippipes.labels.annotations import LABEL_FILE, read_annotations, table_files
from clippipes.labels.numbering import encode_labels
from clippipes.labels.rows import Notes, Query
from clippipes.labels.splits import ALL, is_split, split_name, split_word
from clippipes.process import thread_pool
from clippipes.sources.train_split import is_held_out, reading_train, train_beside, train_labels
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.folders import refuse_numbered
from clippipes.sources.videos.large_tables import large_files
from clippipes.sources.videos.listing import Listing
from clippipes.storage import urls
from clippipes.storage.children import children
from clippipes.storage.patterns import is_pattern
from clippipes.storage.store import Storage

_WHOLE_FOLDER = re.compile(r"(?:/\*\*?)*(?:/\*(\.\w+))?$")
_PROBE_THREADS = 32

Train = tuple[str, list[str]]
"""Where a training split is, and its classes."""


@dataclass(frozen=True)
class TrainFinder:
    """Each method gives None where there is no training split, or it has no classes."""

    storage: Storage
    listing: Listing
    source: Sequence[str]
    load: Callable[[Any, Listing], Catalog] | None = None
    """Lists a source in full, where nothing cheaper tells its classes."""

    def of_tables(self, tables: Sequence[str], chosen: str = "") -> Train | None:
        """For labels from `tables`, or the file `chosen` among them. Class folders are the last resort."""
        with reading_train(tables[0]):
            key, dot, nested = (self.listing.records or "").partition(".")
            for train in ("train", "training") if is_split(key) and split_name(key) != "train" else ():
                with suppress(UsageError, DatasetError):  # The file may have no such list.
                    listing = replace(self.listing, records=train + dot + nested)
                    return replace(self, listing=listing)._read(tables, None)
            if found := self._beside([chosen] if _is_table(chosen) else tables):
                if _is_table(*found) and self.storage.info(found[0]).size == 0:
                    return None
                if tables == self.source and self._is_large(found):
                    return self._loaded(found, None)  # Its catalog is cached.
                return self._read(found, None)
            if self._other_split and not _is_table(*tables):
                with suppress(UsageError):
                    return self._read(tables, "train")
            if not is_held_out(tables[0]):  # It may well label the training videos too.
                return None
            for url in train_beside(self.storage, LABEL_FILE.sub("", self.source[0]))[:1]:
                return (url, classes) if (classes := self._class_folders(url)) else None
        return None

    def of_videos(self, by_folder: bool, has_all_splits: bool) -> Train | None:
        """For labels from class folders, or else from within archives."""
        with reading_train(self.source[0]):
            if self._other_split:
                with suppress(UsageError):
                    return None if has_all_splits else self._loaded(self.source, "train")
            if found := self._beside(self.source):
                classes = self._class_folders(found[0]) if by_folder and len(found) == 1 else None
                if train := self._loaded(found, None) if classes is None else classes and (found[0], classes):
                    return train
        with suppress(DatasetError, UsageError, MissingFileError):  # `train.json` need not be a label file.
            if found := train_beside(self.storage, _WHOLE_FOLDER.sub("", self.source[0]) + ".csv"):
                return self._read(found, None)
        return None

    @property
    def _other_split(self) -> bool:
        split = self.listing.chosen_split or ALL
        return split_name(split_word(split) or split) not in ("train", ALL)

    def _is_large(self, tables: list[str]) -> bool:
        source, query = tables[0] if len(tables) == 1 else tables, Query(self.storage, None, None, None)
        return bool(large_files(self.storage, table_files(source, self.listing.annotation_format, query)[0]))

    def _beside(self, places: Sequence[str]) -> list[str]:
        one_of_each = {re.sub(r"[0-9]{3,}", "", url): url for url in places}.values()
        return list(dict.fromkeys(url for place in one_of_each for url in train_beside(self.storage, place)))

    def _read(self, tables: Sequence[str], split: str | None) -> Train | None:
        listing, fold = self.listing, self.listing.fold if split else None
        query = Query(
            self.storage,
            split,
            fold,
            None,
            listing.columns or {},
            listing.annotations is None,
            listing.records,
        )
        rows = read_annotations(
            tables[0] if len(tables) == 1 else tables, listing.annotation_format, query, Notes()
        )
        classes = encode_labels(rows, None)[1]
        return (rows.origin, classes) if classes else None

    def _loaded(self, source: Sequence[str], split: str | None) -> Train | None:
        if self.load is None:
            return None
        catalog = self.load(
            source[0] if len(source) == 1 else source, replace(self.listing, split=split, fold=None)
        )
        return (
            (source[0] + (", split='train'," if split else ""), catalog.classes) if catalog.classes else None
        )

    def _class_folders(self, url: str) -> list[str] | None:
        """Each is listed only as far as its first video. None where the folders may not be the classes."""
        pattern: Any = _WHOLE_FOLDER.search(url)
        root, suffix = url[: pattern.start()], pattern[1] or ()
        if urls.is_http(root) or is_pattern(root) or not self.storage.info(root).is_folder:
            return None

        archives: list[str] = []

        def is_example(name: str) -> bool:
            is_frame = bool(self.listing.frame_folders) and is_image(name)
            if is_archive(name):
                archives.append(name)
            return name.endswith(suffix) if suffix else is_video(name) or is_archive(name) or is_frame

        def has_example(folder: str, levels: int = 16) -> bool:  # Links may form a loop.
            return levels > 0 and any(
                has_example(f"{folder}/{name}", levels - 1) if is_folder else is_example(name)
                for name, is_folder in children(self.storage, folder)
            )

        def look_in(folder: str) -> tuple[list[str], list[str]]:
            entries = sorted(children(self.storage, folder))
            names = [name for name, is_folder in entries if is_folder]
            with thread_pool(_PROBE_THREADS, "list") as pool:
                filled = (map if urls.is_local(root) else pool.map)(
                    has_example, (f"{folder}/{n}" for n in names)
                )
                return list(compress(names, filled)), [name for name, is_folder in entries if not is_folder]

        classes, files = look_in(root)
        if suffix and not classes:  # Its videos are of another format.
            return self._class_folders(root)
        if MARKER in files and (marker := read_marker(self.storage, root)):
            return marker.classes or []
        if (archives and self.load) or any(  # Only a scan tells whether an archive has videos.
            is_archive(name) or name.startswith("metadata.") or name.endswith(".parquet") for name in files
        ):
            return None
        if len(classes) == 1:  # It may be the one folder around the class folders.
            inner, files = look_in(f"{root}/{classes[0]}")
            return inner if len(inner) > 1 and not any(map(is_example, files)) else None
        refuse_numbered(root, classes := sorted({name.lstrip("/") for name in classes}))
        return classes


def prepared_train(storage: Storage, root: str) -> Train | None:
    with reading_train(root):
        for url in train_beside(storage, root)[:1]:
            return (url, marker.classes or []) if (marker := read_marker(storage, url)) else None
    return None


def _is_table(url: str, *more: str) -> bool:
    """Whether it is one label file, and no folder, pattern or list."""
    return not more and LABEL_FILE.search(url) is not None and not is_pattern(url)


def has_names(catalog: Catalog) -> bool:
    """Whether its classes have names. Labels that are numbers keep them in every split."""
    return any(name != str(label) for label, name in enumerate(catalog.classes or ()))


def numbered_like(train: Train | None, catalog: Catalog, held_out: str) -> Catalog:
    """`catalog` with the labels and classes of `train`, unless its own stand."""
    if not train or (labels := train_labels(catalog.classes or [], train[1], held_out, train[0])) is None:
        return catalog
    table, numbers = catalog.table, np.array([*labels, -1])  # The last is for the label -1.
    if "labels" in table.column_names:
        lists = table["labels"].combine_chunks()
        name, column = "labels", pa.ListArray.from_arrays(lists.offsets, numbers[lists.values.to_numpy()])
    else:
        name, column = "label", pa.array(numbers[table["label"].to_numpy()])
    table = table.set_column(table.column_names.index(name), name, column)
    return Catalog(catalog.root, table, train[1], catalog.storage, taken=catalog.taken)
