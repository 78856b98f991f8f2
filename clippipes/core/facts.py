"""What is known of a stage's items. It flows forward, so that no stage looks back along the chain."""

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
    """The size of the listing, which every item's `index` is below."""
    listing: str | None = None
    """The function that listed it. A user's own list or iterable has none, and may differ by rank."""
    storage: Storage | None = None
    """For byte ranges that are bare tuples. Other items know their own."""

    # The items.
    stream: str | None = None
    """The stage that ended random access, and how to avoid it."""
    gaps: bool = False
    variable: str | None = None
    """The stage after which an id is no longer the same example in every epoch."""
    shuffled: bool = False
    batch_size: int = 1
    batched: bool = False
    balanced: bool = False
    class_keys: tuple[Key, ...] = ()
    """The keys that the items were balanced or weighted by. A stand-in must have the same values."""
    user_code: str | None = None
    """The latest stage that ran the user's own code on the items, which may be random or reshape them."""
    clips: Any = None
    """The stage that planned the clips."""
    layout: str | None = None
    read_ahead: ReadAhead | None = None
    decoded: bool = False
    logs: tuple[FailureLog, ...] = ()

    # The ranks.
    ranks: Ranks | None = None
    """Those that the items are split among, here or inside a wrapper."""
    wrapped: bool = False
    """Whether the split is inside a wrapper, so that a position counts this rank's items alone."""
    distinct_across_ranks: bool = False
    same_shape_across_ranks: int = 0
    """The number of buckets, where the ranks of a step share one. Each may drop a last step."""

    @property
    def planned_across_ranks(self) -> str | None:
        """The option that makes a step's batches depend on one another."""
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
                f"{what} would leave the {self.world_size} ranks out of step, and hang them: {fix}"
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
