"""List large tables shard by shard. One process of a machine parses a shard, and all map the result.

A shard is parsed with no regard to the others, so a new one costs only itself. What takes them all, the class
numbers and the choice of a split, is settled from each shard's kinds: its distinct labels, splits and folds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clippipes.errors import DatasetError, warn
from clippipes.formats.checkpoint import Rehashed
from clippipes.labels.annotations import read_annotations, table_files
from clippipes.labels.assign import choose_rows
from clippipes.labels.cells import struct_columns
from clippipes.labels.numbering import encode_labels, label_cell
from clippipes.labels.paths import mentions, refuse_local_paths, tidy_paths
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.table import NoRowsError, Table
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sources.shared_table import Facts, SharedTable, kept_table
from clippipes.sources.videos.catalog import Catalog, hub_files
from clippipes.sources.videos.fingerprint import fingerprints
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.shard_tables import KIND, Shard, ShardTables
from clippipes.storage import urls
from clippipes.storage.derived import Key, cache_bytes
from clippipes.storage.local import digest
from clippipes.storage.patterns import common_root
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN, FileInfo

LARGE_BYTES = 16 << 20

Build = Callable[[str, Rows, Notes], Catalog]
"""Makes a catalog under a root from rows that name their files."""

_PARTS = ("split", "fold")
_SHARDS_NOTED = 2


class _Irregular(Exception):
    """The shards can be read only as one table."""


class _Parsed(NamedTuple):
    url: str
    stored: SharedTable
    facts: Facts
    key: Key | None


def large_files(storage: Storage, files: Sequence[str]) -> dict[str, FileInfo] | None:
    """None unless they are large together."""
    with thread_pool(16, "list") as pool:
        infos = list(pool.map(lambda url: storage.info(url) if storage.exists(url) else UNKNOWN, files))
    return (
        dict(zip(files, infos, strict=True)) if sum(own.size or 0 for own in infos) >= LARGE_BYTES else None
    )


def large_catalog(
    source: str | list[str], listing: Listing, query: Query, notes: Notes, build: Build
) -> Catalog | None:
    """None for small tables, and for those that must be joined before their columns can be given roles."""
    files, query = table_files(source, listing.annotation_format, query)
    if not files or len(set(files)) < len(files) or not (infos := large_files(query.storage, files)):
        return None
    root = urls.parent(files[0]) if len(files) == 1 else common_root(files)
    try:
        return _Listing(root, listing, query, build).catalog(infos, notes)
    except _Irregular:
        return None
    finally:
        pa.default_memory_pool().release_unused()


@dataclass(frozen=True)
class _Listing:
    root: str
    listing: Listing
    query: Query
    build: Build

    def catalog(self, infos: dict[str, FileInfo], notes: Notes) -> Catalog:
        parsed: list[_Parsed] = []
        for url, info in track(infos.items(), "Listing shards", len(infos)):
            options = repr(replace(self.listing, split=None, fold=None, classes=None, strict=False))
            own = _kept(url, ("shard", url, info, self.root, options), partial(self._parse, url))
            parsed += [own] if len(own.stored.table) else []
            if (
                len({(str(own.facts["roles"]), *own.stored.schema.names) for own in parsed[:1] + parsed[-1:]})
                > 1
            ):
                raise _Irregular
        if not parsed:
            raise _Irregular
        extras = _shared_extras(parsed)
        try:
            labels, classes = encode_labels(
                kinds := self._kinds(parsed, lambda url: None), self.query.classes
            )
        except DatasetError:  # Only now is it worth parsing a shard again, to name the line.
            again = cache(lambda url: self._rows(url, Notes()))
            labels, classes = encode_labels(kinds := self._kinds(parsed, again), self.query.classes)
        wanted = np.ones(len(kinds.keys), bool) if kinds.wanted is None else kinds.wanted
        if not wanted.any():
            raise DatasetError(f"{kinds.origin}: it lists no videos; check the file")
        noted = [own.facts["notes"] for own in parsed if own.facts["notes"]]
        notes.messages += [message for own in noted[:_SHARDS_NOTED] for message in own]
        if len(noted) > _SHARDS_NOTED:
            notes.add(f"{len(noted) - _SHARDS_NOTED} more shard(s) have such warnings")
        _note_blanks(kinds, wanted, labels["label"], notes)

        numbers = pa.table(labels | {"label": labels["label"].fill_null(-1)})
        shards, hashes, first = [], [], 0
        for own in parsed:
            count = len(own.facts["first_rows"])
            chosen, own_numbers, first = (
                wanted[first : first + count],
                numbers[first : first + count],
                first + count,
            )
            if chosen.any():
                own = own if chosen.all() else _with_kinds(own, chosen)
                numbered = digest(own_numbers.filter(chosen).to_pydict())
                shards.append(Shard(own.stored, own_numbers, digest(own.key, numbered) if own.key else None))
                hashes.append((own.facts["fingerprints"], numbered))
        if (size := sum(own.stored.table.nbytes for own in parsed if own.key)) > cache_bytes():
            warn(
                f"{kinds.origin}: parsed, it takes {size:,} bytes, and so is parsed again at every start: "
                "raise CLIPPIPES_CACHE_BYTES"
            )
        tables, hub = ShardTables(shards, extras), [url for own in parsed for url in own.facts["hub_files"]]
        catalog = Catalog(self.root, tables, classes, self.query.storage, taken=kinds.taken, hub=hub)
        catalog.fingerprints = _joined_fingerprints(hashes, tables)
        return catalog

    def _rows(self, url: str, notes: Notes) -> Rows | None:
        """All of a shard's, whatever their split; None if it is empty."""
        every = replace(self.query, split=None, fold=None, is_for_training=False)
        try:
            rows = read_annotations(url, self.listing.annotation_format, every, notes)
        except NoRowsError:
            return None
        if rows.by_id or rows.names_only:
            raise _Irregular
        refuse_local_paths(names := tidy_paths(rows.keys, urls.parent(url), self.root), url)
        return replace(rows, keys=names)

    def _parse(self, url: str) -> tuple[pa.Table, Facts]:
        if (rows := self._rows(url, notes := Notes())) is None:
            return pa.table({"name": strings([])}), {}
        extras = struct_columns(rows.columns.get("extras"))
        parts = {role: extras.get(str(rows.taken[role])) for role in _PARTS if rows.taken.get(role)}
        if any(values is None or pa.types.is_nested(values.type) for values in parts.values()):
            raise _Irregular
        columns, codes = {"label": rows.labels, **parts}, np.zeros(len(rows.keys), np.int64)
        for values in columns.values():
            encoded = values.dictionary_encode("encode")
            codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        _, first_rows, codes, counts = np.unique(codes, True, True, True)
        kinds = {KIND: pa.array(codes.astype(np.min_scalar_type(len(counts))))}
        unlabelled = replace(rows, labels=pa.nulls(len(codes), pa.string()), columns=rows.columns | kinds)
        table = self.build(self.root, unlabelled, notes).table.drop_columns("label")
        return table, {
            "roles": {"taken": rows.taken, "plural": rows.plural, "classes": rows.classes},
            "kinds": {
                role: [*map(label_cell, v.take(first_rows).to_pylist())] for role, v in columns.items()
            },
            "first_rows": first_rows.tolist(),
            "counts": counts.tolist(),
            "notes": notes.messages,
            "hub_files": hub_files(self.root, table),
            "fingerprints": _fingerprints(table),
        }

    def _kinds(self, parsed: list[_Parsed], rows_of: Callable[[str], Rows | None]) -> Rows:
        """A row for each kind of each shard. Messages take their lines and advice from `rows_of`."""
        places = [(own.url, row) for own in parsed for row in own.facts["first_rows"]]
        roles, origin = parsed[0].facts["roles"], parsed[0].url.partition("?")[0]
        origin += f" and {len(parsed) - 1} more" * (len(parsed) > 1)
        cells = {
            role: strings([cell for own in parsed for cell in own.facts["kinds"][role]])
            for role in parsed[0].facts["kinds"]
        }

        def where(kind: int) -> str:
            url, row = places[kind]
            return rows.where(row) if (rows := rows_of(url)) else redact(url)

        named = {role: roles["taken"].get(role) for role in _PARTS}
        table = Table(origin, {name: cells[role] for role, name in named.items() if name}, where)
        return Rows(
            origin,
            strings([url for url, _ in places]),
            cells["label"],
            where,
            {"counts": pa.array([count for own in parsed for count in own.facts["counts"]])},
            wanted=choose_rows(table, replace(self.query, columns=named)),
            advise=lambda error: rows.advise(error) if (rows := rows_of(parsed[0].url)) else error,
            **roles,
        )


def _kept(url: str, key: Key | None, make: Callable[[], tuple[pa.Table, Facts]]) -> _Parsed:
    def may_keep(table: pa.Table) -> bool:
        """Archives may change, and URLs may hold credentials."""
        return "file" not in table.column_names and not mentions(table["name"].combine_chunks(), "?", "@")

    stored, facts, is_kept = kept_table(key, make, may_keep)
    return _Parsed(url, stored, facts, key if is_kept else None)


def _with_kinds(whole: _Parsed, chosen: Any) -> _Parsed:
    """The rows of the `chosen` kinds."""

    def make() -> tuple[pa.Table, Facts]:
        table = whole.stored.table.filter(chosen[whole.stored.table[KIND].to_numpy()])
        return table, whole.facts | {"fingerprints": _fingerprints(table)}

    return _kept(whole.url, whole.key and (*whole.key, digest(chosen.tolist())), make)


def _shared_extras(parsed: list[_Parsed]) -> pa.Schema:
    """The types that the extras would have in one table. A shard's empty column says nothing of them."""
    shards = [
        struct_columns(own.stored.table["extras"].chunk(0))
        for own in parsed
        if "extras" in own.stored.schema.names
    ]
    schemas = (
        pa.schema({name: v.type if v.null_count < len(v) else pa.null() for name, v in own.items()})
        for own in shards
    )
    try:
        return pa.unify_schemas([pa.schema([]), *schemas], promote_options="permissive")
    except pa.ArrowException:  # Such as a CSV's ids, which look like numbers in only some shards.
        raise _Irregular from None


def _note_blanks(kinds: Rows, wanted: Any, labels: pa.Array, notes: Notes) -> None:
    counts, is_blank = kinds.columns["counts"].to_numpy() * wanted, wanted & np.asarray(labels.is_null())
    if 0 < (blank := counts[is_blank].sum()) < counts.sum():
        shard = redact(kinds.keys[int(is_blank.argmax())].as_py())
        notes.add(f"{blank} of {counts.sum()} videos have no label, and get -1 (the first is in {shard})")


def _fingerprints(table: pa.Table) -> dict[str, str]:
    return fingerprints(table.append_column("label", table[KIND]))


def _joined_fingerprints(hashes: list[tuple[dict[str, str], str]], tables: ShardTables) -> dict[str, str]:
    joined = {
        "dataset": digest([(own["dataset"], labels) for own, labels in hashes]),
        "details": digest([own.get("details") for own, _ in hashes]),
    }
    return {name: Rehashed(value[:16], partial(_of_whole, tables, name)) for name, value in joined.items()}


def _of_whole(tables: ShardTables, name: str) -> str | None:
    return fingerprints(tables.table).get(name)
