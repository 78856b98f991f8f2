"""Streams that are folders of images: several series in one folder, and folders beside videos."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.images import ENTRY, OpticalFlow
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.rows import Notes, examples, strings
from clippipes.labels.several import PLACE, first_rows
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.video import SEGMENT_COLUMNS

T = TypeVar("T")


def for_each_series(listing: Listing, load: Callable[[Listing], T]) -> dict[str, T]:
    """`load` of each stream that `frame_folders` names, or else of the listing under the empty name."""
    if not isinstance(patterns := listing.frame_folders, Mapping):
        try:
            return {"": load(listing)}
        except OpticalFlow as found:
            if patterns is not True or isinstance((listing.columns or {}).get("path"), Mapping):
                raise
            patterns = found.patterns
    # A listing takes the frames of its first pattern, from the folders that have them all.
    return {
        name: load(replace(listing, frame_folders={name: patterns[name], **patterns})) for name in patterns
    }


def joined_series(catalogs: dict[str, Catalog], notes: Notes) -> Catalog:
    """Listings of the same folders, each with other images, as the streams of one."""
    first, second = list(catalogs.values())[:2]
    if PLACE in first.table.column_names:
        raise UsageError("frame_folders= and columns= both give an example several files: pass one")
    is_folder = np.zeros(len(first), bool)
    if "entry" in first.table.column_names:
        is_folder = np.asarray(pc.not_equal(first.table["entry"], second.table["entry"]).fill_null(False))
    if not is_folder.any():
        raise DatasetError(f"{first.root}: no folder has images for the streams {examples(catalogs)}")
    if not is_folder.all():
        others = first.table["name"].filter(~is_folder)
        notes.add(
            f"{len(others)} file(s) beside the folders are left out: {examples(others[:4].to_pylist())}"
        )
    tables = []
    for place, (name, catalog) in enumerate(catalogs.items()):
        table = catalog.table.drop_columns(
            [c for c in SEGMENT_COLUMNS if place and c in first.table.schema.names]
        )
        table = table.append_column("stream", strings([name] * len(table)))
        tables.append(table.append_column(PLACE, pa.array(np.full(len(table), place))))
    rows = np.flatnonzero(is_folder)[:, None] + np.arange(len(tables)) * len(first)
    return first.with_table(pa.concat_tables(tables, promote_options="default").take(rows.ravel()))


def with_pairing(catalog: Catalog, listing: Listing) -> Catalog:
    """Images go frame for frame with other images, and with a video unless `frame_rate` gives them times."""
    if not {"entry", "stream"} <= set(catalog.column_names):
        return catalog
    table, place = catalog.table, np.asarray(catalog.table["place"])
    is_images = np.asarray(pc.starts_with(table["entry"], ENTRY).fill_null(False))
    is_mixed = (is_images != is_images[first_rows(place)]) & (listing.frame_rate is None)
    timed = [name for name in SEGMENT_COLUMNS[:2] if name in table.column_names]
    if any(
        (is_mixed | (is_images & is_mixed.any()))[np.asarray(table[name].is_valid())].any() for name in timed
    ):
        raise UsageError(
            f"{catalog.root}: times in seconds cannot align a folder of images with a video; pass the "
            "images' frame_rate="
        )
    by_frame = is_mixed | (is_images & is_images[first_rows(place)])
    return catalog.with_table(table.append_column("by_frame", pa.array(by_frame)))
