"""Keep padding and unreadable videos from the user's own maps, which may drop or reorder `valid`."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from clippipes.core.items import has_valid_flag
from clippipes.core.map import Map
from clippipes.core.stage import Stage, upstream
from clippipes.errors import UsageError
from clippipes.stages.decode_clips import DecodeClips
from clippipes.stages.filter import FilterStream
from clippipes.stages.map import MapFunction
from clippipes.stages.shard import Shard
from clippipes.stages.take import Take, TakeSteps

RESTORED = "valid was restored"


def with_valid_samples(stage: Stage) -> Stage:
    """`stage`, whose last maps of batches see only valid samples, and whose batches then have `valid`."""
    last = []
    while _maps_or_selects(stage) and stage.parent.facts.batched:
        last.append(stage)
        stage = stage.parent
    if isinstance(stage, Shard) and stage.facts.batched and stage.facts.user_code:
        stage = stage.after(with_valid_samples(stage.parent))
    # Padding has `valid` even where other samples have none, unless the user's code has dropped it since.
    may_be_lost = not isinstance(stage, Shard) and (stage.facts.user_code or stage.facts.wrapped)
    needs_flag = marks_bad_files(stage) or bool(may_be_lost and any(map(_pads, _within(stage))))
    carried: deque[Any] = deque(maxlen=1)
    for later in (_DropInvalid(carried, needs_flag), *reversed(last), _Restore(carried)):
        stage = later.after(stage)
    return stage


def marks_bad_files(stage: Stage) -> bool:
    return any(isinstance(before, DecodeClips) and before.on_error == "mark" for before in _within(stage))


def valid_rows(value: Any, valid: torch.Tensor) -> Any:
    """The valid samples' part. A tensor may have several rows for each, as when views are flattened."""
    if isinstance(value, dict):
        return {key: valid_rows(part, valid) for key, part in value.items()}
    if isinstance(value, torch.Tensor) and value.ndim and len(value) % len(valid) == 0:
        return value[valid.repeat_interleave(len(value) // len(valid)).to(value.device)]
    if (
        isinstance(value, list)
        and value
        and all(torch.is_tensor(v) and v.ndim > 4 and len(v) == len(valid) for v in value)
    ):
        return [valid_rows(pathway, valid) for pathway in value]
    if isinstance(value, list) and len(value) == len(valid):
        return [part for part, is_valid in zip(value, valid, strict=True) if is_valid]
    return value


def _maps_or_selects(stage: Stage) -> bool:
    """Whether it is the user's map, or passes on some of its parent's batches."""
    is_own_class = isinstance(stage, Map) and stage.facts.user_code == type(stage).__name__
    return is_own_class or isinstance(stage, MapFunction | FilterStream | Take | TakeSteps)


def _pads(stage: Stage) -> bool:
    if not isinstance(stage, Shard) or stage.tail == "drop":
        return False
    return stage.world_size > 1 or (stage.tail == "pad" and stage.facts.batched)


def _within(stage: Stage) -> Iterator[Stage]:
    """The stages up to `stage`, with those inside wrappers."""
    for before in upstream(stage):
        yield before
        for inner in getattr(before, "inner", ()):
            yield from _within(inner)


class _DropInvalid(Map):
    """A batch with no valid sample stays whole, so that the ranks stay in step."""

    def __init__(self, carried: deque[Any], needs_flag: bool) -> None:
        self._carried, self._needs_flag = carried, needs_flag

    def apply(self, item: Any) -> Any:
        if not has_valid_flag(item):
            if self._needs_flag:
                raise UsageError(
                    "these batches have lost `valid`, so padding and bad files would be scored: keep that "
                    "key in your maps and wrappers"
                )
            self._carried.append(True)
            return item
        if isinstance(item, dict):
            valid = torch.as_tensor(item["valid"])
        else:
            valid = torch.tensor(
                [bool(s.get("valid", True) if isinstance(s, dict) else s.valid) for s in item]
            )
        drops = valid.any() and not valid.all()
        self._carried.append(valid[valid] if drops else valid)
        return valid_rows(item, valid) if drops else item


class _Restore(Map):
    def __init__(self, carried: deque[Any]) -> None:
        self._carried = carried

    def apply(self, item: Any) -> Any:
        valid = self._carried.pop()
        return item if "valid" in item else {**item, "valid": valid, RESTORED: True}
