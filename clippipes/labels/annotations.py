"""Recognise the format of a label file, or of a folder of them, and read it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from clippipes.errors import DatasetError, MissingFileError, UsageError, check_choice
from clippipes.labels.paths import refuse_local_paths, tidy_paths
from clippipes.labels.readers.charades import is_charades, read_charades, read_charades_segments
from clippipes.labels.readers.columns import path_column, read_columns
from clippipes.labels.readers.kinetics import is_kinetics, read_kinetics
from clippipes.labels.readers.path_list import read_path_list
from clippipes.labels.readers.something_something import is_something, read_something
from clippipes.labels.readers.split_lists import HMDB51_LIST, UCF101_LIST, is_ucf101, read_hmdb51, read_ucf101
from clippipes.labels.roles import shown
from clippipes.labels.rows import Notes, Query, Rows, examples, names_split, refuse_split_and_fold
from clippipes.labels.table import Table, join_tables, read_table
from clippipes.labels.text import PARQUET_MAGIC, read_content
from clippipes.storage import urls
from clippipes.storage.listing import is_folder, list_files
from clippipes.storage.patterns import common_root, is_pattern, list_pattern

LABEL_FILE = re.compile(r"\.(?:txt|csv|tsv|json|jsonl|ndjson|parquet|list|lst|xlsx?)$", re.I)
SHARD = re.compile(r"(?:[0-9]{3}|(?:part|shard|chunk)[-_]?[0-9]+|-of-[0-9]+)[^/]*$", re.I)
"""In the name of one part of a table. A fold has a shorter number."""

_TABLE_READERS = {
    "table": read_columns,
    "kinetics": read_kinetics,
    "something_something": read_something,
    "charades": read_charades,
    "charades_segments": read_charades_segments,
}
_TABLE_TESTS = {"kinetics": is_kinetics, "something_something": is_something, "charades": is_charades}
_LIST_READERS = {"ucf101": read_ucf101, "hmdb51": read_hmdb51}

FORMATS = ("path_list", *_TABLE_READERS, *_LIST_READERS)


def read_annotations(source: str | Sequence[str], kind: str | None, query: Query, notes: Notes) -> Rows:
    """The rows of a file, or a folder, pattern or list of them, in the format `kind` or their own."""
    if kind is not None:
        check_choice("annotation_format", kind, FORMATS)
    if query.columns and kind not in (None, "table"):
        raise UsageError(
            f"columns= cannot apply to annotation_format={kind!r}, which has its own; leave one out"
        )
    if not isinstance(source, str):
        return _read_shards(source, kind, query, notes)
    url, storage = source, query.storage
    if is_pattern(url) and not storage.exists(url):
        root, listing = list_pattern(storage, url)
        if not listing:
            raise MissingFileError(f"{url}: no such file, and none matches it; check the path")
        return _read_shards([urls.join(root, name) for name in listing], kind, query, notes)
    if not LABEL_FILE.search(urls.without_query(url)) and is_folder(storage, url):
        return _read_folder(url, kind, query, notes)
    content = read_content(storage, url)
    if kind is None and HMDB51_LIST.search(url) and not query.columns:
        kind = "hmdb51"
    if kind is None or kind in _TABLE_READERS:
        if (table := read_table(url, content, notes, query.columns)) is not None:
            return rows_of_table(table, kind, query, notes)
        if any(column is not None for column in query.columns.values()):
            raise UsageError(
                f"{shown(query.columns)} cannot apply: no early line of {url} has those names; if it has no "
                f"header, give positions, as in {shown(path=0, label=1)}"
            )
        if kind is not None:
            raise DatasetError(
                f"{url}: no header line among the first lines, as annotation_format={kind!r} "
                f"needs; add one, such as `path,label`, or pass {shown(path=0, label=1)}"
            )
        kind = "ucf101" if is_ucf101(url, content) else "path_list"
    if content.startswith(PARQUET_MAGIC):
        raise UsageError(f"annotation_format={kind!r} cannot apply to the Parquet file {url}")
    if kind in _LIST_READERS:
        rows = _LIST_READERS[kind](url, [url], query, notes)
    else:
        refuse_split_and_fold(url, query.split, query.fold)
        rows = read_path_list(url, content, notes, is_source=query.is_source)
    return replace(rows, labels=pa.nulls(len(rows.keys), pa.string())) if "label" in query.columns else rows


def rows_of_table(table: Table, kind: str | None, query: Query, notes: Notes) -> Rows:
    """A public dataset's own reader serves unless `columns=` says how the table is to be read."""
    known = (name for name, test in _TABLE_TESTS.items() if not query.columns and test(table))
    if (
        kind is None
        and query.columns
        and not {"path", "start", "end"} & set(query.columns)
        and is_kinetics(table)
    ):
        kind = "kinetics"  # Its files have no column, so only the label can be chosen.
    kind = kind or next(known, "table")
    if kind not in _TABLE_READERS:
        raise UsageError(f"annotation_format={kind!r} cannot apply to the table {table.url}")
    return _TABLE_READERS[kind](table, query, notes)


def of_split(files: Sequence[str], split: str | None) -> list[str]:
    """The files whose own names, or whose folders, say that they hold `split`."""
    return [url for url in files if split and any(names_split(part, split) for part in url.split("/")[-2:])]


def rooted(table: Table, root: str, query: Query) -> Table:
    """`table`, with paths that were relative to its own folder as names under `root`."""
    path = path_column(table, query.columns)
    paths = tidy_paths(table.filled(path), urls.parent(table.url), root)
    refuse_local_paths(paths, table.url)
    return replace(table, columns=table.columns | {path: paths})


def _read_shards(files: Sequence[str], kind: str | None, query: Query, notes: Notes) -> Rows:
    if own := of_split(files, query.split):
        files, query = own, replace(query, split=None)
    if len(files) == 1:
        return read_annotations(files[0], kind, query, notes)
    root = common_root(list(files))
    origin = urls.join(root, f"{files[0].rpartition('/')[2].partition('?')[0]} and {len(files) - 1} more")
    tables = []
    for url in files if kind is None or kind in _TABLE_READERS else ():
        if (table := read_table(url, read_content(query.storage, url), notes, query.columns)) is None:
            break
        tables.append(rooted(table, root, query) if query.is_source else table)
    if len(tables) == len(files):
        return rows_of_table(join_tables(origin, tables), kind, query, notes)
    parts = [read_annotations(url, kind, query, notes) for url in files]
    if any(part.taken or part.by_id for part in parts):
        raise DatasetError(
            f"{origin}: only tables that all have a header, or plain path lists, can be joined"
        )
    lists = [Table(p.origin, {"path": p.keys, "label": p.labels}, p.where) for p in parts]
    table = join_tables(origin, [rooted(t, root, query) if query.is_source else t for t in lists])
    return Rows(origin, table.columns["path"], table.columns["label"], table.where)


def _read_folder(url: str, kind: str | None, query: Query, notes: Notes) -> Rows:
    names = [name for name in list_files(query.storage, url) if LABEL_FILE.search(name)]
    for family, pattern in (("hmdb51", HMDB51_LIST), ("ucf101", UCF101_LIST)):
        if kind in (None, family) and (
            lists := [urls.join(url, name) for name in names if pattern.search(name)]
        ):
            return _LIST_READERS[family](url, lists, query, notes)
    found = [name for name in names if query.split is None or names_split(name, query.split)]
    found = [name for name in found if "answers" not in name]  # Something-Something's test-answers.csv.
    if query.fold is not None and len(found) > 1:
        found = [name for name in found if re.search(rf"(?<![0-9])0*{query.fold}\.\w+$", name)]
        query = replace(query, fold=None)
    shards = of_split(names, query.split) or names
    if (
        len(shards) > 1
        and all(map(SHARD.search, shards))
        and len({re.sub(r"[0-9]+", "", s) for s in shards}) == 1
    ):
        return _read_shards([urls.join(url, name) for name in shards], kind, query, notes)
    if len(found) != 1:
        raise UsageError(
            f"split={query.split!r} does not choose one file in {url}, which has "
            f"{examples(found or names, 8) or 'no label files'}; pass a split that does, or name the file, "
            "or a pattern for several"
        )
    return read_annotations(urls.join(url, found[0]), kind, query, notes)
