"""A loader's saved state: a position in the global sequence of samples, and what fixes that sequence."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from clippipes.errors import CheckpointError

VERSION = 1


def write_state(epoch: int, position: int, sequence: list[dict[str, Any]]) -> dict[str, Any]:
    return {"version": VERSION, "epoch": epoch, "position": position, "sequence": sequence}


def read_state(state: Any, sequence: list[dict[str, Any]]) -> tuple[int, int]:
    """The epoch and position in `state`, provided that it was saved from the same `sequence`."""
    if not isinstance(state, Mapping) or type(state.get("version")) is not int:
        raise CheckpointError("this is not a loader's state: pass what Loader.state_dict() returned")
    if state["version"] != VERSION:
        raise CheckpointError(
            f"the state has format version {state['version']}, and this clippipes reads {VERSION}: upgrade clippipes"
        )
    for name in ("epoch", "position"):
        if type(state.get(name)) is not int or not 0 <= state[name] < 1 << 40:
            raise CheckpointError(f"the state is damaged: its {name} is {state.get(name)!r}")
    saved = state.get("sequence")
    if not isinstance(saved, list | tuple) or not all(isinstance(stage, Mapping) for stage in saved):
        raise CheckpointError("the state is damaged: it does not say which pipeline it is from")
    for then, now in zip_longest(saved, sequence, fillvalue={}):
        if then != now:
            raise CheckpointError(
                f"the state is from another run: {_difference(then, now)}. "
                "Restore that, or start the epoch afresh with set_epoch"
            )
    return state["epoch"], state["position"]


def _difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    if then.get("stage") != now.get("stage"):
        return f"it was saved with stage {then.get('stage')} where this pipeline has {now.get('stage')}"
    if then.get("dataset") != now.get("dataset"):
        return (
            f"it is for another dataset, with other names or labels ({then.get('examples')} examples "
            f"then, and {now.get('examples')} now)"
        )
    name = next((name for name in (*now, *then) if then.get(name) != now.get(name)), "settings")
    return f"{now.get('stage')} had {name}={then.get(name)!r}, and now has {name}={now.get(name)!r}"
