"""Helpers for stages to inspect items of any type."""

import dataclasses
import math
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from clippipes.errors import UsageError
from clippipes.sampling.hashing import Ints


@dataclasses.dataclass(frozen=True)
class Extents:
    """A key whose value is a small number, computed from a video's frame count, microseconds and size."""

    of: Callable[[Ints, Ints, Ints, Ints], Any]


Key = str | int | Callable[[Any], Any] | Extents

ROW = "_row"
"""The key of a video's `index`, even where a column has that name."""
FILE = "_file"
"""A key for `column_of` only: the `hash` of a video's URL, offset and entry, or 0 for other items."""


def field_of(item: Any, key: Key) -> Any:
    """`key(item)`, or else the item's extra column, attribute or entry of that name or position."""
    if callable(key):
        value = key(item)
    elif isinstance(key, Extents):
        value = key.of(*np.array(item._extent)[:, None])[0]
    elif isinstance(key, str) and key != "label" and key in getattr(item, "extras", ()):
        value = item.extras[key]
    elif isinstance(key, str) and not isinstance(item, Mapping) and hasattr(item, key):
        value = getattr(item, key)
    elif key == "label" and isinstance(item, tuple) and len(item) == 2:
        value = item[1]
    else:
        try:
            value = getattr(item, "extras", item)[key]
        except (LookupError, TypeError):
            raise UsageError(
                f"key={key!r} is not a field of these {type(item).__name__} items: "
                "pass the name of a field, or a function"
            ) from None
    return value.item() if getattr(value, "ndim", None) == 0 else value


def as_class(value: Any, key: Any) -> Hashable:
    """`value` as a class that hashes by value, which a tensor does not. None means unlabelled."""
    if type(value) not in (int, str):
        if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
            value = value.item()
        if isinstance(value, tuple):
            return tuple(as_class(part, None) for part in value)
        if hasattr(value, "shape") or not isinstance(value, Hashable):
            raise UsageError(
                f"key={key!r} gives {reprlib.repr(value)}, which cannot be a class: use a key that gives "
                "a single number or name"
            )
    return None if value != value or value == "" or (value == -1 and key == "label") else value


def numbered_classes(column: Any, key: Any) -> tuple[Ints, list[Hashable]]:
    """A number from 0 for each value in `column`, and the class that each number stands for."""
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iubf":
        values, codes = np.unique(column, return_inverse=True)
        return codes, [as_class(value, key) for value in values.tolist()]
    numbers: dict[Hashable, int] = {}
    found = (numbers.setdefault(as_class(value, key), len(numbers)) for value in column)
    return np.fromiter(found, np.int64), list(numbers)


def samples_in(item: Any) -> Iterator[Any]:
    """The samples of a batch, or of a batch of batches, or else the item itself."""
    return chain.from_iterable(map(samples_in, item)) if isinstance(item, list) else iter([item])


def rows_of_column(column: Any, rows: Ints) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows.tolist()]


def has_valid_flag(item: Any) -> bool:
    if isinstance(item, list) or type(item) is tuple:
        return any(map(has_valid_flag, item))
    return "valid" in (item if isinstance(item, dict) else getattr(item, "__dataclass_fields__", ()))


def as_padding(item: Any) -> Any:
    """A copy of a sample or batch, with `valid` set to False."""
    if isinstance(item, list):
        return [as_padding(sample) for sample in item]
    if type(item) is tuple:
        return tuple(as_padding(part) if has_valid_flag(part) else part for part in item)
    if isinstance(item, dict):
        valid = item.get("valid")
        false = torch.zeros_like(valid) if isinstance(valid, torch.Tensor) else False
        return {**item, "valid": false} | ({"failed": false} if "failed" in item else {})
    return dataclasses.replace(item, valid=False) if has_valid_flag(item) else item


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    items = iter(items)
    while chunk := list(islice(items, size)):
        yield chunk
