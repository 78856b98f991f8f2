"""A loader's saved state: a position in the global sequence of samples, and what fixes that sequence."""

import json
from collections.abc import Callable, Mapping
from itertools import zip_longest
from reprlib import repr as brief
from typing import Any, NamedTuple

from clippipes.errors import CheckpointError
from clippipes.storage.local import digest

VERSION = 2
CONTENT = "_content"
"""The key of what a stage's identity adds in version 2. It is stored only as part of the summary's hash."""

LARGEST = 1 << 48
_NO_STAGE: dict[str, Any] = {"stage": None}


class Past(NamedTuple):
    """What a scheduled mix has used so far."""

    sources: list[str]
    """A hash of each."""
    changes: list[tuple[int, list[float]]]
    drawn: int
    """The sample from which weights may still change."""
    epoch_length: int
    """In the state's own positions."""


class Rehashed(str):
    """A hash that earlier states have from all rows at once, which `earlier` repeats to check one."""

    earlier: Callable[[], str | None]

    def __new__(cls, value: str, earlier: Callable[[], str | None] = lambda: None) -> "Rehashed":
        own = super().__new__(cls, value)
        own.earlier = earlier
        return own


def write_state(
    epoch: int,
    position: int,
    pending: tuple[int, ...],
    sequence: list[dict[str, Any]],
    past: Past | None = None,
) -> dict[str, Any]:
    """`torch.distributed.checkpoint` loads only the keys of a new loader's state, and needs all of them.

    So the keys are those of version 1, they do not depend on the position, and the first stage's name, which
    every state has, carries a summary of the whole pipeline. `past` is one text, since it can grow.
    """
    stored, summary = _stored(sequence), _summary(sequence)
    stored[:1] = [stored[0] | {"stage": stored[0]["stage"] + summary} if stored else summary]
    state = {"version": VERSION, "epoch": epoch, "position": position, "sequence": stored}
    state |= {"schedule": json.dumps(past._asdict())} if past else {}
    has_pending = any(stage.get("group") or stage.get("together") for stage in sequence)
    return state | ({"pending": list(pending)} if has_pending else {})


def _summary(sequence: list[dict[str, Any]]) -> str:
    return f" ({', '.join(stage['stage'] for stage in sequence)}; {digest(json.dumps(sequence))[:16]})"


def _stored(value: Any) -> Any:
    """`value` without `CONTENT`, and without the stages that have nothing else."""
    if isinstance(value, dict):
        return {key: _stored(part) for key, part in value.items() if key != CONTENT}
    if isinstance(value, list):
        return [_stored(v) for v in value if not (isinstance(v, dict) and v.keys() == {"stage", CONTENT})]
    return str(value) if isinstance(value, Rehashed) else value


def read_state(state: Any, sequence: list[dict[str, Any]]) -> tuple[int, int, tuple[int, ...]]:
    """The epoch, position and pending samples in `state`, if it was saved from the same `sequence`."""
    if not isinstance(state, Mapping) or type(state.get("version")) is not int or state["version"] < 1:
        raise CheckpointError("this is not a loader's state: pass what Loader.state_dict() returned")
    if state["version"] > VERSION:
        raise CheckpointError(f"the state's format is newer than version {VERSION}: upgrade clippipes")
    for name in ("epoch", "position"):
        if type(state.get(name)) is not int or not 0 <= state[name] < LARGEST:
            raise CheckpointError(f"the state is damaged: its {name} is not a whole number below 2 ** 48")
    pending = state.get("pending", [])
    if type(pending) is not list or not all(type(n) is int and 0 <= n < LARGEST for n in pending):
        raise CheckpointError("the state is damaged: its pending samples are not whole numbers")
    try:
        saved = json.loads(json.dumps(state.get("sequence")))
    except (TypeError, ValueError, RecursionError):
        saved = None
    summary = _take_summary(saved) if state["version"] > 1 and isinstance(saved, list) else None
    if not isinstance(saved, list) or not all(isinstance(stage, dict) and stage for stage in saved):
        raise CheckpointError("the state is damaged: it does not say which pipeline it is from")
    difference = _mismatch(saved, summary, sequence)
    if difference is not None and _mismatch(saved, summary, _as_first(sequence)):
        raise CheckpointError(
            f"the state is from another run: {difference}. "
            "Build the pipeline as it was, or leave the state out and choose the epoch with set_epoch"
        )
    return state["epoch"], state["position"], tuple(pending)


def _mismatch(saved: list[dict[str, Any]], summary: str | None, sequence: list[dict[str, Any]]) -> str | None:
    difference = _first_difference(saved, _stored(sequence))
    if difference is not None or summary in (None, _summary(sequence)):
        return difference
    then, now = (text[2:].rpartition(";")[0] for text in (summary or "", _summary(sequence)))
    if then != now:
        return f"it was saved with the stages {then[:60]!r}, and this pipeline has {now!r}"
    return (
        "it was saved with different items, different Plan attributes, or different seeds or batch size "
        "before a filter"
    )


def read_past(state: Mapping[str, Any]) -> Past:
    try:
        past = Past(**json.loads(state["schedule"]))
        changes = [(int(at), list(map(float, shares))) for at, shares in past.changes]
        return Past(list(map(str, past.sources)), changes, int(past.drawn), int(past.epoch_length))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise CheckpointError(
            "the state is damaged: its record of the mix's schedule cannot be read"
        ) from None


def _as_first(value: Any) -> Any:
    """`value` with the hashes that an earlier state would have."""
    if isinstance(value, dict):
        parts = {key: (part, _as_first(part)) for key, part in value.items()}
        return {key: then for key, (now, then) in parts.items() if then is not None or now is None}
    if isinstance(value, list):
        return list(map(_as_first, value))
    return value.earlier() if isinstance(value, Rehashed) else value


def _take_summary(saved: list[Any]) -> str:
    """The summary, which is removed from the first stage's name, or from the list if it has no stage."""
    if not saved or not isinstance(saved[0], dict):
        return str(saved.pop(0)) if saved else ""
    saved[0]["stage"], start, rest = str(saved[0].get("stage")).partition(" (")
    return start + rest


def _first_difference(saved: list[dict[str, Any]], sequence: list[dict[str, Any]]) -> str | None:
    if sequence and "wrapped" in sequence[0] and not (saved and "wrapped" in saved[0]):
        sequence = sequence[1:]  # Early states lack the pipes inside some kinds of wrapper.
    for then, now in zip_longest(saved, sequence, fillvalue=_NO_STAGE):
        if then != (now := _as_far_as_saved(now, then)):
            return _difference(then, now)
    return None


def _as_far_as_saved(now: Any, then: Any) -> Any:
    """`now` without its `details`, where the state is an early one that lacks them."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {k: _as_far_as_saved(v, then.get(k)) for k, v in now.items() if k != "details" or k in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(_as_far_as_saved, now, then))
    return now


def _difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if then.get("stage") != now.get("stage"):
        return f"it was saved with stage {brief(then.get('stage'))} where this pipeline has {now['stage']!r}"
    if then.get("dataset") != now.get("dataset"):
        return (
            f"it is for another dataset, with other names or labels ({brief(then.get('examples'))} examples "
            f"then, and {now.get('examples')} now)"
        )
    if then.get("details") != now.get("details"):
        return "it is for the same number of examples in another order, or with other segments or URLs"
    if then.get("schedule") != now.get("schedule"):
        return "its mix had different weights or num_samples, which cannot change before a Plan or a filter"
    name = next((name for name in (*now, *then) if then.get(name) != now.get(name)), "settings")
    return f"{now.get('stage')} had {name}={brief(then.get(name))}, and now has {name}={now.get(name)!r}"
