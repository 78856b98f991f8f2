"""What stages need to know of an item, whatever its type."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from clippipes.errors import UsageError

Key = str | int | Callable[[Any], Any]


def field_of(item: Any, key: Key) -> Any:
    """`key(item)`, or the item's entry, attribute or extra column of that name or position."""
    if callable(key):
        value = key(item)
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
