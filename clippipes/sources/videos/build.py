"""Give a table of files its labels: from annotations, else from sidecars, else from folders."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clippipes.errors import DatasetError, UsageError
from clippipes.labels.annotations import read_annotations
from clippipes.labels.classes import resolve_classes
from clippipes.labels.extras import extras_column, record_columns
from clippipes.labels.matching import match_rows
from clippipes.labels.numbering import encode_labels, label_cell
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.masking import redact
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.folders import folder_rows, folders_of, in_split
from clippipes.sources.videos.listing import Listing
from clippipes.storage import urls
from clippipes.storage.store import Storage


def label_files(root: str, files: pa.Table, storage: Storage, listing: Listing) -> Catalog:
    """The catalog of `files`, in their order, or in the order of the `annotations`.

    `files` needs `name`. It may have `sidecar` (see `files.sidecar_cell`), and `file` for an archive's
    members. Any other columns, such as offsets, reach the catalog as they are.
    """
    if not files.num_rows:
        raise DatasetError(
            f"{root}: no videos there; check the path. Videos are known by their suffix, such "
            "as .mp4; for another suffix, pass a pattern such as `folder/*/*.dat`"
        )
    split, fold = listing.split, listing.fold
    notes, known = Notes(listing.strict), resolve_classes(listing.classes, storage)
    sidecars = files["sidecar"] if "sidecar" in files.column_names else None
    files = files if sidecars is None else files.drop_columns("sidecar")
    if listing.annotations is not None:
        url = urls.normalize(listing.annotations)
        rows = read_annotations(url, listing.annotation_format, Query(storage, split, fold, known), notes)
        places = match_rows(rows, root, files["name"].combine_chunks(), notes)
        return build_catalog(root, files, rows, storage, known, notes, places)
    for name, value in (("annotation_format", listing.annotation_format), ("fold", fold)):
        if value is not None:
            raise UsageError(
                f"{name}={value!r} cannot apply without annotations=; pass them, or leave it out"
            )
    own = [json.loads(cell or "[null, {}]") for cell in ([] if sidecars is None else sidecars.to_pylist())]
    if any(label is not None for label, _ in own):
        names = files["name"].combine_chunks()
        rows = Rows(
            root,
            names,
            strings([label_cell(label) for label, _ in own]),
            lambda row: redact(urls.join(root, names[row].as_py())),
            wanted=None if split is None else np.array(in_split(root, folders_of(files), split)),
        )
    else:
        rows = folder_rows(root, files, split, known, notes)
    rows.columns.update(extras_column(record_columns([extras for _, extras in own])))
    return build_catalog(root, files, rows, storage, known, notes)


def build_catalog(
    root: str,
    files: pa.Table,
    rows: Rows,
    storage: Storage,
    classes: Sequence[str] | None,
    notes: Notes,
    places: NDArray[np.int64] | None = None,
) -> Catalog:
    """Join `rows` to `files`: row by row, or by each row's place among them, where -1 leaves it out."""
    labels, classes = encode_labels(rows, classes, notes)
    keep = np.ones(len(rows.keys), bool) if rows.wanted is None else rows.wanted
    if places is not None:
        keep, files = keep & (places >= 0), files.take(places.clip(0))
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
    return Catalog(root, table if keep.all() else table.filter(keep), classes, storage, notes=notes.report())
