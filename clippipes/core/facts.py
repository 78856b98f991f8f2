"""Facts about a stage's items. They flow downstream, so that no stage has to inspect earlier stages."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from clippipes.core.failures import FailureLog
from clippipes.core.items import Key
from clippipes.core.ranks import Ranks
from clippipes.errors import UsageError
from clippipes.storage.store import Storage


class ReadAhead(NamedTuple):
    concurrency: int
    max_bytes: int


@dataclass(frozen=True, kw_only=True)
class Facts:
    # The dataset.
    classes: list[str] | None = None
    multi_label: bool = False
    columns: tuple[str, ...] = ()
    """The names of the annotations' other columns."""
    rows: int | None = None
    """The size of the listing. Every item's `index` is less than this."""
    listing: str | None = None
    """The listing function's name. None for a user's list or iterable, which may differ between ranks."""
    storage: Storage | None = None
    """The storage for byte ranges that are plain tuples. Other items carry their own storage."""

    # The items.
    stream: str | None = None
    """For a stream, error text that names the stage that ended random access, and how to avoid that."""
    gaps: bool = False
    variable: str | None = None
    """The name of the first stage whose ids are not stable across epochs."""
    shuffled: bool = False
    batch_size: int = 1
    batched: bool = False
    balanced: bool = False
    class_keys: tuple[Key, ...] = ()
    """The keys that the items were balanced or weighted by. A stand-in must have the same values."""
    user_code: str | None = None
    """The last stage that ran user code on the items. That code may be random, or restructure the items."""
    clips: Any = None
    """The stage that planned the clips."""
    layout: str | None = None
    read_ahead: ReadAhead | None = None
    decoded: bool = False
    logs: tuple[FailureLog, ...] = ()

    # The ranks.
    ranks: Ranks | None = None
    """The ranks that the items are sharded among, in this pipe or inside a wrapper."""
    wrapped: bool = False
    """Whether `shard` is inside a wrapper. A position then counts only this rank's items."""
    distinct_across_ranks: bool = False
    same_shape_across_ranks: int = 0
    """The number of buckets if all ranks use the same bucket in a step, else 0. Each may drop a last step."""

    @property
    def planned_across_ranks(self) -> str | None:
        """The name of the option, if any, that makes the ranks' batches in a step depend on each other."""
        options = ("distinct_across_ranks", "same_shape_across_ranks")
        return next((name for name in options if getattr(self, name)), None)

    @property
    def world_size(self) -> int:
        return 1 if self.ranks is None else self.ranks.resolve()[1]

    @property
    def step_samples(self) -> int:
        """How far one step moves the position in the global sequence."""
        return self.batch_size * (1 if self.wrapped else self.world_size)

    def require_one_rank(self, what: str, fix: str) -> None:
        if self.world_size > 1:
            raise UsageError(
                f"{what} would leave the {self.world_size} ranks out of step, and hang the job: {fix}"
            )


def merged(parts: list[Facts]) -> Facts:
    """The facts of items that come from any of `parts`."""
    if len(parts) <= 1:
        return parts[0] if parts else Facts()
    first_set = {
        name: next((value for part in parts if (value := getattr(part, name))), default)
        for name, default in vars(Facts()).items()
    }
    classes = first_set["classes"]
    if any(part.classes not in (None, classes) for part in parts):
        classes = list(dict.fromkeys(name for part in parts for name in part.classes or ()))
    return replace(
        Facts(**first_set),
        classes=classes or None,
        columns=tuple(dict.fromkeys(name for part in parts for name in part.columns)),
        rows=sum(part.rows or 0 for part in parts),
        batch_size=parts[0].batch_size if len({part.batch_size for part in parts}) == 1 else 1,
        logs=tuple(dict.fromkeys(log for part in parts for log in part.logs)),
    )
