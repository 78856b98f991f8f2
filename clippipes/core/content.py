"""Content hashes of values of any type."""

import hashlib
import os
import random
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from clippipes.sources.any_files import File
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.video import Video
from clippipes.storage import urls
from clippipes.storage.local import digest

_MOST_BYTES = 64 << 20
_DATASET_PARTS = ("dataset", "datasets", "indices", "tensors", "targets")
"""The attributes that identify the examples of torch's and torchvision's datasets."""


@dataclass(frozen=True)
class Hasher:
    """Hashes numbers, text, arrays and containers. `describe` converts any other value to those types."""

    describe: Callable[[Any], Any]
    most_bytes: int = _MOST_BYTES
    """A larger array is subsampled: only evenly spaced rows or elements are hashed."""
    sorts_keys: bool = False

    def __call__(self, value: Any) -> str:
        return digest(self._plain(value, ()))[:16]

    def _plain(self, value: Any, within: tuple[int, ...]) -> Any:
        if value is None or isinstance(value, str | range):
            return value
        if isinstance(value, int | float | np.generic | Number | Enum):
            return str(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if id(value) in within:  # A reference cycle.
            return None
        within = (*within, id(value))
        if isinstance(value, Mapping | set | frozenset):
            parts = [
                self._plain(part, within) for part in (value.items() if isinstance(value, Mapping) else value)
            ]
            return sorted(parts, key=repr) if self.sorts_keys or not isinstance(value, Mapping) else parts
        if isinstance(value, list | tuple | deque):
            return [self._plain(part, within) for part in value]
        if isinstance(value, np.ndarray | torch.Tensor):
            return tuple(value.shape), str(value.dtype), self._plain(self._elements(value), within)
        return self._plain(self.describe(value), within)

    def _elements(self, array: Any) -> Any:
        if isinstance(array, torch.Tensor):
            if array.layout != torch.strided or array.is_meta or array.is_quantized:
                return None
            is_narrow = array.is_floating_point() and array.itemsize < 4  # numpy lacks most such dtypes.
            array = (array.float() if is_narrow else array).numpy(force=True)
        if (step := array.nbytes // self.most_bytes) and len(array.shape) and len(array) >= 16 * step:
            array = array[:: step + 1]  # Whole rows, so that little of a memory-mapped file is read.
        elif step:
            array = array.flat[:: step | 1]
        return array.tolist() if array.dtype.hasobject else array.tobytes()


def example_of(value: Any) -> Any:
    """The file names and fields that identify a path or a listed example, or None if there are none."""
    if isinstance(value, os.PathLike):
        return os.path.basename(value)
    path = urls.without_query(value.path) if isinstance(value, Video | File | Record) else ""
    names = ("index", "label", "start_seconds", "end_seconds", "clip_index")
    known = [part for name in names if isinstance(part := getattr(value, name, None), int | float | str)]
    others = [urls.without_query(file.path) for file in value.files[1:]] if isinstance(value, Video) else []
    return [*map(os.path.basename, (path, *others)), *known] if known else None


def shown_fields(value: Any) -> list[Any]:
    """The values of a dataclass's fields, except for fields with `repr=False`."""
    return [getattr(value, field.name, None) for field in fields(value) if field.repr]


def _stable_parts(value: Any) -> Any:
    if isinstance(value, os.PathLike | Video | File | Record):
        return example_of(value)
    if is_dataclass(value) and not isinstance(value, type):
        return shown_fields(value)
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random | torch.Generator):
        state = getattr(value, "get_state", None) or getattr(value, "getstate", None)
        return state() if state else value.bit_generator.state  # type: ignore[union-attr]
    if hasattr(value, "__array__"):  # Such as a pandas or Arrow table, or an HDF5 dataset.
        with suppress(TypeError, ValueError, LookupError, RuntimeError):
            size = len(value) * np.asarray(value[:1]).nbytes
            return np.asarray(value[:: max(1 + size // _MOST_BYTES, len(value) >> 16)])
    seeds = getattr(value, "seed", None), getattr(value, "entropy", None)
    return (
        [seeds, *(getattr(value, "__dict__", {}).get(name) for name in _DATASET_PARTS)]
        if not callable(value)
        else None
    )


stable_hash = Hasher(_stable_parts, sorts_keys=True)
"""A hash that is the same in every process, and does not depend on the dataset's folder."""
