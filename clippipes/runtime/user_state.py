"""A snapshot of what a pipe's user functions can see, which shows when a worker's copy of it has diverged.

A worker has a copy of each function. If the function keeps state, or the loop changes its settings, the
batches would depend on the number of workers.
"""

import inspect
import logging
import pickle
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from clippipes.core.plan import Plan
from clippipes.core.stage import Stage, settings_of, upstream

_MOST_VALUES, _MOST_ITEMS, _MOST_BYTES = 1000, 64, 4096
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
_ENTRY_POINTS = frozenset(
    ("__call__", "__getitem__", "forward", "apply", "items", "frames", "views", "training")
) | {"_modules", "_parameters", "_buffers"}


def user_state(stage: Stage) -> list[Any]:
    """Equal lists mean no change, as far as the nearest thousand values show."""
    waiting: deque[tuple[Any, frozenset[str]]] = deque()
    for own in upstream(stage):
        # A user's `Plan` may cache what it likes: it is bound to be a function of its settings.
        is_users_map = not _is_ours(type(own)) and not isinstance(own, Plan)
        waiting.append((own if is_users_map else [*settings_of(own).values()], frozenset()))
    state: list[Any] = []
    seen = {}
    while waiting and len(state) < _MOST_VALUES:
        value, names = waiting.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            state.append(_summary(value))
            waiting += _parts(value, names)
    return state


def generator_state() -> tuple[Any, ...]:
    """That of the global generators."""
    numpys: Any = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), numpys[1].tobytes(), numpys[2:]


def _summary(value: Any) -> Any:
    if value is None or isinstance(value, int | float | np.generic):
        return repr(value)
    if isinstance(value, str | bytes | range | FunctionType | type):
        return value
    if isinstance(value, torch.Tensor):
        return id(value), None if value.is_inference() else value._version
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:: 1 + value.nbytes // _MOST_BYTES].tobytes()
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
        return pickle.dumps(value)
    if type(value).__module__ == "itertools":  # Only a count tells where it is.
        return repr(value)
    return len(value) if isinstance(value, dict | list | tuple | set | deque) else type(value)


def _parts(value: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
    """What `value` refers to. `names` are the attributes that the code which reached it mentions."""
    parts: Any = ()
    if isinstance(value, dict | list | tuple | set | deque):
        parts = islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    elif isinstance(value, partial):
        parts, names = [value.func, value.args, value.keywords], _names_in(value.func)
    elif isinstance(value, MethodType):
        parts, names = [value.__func__, value.__self__], _names_in(value)
    elif isinstance(value, FunctionType):
        names = _names_in(value)
        variables = [value.__globals__[name] for name in sorted(names) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or () if not repr(cell).endswith("empty>")]
        parts = [*cells, value.__defaults__, value.__kwdefaults__, *variables]
    elif isinstance(value, torch.Tensor | logging.Logger) or _is_ours(value):
        return
    elif _is_users(value) or isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
        parts, names = _attributes(value, names | _ENTRY_POINTS)
    elif not isinstance(value, type | ModuleType):
        parts = getattr(value, "__dict__", {}).values()
    yield from ((part, names) for part in list(parts))


def _attributes(value: Any, names: frozenset[str]) -> tuple[list[Any], frozenset[str]]:
    """Those that are named, and those that its named methods name. A trainer's counters are left out."""
    found: dict[str, Any] = {}
    while new := sorted(names - found.keys()):
        for name in new:
            part = inspect.getattr_static(value, name, None)
            found[name] = part = getattr(part, "fget", None) if isinstance(part, property) else part
            names |= _names_in(part)
    return [part for name, part in found.items() if name not in ("parents", "facts")], names


def _names_in(function: Any) -> frozenset[str]:
    """The globals and attributes that a user's function mentions."""
    function = (
        function.__func__ if isinstance(function, MethodType | staticmethod | classmethod) else function
    )
    if not isinstance(function, FunctionType) or _is_ours(function):
        return frozenset()
    return _names_of_code(function.__code__)


@cache
def _names_of_code(code: CodeType) -> frozenset[str]:
    inner = (_names_of_code(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset() if code.co_filename.startswith(_LIBRARIES) else frozenset(code.co_names).union(*inner)


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _is_ours(value: Any) -> bool:
    return _module_of(value).partition(".")[0] == "clippipes"


def _is_users(value: Any) -> bool:
    module = sys.modules.get(name := _module_of(value))
    path = getattr(module, "__file__", None)
    return name == "__main__" or (isinstance(path, str) and not path.startswith(_LIBRARIES))
