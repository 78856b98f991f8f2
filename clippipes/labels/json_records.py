"""JSON as a list of records: from a list, from one a line, or from a map of videos."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from clippipes.errors import DatasetError
from clippipes.labels.rows import Notes, at_lines
from clippipes.labels.text import numbered_lines, parse_json
from clippipes.masking import redact

Records = tuple[list[dict[str, Any]], Callable[[int], str]]


def read_records(url: str, text: bytearray, notes: Notes) -> Records:
    """The records, and where each is written."""
    if text[:1024].lstrip().startswith(b"["):
        records = [{"path": r} if isinstance(r, str) else r for r in parse_json(text, url)]
        where = at_lines(url, range(1, len(records) + 1), "entry")
    elif (videos := _map_of_videos(url, text)) is not None:
        return _from_map(url, videos, notes)
    elif text.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
        lines = dict(numbered_lines(text))
        records = [parse_json(line, url, number) for number, line in lines.items()]
        where = at_lines(url, list(lines))
    else:
        raise DatasetError(
            f"{url}, line 1: not a whole record; write one JSON object a line, or a list of them"
        )
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise DatasetError(f'{where(row)}: not a record; write {{"path": ..., "label": ...}}')
    return records, where


def _map_of_videos(url: str, text: bytearray) -> dict[str, Any] | None:
    with suppress(DatasetError):
        document = parse_json(text, url)
        videos = document["database"] if isinstance(document.get("database"), dict) else document
        if all(isinstance(entry, dict) or _is_captions(entry) for entry in videos.values()):
            return dict(videos)
    return None


def _is_captions(entry: Any) -> bool:
    return isinstance(entry, list) and all(isinstance(caption, str) for caption in entry)


def _from_map(url: str, videos: dict[str, Any], notes: Notes) -> Records:
    """ActivityNet's map gives a record for each segment, and one for a video that has none."""
    records, places, empty = [], [], []
    for name, entry in videos.items():
        own = {"path": name, **({"captions": entry} if isinstance(entry, list) else entry)}
        parts = own.get("annotations")
        if not (isinstance(parts, list) and all(isinstance(part, dict) for part in parts)):
            parts = []
        else:
            del own["annotations"]
        for part in parts or [{}]:
            record = own | part
            match record.get("segment"):
                case [int() | float() | str() as start, int() | float() | str() as end]:
                    del record["segment"]
                    record |= {"start": start, "end": end}
                    if not isinstance(start, str) and not isinstance(end, str) and end <= start:
                        empty.append(name)
                        continue
            records.append(record)
            places.append(name)
    if empty:
        notes.add(
            f"{url}: {len(empty)} empty or reversed segment(s) are left out (the first is in {empty[0]!r})"
        )
    return records, lambda row: f"{redact(url)}, entry {redact(places[row])!r}"
