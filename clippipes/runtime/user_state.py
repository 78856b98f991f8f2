"""Snapshot the state that a pipe's user functions can reach, to detect when a worker's copy diverges.

Each worker has its own copy of each function. If a function keeps state, or the training loop changes its
settings, the batches would depend on the number of workers.
"""

import inspect
import io
import logging
import pickle
import random
import socket
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from clippipes.core.plan import Plan
from clippipes.runtime.user_code import is_ours, module_of

_MOST_VALUES, _MOST_ITEMS, _MOST_BYTES = 1000, 64, 4096
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
_ENTRY_POINTS = frozenset(
    ("__call__", "__getitem__", "forward", "apply", "items", "frames", "views", "training")
) | {"_modules", "_parameters", "_buffers"}


def user_state(code: list[Any]) -> list[Any]:
    """Summarise the nearest `_MOST_VALUES` values reachable from `code`. Equal lists mean no change."""
    return list(map(_summary, _reached(code)))


def unshareable(code: list[Any]) -> str | None:
    """Describe a reachable open file, connection or iterator, if there is one.

    Each of these has a position, which workers would either race for or advance independently.
    """
    for value in _reached(code):
        if isinstance(value, io.IOBase):
            if value not in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                return "an open file"
        elif isinstance(value, socket.socket) or type(value).__name__ in (
            "Connection",
            "connection",
            "Cursor",
        ):
            return "a connection"
        elif isinstance(value, Iterator):
            return "an iterator"
    return None


def _reached(code: list[Any]) -> Iterator[Any]:
    # Skip a user's `Plan`: by contract it is a pure function of its settings, so it may cache freely.
    waiting = deque((value, frozenset[str]()) for value in code if not isinstance(value, Plan))
    seen = {}
    for _ in range(_MOST_VALUES):
        if not waiting:
            return
        value, names = waiting.popleft()
        yield value
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += _parts(value, names)


def generator_state() -> tuple[Any, ...]:
    """Return the state of the global generators of torch, `random` and numpy."""
    numpys: Any = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), numpys[1].tobytes(), numpys[2:]


def _summary(value: Any) -> Any:
    if value is None or isinstance(value, int | float | np.generic):
        return repr(value)
    if isinstance(value, str | bytes | range | FunctionType | type):
        return value
    if isinstance(value, torch.Tensor):  # A write through `.data` does not bump `_version`.
        is_small = value.is_cpu and value.layout == torch.strided and value.numel() <= _MOST_ITEMS
        return id(value), None if value.is_inference() else value._version, is_small and repr(value.tolist())
    if isinstance(value, np.ndarray):
        return value.shape, value.flat[:: 1 + value.nbytes // _MOST_BYTES].tobytes()
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
        return pickle.dumps(value)
    return len(value) if isinstance(value, dict | list | tuple | set | deque) else type(value)


def _parts(value: Any, names: frozenset[str]) -> Iterator[tuple[Any, frozenset[str]]]:
    """Yield what `value` refers to. `names` are the attributes that the referring code mentions."""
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
    elif isinstance(value, torch.Tensor | logging.Logger) or is_ours(value):
        return
    elif _is_users(value) or isinstance(value, SimpleNamespace) or type(value).__name__ == "Namespace":
        parts, names = _attributes(value, names | _ENTRY_POINTS)
    elif not isinstance(value, type | ModuleType):
        parts = getattr(value, "__dict__", {}).values()
    yield from ((part, names) for part in list(parts))


def _attributes(value: Any, names: frozenset[str]) -> tuple[list[Any], frozenset[str]]:
    """Return the attributes in `names`, and recursively those that the named methods mention.

    Attributes that the code never mentions, such as a trainer's step counters, are skipped.
    """
    found: dict[str, Any] = {}
    while new := sorted(names - found.keys()):
        for name in new:
            part = inspect.getattr_static(value, name, None)
            part = getattr(value, name, None) if isinstance(part, MemberDescriptorType) else part  # A slot.
            found[name] = part = getattr(part, "fget", None) if isinstance(part, property) else part
            names |= _names_in(part)
    return [part for name, part in found.items() if name not in ("parents", "facts")], names


def _names_in(function: Any) -> frozenset[str]:
    """The globals and attributes that a user's function mentions."""
    function = (
        function.__func__ if isinstance(function, MethodType | staticmethod | classmethod) else function
    )
    if not isinstance(function, FunctionType) or is_ours(function):
        return frozenset()
    return _names_of_code(function.__code__)


@cache
def _names_of_code(code: CodeType) -> frozenset[str]:
    inner = (_names_of_code(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset() if code.co_filename.startswith(_LIBRARIES) else frozenset(code.co_names).union(*inner)


def _is_users(value: Any) -> bool:
    module = sys.modules.get(name := module_of(value))
    path = getattr(module, "__file__", None)
    return name == "__main__" or (isinstance(path, str) and not path.startswith(_LIBRARIES))
