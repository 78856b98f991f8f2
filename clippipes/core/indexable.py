"""A list, an array or a map-style dataset as the start of a pipe."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from clippipes.core.content import example_of, stable_hash
from clippipes.core.facts import Facts, merged
from clippipes.core.foreign import Outer, check_one_numbering, facts_through, inside, with_cut_by
from clippipes.core.items import FILE, Key, samples_in
from clippipes.core.plan import Plan
from clippipes.core.relabel import Relabel, check_mergeable
from clippipes.core.run import Run
from clippipes.core.stage import Stage, sequence_of
from clippipes.core.tracing import traced_label
from clippipes.formats.checkpoint import CONTENT
from clippipes.labels.several import linked
from clippipes.sampling.hashing import Ints
from clippipes.sources.any_files import File
from clippipes.sources.tfrecords.table import Record
from clippipes.sources.videos.video import Video
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class Indexable(Plan):
    NAME = "Pipe"
    values: Any
    inner: list[Stage] = field(default_factory=list)
    """The last stage of each pipe that a map-style dataset wraps."""

    def setup(self) -> None:
        self.facts = replace(facts_through(self.values, self.inner), rows=len(self))
        is_list = isinstance(self.values, list | tuple)
        if not is_list and not isinstance(self.values, range | np.ndarray | torch.Tensor):
            self.declare(user_code=repr(self))
        check_one_numbering(repr(self), self.values, self.inner)
        if is_list and self.values and all(isinstance(value, Video | File | Record) for value in self.values):
            self._adopt_records()

    def _adopt_records(self) -> None:
        """Take the classes from the listed items. Classes of several listings are merged by name."""
        kinds = {id(item.origin.classes): item for item in self.values}
        facts = {
            key: Facts(classes=item.origin.classes, multi_label=getattr(item, "labels", None) is not None)
            for key, item in kinds.items()
        }
        # A pickled video has its own copy of the class list, and no catalog.
        listings = [item.origin for item in kinds.values() if isinstance(item, Record) or item.origin.catalog]
        check_mergeable(repr(self), [[origin.classes] for origin in listings if origin.classes])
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
        if self.inner:
            run = with_cut_by(run, self.values, self.inner)
            return (self._wrapped_item(number, run) for number in ids.tolist())
        items = map(self.values.__getitem__, ids.tolist())
        return map(_traced_pair, items) if run.traces_labels else items

    def _wrapped_item(self, number: int, run: Run) -> Any:
        with inside(Outer(run)):
            return self.values[number]

    def column_of(self, key: Key, epoch: int) -> Any:
        if key == FILE and isinstance(self.values, list | tuple):
            files = [_files_of(item) or [0] for item in self.values]
            place = np.array([at for own in files for at in range(len(own))], np.int64)
            return linked(np.array([file for own in files for file in own], np.int64), place)
        return super().column_of(key, epoch)

    def identity(self) -> dict[str, Any]:
        return {"examples": len(self), **self._fingerprints}

    @cached_property
    def _fingerprints(self) -> dict[str, Any]:
        """Hashes of the values, for checkpoints.

        `dataset` covers the JSON values in a list's first items. `details` covers all its JSON values and
        listed examples. `CONTENT` covers whatever those two miss.
        """
        found: dict[str, Any] = {"dataset": type(self.values).__name__}
        misses_some = False

        def example(value: Any) -> Any:
            nonlocal misses_some
            misses_some |= not isinstance(value, Video | File | Record)
            return example_of(value)

        with suppress(TypeError, ValueError):
            if isinstance(self.values, list | tuple | range):
                found["dataset"] = digest(json.dumps(list(self.values[:4096]), default=lambda _: None))[:16]
                whole = list(self.values[:4096]) if isinstance(self.values, range) else self.values
                if (details := digest(json.dumps(whole, default=example))[:16]) != found["dataset"]:
                    found["details"] = details
                if not misses_some:
                    return found
        wrapped = [sequence_of(stage) for stage in self.inner]
        values = map(_own_data, self.values) if isinstance(self.values, list | tuple) else [self.values]
        return found | {CONTENT: stable_hash([*values, wrapped])}

    def __repr__(self) -> str:
        return f"Pipe({type(self.values).__name__} of {len(self)})"


def _files_of(item: Any) -> list[int]:
    if isinstance(item, dict) and {"path", "video_index"} <= item.keys():  # A decoded sample.
        return [hash(str(path)) for path in samples_in(item["path"])]
    places = (file.location for file in item.files) if isinstance(item, Video) else ()
    return [hash((at.url, at.offset, at.entry)) for at in places]


def _own_data(item: Any) -> Any:
    """A list's item, with its public attributes if it is a user-defined object."""
    own = {name: part for name, part in getattr(item, "__dict__", {}).items() if name[0] != "_"}
    cached = {name for name in own if isinstance(getattr(type(item), name, None), cached_property)}
    return item, {name: part for name, part in own.items() if name not in cached}  # Caches change in a pass.


def _traced_pair(item: Any) -> Any:
    """Mark the label of a pair, which by torch's convention is (input, label)."""
    is_pair = type(item) is tuple and len(item) == 2
    return (item[0], traced_label(item[1])) if is_pair and not getattr(item[1], "ndim", 0) else item
