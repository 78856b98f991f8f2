"""What stages need to know of an item, whatever its type."""

import dataclasses
import math
import reprlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch

from clippipes.errors import UsageError
from clippipes.sampling.hashing import Ints

Key = str | int | Callable[[Any], Any]

EXTENT = "_extent"
"""The key of a video's length and size, as a row of integers that ends with its index."""


def field_of(item: Any, key: Key) -> Any:
    """`key(item)`, or the item's entry, attribute or extra column of that name or position."""
    if callable(key):
        value = key(item)
    elif key == "info" and key in getattr(item, "extras", ()):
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
                "pass one that is, or a function"
            ) from None
    return value.item() if getattr(value, "ndim", None) == 0 else value


def as_class(value: Any, key: Any) -> Hashable:
    """`value` in a form that is equal for equal classes, which tensors are not. None if it is unlabelled."""
    if type(value) not in (int, str):
        if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
            value = value.item()
        if isinstance(value, tuple):
            return tuple(as_class(part, None) for part in value)
        if hasattr(value, "shape") or not isinstance(value, Hashable):
            raise UsageError(
                f"key={key!r} gives {reprlib.repr(value)}, which cannot be a class: give one number or name"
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


def same_class(others: Iterable[Any], item: Any, key: Key) -> Iterator[Any]:
    """Those of `others` that have the class of `item` under `key`."""
    wanted = as_class(field_of(item, key), key)
    return (other for other in others if as_class(field_of(other, key), key) == wanted)


def rows_of_column(column: Any, rows: Ints) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows.tolist()]


def with_fields(item: Any, **values: Any) -> Any:
    """A copy of a dataclass with `values`, if it has such fields. Anything else is returned as it is."""
    known = getattr(item, "__dataclass_fields__", ())
    return dataclasses.replace(item, **values) if all(name in known for name in values) else item


def as_padding(item: Any) -> Any:
    """A sample or batch with `valid` False."""
    if isinstance(item, list):
        return [as_padding(sample) for sample in item]
    if isinstance(item, dict):
        valid = item.get("valid")
        false = torch.zeros_like(valid) if isinstance(valid, torch.Tensor) else False
        return {**item, "valid": false} | ({"failed": false} if "failed" in item else {})
    return with_fields(item, valid=False)


def chunks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    items = iter(items)
    while chunk := list(islice(items, size)):
        yield chunk
