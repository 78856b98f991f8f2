"""Recognise the format of a label file, or of a folder of them, and read it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from clippipes.containers.members import is_video
from clippipes.errors import DatasetError, MissingFileError, UsageError, check_choice
from clippipes.labels import published
from clippipes.labels.advice import position_choices
from clippipes.labels.assign import adviser, assign_roles, with_paths
from clippipes.labels.cells import extras_column, struct_columns
from clippipes.labels.flatten import with_fields
from clippipes.labels.path_list import read_path_list
from clippipes.labels.paths import refuse_local_paths, tidy_paths
from clippipes.labels.roles import LIST_OF_DICTS, Unsettled, shown
from clippipes.labels.rows import Notes, Query, Rows, examples
from clippipes.labels.split_lists import HMDB51_LIST, UCF101_LIST, is_ucf101, read_hmdb51, read_ucf101
from clippipes.labels.splits import (
    ALL,
    matching,
    refuse_mixed_splits,
    refuse_split_and_fold,
    split_of,
    split_word,
)
from clippipes.labels.table import Table, join_tables, read_table
from clippipes.labels.text import PARQUET_MAGIC, first_lines, read_content
from clippipes.storage import urls
from clippipes.storage.listing import is_folder, list_files
from clippipes.storage.patterns import common_root, is_pattern, list_pattern, relative_name

LABEL_FILE = re.compile(r"\.(?:txt|csv|tsv|json|jsonl|ndjson|parquet|list|lst|xlsx?)$", re.I)
SHARD = re.compile(r"(?:[0-9]{3}|(?:part|shard|chunk)[-_]?[0-9]+|-of-[0-9]+)[^/]*$", re.I)
"""In the name of one part of a table. A fold has a shorter number."""

_SHARD_NUMBER = re.compile(r"(?i)[0-9]+-of-[0-9]+|[0-9]{3,}|(?:part|shard|chunk)[-_]?[0-9]+")
_SPLIT = "(split)"

_TABLE_READERS = {
    "table": assign_roles,
    "kinetics": published.read_kinetics,
    "something_something": published.read_something,
    "charades": published.read_charades,
    "charades_segments": published.read_charades_segments,
}
_TABLE_TESTS = {
    "kinetics": published.is_kinetics,
    "something_something": published.is_something,
    "charades": published.is_charades,
}
_LIST_READERS = {"ucf101": read_ucf101, "hmdb51": read_hmdb51}
_LIST_NAMES = {"hmdb51": HMDB51_LIST, "ucf101": UCF101_LIST}

FORMATS = ("path_list", *_TABLE_READERS, *_LIST_READERS)


def read_annotations(source: str | Sequence[str], kind: str | None, query: Query, notes: Notes) -> Rows:
    """The rows of a file, or a folder, pattern or list of them, in the format `kind` or their own."""
    if kind is not None:
        check_choice("annotation_format", kind, FORMATS)
    if query.columns and kind not in (None, "table"):
        raise UsageError(
            f"columns= cannot apply to annotation_format={kind!r}, which defines its own columns; leave out "
            "one of the two arguments"
        )
    if (files := _several(source, query)) is not None:
        return _read_shards(files, kind, query, notes)
    url, storage = str(source), query.storage
    if (names := _in_folder(url, query)) is not None:
        if family := _list_family(names, kind):
            lists = [urls.join(url, name) for name in names if _LIST_NAMES[family].search(name)]
            return _LIST_READERS[family](url, lists, query, notes)
        files, query = _chosen_in_folder(url, names, query)
        return _read_shards(files, kind, query, notes)
    content = read_content(storage, url)
    if kind is None and HMDB51_LIST.search(url) and not query.columns:
        kind = "hmdb51"
    if kind is None or kind in _TABLE_READERS:
        if (table := read_table(url, content, notes, query.columns, query.records)) is not None:
            return rows_of_table(table, kind, query, notes)
        if any(column is not None for column in query.columns.values()):
            raise UsageError(
                f"{shown(query.columns)} cannot apply: none of the first lines of {url} has those column "
                f"names; if it has no header, give positions, as in {shown(path=0, label=1)}"
            )
        if kind is not None:
            raise DatasetError(
                f"{url}: no header line among the first lines, and annotation_format={kind!r} needs a "
                f"header; add one, such as `path,label`, or pass {shown(path=0, label=1)}"
            )
        kind = "ucf101" if is_ucf101(url, content) else None
    if query.records:
        raise UsageError(f"records={query.records!r} cannot apply: {url} is a list of paths; leave it out")
    if content.startswith(PARQUET_MAGIC):
        raise UsageError(f"annotation_format={kind!r} cannot apply to the Parquet file {url}")
    if kind in _LIST_READERS:
        rows = _LIST_READERS[kind](url, [url], query, notes)
    else:
        refuse_split_and_fold(url, query)
        rows = _read_list(url, content, query, notes, is_stated=kind is not None)
    return replace(rows, labels=pa.nulls(len(rows.keys), pa.string())) if "label" in query.columns else rows


def table_files(source: str | Sequence[str], kind: str | None, query: Query) -> tuple[list[str], Query]:
    """The files whose rows `read_annotations` would join, and what is then left to ask of those rows.

    There are none where it would do more: for a public dataset's own lists, or to mark rows by their split.
    """
    files = _several(source, query) if kind in (None, "table", "path_list") else []
    if files is None and (names := _in_folder(str(source), query)) is not None:
        files, query = (
            ([], query) if _list_family(names, kind) else _chosen_in_folder(str(source), names, query)
        )
    elif files is None:
        is_named = matching([split_of(str(source).rpartition("/")[2], query.split)], query.split or "")
        return [str(source)], replace(query, is_split_named=bool(is_named))
    splits, query = _of_split(files, query) if files else ({}, query)
    is_marked = query.may_mix and len(set(splits.values())) > 1
    return [] if is_marked else [url for url in files if url in splits], query


def _several(source: str | Sequence[str], query: Query) -> list[str] | None:
    """The files of a list or a pattern."""
    if not isinstance(source, str):
        return list(source)
    if not is_pattern(source) or query.storage.exists(source):
        return None
    root, listing = list_pattern(query.storage, source)
    if not listing:
        raise MissingFileError(f"{source}: no such file, and none matches it; check the path")
    return [urls.join(root, name) for name in listing]


def _in_folder(url: str, query: Query) -> list[str] | None:
    """The names of a folder's label files."""
    if LABEL_FILE.search(urls.without_query(url)) or not is_folder(query.storage, url):
        return None
    return [name for name in list_files(query.storage, url) if LABEL_FILE.search(name)]


def _list_family(names: list[str], kind: str | None) -> str | None:
    families = (own for own, pattern in _LIST_NAMES.items() if any(map(pattern.search, names)))
    return next((family for family in families if kind in (None, family)), None)


def _read_list(url: str, content: bytearray, query: Query, notes: Notes, *, is_stated: bool) -> Rows:
    """A path list, unless its lines have more to them."""
    head = "\n".join(first_lines(content, 200))
    advise = partial(_advise_positions, url, head, query)
    try:
        rows = read_path_list(url, content, notes, is_source=query.is_source)
    except Unsettled as error:
        raise _advise_positions(url, head, replace(query, finds=lambda rows: True), error) from None
    # A path with spaces may hold other columns: before it, or after an id. A source's are taken on trust.
    keys = rows.keys[:20].to_pylist()
    is_odd = keys and all(re.match(r"-?[0-9]+[\s,;]" if is_video(key) else r"\S+\s", key) for key in keys)
    if is_odd and query.is_source and not is_stated and not query.finds(rows):
        raise advise(
            Unsettled(
                f"{rows.where(0)}: there is no video {keys[0][:100]!r}, and the line may hold other columns"
            )
        )
    return replace(rows, advise=advise)


def _advise_positions(url: str, head: str, query: Query, error: Unsettled) -> DatasetError:
    table = None
    with suppress(DatasetError):
        table = (
            None if error.choices == {} else read_table(url, bytearray(head.encode()), Notes(), {"path": 0})
        )
    if table is None or len(table.columns) < 2 or not (choices := error.choices or position_choices(table)):
        return DatasetError(
            f"{error}. The file begins {examples([head.strip().partition(chr(10))[0]])}. {LIST_OF_DICTS}"
        )
    return adviser(table, query)(Unsettled(str(error), choices))


def rows_of_table(table: Table, kind: str | None, query: Query, notes: Notes) -> Rows:
    """A public dataset's own reader serves unless `columns=` says how the table is to be read."""
    known = (name for name, test in _TABLE_TESTS.items() if not query.columns and test(table))
    if kind is None and not {"path", "start", "end"} & set(query.columns) and published.is_kinetics(table):
        kind = "kinetics"  # Its files have no column, so only the label can be chosen.
    kind = kind or next(known, "table")
    if kind not in _TABLE_READERS:
        raise UsageError(f"annotation_format={kind!r} cannot apply to the table {table.url}")
    return _TABLE_READERS[kind](table, query, notes)


def rooted(table: Table, root: str, query: Query) -> Table:
    """`table`, with paths that were relative to its own folder as names under `root`."""
    given = {**query.columns, **query.implied}
    try:
        table, paths = with_paths(*with_fields(table, {"path": given["path"]} if "path" in given else {}))
    except Unsettled as error:
        raise adviser(table, query)(error) from None

    def tidied(values: pa.Array) -> pa.Array:
        if pa.types.is_list(values.type):
            return pa.ListArray.from_arrays(values.offsets, tidied(values.values))
        refuse_local_paths(names := tidy_paths(values, urls.parent(table.url), root), table.url)
        return names

    return replace(table, columns=table.columns | {path: tidied(table.columns[path]) for path in paths})


def _of_split(files: Sequence[str], query: Query) -> tuple[dict[str, str | None], Query]:
    """The files of the split that is asked for, where their names tell, each with its split."""
    root = common_root(list(files))
    splits = {url: split_of(relative_name(root, url), query.split) for url in files}
    if not any(splits.values()):
        splits = dict.fromkeys(files, split_word(root.rpartition("/")[2], query.split))
    refuse_mixed_splits(root, splits.values(), query)
    if query.split and (chosen := matching(splits.values(), query.split)):
        return {url: own for url, own in splits.items() if own in chosen}, replace(query, is_split_named=True)
    return splits, query


def _read_shards(files: Sequence[str], kind: str | None, query: Query, notes: Notes) -> Rows:
    """Those of the split that is asked for, as one table."""
    splits, query = _of_split(files, query)
    files = [url for url in files if url in splits]
    if len(files) == 1:
        return read_annotations(files[0], kind, query, notes)
    root = common_root(list(files))
    origin = urls.join(root, f"{files[0].rpartition('/')[2].partition('?')[0]} and {len(files) - 1} more")
    tables = _tables_of(files, kind, query, notes)
    if are_lists := not tables:
        parts = [read_annotations(url, kind, query, notes) for url in files]
        if any(part.taken or part.by_id for part in parts):
            raise DatasetError(
                f"{origin}: only tables that all have a header, or plain path lists, can be joined"
            )
        tables = [Table(p.origin, {"path": p.keys, "label": p.labels}, p.where) for p in parts]
    tables = [rooted(table, root, query) for table in tables] if query.is_source else tables
    if query.may_mix and len({splits[url] for url in files}) > 1 and not tables[0].find("split"):
        marks = (pa.repeat(pa.scalar(splits[table.url], pa.string()), len(table)) for table in tables)
        tables = [
            replace(t, columns=t.columns | {_SPLIT: mark}) for t, mark in zip(tables, marks, strict=True)
        ]
    table = join_tables(origin, tables)
    if are_lists:
        marked = {"split": table.columns[_SPLIT]} if _SPLIT in table.columns else {}
        return Rows(
            origin, table.columns["path"], table.columns["label"], table.where, marked, advise=parts[0].advise
        )
    rows = rows_of_table(table, kind, replace(query, split=None) if _SPLIT in table.columns else query, notes)
    if _SPLIT in table.columns:  # It becomes the catalog's own column.
        others = struct_columns(rows.columns.pop("extras"))
        rows.columns.update({"split": others.pop(_SPLIT)} | extras_column(others))
    return rows


def _tables_of(files: Sequence[str], kind: str | None, query: Query, notes: Notes) -> list[Table]:
    """Those that have rows; none if a file is no table."""
    tables = []
    for url in files if kind is None or kind in _TABLE_READERS else ():
        content = read_content(query.storage, url)
        table = read_table(url, content, notes, query.columns, query.records, may_be_empty=True)
        if table is None:
            return []
        tables.append(table)
    return list(filter(len, tables))


def _chosen_in_folder(url: str, names: list[str], query: Query) -> tuple[list[str], Query]:
    fold = query.fold
    # Something-Something has test-answers.csv beside test.json.
    splits = {name: split_of(name, query.split) for name in names if "answers" not in name}
    found = list(splits)
    if query.split and ((chosen := matching(splits.values(), query.split)) or query.split != ALL):
        found = [name for name in found if splits[name] in chosen]
        found = [name for name in found if split_of(name.rpartition("/")[2], query.split)] or found
    elif query.may_mix:
        found = [name for name in found if splits[name]] or found
    found = found or list(filter(SHARD.search, names))  # They may have a column of splits.
    families = {_SHARD_NUMBER.sub("", name) for name in found}
    if query.fold is not None and len(families) > 1:  # A fold is the last number in a name.
        found = [name for name in found if re.search(rf"(?<![0-9])0*{query.fold}[^0-9]*$", name)]
        families, query = set(found), replace(query, fold=None)
    is_one_each = len(families) == len({splits.get(name) for name in found})
    can_join = len(found) == 1 or query.may_mix or all(map(SHARD.search, found))
    if not (found and is_one_each and can_join):
        raise UsageError(
            f"split={query.split!r} and fold={fold} do not select exactly one file in {url}, which has "
            f"{examples(found or names, 8) or 'no label files'}; pass a split and fold that do, or name the "
            "file, or pass a pattern for several files"
        )
    return [urls.join(url, name) for name in found], query
