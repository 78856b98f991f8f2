"""Kinetics' CSV files, matched to videos by YouTube id and never by folder."""

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.catalog.extras import extras_column
from clippipes.catalog.rows import Notes, Query, Rows
from clippipes.catalog.sheets import Sheet
from clippipes.catalog.tables import choose_rows, seconds, video_column
from clippipes.errors import DatasetError
from clippipes.storage.members import LABEL_NAMES


def is_kinetics(sheet: Sheet) -> bool:
    return all(map(sheet.find, ("youtube_id", "time_start", "time_end"))) and not video_column(sheet)


def read_kinetics(sheet: Sheet, query: Query, notes: Notes) -> Rows:
    """The times only name a file: they count from the start of the uncut video, so they make no segment."""
    ids, label = sheet.filled(sheet.need("youtube_id")), sheet.find(*LABEL_NAMES)
    start, end = (_stamp(sheet, sheet.need(name)) for name in ("time_start", "time_end"))
    return Rows(
        sheet.url,
        pc.binary_join_element_wise(ids, start, end, "_"),
        sheet.text(label),
        sheet.where,
        extras_column(sheet.others(label)),
        wanted=choose_rows(sheet, query),
        by_id=True,
        short_keys=ids,
    )


def _stamp(sheet: Sheet, column: str) -> pa.Array:
    times = seconds(sheet, column)
    sound = pc.and_(pc.greater_equal(times, 0), pc.less(times, 1e9)).fill_null(False)
    if (row := pc.index(sound, False).as_py()) >= 0:
        raise DatasetError(f"{sheet.where(row)}: `{column}` is not a time; write whole seconds")
    return pc.utf8_lpad(pc.floor(times).cast(pa.int64()).cast(pa.string()), 6, "0")
