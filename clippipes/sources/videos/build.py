"""Give a table of files its labels: from annotations, or else from what comes with them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.containers.images import is_images, read_images_entry
from clippipes.containers.members import LABEL_KEY
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.annotations import LABEL_FILE, read_annotations
from clippipes.labels.cells import extras_column, record_columns, struct_columns
from clippipes.labels.classes import ClassFinder
from clippipes.labels.matching import match_rows, names_any
from clippipes.labels.numbering import encode_labels, label_cell
from clippipes.labels.roles import shown
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.several import PLACE, file_rows, first_rows, places_of, whole_examples
from clippipes.labels.split_lists import UCF101_LIST
from clippipes.labels.splits import is_split
from clippipes.sources.train_split import NoVideosError
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.files import without_sidecars
from clippipes.sources.videos.folders import folder_rows
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.own_labels import holds_rows, own_rows, sidecars_of
from clippipes.sources.videos.splits import choose_split
from clippipes.sources.videos.train_classes import TrainFinder, has_names, numbered_like
from clippipes.sources.videos.video_folder import metadata_rows
from clippipes.storage import urls
from clippipes.storage.store import Storage


def label_files(
    root: str,
    files: pa.Table,
    listing: Listing,
    query: Query,
    notes: Notes,
    finder: TrainFinder | None,
    metadata: Sequence[str] = (),
) -> Catalog:
    """The catalog of `files`, in their order, or in the order of the `annotations` or `metadata`.

    `files` needs `name`. It may have `sidecar` (see `files.sidecar_cell`), and `file` for an archive's
    members. Any other columns, such as offsets, reach the catalog as they are. With a `finder`, classes
    that are numbered by sorting their names take the numbers of the training split.
    """
    if not files.num_rows:
        raise NoVideosError(
            f"{root}: no videos there; check the path. Videos are known by their suffix, such "
            "as .mp4; for another suffix, pass a pattern such as `folder/*/*.dat`"
            + ("" if listing.frame_folders else ". For folders of images, pass frame_folders=True")
        )
    given: Any = listing.annotations
    names, tables = files["name"].combine_chunks(), []
    query = replace(query, finds=partial(names_any, root, names))
    if given is not None:
        is_list = isinstance(given, list | tuple) and given
        tables = list(map(urls.normalize, given if is_list else [given]))
        rows = read_annotations(tables if is_list else tables[0], listing.annotation_format, query, notes)
        rows, places = match_rows(rows, root, names, notes)
        _compare_frame_counts(files, rows, places)
        rows = with_own(rows, files, places, query) if listing.sidecars else rows
        if not rows.taken and not rows.by_id:  # A path list.
            rows = _by_folder(root, files, rows, places, query)
    elif listing.annotation_format is not None:
        raise UsageError(
            f"annotation_format={listing.annotation_format!r} cannot apply without annotations=; pass "
            "annotations=, or leave out annotation_format="
        )
    elif metadata:
        rows, left = metadata_rows(root, metadata, query, notes)
        tables = [rows.origin] if LABEL_FILE.search(rows.origin) else []
        rows, places = match_rows(rows, root, names, notes)
        rows = with_own(rows, files, places, query) if listing.sidecars else rows
        wanted = choose_split(root, files, left).wanted[places]
        if (place := places_of(rows.columns)) is not None:
            if len(metadata) > 1 and (place < 0).any():
                raise DatasetError(
                    f"{rows.where(int(place.argmin()))}: this row has no video, so no folder tells which "
                    "split it belongs to; pass one of the tables as the source"
                )
            wanted = wanted[first_rows(place)]
        rows = replace(rows, wanted=wanted if rows.wanted is None else wanted & rows.wanted)
        rows = rows if rows.taken["label"] else _by_folder(root, files, rows, places, query)
    else:
        rows, places = own_rows(root, files, query, notes)
        if places is not None and not query.columns and not rows.taken["label"] and not holds_rows(files):
            rows = _by_folder(root, files, rows, places, query)
    if query.may_mix and given is None and len(set(splits := choose_split(root, files, query).splits)) > 1:
        files = files.append_column("split", strings(splits))
    catalog = build_catalog(root, files, rows, query, notes, places)
    # Without `classInd.txt`, a UCF101 list sorts the names that it has.
    by_folder = rows.names_only and not rows.by_id
    is_stated = rows.classes is not None and not UCF101_LIST.search(rows.origin) and not by_folder
    if finder is None or is_stated or not (has_names(catalog) or (rows.names_only and catalog.classes)):
        return catalog
    if tables and not by_folder:
        return numbered_like(finder.of_tables(tables, rows.origin), catalog, rows.origin)
    finder = replace(finder, listing=Listing(frame_folders=listing.frame_folders)) if given else finder
    train = finder.of_videos(by_folder, "file" not in files.column_names and is_split(query.split or ""))
    if by_folder and places is None and train and set(train[1]).isdisjoint(catalog.classes or ()):
        # A split with one class looks like a folder around the classes, or the reverse.
        deeper = folder_rows(root, files, replace(query, classes=train[1]), Notes())
        if not set(train[1]).isdisjoint(deeper.labels.unique().to_pylist()):
            catalog = build_catalog(root, files, replace(deeper, columns=rows.columns), query, Notes())
    return numbered_like(train, catalog, finder.source[0])


def _by_folder(root: str, files: pa.Table, rows: Rows, places: NDArray[np.int64], query: Query) -> Rows:
    """Rows that have no labels take those of their videos' class folders, if there are several."""
    if "label" in query.columns or rows.has_labels or PLACE in rows.columns:
        return rows
    labels = folder_rows(root, files, replace(query, split=None, may_mix=True), Notes()).labels
    found, known = sorted(labels.drop_null().unique().to_pylist()), ClassFinder(query.classes or [])
    if len(found) < 2 or (query.classes and not any(name in known for name in found)):
        return rows
    return replace(
        rows, labels=labels.take(pa.array(places, mask=places < 0)), classes=found, names_only=True
    )


def with_own(rows: Rows, files: pa.Table, places: NDArray[np.int64], query: Query) -> Rows:
    """`rows` with what their files' sidecars add to them. A table's own labels and columns count first."""
    if not (own := sidecars_of(files)):
        return rows
    if PLACE in rows.columns and "stream" not in rows.columns:
        raise UsageError(
            "sidecars cannot apply to lists of videos, since each example would have several sidecars; leave "
            "out sidecars="
        )
    found = pa.array(places, mask=places < 0)
    has_labels = "label" in query.columns or rows.has_labels
    for label, extras in own:
        if (key := extras.pop(LABEL_KEY, "label")) and has_labels and label is not None:
            extras[key] = label
    columns = {name: values.take(found) for name, values in record_columns([e for _, e in own]).items()}
    columns |= struct_columns(rows.columns.get("extras"))
    labels = rows.labels if has_labels else strings([label_cell(label) for label, _ in own]).take(found)
    return replace(rows, labels=labels, columns=rows.columns | extras_column(columns))


def _compare_frame_counts(files: pa.Table, rows: Rows, places: NDArray[np.int64]) -> None:
    """A list that also serves optical flow counts one frame less."""
    if rows.frame_counts is None or "entry" not in files.column_names:
        return
    entries, stated = files["entry"].take(places.clip(0)).to_pylist(), rows.frame_counts.to_pylist()
    counts = {
        row: len(read_images_entry(e)[0] or "")
        for row, e in enumerate(entries)
        if is_images(e) and places[row] >= 0
    }
    if wrong := [row for row, count in counts.items() if count and count - stated[row] not in (0, 1)]:
        raise DatasetError(
            f"{rows.where(wrong[0])}: it states {stated[wrong[0]]} frames, and the folder has "
            f"{counts[wrong[0]]}; {len(wrong)} folder(s) differ in all. Extract their frames again, or pass "
            f"{shown(path=0, label=2)} to take the images as they are"
        )


def build_catalog(
    root: str,
    files: pa.Table,
    rows: Rows,
    query: Query,
    notes: Notes,
    places: NDArray[np.int64] | None = None,
) -> Catalog:
    """Join `rows` to `files`: row by row, or by each row's place among them, where -1 leaves it out."""
    labels, classes = encode_labels(rows, query.classes)
    files = without_sidecars(files)
    keep = np.ones(len(rows.keys), bool) if rows.wanted is None else rows.wanted
    place = places_of(rows.columns)
    if places is not None:
        keep = keep & whole_examples(place, places >= 0)
        files = files.take(places[file_rows(place, keep)].clip(0))
    elif place is not None:
        files = files.take(file_rows(place, keep))
    if not keep.any():
        raise DatasetError(f"{rows.origin}: it lists no videos; check the file")
    blank = np.flatnonzero(keep & pc.is_null(labels["label"]).to_numpy(zero_copy_only=False))
    if 0 < len(blank) < keep.sum():
        notes.add(
            f"{len(blank)} of {keep.sum()} videos have no label, and get -1 "
            f"(the first is {rows.where(int(blank[0]))})"
        )
    columns = dict(zip(files.column_names, files.columns, strict=True))
    table = pa.table(columns | labels | rows.columns | {"label": labels["label"].fill_null(-1)})
    return Catalog(
        root, table if keep.all() else table.filter(keep), classes, query.storage, taken=rows.taken
    )


def labelled(root: str, files: pa.Table, storage: Storage, listing: Listing) -> Catalog:
    """`label_files`, with its doubts reported."""
    finder, notes = (
        TrainFinder(storage, listing, [root]) if listing.classes is None else None,
        Notes(listing.strict),
    )
    catalog = label_files(root, files, listing, listing.query(storage), notes, finder)
    catalog.notes = notes.report()
    return catalog
