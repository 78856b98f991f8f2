"""Hashes of what a value holds, whatever its type."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from numbers import Number
from typing import Any

import numpy as np
import torch

from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.catalog import Video
from clippipes.storage import urls
from clippipes.storage.local import digest

_MOST_BYTES = 256 << 20  # Of a larger array, evenly spaced rows are hashed.
_DATASET_PARTS = ("dataset", "datasets", "indices", "tensors", "targets")
"""Where torch's and torchvision's datasets say which examples they have."""


def content_hash(value: Any, describe: Callable[[Any], Any]) -> str:
    """A hash of numbers, text, arrays and containers of them. `describe` turns anything else into those."""
    return digest(repr(_plain(value, describe)))[:16]


def stable_hash(value: Any) -> str:
    """A hash that is the same in every process, and wherever the files lie."""
    return content_hash(value, _stable_parts)


def example_of(value: Any) -> Any:
    """The name and fields that tell a path or a listed example from others, or None."""
    if isinstance(value, os.PathLike):
        return os.path.basename(value)
    path = urls.without_query(value.path) if isinstance(value, Video | Record) else ""
    names = ("index", "label", "start_seconds", "end_seconds", "clip_index")
    known = [part for name in names if isinstance(part := getattr(value, name, None), int | float | str)]
    return [os.path.basename(path), *known] if known else None


def shown_fields(value: Any) -> list[Any]:
    """A dataclass's fields, without those that it hides from its `repr`."""
    return [getattr(value, field.name, None) for field in fields(value) if field.repr]


def _stable_parts(value: Any) -> Any:
    if isinstance(value, os.PathLike | Video | Record):
        return example_of(value)
    if is_dataclass(value) and not isinstance(value, type):
        return shown_fields(value)
    if hasattr(value, "__array__"):  # Such as a table or column of pandas or Arrow.
        with suppress(TypeError, ValueError, LookupError, RuntimeError):
            return np.asarray(value[:: max(1, len(value) >> 16)])
    return [getattr(value, "__dict__", {}).get(name) for name in _DATASET_PARTS]


def _plain(value: Any, describe: Callable[[Any], Any]) -> Any:
    if value is None or isinstance(value, str | range):
        return value
    if isinstance(value, np.generic | Number | Enum):
        return str(value)
    if isinstance(value, bytes):
        return digest(value)
    if isinstance(value, Mapping):
        return [(_plain(key, describe), _plain(part, describe)) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return [_plain(part, describe) for part in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(part, describe)) for part in value)
    if isinstance(value, np.ndarray | torch.Tensor):
        return tuple(value.shape), str(value.dtype), _plain(_elements(value), describe)
    return _plain(describe(value), describe)


def _elements(array: Any) -> Any:
    if isinstance(array, torch.Tensor) and (
        array.layout != torch.strided or array.is_meta or array.is_quantized
    ):
        return None
    if array.nbytes > _MOST_BYTES:
        array = array[:: -(-array.nbytes // _MOST_BYTES)]
    if isinstance(array, torch.Tensor):  # numpy lacks torch's narrow floats.
        array = (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy(
            force=True
        )
    return array.tolist() if array.dtype.hasobject else array.tobytes()
