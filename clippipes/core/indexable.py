"""A list, an array or a map-style dataset as the start of a pipe."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from clippipes.core.facts import Facts, merged
from clippipes.core.foreign import Outer, facts_through, inside
from clippipes.core.plan import Plan
from clippipes.core.relabel import Relabel
from clippipes.core.run import Run
from clippipes.core.stage import Stage
from clippipes.sampling.hashing import Ints
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.catalog import Video
from clippipes.storage import urls
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class Indexable(Plan):
    NAME = "Pipe"
    values: Any
    inner: list[Stage] = field(default_factory=list)
    """The pipes of ours that a map-style dataset wraps."""

    def setup(self) -> None:
        self.facts = replace(facts_through(self.values, self.inner), rows=len(self))
        is_list = isinstance(self.values, list | tuple)
        if is_list and self.values and all(isinstance(value, Video | Record) for value in self.values):
            self._adopt_records()

    def _adopt_records(self) -> None:
        """Listed items know their classes. Those of several listings are merged by name."""
        kinds = {id(item.origin.classes): item for item in self.values}
        facts = {
            key: Facts(classes=item.origin.classes, multi_label=getattr(item, "labels", None) is not None)
            for key, item in kinds.items()
        }
        whole = merged(list(facts.values()))
        self.declare(
            classes=whole.classes,
            multi_label=whole.multi_label,
            columns=tuple(
                dict.fromkeys(name for item in self.values for name in getattr(item, "extras", ()))
            ),
            rows=max(item.index for item in self.values) + 1,
        )
        if any(own.classes != whole.classes for own in facts.values()):
            relabel = {key: Relabel(own, whole) for key, own in facts.items()}
            self.values = [relabel[id(item.origin.classes)](item) for item in self.values]

    def __len__(self) -> int:
        return len(self.values)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        if not self.inner:
            return map(self.values.__getitem__, ids.tolist())
        return (self._wrapped_item(number, run) for number in ids.tolist())

    def _wrapped_item(self, number: int, run: Run) -> Any:
        with inside(Outer(run)):
            return self.values[number]

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), **self._fingerprints}

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        """`dataset` covers the plain values in a list's first items, and `details` all that is stable."""
        with suppress(TypeError, ValueError):
            if isinstance(self.values, list | tuple | range):
                first = digest(json.dumps(list(self.values[:4096]), default=lambda _: None))[:16]
                with suppress(TypeError, ValueError):
                    whole = list(self.values[:4096]) if isinstance(self.values, range) else self.values
                    if (details := digest(json.dumps(whole, default=_stable))[:16]) != first:
                        return {"dataset": first, "details": details}
                return {"dataset": first}
        return {"dataset": type(self.values).__name__}

    def __repr__(self) -> str:
        return f"Pipe({type(self.values).__name__} of {len(self)})"


def _stable(value: Any) -> Any:
    """What tells a value from others, and is the same in every process and wherever the files lie."""
    if isinstance(value, os.PathLike):
        return os.path.basename(value)
    path = urls.without_query(value.path) if isinstance(value, Video | Record) else ""
    parts = (
        getattr(value, name, None)
        for name in ("index", "label", "start_seconds", "end_seconds", "clip_index")
    )
    known = [part for part in parts if isinstance(part, int | float | str)]
    return [os.path.basename(path), *known] if known else None
