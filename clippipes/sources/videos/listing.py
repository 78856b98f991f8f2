"""What a caller names as a dataset, and how it is to be labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any

from clippipes.containers.archives import Wanted
from clippipes.containers.images import STILLS
from clippipes.errors import UsageError, check_int, check_type
from clippipes.labels.class_files import resolve_classes
from clippipes.labels.classes import Classes
from clippipes.labels.roles import Columns, check_columns
from clippipes.labels.rows import Query
from clippipes.labels.splits import ALL
from clippipes.sampling.timeline import exact
from clippipes.storage.store import Storage
from clippipes.storage.urls import StrPath

FrameFolders = bool | str | Mapping[str, str]

_FRAME_RATE = 30

ANY_SPLIT = "*"
"""The commands' default `split`: none is chosen, and several may be listed together."""
ONLY_SPLIT = "?"
"""The recipes' default: none is chosen, and even a column of several is refused."""


@dataclass(frozen=True)
class Listing:
    """The options of `list_videos` that choose and label the examples."""

    annotations: StrPath | Sequence[StrPath] | None = None
    annotation_format: str | None = None
    split: str | None = None
    fold: int | None = None
    classes: Classes | None = None
    strict: bool = False
    columns: Columns | None = None
    frame_folders: FrameFolders = False
    frame_rate: float | Fraction | None = None
    records: str | None = None
    sidecars: bool = False

    def __post_init__(self) -> None:
        if self.split is not None and not isinstance(self.split, str):
            raise UsageError(
                f"split={self.split!r} is not valid: pass a name such as 'train'; a number goes in fold="
            )
        check_type("records", self.records, str | None, "the key of a list of records, such as 'annotations'")
        check_type("sidecars", self.sidecars, bool, "True or False")
        if self.fold is not None:
            check_int("fold", self.fold, 0)
        if self.columns is not None:
            check_columns(self.columns)
        choice: Any = self.frame_folders
        if isinstance(choice, Mapping):
            is_valid = len(choice) > 1 and all(
                type(k) is str and k and _is_pattern(v) for k, v in choice.items()
            )
        else:
            is_valid = not isinstance(choice, str) or choice == STILLS or _is_pattern(choice)
        if not is_valid:
            raise UsageError(
                f"frame_folders={choice!r} is not valid: pass True, a pattern of file names such as "
                f"'img_*.jpg', a dict with a pattern for each of several streams, or {STILLS!r}"
            )
        rate = self.frame_rate
        if rate is not None and not (
            self.frame_folders and isinstance(rate, Real) and 0.001 <= float(rate) <= 1e6
        ):
            raise UsageError(
                f"frame_rate={rate!r} is not valid: pass frames a second, with frame_folders=True"
            )

    @property
    def wanted(self) -> Wanted:
        rate = exact(self.frame_rate or _FRAME_RATE) if self.frame_folders else None
        given, column = self.frame_folders, (self.columns or {}).get("path")
        choice = (
            given if isinstance(given, str) else tuple(given.values()) if isinstance(given, Mapping) else None
        )
        streams = bool(rate) and (isinstance(given, Mapping) or isinstance(column, Mapping))
        return Wanted(rate, column if isinstance(column, str | int | None) else str(column), choice, streams)

    def query(self, storage: Storage) -> Query:
        """It reads any class file."""
        return Query(
            storage,
            self.chosen_split,
            self.fold,
            resolve_classes(self.classes, storage),
            self.columns or {},
            records=self.records,
            may_mix=self.split in (ALL, ANY_SPLIT),
            needs_one_split=self.split == ONLY_SPLIT,
        )

    @property
    def chosen_split(self) -> str | None:
        return None if self.split in (ANY_SPLIT, ONLY_SPLIT) else self.split

    @property
    def is_annotated(self) -> bool:
        return self.annotations is not None or self.annotation_format is not None


def _is_pattern(value: object) -> bool:
    return isinstance(value, str) and "*" in value and "/" not in value
