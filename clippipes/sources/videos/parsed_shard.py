"""One shard of a large table, parsed with no regard to the others by one process of a machine.

Its rows have no labels yet. Each has a kind, which stands for its cells that only all shards can interpret.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.containers.members import is_video
from clippipes.labels.annotations import read_annotations
from clippipes.labels.assign import NUMBER_NAMES
from clippipes.labels.cells import struct_columns
from clippipes.labels.numbering import label_cell
from clippipes.labels.paths import mentions, refuse_local_paths, tidy_paths
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.table import NoRowsError, Table
from clippipes.sources.shared_table import Facts, SharedTable, kept_table
from clippipes.sources.videos.catalog import Catalog, hub_files
from clippipes.sources.videos.fingerprint import fingerprints
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.shard_tables import KIND
from clippipes.storage import urls
from clippipes.storage.derived import Key
from clippipes.storage.local import digest
from clippipes.storage.versions import FileInfo

Build = Callable[[str, Rows, Notes], Catalog]
"""Makes a catalog under a root from rows that name their files."""

_SECRET = r"(?i)://[^/\s:@]*:[^/\s@]*@|[?&][\w-]*(sig|signature|token|secret|credential|password|hmac)="


class Irregular(Exception):
    """The shards can be read only as one table."""


class Parsed(NamedTuple):
    url: str
    stored: SharedTable
    facts: Facts
    key: Key | None
    """None unless the cache has it."""

    def with_kinds(self, chosen: Any) -> "Parsed":
        """The rows of the `chosen` kinds."""

        def make() -> tuple[pa.Table, Facts]:
            table = self.stored.table.filter(chosen[self.stored.table[KIND].to_numpy()])
            return table, self.facts | {"fingerprints": _fingerprints(table)}

        return (
            self if chosen.all() else _kept(self.url, self.key and (*self.key, digest(chosen.tolist())), make)
        )


@dataclass(frozen=True)
class ShardParser:
    root: str
    listing: Listing
    query: Query
    build: Build

    def parsed(self, url: str, info: FileInfo) -> Parsed:
        options = repr(replace(self.listing, split=None, fold=None, classes=None, strict=False))
        return _kept(url, ("shard", url, info, self.root, options), partial(self._parse, url))

    def rows(self, url: str, notes: Notes) -> Rows | None:
        """All of a shard's, whatever their split; None if it is empty."""
        every = replace(self.query, split=None, fold=None, needs_one_split=False, is_shard=True)
        try:
            rows = read_annotations(url, self.listing.annotation_format, every, notes)
        except NoRowsError:
            return None
        if rows.by_id or rows.names_only:
            raise Irregular
        refuse_local_paths(names := tidy_paths(rows.keys, urls.parent(url), self.root), url)
        return replace(rows, keys=names)

    def _parse(self, url: str) -> tuple[pa.Table, Facts]:
        if (rows := self.rows(url, notes := Notes())) is None:
            return pa.table({"name": strings([])}), {}
        extras = Table(url, struct_columns(rows.columns.get("extras")), rows.where)
        names = {role: rows.taken.get(role) for role in ("split", "fold")}
        if rows.taken.get("label") and "label" not in self.query.columns and rows.classes is None:
            names["number"] = extras.find(*NUMBER_NAMES)
        columns: dict[str, Any] = {"label": rows.labels} | {
            role: extras.columns.get(str(n)) for role, n in names.items() if n
        }
        codes = np.zeros(len(rows.keys), np.int64)
        for values in columns.values():
            if values is None or pa.types.is_nested(values.type):
                raise Irregular
            encoded = values.dictionary_encode("encode")
            codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        _, firsts, codes, counts = np.unique(
            codes, return_index=True, return_inverse=True, return_counts=True
        )
        kinds = {KIND: pa.array(codes.astype(np.min_scalar_type(len(counts))))}
        unlabelled = replace(rows, labels=pa.nulls(len(codes), pa.string()), columns=rows.columns | kinds)
        table = self.build(self.root, unlabelled, notes).table.drop_columns("label")
        return table, {
            "roles": {"taken": rows.taken, "plural": rows.plural, "classes": rows.classes},
            "names": names,
            "has_suffixes": is_video(rows.keys[0].as_py()),
            "kinds": {
                role: [*map(label_cell, own.take(firsts).to_pylist())] for role, own in columns.items()
            },
            "first_rows": firsts.tolist(),
            "counts": counts.tolist(),
            "notes": notes.messages,
            "hub_files": hub_files(self.root, table),
            "fingerprints": _fingerprints(table),
        }


def _kept(url: str, key: Key | None, make: Callable[[], tuple[pa.Table, Facts]]) -> Parsed:
    stored, facts, is_kept = kept_table(key, make, _may_keep)
    return Parsed(url, stored, facts, key if is_kept else None)


def _may_keep(table: pa.Table) -> bool:
    """Archives may change, and URLs may hold credentials."""
    if "file" in table.column_names or mentions(table["name"].combine_chunks(), "?", "@"):
        return False
    buffers = table["extras"].combine_chunks().buffers() if "extras" in table.column_names else []
    return not any(map(_has_secret, filter(None, buffers)))


def _has_secret(buffer: pa.Buffer) -> bool:
    """Of the cells of a column of any type, laid end to end."""
    if not re.search(b"://", buffer):
        return False
    whole = pa.Array.from_buffers(
        pa.large_binary(), 1, [None, pa.array([0, buffer.size]).buffers()[1], buffer]
    )
    return bool(pc.match_substring_regex(whole, _SECRET)[0].as_py())


def _fingerprints(table: pa.Table) -> dict[str, str]:
    return fingerprints(table.append_column("label", table[KIND]))
