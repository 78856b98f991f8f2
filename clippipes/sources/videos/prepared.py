"""The folder that `prepare` writes, and the one way in to any source with its index."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers import members
from clippipes.errors import DatasetError, UsageError
from clippipes.formats.prepared import INDEX, LABELS, Marker, read_labels, read_marker, used_labels
from clippipes.labels.annotations import LABEL_FILE
from clippipes.labels.assign import choose_rows
from clippipes.labels.cells import struct_columns
from clippipes.labels.class_files import resolve_classes
from clippipes.labels.classes import Classes, ClassFinder
from clippipes.labels.paths import refuse_local_paths
from clippipes.labels.roles import column_parts
from clippipes.labels.rows import Query, at_lines, strings
from clippipes.labels.several import first_rows, places_of
from clippipes.labels.splits import ALL, SPLIT_COLUMNS, chosen_splits, matching, split_name
from clippipes.labels.table import Table
from clippipes.masking import redact
from clippipes.sources.videos.build import labelled
from clippipes.sources.videos.catalog import COLUMNS, Catalog
from clippipes.sources.videos.files import KnownMembers, file_table, without_sidecars
from clippipes.sources.videos.finding import source_url
from clippipes.sources.videos.index import attach_index, known_members, open_index
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.load import load_catalog
from clippipes.sources.videos.splits import choose_split
from clippipes.sources.videos.train_classes import has_names, numbered_like, prepared_train
from clippipes.sources.videos.video import SEGMENT_COLUMNS
from clippipes.storage import urls
from clippipes.storage.listing import list_files
from clippipes.storage.store import Storage
from clippipes.storage.urls import Source
from clippipes.storage.versions import FileInfo


def open_catalog(source: Source, storage: Storage, listing: Listing, index: urls.StrPath | None) -> Catalog:
    """`load_catalog`, with an index and for prepared datasets too."""
    prepared = _find_prepared(source, storage, listing.chosen_split)
    if prepared is None and index is None:
        return load_catalog(source, storage, listing)
    if prepared is None:
        opened = open_index(storage, source_url(index))
        return attach_index(load_catalog(source, storage, listing, known_members(opened)), opened)
    root, marker, split = prepared
    table = read_labels(storage, root, marker)
    opened = open_index(storage, urls.join(root, INDEX) if index is None else source_url(index))
    files = _files(storage, root, table, known_members(opened))
    if listing.is_annotated:
        distinct = files.take(pc.index_in(files["name"].unique(), files["name"].combine_chunks()))
        return attach_index(labelled(root, distinct, storage, listing), opened)
    roles = {role for role, column in (listing.columns or {}).items() if (role, column) != ("label", None)}
    has_segments = not set(SEGMENT_COLUMNS).isdisjoint(table.column_names)
    if column_parts(listing.columns or {}) or listing.records or (roles and has_segments):
        raise UsageError(
            f"columns= and records= cannot apply: {root} has its labels already; pass these arguments to "
            "`prepare` instead"
        )
    for name in table.column_names:
        files = files if name in files.column_names else files.append_column(name, table[name])
    query = replace(listing, classes=None, columns=None).query(storage)
    files = _choose(root, files, marker, replace(query, split=split, classes=marker.classes))
    files, classes = _relabel(root, files, marker.classes, listing.classes, storage)
    catalog = Catalog(root, files, classes, storage)
    if listing.classes is None and has_names(catalog):  # Their sources may not have been side by side.
        catalog = numbered_like(prepared_train(storage, root), catalog, root)
    catalog = attach_index(catalog, opened)
    catalog.was_cut = bool(marker.settings.get("cut"))
    return catalog


def is_folder_name(url: str) -> bool:
    """Whether files may be looked for under `url`."""
    is_file = members.is_video(url) or members.is_archive(url) or LABEL_FILE.search(urls.without_query(url))
    is_signed = urls.without_query(url) != url  # A signature opens one file only.
    return not (is_file or is_signed or url.endswith("://"))


def _find_prepared(
    source: Source, storage: Storage, split: str | None
) -> tuple[str, Marker, str | None] | None:
    """The prepared folder, which may be the split's own subfolder, and the split that is left to choose."""
    if not isinstance(source, str | os.PathLike):
        return None
    if not is_folder_name(url := source_url(source)):
        return None
    if (marker := read_marker(storage, url)) is not None:
        return url, marker, split
    if split and split.isalnum() and (marker := read_marker(storage, f"{url}/{split}")):
        return f"{url}/{split}", marker, None
    return None


def _files(storage: Storage, root: str, labels: pa.Table, known: KnownMembers) -> pa.Table:
    """Where each row's video is. A listing gives today's sizes; a web server may have none to give."""
    names = labels["name"].combine_chunks()
    packed = labels["file"].unique().to_pylist() if "file" in labels.column_names else []
    refuse_local_paths(strings(packed) if packed else names, urls.join(root, LABELS))
    listing = {} if urls.is_http(root) else list_files(storage, root)
    archives = {name: listing.get(name) or storage.info(urls.join(root, str(name))) for name in packed}
    loose = {} if packed else {name: listing.get(name, FileInfo(None, None)) for name in names.to_pylist()}
    files = file_table(storage, root, loose, archives, known)
    places = pc.index_in(names, files["name"].combine_chunks())
    if places.null_count:
        raise DatasetError(
            f"{root}: {names.filter(pc.is_null(places))[0]} is not in its archive; "
            "run `clippipes prepare` again"
        )
    return without_sidecars(files).take(places)


def _choose(root: str, table: pa.Table, marker: Marker, query: Query) -> pa.Table:
    """The rows of a split and fold, by the source's own columns or folders, unless `prepare` chose them."""
    split, fold = query.split, None if query.fold == marker.settings.get("fold") else query.fold
    if split is not None and split_name(str(split)) == split_name(str(marker.settings.get("split"))):
        split = None
    columns = struct_columns(table["extras"].combine_chunks() if "extras" in table.column_names else None)
    stated = Table(urls.join(root, LABELS), columns, at_lines(root, range(1, table.num_rows + 1), "row"))
    wanted = np.ones(table.num_rows, bool)
    may_mix = query.may_mix or query.split is not None or marker.settings.get("split") not in (None, ALL)
    by_name = replace(query, split=split, may_mix=may_mix)
    recorded = table["split"].unique().to_pylist() if "split" in table.column_names else []
    if split is None or matching(recorded, split) or not stated.find(*SPLIT_COLUMNS):
        wanted = _of_split(root, table, recorded, by_name)
        split = split if stated.find(*SPLIT_COLUMNS) else None
    chosen = choose_rows(stated, replace(by_name, split=split, fold=fold, is_split_named=any(recorded)))
    if "split" in table.column_names and len(table["split"].filter(wanted).unique()) < 2:
        table = table.drop_columns("split")
    wanted, place = wanted if chosen is None else wanted & chosen, places_of(table)
    return table.filter(wanted if place is None else wanted[first_rows(place)])


def _of_split(root: str, table: pa.Table, recorded: list[str | None], query: Query) -> NDArray[np.bool_]:
    """By the splits that `prepare` recorded. Without that record, by the folders that it kept."""
    if not recorded or (query.split is not None and not any(recorded)):
        return choose_split(root, table, query).wanted
    if (chosen := chosen_splits(root, recorded, query)) is None:
        return np.ones(table.num_rows, bool)
    return np.asarray(pc.is_in(table["split"], strings(list(chosen))), bool)


def _relabel(
    root: str, table: pa.Table, stored: list[str] | None, classes: Classes | None, storage: Storage
) -> tuple[pa.Table, Sequence[str] | None]:
    """Labels in the order of `classes`: by name, or by number where the source had only numbers."""
    known = resolve_classes(classes, storage)
    if known is None or stored is None or known == stored:
        return table, known or stored
    used = [label for label in used_labels(table) if label >= 0]
    if stored == [str(label) for label in range(len(stored))] and not {stored[n] for n in used} <= set(known):
        if max(used) >= len(known):
            raise DatasetError(
                f"{root}: the label {max(used)} is past the last of the {len(known)} classes; "
                "labels count from 0"
            )
        return table, known
    finder, numbers = ClassFinder(known), np.full(len(stored) + 1, -1)  # The last is for the label -1.
    numbers[used] = [finder.label(stored[label], redact(root)) for label in used]
    if "labels" not in table.column_names:
        name, column = "label", pa.array(numbers[table["label"].to_numpy()])
    else:
        rows = [list(dict.fromkeys(numbers[row or []].tolist())) for row in table["labels"].to_pylist()]
        name, column = "labels", pa.array(rows, COLUMNS["labels"])
    return table.set_column(table.column_names.index(name), name, column), known
