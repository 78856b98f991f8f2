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


def write_state(epoch: int, position: int, sequence: list[dict[str, Any]]) -> dict[str, Any]:
    return {"version": VERSION, "epoch": epoch, "position": position, "sequence": sequence}


def read_state(state: Any, sequence: list[dict[str, Any]]) -> tuple[int, int]:
    """The epoch and position in `state`, provided that it was saved from the same `sequence`."""
    if not isinstance(state, Mapping) or type(state.get("version")) is not int or state["version"] < 1:
        raise CheckpointError("this is not a loader's state: pass what Loader.state_dict() returned")
    if state["version"] > VERSION:
        raise CheckpointError(f"the state's format is newer than version {VERSION}: upgrade clippipes")
    for name in ("epoch", "position"):
        if type(state.get(name)) is not int or not 0 <= state[name] < _LARGEST:
            raise CheckpointError(f"the state is damaged: its {name} is not a whole number below 2 ** 48")
    try:
        saved = json.loads(json.dumps(state.get("sequence")))
    except (TypeError, ValueError, RecursionError):
        saved = None
    if not isinstance(saved, list) or not all(isinstance(stage, dict) and stage for stage in saved):
        raise CheckpointError("the state is damaged: it does not say which pipeline it is from")
    for then, now in zip_longest(saved, sequence, fillvalue=_NO_STAGE):
        if then != now:
            raise CheckpointError(
                f"the state is from another run: {_difference(then, now)}. "
                "Build the pipeline as it was, or leave the state out and choose the epoch with set_epoch"
            )
    return state["epoch"], state["position"]


def _difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if then.get("stage") != now.get("stage"):
        return f"it was saved with stage {brief(then.get('stage'))} where this pipeline has {now['stage']!r}"
    if then.get("dataset") != now.get("dataset"):
        return (
            f"it is for another dataset, with other names or labels ({brief(then.get('examples'))} examples "
            f"then, and {now.get('examples')} now)"
        )
    name = next((name for name in (*now, *then) if then.get(name) != now.get(name)), "settings")
    return f"{now.get('stage')} had {name}={brief(then.get(name))}, and now has {name}={now.get(name)!r}"
