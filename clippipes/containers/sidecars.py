"""Labels and captions in small files beside a video: `x.cls`, `x.json` and `x.txt` for `x.mp4`."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from clippipes import limits
from clippipes.containers.members import LABEL_KEY, LABEL_NAMES
from clippipes.errors import DatasetError
from clippipes.storage.encoding import to_text

SUFFIXES = (".json", ".cls", ".txt")
_FIELD = re.compile(r"\.[A-Za-z_][\w.-]*\.\w+")  # Not the `.3.cls` of a missing `take.3.mp4`.

Sidecars = dict[str, str]
"""A video's sidecars by name, each with its field: `caption` for `x.caption.txt`, and none for `x.txt`."""


def own_names(video: str) -> list[str]:
    """The sidecars that a video may have by its whole name or its whole stem."""
    stem = video.rpartition(".")[0] if "." in video.rpartition("/")[2] else video
    return [key + suffix for key in dict.fromkeys((video, stem)) for suffix in SUFFIXES]


def key_of(name: str) -> str:
    """WebDataset's key, which ends at the first dot of the file's name."""
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def pair_sidecars(videos: Collection[str], names: Collection[str]) -> dict[str, Sidecars]:
    """Each video's sidecars among the `names` of an archive's members.

    A video takes those of its whole stem, and those of its key that are not another video's own.
    """
    if not names:
        return {video: {} for video in videos}
    own = {video: [name for name in own_names(video) if name in names] for video in videos}
    taken, dotted = {name for found in own.values() for name in found}, defaultdict(list)
    for name in sorted(names):
        if name not in taken and _FIELD.fullmatch(name, len(key_of(name))):
            dotted[key_of(name)].append(name)
    paired = {}
    for video, found in own.items():
        key = key_of(video)
        plain = [*found, *(key + suffix for suffix in SUFFIXES if key + suffix in names)]
        fields = dotted.get(key, []) if not found or video.rpartition(".")[0] == key else []
        paired[video] = dict.fromkeys(plain, "") | {n: n[len(key) + 1 :].rpartition(".")[0] for n in fields}
    return paired


def check_sizes(where: str, sizes: Iterable[tuple[str, int]]) -> None:
    for name, size in sizes:
        if size > limits.MAX_LINE_BYTES:
            raise DatasetError(
                f"{where}: {name} is over the limit of {limits.MAX_LINE_BYTES} bytes for a label file beside "
                "a video; shorten or rename it"
            )


def read_sidecars(
    where: str, sidecars: Sidecars, contents: Mapping[str, bytes], *, trim: bool = True
) -> tuple[Any, dict[str, Any]]:
    """A video's label and extras. WebDataset gives a text as it is, so a tar's are not trimmed."""
    label = None
    extras: dict[str, Any] = {}
    plain = [n.rpartition(".")[0] for n, field in sidecars.items() if not field and not n.endswith(".txt")]
    has_one_class = sum(name.endswith(".cls") for name in sidecars) == 1
    for name, field in sidecars.items():
        stem, _, suffix = name.rpartition(".")
        if not field and suffix != "txt" and stem != plain[0]:  # The closest name counts.
            continue
        try:
            text = to_text(contents[name]) or contents[name].decode(errors="replace")
            value = json.loads(text) if suffix == "json" else text.lstrip("\ufeff")
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{where}: {name} cannot be read ({error}); fix or remove it") from None
        if suffix == "cls" or (suffix == "txt" and (trim or field)):
            value = value.replace("\r\n", "\n").strip() or None
        if isinstance(value, dict):
            keys = {key.lower(): key for key in value}
            if label is None and (key := next((keys[key] for key in LABEL_NAMES if key in keys), None)):
                label = value.pop(key)
                value |= {} if key == "label" else {LABEL_KEY: key}
            extras |= {f"{field}.{key}" if key in extras else key: item for key, item in value.items()}
        elif not field and suffix == "txt":
            extras.setdefault("txt", value)
        elif not field and (suffix == "cls" or not re.search(r"\w\s|[{]|\[\[", json.dumps(value))):
            label = label if value is None else value
        elif not field:  # Sentences or records are no label.
            extras["json"] = value
        elif label is None and (field.lower() in LABEL_NAMES or (suffix == "cls" and has_one_class)):
            label = value
        else:
            extras[f"{field}.{suffix}" if field in extras else field] = value
    return label, extras
