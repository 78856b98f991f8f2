"""What a caller names as a dataset, and how it is to be labelled."""

from dataclasses import dataclass

from clippipes.errors import UsageError, check_int
from clippipes.labels.classes import Classes
from clippipes.storage.urls import StrPath


@dataclass(frozen=True)
class Listing:
    """The options of `list_videos` that choose and label the examples."""

    annotations: StrPath | None = None
    annotation_format: str | None = None
    split: str | None = None
    fold: int | None = None
    classes: Classes | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.split is not None and not isinstance(self.split, str):
            raise UsageError(
                f"split={self.split!r} is not valid: pass a name such as 'train'; a number goes in fold="
            )
        if self.fold is not None:
            check_int("fold", self.fold, 0)

    @property
    def is_annotated(self) -> bool:
        return self.annotations is not None or self.annotation_format is not None
