"""Labels that come with the videos: in sidecars, in a shard's other columns, or in `metadata.csv`."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers import parquet
from clippipes.containers.members import LABEL_KEY, LABEL_NAMES, PARQUET_ENTRY
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.annotations import rooted
from clippipes.labels.extras import extras_column, record_columns
from clippipes.labels.numbering import label_cell
from clippipes.labels.readers.columns import read_columns
from clippipes.labels.roles import shown
from clippipes.labels.rows import Notes, Query, Rows, examples, is_split, names_split, strings
from clippipes.labels.table import from_records, join_tables, read_table
from clippipes.labels.text import read_content
from clippipes.masking import redact
from clippipes.sources.videos.folders import folder_rows, folders_of, in_split
from clippipes.storage import urls
from clippipes.storage.reader import Location, Reader

_MEMBER = "the member's name"


def own_rows(root: str, files: pa.Table, query: Query, notes: Notes) -> Rows:
    """A row for each file, from what its archive says of it, or else from its folders."""
    cells = files["sidecar"].to_pylist() if "sidecar" in files.column_names else []
    own, names = [json.loads(cell or "[null, {}]") for cell in cells], files["name"].combine_chunks()
    keys = [extras.pop(LABEL_KEY, "label") for _, extras in own]
    are_rows = "entry" in files.column_names and (files["entry"][0].as_py() or "").startswith(PARQUET_ENTRY)

    def where(row: int) -> str:
        return redact(urls.join(root, names[row].as_py()))

    if are_rows or (query.columns and any(cells)):
        records = [
            extras | ({} if label is None else {key: label})
            for (label, extras), key in zip(own, keys, strict=True)
        ]
        table = from_records(root, records, where)
        classes = _shard_classes(root, files["file"].unique().to_pylist(), query, notes) if are_rows else {}
        table = replace(table, columns={_MEMBER: names, **table.columns}, class_names=classes)
        whole = (
            {} if are_rows else {"start": None, "end": None}
        )  # A sidecar's times bound a clip only if named.
        by_folder = query.split is not None and not (
            table.find("split", "subset") or query.columns.get("split")
        )
        asked = replace(
            query,
            columns={**whole, **query.columns, "path": _MEMBER},
            split=None if by_folder else query.split,
        )
        rows = read_columns(table, asked, own_notes := Notes())
        notes.messages += [
            message.replace(f', "path": "{_MEMBER}"', "").replace(f'"path": "{_MEMBER}", ', "")
            for message in own_notes.messages
        ]
        rows = replace(rows, taken={role: column for role, column in rows.taken.items() if role != "path"})
        return (
            replace(rows, wanted=np.array(in_split(root, folders_of(files), query.split or "")))
            if by_folder
            else rows
        )
    if any(column is not None for column in query.columns.values()):
        raise UsageError(
            f"{shown(query.columns)} cannot apply: {root} has no table; pass one as annotations="
        )
    if query.fold is not None:
        raise UsageError(f"fold={query.fold!r} cannot apply without annotations=; pass them, or leave it out")
    if "label" in query.columns or any(label is not None for label, _ in own):
        labels = (
            strings([label_cell(label) for label, _ in own]) if own else pa.nulls(len(names), pa.string())
        )
        wanted = None if query.split is None else np.array(in_split(root, folders_of(files), query.split))
        rows = Rows(root, names, labels, where, wanted=wanted)
    else:
        rows = folder_rows(root, files, query.split, query.classes, notes)
    rows.columns.update(extras_column(record_columns([extras for _, extras in own])))
    return rows


def _shard_classes(root: str, shards: list[str], query: Query, notes: Notes) -> dict[str, list[str]]:
    """Hugging Face writes the same names into every shard of a dataset."""
    splits = [split for split in ("train", "val", "test") if any(names_split(name, split) for name in shards)]
    if len(splits) > 1:
        notes.add(f"{root}: the splits {examples(splits)} are listed together; pass split= to choose one")
    found = []
    for name in {urls.parent("/" + name): name for name in shards}.values():
        with parquet.opened(Reader.at(query.storage, Location(urls.join(root, name)))) as file:
            found.append(parquet.class_names(file.schema_arrow))
    if any(classes != found[0] for classes in found):
        raise DatasetError(
            f"{root}: its folders of shards have different classes; list them apart, and `concat`"
        )
    return found[0]


def metadata_rows(root: str, metadata: Sequence[str], query: Query, notes: Notes) -> Rows | None:
    """The rows of a Hugging Face VideoFolder, unless the tables are of another kind.

    Class folders keep their say where the table has no label.
    """
    tables = []
    for name in metadata:
        try:
            table = read_table(
                url := urls.join(root, name), read_content(query.storage, url), notes, query.columns
            )
        except DatasetError as error:
            raise DatasetError(
                f"{error}. To list the videos without it, pass a pattern such as `{root}/**/*.mp4`"
            ) from None
        if table is None or "file_name" not in table.columns:
            return None
        folders = pc.replace_substring_regex(table.text("file_name"), "[^/]*$", "").unique()
        if len(folders) > 1 and not (table.find(*LABEL_NAMES) or query.columns):
            return None
        tables.append(table)
    query = replace(query, columns={"path": "file_name", **query.columns})
    table = join_tables(urls.join(root, "metadata"), [rooted(table, root, query) for table in tables])
    table = replace(table, url=tables[0].url) if metadata[0].count("/") == 0 else table
    tops = [name.split("/")[:-1] for name in table.text("file_name").to_pylist()]
    if query.split is None or table.find("split", "subset") or query.columns.get("split"):
        if (
            len(splits := sorted({parts[0] for parts in tops if parts and is_split(parts[0])})) > 1
            and not query.split
        ):
            notes.add(f"{root}: the splits {examples(splits)} are listed together; pass split= to choose one")
        return read_columns(table, query, notes)
    rows = read_columns(table, replace(query, split=None), notes)
    return replace(rows, wanted=np.array(in_split(root, tops, query.split)))
