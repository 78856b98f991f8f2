"""Labels that come with the videos: in sidecars, or in a shard's other columns."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from clippipes.containers import parquet
from clippipes.containers.members import LABEL_KEY, PARQUET_ENTRY
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.assign import assign_roles, is_split_by_column
from clippipes.labels.bounds import SPAN_NAMES
from clippipes.labels.cells import extras_column, record_columns
from clippipes.labels.numbering import label_cell
from clippipes.labels.roles import shown
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.segments import spans_in
from clippipes.labels.table import from_records
from clippipes.masking import redact
from clippipes.sources.videos.folders import folder_rows
from clippipes.sources.videos.splits import choose_split
from clippipes.storage import urls
from clippipes.storage.reader import Location, Reader

_MEMBER = "the member's name"


def sidecars_of(files: pa.Table) -> list[tuple[Any, dict[str, Any]]]:
    """Each file's own label and extras, or nothing where no file has any."""
    cells = files["sidecar"].to_pylist() if "sidecar" in files.column_names else []
    return [json.loads(cell or "[null, {}]") for cell in cells] if any(cells) else []


def holds_rows(files: pa.Table) -> bool:
    """Whether the videos are those of Parquet shards."""
    return "entry" in files.column_names and (files["entry"][0].as_py() or "").startswith(PARQUET_ENTRY)


def own_rows(root: str, files: pa.Table, query: Query, notes: Notes) -> tuple[Rows, Any]:
    """Rows from the files' sidecars or shards, or else their folders; and their files, if not one each."""
    own, names = sidecars_of(files), files["name"].combine_chunks()
    keys = [extras.pop(LABEL_KEY, "label") for _, extras in own]
    are_rows = holds_rows(files)

    def where(row: int) -> str:
        return redact(urls.join(root, names[row].as_py()))

    # A lone span in a sidecar may be where its video was cut from. Several can only be parts of it.
    spans = (spans_in(extras.get(name)) for _, extras in own[:100] for name in SPAN_NAMES)
    has_parts = are_rows or query.records or any(len(pairs or ()) > 1 for pairs in spans)
    if own and (has_parts or query.columns):
        records = [
            extras | ({} if label is None else {key: label})
            for (label, extras), key in zip(own, keys, strict=True)
        ]
        table = from_records(root, records, where)
        classes = _shard_classes(root, files["file"].unique().to_pylist(), query) if are_rows else {}
        numbered = strings([f"{at}/{name}" for at, name in enumerate(names.to_pylist())])
        table = replace(table, columns={_MEMBER: numbered, **table.columns}, class_names=classes)
        whole = {role: None for role in ("start", "end") if not has_parts and role not in query.columns}
        by_column = is_split_by_column(table, query)
        asked = replace(query, implied={**whole, "path": _MEMBER}, split=query.split if by_column else None)
        rows = assign_roles(table.unnested(query.records), asked, notes)
        # A file has a row for each of its segments.
        places = np.array([int(key.partition("/")[0]) for key in rows.keys.to_pylist()])
        wanted = rows.wanted if by_column else choose_split(root, files, query).wanted[places]
        taken = {role: column for role, column in rows.taken.items() if role != "path"}
        return replace(rows, keys=names.take(places), wanted=wanted, taken=taken), places
    stated = {
        role: c for role, c in query.columns.items() if c is not None and not (are_rows and role == "path")
    }
    if stated or query.records:
        argument = shown(query.columns) if stated else "records="
        raise UsageError(
            f"{argument} cannot apply: {root} has no table; pass one as annotations=, or sidecars=True"
        )
    if query.fold is not None:
        raise UsageError(
            f"fold={query.fold!r} cannot apply without annotations=; pass annotations=, or leave out fold="
        )
    if are_rows or "label" in query.columns or any(label is not None for label, _ in own):
        labels = (
            strings([label_cell(label) for label, _ in own]) if own else pa.nulls(len(names), pa.string())
        )
        rows = Rows(root, names, labels, where, wanted=choose_split(root, files, query).wanted)
    else:
        rows = folder_rows(root, files, query, notes)
    rows.columns.update(extras_column(record_columns([extras for _, extras in own])))
    return rows, None


def _shard_classes(root: str, shards: list[str], query: Query) -> dict[str, list[str]]:
    """Hugging Face writes the same names into every shard of a dataset."""
    found = []
    for name in {urls.parent("/" + name): name for name in shards}.values():
        with parquet.opened(Reader.at(query.storage, Location(urls.join(root, name)))) as file:
            found.append(parquet.class_names(file.schema_arrow))
    if any(classes != found[0] for classes in found):
        raise DatasetError(
            f"{root}: its folders of shards have different classes; list each folder separately, and join "
            "the pipes with `concat`"
        )
    return found[0]
