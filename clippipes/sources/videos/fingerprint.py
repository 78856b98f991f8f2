"""Hashes by which a checkpoint knows its dataset. They survive moving it, and renewing signed URLs."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.storage.naming import distinguishing_queries


def fingerprints(table: pa.Table) -> dict[str, str]:
    """`dataset` covers the names and labels. `details` covers whatever else tells rows apart, if any."""
    names = bare = table["name"].cast(pa.large_string())
    details = [
        table[name]
        for name in ("start_seconds", "end_seconds", "labels", "start_frame", "end_frame", "place", "stream")
        if name in table.column_names
    ]
    if pc.any(pc.match_substring(names, "://")).as_py():
        bare = pc.replace_substring_regex(names, r"(://)[^/]*@|\?.*", r"\1")
        has_queries = pc.any(pc.match_substring(names, "?")).as_py()
        if has_queries and (queries := distinguishing_queries(names.to_pylist())):
            details.append(pa.chunked_array([queries], pa.large_string()))
    if "extras" in table.column_names and len(names.unique()) < len(names):  # Such as a row for each caption.
        details += table["extras"].flatten()

    dataset, rest = hashlib.sha256(), hashlib.sha256()
    _add_text(dataset, bare)
    dataset.update(table["label"].to_numpy().astype("<i8").tobytes())
    for column in details:
        _add_column(rest, column.combine_chunks())
    return {"dataset": dataset.hexdigest()[:16]} | ({"details": rest.hexdigest()[:16]} if details else {})


def _add_column(digest: Any, column: pa.Array) -> None:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        digest.update(
            column.cast(pa.float64(), safe=False).fill_null(-np.inf).to_numpy().astype("<f8").tobytes()
        )
    elif column.type in (pa.string(), pa.large_string()):
        _add_text(digest, pa.chunked_array([column.fill_null("")]))
    elif pa.types.is_list(column.type):
        _add_column(digest, pc.list_value_length(column))
        _add_column(digest, column.flatten())


def _add_text(digest: Any, text: pa.ChunkedArray) -> None:
    """All the lengths, and then all the bytes. Joining the chunks would copy a large listing's names."""
    chunks = [chunk for chunk in text.cast(pa.large_string()).chunks if len(chunk)]
    offsets = [np.frombuffer(own.buffers()[1], "<i8", len(own) + 1, 8 * own.offset) for own in chunks]
    for own in offsets:
        digest.update(np.diff(own))
    for chunk, own in zip(chunks, offsets, strict=True):
        digest.update(memoryview(chunk.buffers()[2] or b"")[own[0] : own[-1]])
