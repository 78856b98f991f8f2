"""Class lists, from an argument or a file."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from clippipes.containers.members import LABEL_NAMES
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.classes import Classes
from clippipes.labels.numbering import MAX_UNNAMED_CLASSES
from clippipes.labels.rows import Notes, examples
from clippipes.labels.spelling import spelling
from clippipes.labels.table import Table, read_table
from clippipes.labels.text import PARQUET_MAGIC, numbered_lines, parse_json, read_content
from clippipes.masking import redact
from clippipes.storage import urls
from clippipes.storage.store import Storage

_NUMBER_FIRST = re.compile(r'"?c?(?P<number>[0-9]{1,9})"?(?:\s*[,;:]\s*|\s+)(?P<name>.+)')
_NUMBER_LAST = re.compile(r'(?P<name>.+?)(?:\s*[,;:]\s*|\s+)"?(?P<number>[0-9]{1,9})"?')
_NAMES = ("name", "names", "display_name", "class_name", "label_name", "key", *LABEL_NAMES)
_NUMBERS = ("id", "index", "idx", "class_id", "label_id", "class_index", "label_index", "label", "class")
_ALSO_CLASSES = {"action", "activity", "key", "tag", "target"}
_HEADERS = set(map(spelling, _NAMES))


def resolve_classes(classes: Classes | None, storage: Storage) -> list[str] | None:
    """The `classes=` argument as a list."""
    if classes is None:
        return None
    if isinstance(classes, str | os.PathLike):
        return read_classes(storage, urls.normalize(classes))
    if isinstance(classes, dict):
        return _from_json(classes, "classes=")
    if isinstance(classes, set | frozenset | bytes) or not isinstance(classes, Iterable):
        raise UsageError(f"classes={classes!r} is not valid: pass a list of names in label order, or a file")
    return _checked([str(name) for name in classes], "classes=")


def classes_beside(storage: Storage, url: str, names: Iterable[str]) -> list[str] | None:
    """The class list in the first of `names` that lies beside the file at `url`."""
    if urls.is_http(url) and "?" in url:  # A signature opens one file only.
        return None
    found = next(filter(storage.exists, (urls.join(urls.parent(url), name) for name in names)), None)
    return None if found is None else read_classes(storage, found)


def read_classes(storage: Storage, url: str) -> list[str]:
    """A table, or a name a line with or without numbers; or JSON, as a list or a map either way round."""
    text, shown = read_content(storage, url), redact(url)
    if re.match(rb'\s*(\{|\[\s*["\]\[])', text):
        return _from_json(parse_json(text, url), shown)
    is_parquet = text.startswith(PARQUET_MAGIC)
    lines = [] if is_parquet else [line for _, line in numbered_lines(text)]
    lines = [line for line in lines if not line.startswith(("# ", "sep=")) and line.strip(",;")]
    if is_parquet or text.lstrip().startswith(b"[") or any(map(_is_header, lines[:5])):
        table = read_table(url, text, Notes(), {"path": _NUMBERS, "label": _NAMES})
        if table is not None:
            return _from_table(table, shown)
    return _numbered(lines, shown) or _in_file_order(_without_header(lines, shown), shown)


def _is_header(line: str) -> bool:
    words = [spelling(word) for word in re.split(r"[,;|\t]", line) if word.strip()]
    known = [word for word in words if word in _HEADERS or word in _NUMBERS]
    return (
        len(words) > 1
        and (len(known) > 1 or bool(set(known) - _ALSO_CLASSES))
        and not re.search(r"\b\d", line)
    )


def _from_table(table: Table, shown: str) -> list[str]:
    cells = {column: table.text(column).to_pylist() for column in table.columns}
    numeric = [column for column, values in cells.items() if all((v or "").isdecimal() for v in values)]
    names, numbers = table.without(*numeric), table.without(*(set(cells) - set(numeric)))
    column = names.find(*_NAMES) or (
        next(iter(names.columns)) if len(names.columns) == 1 else table.find(*_NAMES)
    )
    if column is None:
        raise DatasetError(f"{shown}: no column is called `name` among {examples(cells, 8)}; rename one")
    found, number = table.filled(column).to_pylist(), numbers.without(column).find(*_NUMBERS)
    if number is None:
        return _in_file_order(found, shown)
    return _in_order(list(zip(map(int, cells[number]), found, strict=True)), shown)


def _numbered(lines: list[str], shown: str) -> list[str] | None:
    """Where every line has a number, but for a title or a header."""
    for skipped in range(min(3, len(lines))):
        body, is_headed = (
            lines[skipped:],
            skipped and spelling(lines[skipped - 1].split()[-1]) in {*_HEADERS, *_NUMBERS},
        )
        for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
            found = [match for line in body if (match := pattern.fullmatch(line))]
            pairs = [(int(match["number"]), _unquoted(match["name"])) for match in found]
            numbers = sorted(number for number, _ in pairs)
            is_run = bool(pairs) and all(n == at for at, n in enumerate(numbers, min(numbers[0], 1)))
            if len(found) < len(body) or (skipped and not is_headed and not (is_run and len(body) > 2)):
                continue
            if pattern is _NUMBER_FIRST:
                rows = list(csv.reader(body))
                if (
                    len(body) > 1
                    and len({len(row) for row in rows}) == 1
                    and len(rows[0]) > 2
                    and rows[0][0].isdecimal()
                ):
                    pairs = [(number, row[1].strip()) for (number, _), row in zip(pairs, rows, strict=True)]
                return _in_order(pairs, shown)
            if len({name for _, name in pairs}) == len(pairs) > 1:  # Not `camera 1` and `camera 2`.
                if is_run or numbers == [number for number, _ in pairs]:
                    return _in_order(pairs, shown, gaps=False)
                return _in_file_order([name for _, name in pairs], shown)  # The numbers are counts.
    return None


def _without_header(lines: list[str], shown: str) -> list[str]:
    names = [_unquoted(line) for line in lines]
    for at, name in enumerate(names[:3]):
        if spelling(name) in _HEADERS - _ALSO_CLASSES and (
            not at or (" " in names[0] and name.lower() in ("name", "label"))
        ):
            return names[at + 1 :]
    if names and names[0] in _ALSO_CLASSES:
        if not any(name.islower() for name in names[1:]):
            return names[1:]
        if shown.lower().endswith((".csv", ".tsv")):
            raise DatasetError(
                f"{shown}: {names[0]!r} may be a header or a class; begin the file with the header `name`, "
                "or pass the names as a list"
            )
    return names


def _unquoted(name: str) -> str:
    name = name.rstrip(",;").strip()
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == name[-1] == '"' else name


def _from_json(content: Any, shown: str) -> list[str]:
    if isinstance(content, list):
        lists = [name if isinstance(name, list) else [name] for name in content]  # Diving48's are words.
        if all(isinstance(word, str) for words in lists for word in words):
            return _in_file_order([" ".join(words) for words in lists], shown)
    if isinstance(content, dict):
        for pairs in (list(content.items()), [(number, name) for name, number in content.items()]):
            if all(re.fullmatch(r"[0-9]{1,9}", str(n)) and isinstance(name, str) for n, name in pairs):
                return _in_order([(int(number), name) for number, name in pairs], shown)
    raise DatasetError(f"{shown}: not a class list; give a list of names, or a map of names to numbers")


def _in_order(pairs: list[tuple[int, str]], shown: str, *, gaps: bool = True) -> list[str]:
    """Numbers from 1 move down to 0. With gaps they all stay, and a gap is named by its number."""
    pairs, names = sorted(pairs), dict(pairs)
    may_have_gaps = gaps and len(names) == len(pairs) and max(names, default=0) < MAX_UNNAMED_CLASSES
    for expected, (number, name) in enumerate(pairs, min(pairs[0][0], 1) if pairs else 0):
        if number != expected and may_have_gaps:
            return [names.get(label, str(label)) for label in range(max(names) + 1)]
        if number != expected:
            raise DatasetError(
                f"{shown}: {name!r} has number {number} where {expected} is expected; number the classes "
                "from 0 or 1 with no repeat, or pass the names as a list"
            )
    return _in_file_order([name for _, name in pairs], shown)


def _in_file_order(names: list[str], shown: str) -> list[str]:
    """A file may repeat a name, and still serves labels that are numbers."""
    if not names:
        raise DatasetError(f"{shown}: no class names there; give at least one")
    return names


def _checked(names: list[str], shown: str) -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DatasetError(f"{shown}: {examples(repeated)} listed more than once; name each class once")
    return _in_file_order(names, shown)
