"""List large tables from their parsed shards, so that a new shard costs only itself.

What takes them all, the class numbers and the choice of a split, is settled from the shards' few kinds.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from clippipes.errors import DatasetError, warn
from clippipes.formats.checkpoint import Rehashed
from clippipes.labels.annotations import table_files
from clippipes.labels.assign import choose_rows, refuse_two_numberings
from clippipes.labels.cells import struct_columns
from clippipes.labels.numbering import encode_labels
from clippipes.labels.roles import Unsettled
from clippipes.labels.rows import Notes, Query, Rows, strings
from clippipes.labels.table import Table
from clippipes.masking import redact
from clippipes.process import thread_pool
from clippipes.progress import track
from clippipes.sources.videos.catalog import Catalog
from clippipes.sources.videos.fingerprint import fingerprints
from clippipes.sources.videos.listing import Listing
from clippipes.sources.videos.parsed_shard import Build, Irregular, Parsed, ShardParser
from clippipes.sources.videos.shard_tables import Shard, ShardTables
from clippipes.storage import urls
from clippipes.storage.derived import cache_bytes
from clippipes.storage.local import digest
from clippipes.storage.patterns import common_root, relative_name
from clippipes.storage.store import Storage
from clippipes.storage.versions import UNKNOWN, FileInfo

LARGE_BYTES = 16 << 20

_SHARDS_NOTED = 2


def large_files(storage: Storage, files: Sequence[str]) -> dict[str, FileInfo] | None:
    """None unless they are large together."""
    with thread_pool(16, "list") as pool:
        infos = list(pool.map(lambda url: storage.info(url) if storage.exists(url) else UNKNOWN, files))
    is_large = sum(own.size or 0 for own in infos) >= LARGE_BYTES
    return dict(zip(files, infos, strict=True)) if is_large else None


def large_catalog(
    source: str | list[str], listing: Listing, query: Query, notes: Notes, build: Build
) -> Catalog | None:
    """None for small tables, and for those that must be joined before their columns can be given roles."""
    files, query = table_files(source, listing.annotation_format, query)
    if not files or len(set(files)) < len(files) or not (infos := large_files(query.storage, files)):
        return None
    parser = ShardParser(
        urls.parent(files[0]) if len(files) == 1 else common_root(files), listing, query, build
    )
    try:
        return _catalog(parser, _alike(parser, infos), notes)
    except Irregular:
        return None
    finally:
        pa.default_memory_pool().release_unused()


def _alike(parser: ShardParser, infos: dict[str, FileInfo]) -> list[Parsed]:
    """The shards that have rows, which must all have been read in one way."""
    parsed, readings = [], set()
    for url, info in track(infos.items(), "Listing shards", len(infos)):
        if (own := parser.parsed(url, info)).stored.num_rows:
            parsed.append(own)
            reading = [own.facts[name] for name in ("roles", "names", "has_suffixes")]
            readings.add(str([*reading, own.stored.schema.names]))
            if len(readings) > 1:
                break
    if len(readings) != 1:
        raise Irregular
    return parsed


def _catalog(parser: ShardParser, parsed: list[Parsed], notes: Notes) -> Catalog:
    extras, query = _shared_extras(parsed), parser.query
    try:
        labels, classes = encode_labels(kinds := _kinds(parsed, query, lambda url: None), query.classes)
    except DatasetError:  # Only now is it worth parsing a shard again, to name the line.
        kinds = _kinds(parsed, query, cache(lambda url: parser.rows(url, Notes())))
        labels, classes = encode_labels(kinds, query.classes)
    wanted = np.ones(len(kinds.keys), bool) if kinds.wanted is None else kinds.wanted
    if not wanted.any():
        raise DatasetError(f"{kinds.origin}: it lists no videos; check the file")
    _note(parsed, kinds, wanted, labels["label"], notes)

    numbers, end = pa.table(labels | {"label": labels["label"].fill_null(-1)}), 0
    shards, hashes = [], []
    for whole in parsed:
        own = slice(end, end := end + len(whole.facts["counts"]))
        if wanted[own].any():
            part, numbered = (
                whole.with_kinds(wanted[own]),
                digest(numbers[own].filter(wanted[own]).to_pydict()),
            )
            shards.append(Shard(part.stored, numbers[own], digest(part.key, numbered) if part.key else None))
            name = relative_name(parser.root, part.url).partition("?")[0]
            hashes.append((name, part.facts["fingerprints"] | {"labels": numbered}))
    tables, hub = ShardTables(shards, extras), [url for own in parsed for url in own.facts["hub_files"]]
    catalog = Catalog(parser.root, tables, classes, query.storage, taken=kinds.taken, hub=hub)
    catalog.fingerprints = _joined_fingerprints(hashes, tables)
    return catalog


def _kinds(parsed: list[Parsed], query: Query, rows_of: Callable[[str], Rows | None]) -> Rows:
    """A row for each kind of each shard. Messages take their lines and advice from `rows_of`."""
    places, facts = [(own.url, row) for own in parsed for row in own.facts["first_rows"]], parsed[0].facts
    origin = parsed[0].url.partition("?")[0] + f" and {len(parsed) - 1} more" * (len(parsed) > 1)
    cells = {
        role: strings([c for own in parsed for c in own.facts["kinds"][role]]) for role in facts["kinds"]
    }

    def where(kind: int) -> str:
        url, row = places[kind]
        return rows.where(row) if (rows := rows_of(url)) else redact(url)

    def advise(error: Unsettled) -> DatasetError:
        return rows.advise(error) if (rows := rows_of(parsed[0].url)) else error

    table = Table(origin, {name: cells[role] for role, name in facts["names"].items() if name}, where)
    if "number" in cells:
        label = facts["roles"]["taken"]["label"]
        try:
            refuse_two_numberings(
                replace(table, columns=table.columns | {label: cells["label"]}), label, query
            )
        except Unsettled as error:
            raise advise(error) from None
    return Rows(
        origin,
        strings([url for url, _ in places]),
        cells["label"],
        where,
        {"counts": pa.array([count for own in parsed for count in own.facts["counts"]])},
        wanted=choose_rows(table, replace(query, columns=facts["names"])),
        advise=advise,
        **facts["roles"],
    )


def _shared_extras(parsed: list[Parsed]) -> pa.Schema:
    """The types that the extras would have in one table. A shard's empty column says nothing of them."""
    tables = [own.stored.table for own in parsed if "extras" in own.stored.schema.names]
    shards = [struct_columns(table["extras"].chunk(0)) for table in tables]
    types = [
        {name: v.type if v.null_count < len(v) else pa.null() for name, v in own.items()} for own in shards
    ]
    try:
        shared = pa.unify_schemas([pa.schema([]), *map(pa.schema, types)], promote_options="permissive")
        for columns, own in zip(shards, types, strict=True):
            for name in (name for name in own if own[name] not in (pa.null(), shared.field(name).type)):
                columns[name].cast(shared.field(name).type)  # A large id has no float.
    except pa.ArrowException:  # Such as a CSV's ids, which look like numbers in only some shards.
        raise Irregular from None
    return shared


def _note(parsed: list[Parsed], kinds: Rows, wanted: Any, labels: pa.Array, notes: Notes) -> None:
    noted = [own.facts["notes"] for own in parsed if own.facts["notes"]]
    notes.messages += [message for own in noted[:_SHARDS_NOTED] for message in own]
    if len(noted) > _SHARDS_NOTED:
        notes.add(f"{len(noted) - _SHARDS_NOTED} more shard(s) have such warnings")
    counts, is_blank = kinds.columns["counts"].to_numpy() * wanted, wanted & np.asarray(labels.is_null())
    if 0 < (blank := counts[is_blank].sum()) < counts.sum():
        shard = redact(kinds.keys[int(is_blank.argmax())].as_py())
        notes.add(f"{blank} of {counts.sum()} videos have no label, and get -1 (the first is in {shard})")
    if (size := sum(own.stored.table.nbytes for own in parsed if own.key)) > cache_bytes():
        warn(
            f"{kinds.origin}: the parsed table takes {size:,} bytes, more than the cache holds, and so is "
            "parsed again at every start: raise CLIPPIPES_CACHE_BYTES"
        )


def _joined_fingerprints(hashes: list[tuple[str, dict[str, str]]], tables: ShardTables) -> dict[str, str]:
    """`hashes` are by shard. Only their names tell apart shards with the same videos, and other captions."""
    datasets = [(own["dataset"], own["labels"]) for _, own in hashes]
    names = [name for name, _ in hashes] if len(set(datasets)) < len(datasets) else []
    joined = {
        "dataset": digest(datasets),
        "details": digest([own.get("details") for _, own in hashes], names),
    }
    return {name: Rehashed(value[:16], partial(_of_whole, tables, name)) for name, value in joined.items()}


def _of_whole(tables: ShardTables, name: str) -> str | None:
    return fingerprints(tables.table).get(name)
