"""A loader's saved state: a position in the global sequence of samples, and what fixes that sequence."""

import json
from collections.abc import Mapping
from itertools import zip_longest
from reprlib import repr as brief
from typing import Any

from clippipes.errors import CheckpointError

VERSION = 1

_LARGEST = 1 << 48
_NO_STAGE: dict[str, Any] = {"stage": None}


def write_state(
    epoch: int, position: int, pending: tuple[int, ...], sequence: list[dict[str, Any]]
) -> dict[str, Any]:
    state = {"version": VERSION, "epoch": epoch, "position": position, "sequence": sequence}
    return state | ({"pending": list(pending)} if pending else {})


def read_state(state: Any, sequence: list[dict[str, Any]]) -> tuple[int, int, tuple[int, ...]]:
    """The epoch, position and pending samples in `state`, if it was saved from the same `sequence`."""
    if not isinstance(state, Mapping) or type(state.get("version")) is not int or state["version"] < 1:
        raise CheckpointError("this is not a loader's state: pass what Loader.state_dict() returned")
    if state["version"] > VERSION:
        raise CheckpointError(f"the state's format is newer than version {VERSION}: upgrade clippipes")
    for name in ("epoch", "position"):
        if type(state.get(name)) is not int or not 0 <= state[name] < _LARGEST:
            raise CheckpointError(f"the state is damaged: its {name} is not a whole number below 2 ** 48")
    pending = state.get("pending", [])
    if type(pending) is not list or not all(type(n) is int and 0 <= n < _LARGEST for n in pending):
        raise CheckpointError("the state is damaged: its pending samples are not whole numbers")
    try:
        saved = json.loads(json.dumps(state.get("sequence")))
    except (TypeError, ValueError, RecursionError):
        saved = None
    if not isinstance(saved, list) or not all(isinstance(stage, dict) and stage for stage in saved):
        raise CheckpointError("the state is damaged: it does not say which pipeline it is from")
    if sequence and "wrapped" in sequence[0] and not (saved and "wrapped" in saved[0]):
        sequence = sequence[1:]  # Release 0.1.0 did not see the pipes inside every kind of wrapper.
    for then, now in zip_longest(saved, sequence, fillvalue=_NO_STAGE):
        if then != (now := _as_far_as_saved(now, then)):
            raise CheckpointError(
                f"the state is from another run: {_difference(then, now)}. "
                "Build the pipeline as it was, or leave the state out and choose the epoch with set_epoch"
            )
    return state["epoch"], state["position"], tuple(pending)


def _as_far_as_saved(now: Any, then: Any) -> Any:
    """`now` without its `details`, where the state is from release 0.1.0, which wrote none."""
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
    name = next((name for name in (*now, *then) if then.get(name) != now.get(name)), "settings")
    return f"{now.get('stage')} had {name}={brief(then.get(name))}, and now has {name}={now.get(name)!r}"
