"""Kinetics' CSV files, matched to videos by YouTube id and never by folder."""

import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.members import LABEL_NAMES
from clippipes.errors import DatasetError
from clippipes.labels.extras import extras_column
from clippipes.labels.readers.columns import choose_rows, video_column
from clippipes.labels.rows import Notes, Query, Rows
from clippipes.labels.segments import seconds
from clippipes.labels.table import Table


def is_kinetics(table: Table) -> bool:
    return all(map(table.find, ("youtube_id", "time_start", "time_end"))) and not video_column(table)


def read_kinetics(table: Table, query: Query, notes: Notes) -> Rows:
    """The times only name a file: they count from the start of the uncut video, so they make no segment."""
    ids = table.filled(table.need("youtube_id"))
    label = table.given("label", query.columns.get("label", table.find(*LABEL_NAMES)))
    start, end = (_stamp(table, table.need(name)) for name in ("time_start", "time_end"))
    return Rows(
        table.url,
        pc.binary_join_element_wise(ids, start, end, "_"),
        table.text(label),
        table.where,
        extras_column(table.others(label)),
        wanted=choose_rows(table, query),
        by_id=True,
        short_keys=ids,
        taken={"path": table.need("youtube_id"), "label": label},
    )


def _stamp(table: Table, column: str) -> pa.Array:
    times = seconds(table, column)
    sound = pc.and_(pc.greater_equal(times, 0), pc.less(times, 1e9)).fill_null(False)
    if (row := pc.index(sound, False).as_py()) >= 0:
        raise DatasetError(f"{table.where(row)}: `{column}` is not a time; write whole seconds")
    return pc.utf8_lpad(pc.floor(times).cast(pa.int64()).cast(pa.string()), 6, "0")
