"""Warnings for loops that would silently repeat or lose data, and that only the call stack shows."""

import sys
from itertools import islice
from traceback import walk_stack
from types import FrameType

from clippipes.errors import warn


def warn_of_plain_trainer() -> None:
    """Call it from `__len__`, which a Trainer asks for as it is made."""
    for frame in _callers():
        if frame.f_globals.get("__name__") == "transformers.trainer" and frame.f_code.co_name == "__init__":
            if not hasattr(frame.f_locals.get("self"), "_loader_of"):
                warn(
                    "Hugging Face's own Trainer repeats one epoch of a pipe, loses samples on several ranks, "
                    "and cannot resume it: use `from clippipes.compat.transformers import Trainer`"
                )
            return


def is_new_dataloader_pass() -> bool:
    """Call it from `set_seed`. A DataLoader with workers calls that twice before its first pass."""
    frames = (
        frame for frame in _callers() if frame.f_globals.get("__name__") == "torch.utils.data.dataloader"
    )
    return (caller := next(frames, None)) is not None and not caller.f_locals.get("first_iter")


def _callers() -> list[FrameType]:
    return [frame for frame, _ in islice(walk_stack(sys._getframe(2)), 6)]
