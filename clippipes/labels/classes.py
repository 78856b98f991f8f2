"""Class lists: read from a file, and searched whatever the spelling."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from clippipes.errors import DatasetError, UsageError
from clippipes.labels.rows import examples
from clippipes.labels.text import numbered_lines, parse_json, read_content
from clippipes.masking import redact
from clippipes.storage import urls
from clippipes.storage.store import Storage

Classes = Sequence[str] | urls.StrPath

_IGNORED = re.compile(r"[\s_()\[\]{}'\"`\u2018\u2019\u201c\u201d\u200b]|(?<=\w)-(?=\w)|\.$")
_BETWEEN_DIGITS = re.compile(r"(?<=[0-9])[\s_-]+(?=[0-9])")
_NUMBER_FIRST = re.compile(r'"?c?(?P<number>[0-9]{1,9})"?(?:\s*[,;:]\s*|\s+)(?P<name>.+)')
_NUMBER_LAST = re.compile(r'(?P<name>.+?)(?:\s*[,;:]\s*|\s+)"?(?P<number>[0-9]{1,9})"?')
_HEADERS = {"label", "labels", "class", "classes", "name", "names", "classname", "labelname"}


def spelling(name: str) -> str:
    """What is left of a name without case, spaces, underscores, hyphens, brackets and apostrophes."""
    name = unicodedata.normalize("NFKC", name.replace("\u00b4", "")).casefold()
    return _IGNORED.sub("", _BETWEEN_DIGITS.sub("/", name))  # `1_11` is not `11_1`.


class ClassFinder:
    """Finds a name in a class list: exactly, or else by its `spelling`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._exact = {name: label for label, name in enumerate(classes)}
        self._spelled: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            self._spelled[spelling(name)].append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._exact or spelling(name) in self._spelled

    def label(self, name: str, where: str) -> int:
        found = [name] if name in self._exact else self._spelled.get(spelling(name), [])
        if len(found) > 1:
            raise DatasetError(f"{where}: {name!r} could be any of {examples(found)}; spell it exactly")
        if not found:
            close = get_close_matches(name[:100], self._exact, n=1)
            fix = f"did you mean {close[0]!r}?" if close else "correct it, or add it to classes="
            raise DatasetError(f"{where}: {name[:200]!r} is not one of the {len(self._exact)} classes; {fix}")
        return self._exact[found[0]]

    def lookalikes(self) -> list[list[str]]:
        return [names for names in self._spelled.values() if len(names) > 1]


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
    """A name a line, in label order or numbered from 0 or 1; or JSON, as a list or a map either way round."""
    text, shown = read_content(storage, url), redact(url)
    if text.startswith(b"PAR1"):
        raise DatasetError(f"{shown}: a class list cannot be Parquet; write one name a line")
    if re.match(rb'\s*(\{|\[\s*["\]])', text):
        return _from_json(parse_json(text, url), shown)
    lines = [line for _, line in numbered_lines(text) if not line.startswith("# ") and line.strip(",;")]
    for body in (lines, lines[1:]):
        for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
            found = [match for line in body if (match := pattern.fullmatch(line))]
            pairs = [(int(match["number"]), _unquoted(match["name"])) for match in found]
            if len(found) < max(len(body), 1) or (body is not lines and not _is_header(lines[0])):
                continue
            # Names such as `camera 1` and `camera 2` end in numbers too.
            if pattern is _NUMBER_FIRST or len({name for _, name in pairs}) == len(pairs) > 1:
                return _in_order(pairs, shown)
    names = [_unquoted(line) for line in lines]
    if names and spelling(names[0]) in _HEADERS:
        names = names[1:]
    return _checked(names, shown)


def _is_header(line: str) -> bool:
    return any(spelling(word) in _HEADERS | {"id", "index"} for word in re.split(r"[\s,;]+", line))


def _unquoted(name: str) -> str:
    name = name.rstrip(",;").strip()
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == name[-1] == '"' else name


def _from_json(content: Any, shown: str) -> list[str]:
    if isinstance(content, list) and all(isinstance(name, str) for name in content):
        return _checked(content, shown)
    if isinstance(content, dict):
        for pairs in (list(content.items()), [(number, name) for name, number in content.items()]):
            if all(re.fullmatch(r"[0-9]{1,9}", str(n)) and isinstance(name, str) for n, name in pairs):
                return _in_order([(int(number), name) for number, name in pairs], shown)
    raise DatasetError(f"{shown}: not a class list; give a list of names, or a map of names to numbers")


def _in_order(pairs: list[tuple[int, str]], shown: str) -> list[str]:
    pairs = sorted(pairs)
    for expected, (number, name) in enumerate(pairs, min(pairs[0][0], 1) if pairs else 0):
        if number != expected:
            raise DatasetError(
                f"{shown}: {name!r} has number {number} where {expected} is due; number the classes "
                "from 0 or 1 with no gap or repeat, or pass the names as a list"
            )
    return _checked([name for _, name in pairs], shown)


def _checked(names: list[str], shown: str) -> list[str]:
    if not names:
        raise DatasetError(f"{shown}: no class names there; give at least one")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DatasetError(f"{shown}: {examples(repeated)} listed more than once; name each class once")
    return names
