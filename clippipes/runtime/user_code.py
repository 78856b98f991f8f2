"""Find the user's functions and objects that a pipe uses during a pass. Any of them may be mutated."""

import numbers
import os
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from clippipes.core.indexable import Indexable
from clippipes.core.plan import Plan
from clippipes.core.stage import Stage, settings_of, upstream
from clippipes.stages.decode_clips import DecodeClips
from clippipes.stages.filter import FilterOnce


def user_code(stage: Stage) -> list[Any]:
    return [value for own in upstream(stage) for value in _of_stage(own)]


def begins_by_decoding(stage: Stage) -> bool:
    """Whether a pass can start reading and decoding without running any user code."""
    if stage.facts.stream:
        return False
    if isinstance(stage, DecodeClips):
        return not (user_code(stage.parent) or [*_within(stage.spatial)])
    is_users_plan = isinstance(stage, Plan) and not is_ours(stage)
    return bool(stage.parents) and not is_users_plan and all(map(begins_by_decoding, stage.parents))


def module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def is_ours(value: Any) -> bool:
    return module_of(value).partition(".")[0] == "clippipes"


def _of_stage(stage: Stage) -> Iterator[Any]:
    if not is_ours(stage):
        yield stage
    elif isinstance(stage, Indexable):
        yield stage.values
    # Otherwise the filter's function is never called again.
    elif not isinstance(stage, FilterOnce) or stage.facts.user_code:
        yield from _within([*settings_of(stage).values()])


def _within(value: Any) -> Iterator[Any]:
    """Yield the user code nested in `value`. Plain data is skipped: it was read when the pipe was built."""
    parts: Any = ()
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial) and is_ours(value.func):
        parts = value.args, value.keywords
    elif is_ours(value):
        parts = [getattr(value, own.name) for own in fields(value) if own.repr] if is_dataclass(value) else ()
    elif callable(value) or hasattr(value, "frames") or hasattr(value, "views"):
        yield value
    for part in parts:
        if not isinstance(part, str | numbers.Number | os.PathLike):
            yield from _within(part)
