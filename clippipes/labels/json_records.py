"""JSON as a list of records: from a list, from one a line, from a map of videos, or from within others."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from clippipes.containers.expansion import check_expansion
from clippipes.containers.members import is_video
from clippipes.errors import DatasetError, UsageError
from clippipes.labels.cells import parsed
from clippipes.labels.roles import LIST_OF_DICTS, PATH_NAMES, VIDEO_NAMES
from clippipes.labels.rows import at_lines, examples
from clippipes.labels.spelling import spelling
from clippipes.labels.splits import is_split
from clippipes.labels.text import numbered_lines, parse_json
from clippipes.masking import redact

Record = dict[str, Any]
Records = tuple[list[Record], Callable[[int], str]]


class Segment(Record):
    """One of the annotations under a video's name, whose times are therefore those of that file."""


_PATH_WORDS, _VIDEO_WORDS = set(map(spelling, PATH_NAMES)), set(map(spelling, VIDEO_NAMES))


def read_records(url: str, text: bytearray, path: str | None) -> Records:
    """The records that `path` names, and where each is written."""
    steps = path.split(".") if path else []
    try:
        document = parse_json(text, url)
    except DatasetError:
        if not text.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
            raise
        lines = dict(numbered_lines(text))
        records = [parse_json(line, url, number) for number, line in lines.items()]
        where = at_lines(url, list(lines))
    else:
        while isinstance(document, dict) and steps and steps[0] in document and not _names_video(document):
            document = parsed(document[steps.pop(0)])
        records, where = _in_document(url, document, steps)
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise DatasetError(f"{where(row)}: {examples([record])} is not a record. {LIST_OF_DICTS}")
    return unnested(url, records, where, steps, len(text))


def _in_document(url: str, document: Any, steps: Sequence[str]) -> Records:
    if isinstance(document, dict) and not _names_video(document):
        lists = {key: value for key, value in document.items() if is_records(value)}
        if isinstance(document.get("database"), dict):
            return _from_map(url, document["database"], steps)
        are_lists = len(document) > 1 and all(isinstance(entry, list) for entry in document.values())
        are_keys_videos = all(map(is_video, document)) or (are_lists and not any(map(is_split, document)))
        if (are_keys_videos and not any(_names_video(first) for first, *_ in lists.values())) or (
            not lists and all(isinstance(entry, dict | list) for entry in document.values())
        ):
            return _from_map(url, document, steps)
        if len(lists) > 1:
            choices = (f"records={json.dumps(k)} for {examples(v[0], 4)}" for k, v in [*lists.items()][:6])
            raise DatasetError(f"{url}: it has several lists of records; pass {'; or '.join(choices)}")
        document = next(iter(lists.values()), document)
    entries = document if isinstance(document, list) else [document]
    records = [{"path": entry} if isinstance(entry, str) else entry for entry in entries]
    return records, at_lines(url, range(1, len(records) + 1), "entry")


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _names_video(record: Record) -> bool:
    firsts = {key: value[0] if isinstance(value, list) and value else value for key, value in record.items()}
    return any(
        (isinstance(value, str) and is_video(value)) or spelling(key) in _VIDEO_WORDS
        for key, value in firsts.items()
        if isinstance(value, str | int)
    )


def _from_map(url: str, videos: Record, steps: Sequence[str]) -> Records:
    """ActivityNet's map gives a record for each segment, and one for a video that has none."""
    records, places = [], []
    has_parts = any(map(is_records, videos.values()))
    for name, entry in videos.items():
        if not isinstance(entry, dict):
            if has_parts and not entry:
                continue
            entry = {"annotations" if has_parts else "captions": entry}
        own, parts = {"path": name, **entry}, []
        if (own.get("annotations") == [] or is_records(own.get("annotations"))) and not steps:
            parts = own.pop("annotations")
        for part in parts or [{}]:
            record = own | part if isinstance(part, dict) else own
            match record.get("segment"):
                case [int() | float() | str() as start, int() | float() | str() as end] if part:
                    del record["segment"]
                    record = Segment(record, start=start, end=end)
            records.append(record)
            places.append(name)
    return records, lambda row: f"{redact(url)}, entry {redact(places[row])!r}"


def unnested(
    url: str, records: list[Record], where: Callable[[int], str], steps: Sequence[str], size: int
) -> Records:
    """The records that are nested under `steps`, each with the fields of those around it.

    Of two fields of one name, the inner keeps it, and the other is `parent.NAME`. The outer keeps a name
    that may be the video's, such as `id`.
    """
    if not steps:
        return records, where
    step, found, rows, repeated = steps[0], [], [], 0
    for row, record in enumerate(records):
        outer = {key: value for key, value in record.items() if key != step}
        parts = parsed(record.get(step)) or []
        parts = parts if isinstance(parts, list) else [parts]
        check_expansion(url, size, repeated := repeated + len(parts) * len(str(outer)))
        for part in parts:
            if not isinstance(part, dict):
                raise DatasetError(
                    f"{where(row)}: `{step}` holds {examples([part])}, where records= needs objects"
                )
            found.append(merged := outer | part)
            rows.append(row)
            for key in filter(outer.__contains__, part):
                if spelling(key) in _PATH_WORDS:
                    merged |= {key: outer[key], f"{step}.{key}": part[key]}
                else:
                    merged[f"parent.{key}"] = outer[key]
    if not found:
        keys = examples(records[0] if records else (), 12)
        raise UsageError(f"records= cannot apply: {url} has no records under `{step}`; its fields are {keys}")
    return unnested(url, found, lambda row: where(rows[row]), steps[1:], size)
