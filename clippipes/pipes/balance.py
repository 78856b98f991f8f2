"""Planned class balance: exact P×K batches, and weighted draws."""

import math
import reprlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from clippipes.catalog.catalog import Video
from clippipes.errors import DatasetError, UsageError, check_choice, check_int
from clippipes.pipes.items import Key, chunks, field_of
from clippipes.pipes.sources import Videos
from clippipes.pipes.stage import Plan, Stage
from clippipes.sampling.balance import Rings, balanced, weighted
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest

Small = Literal["repeat", "drop", "raise"]
ClassKey = Key | Sequence[Any] | NDArray[Any] | torch.Tensor
"""A field, a function, or every example's class in order, which spares loading the examples."""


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


def same_class(source: Stage, key: Key, item: Any, epoch: int, any_class: bool) -> Iterator[Any]:
    """Those of the source's stand-ins that keep a batch's classes under `key` as they are."""
    wanted = as_class(field_of(item, key), key)
    others = source.stand_ins(item, epoch, any_class or key != "label")
    return (other for other in others if as_class(field_of(other, key), key) == wanted)


@dataclass(eq=False, repr=False)
class _ByClass(Plan):
    source: Plan
    key: Any
    seed: int

    def _column(self) -> Any:
        if isinstance(self.key, str | int) or callable(self.key):
            return self.source.column(self.key)
        column, self.key = self.key, "label"
        if not hasattr(column, "__len__") or len(column) != len(self.source) or self.find(Videos):
            raise UsageError(
                f"key={reprlib.repr(column)} is not valid: pass a field or a function or, for anything but "
                f"videos, the classes of all {len(self.source)} examples"
            )
        return column.numpy(force=True) if isinstance(column, torch.Tensor) else column

    def _group(self) -> Ints:
        """Number each example's class, and note the value that each number stands for."""
        check_int("seed", self.seed, minimum=0)
        column = self._column()
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iubf":
            values, codes = np.unique(column, return_inverse=True)
            self._values = [as_class(value, self.key) for value in values.tolist()]
        else:
            numbers: dict[Any, int] = {}
            found = (numbers.setdefault(as_class(value, self.key), len(numbers)) for value in column)
            codes = np.fromiter(found, np.int64)
            self._values = list(numbers)
        if not len(codes):
            raise DatasetError(f"{self.name} got no examples: check the source, and any filter")
        if missing := [code for code, value in enumerate(self._values) if value is None]:
            unlabelled = np.isin(codes, missing).sum()
            raise DatasetError(
                f"{self.name} needs one class for every example, and {unlabelled} "
                f"of {len(codes)} are unlabelled or multi-label under key={self.key!r}. Use class folders or "
                "annotations=, filter them out, or pass another key"
            )
        self._fingerprint = digest(codes.astype("<i8").tobytes())[:16]
        return codes

    def _named(self, value: Any, classes: list[str] | None) -> Any:
        if self.key == "label" and classes and isinstance(value, int) and 0 <= value < len(classes):
            return classes[value]
        return value

    @property
    def fixed(self) -> bool:
        return False

    def _examples(self, ids: Ints, repeats: Ints, epoch: int) -> Iterator[Any]:
        for item, repeat in zip(self.source.items(ids, epoch), repeats.tolist(), strict=True):
            yield replace(item, repeat=repeat) if repeat and isinstance(item, Video) else item

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Any]:
        return same_class(self.source, self.key, item, epoch, any_class)


@dataclass(eq=False, repr=False)
class BatchByClass(_ByClass):
    name = "batch_by_class"
    classes_per_batch: int
    examples_per_class: int
    small_classes: Small
    num_batches: int | None
    distinct_across_ranks: bool
    _ranks = 1

    def __post_init__(self) -> None:
        check_int("classes_per_batch", self.classes_per_batch)
        check_int("examples_per_class", self.examples_per_class)
        check_choice("small_classes", self.small_classes, get_args(Small))
        if self.num_batches is not None:
            check_int("num_batches", self.num_batches)
        smallest = self.examples_per_class if self.small_classes == "drop" else 1
        rings = self._rings = Rings.of(self._group(), self.seed, smallest)
        if self.small_classes == "raise" and rings.sizes.min() < self.examples_per_class:
            shown = self._named(self._values[rings.codes[rings.sizes.argmin()]], self.classes)
            raise DatasetError(
                f"class {shown!r} has {rings.sizes.min()} examples, fewer than examples_per_class="
                f"{self.examples_per_class}: lower that, or pass small_classes='repeat' or 'drop'"
            )
        self._require_classes()
        self._batches = self.num_batches or int(rings.sizes.sum()) // self.step_samples
        if not self._batches:
            raise UsageError(
                f"the dataset is too small for one batch: it has {rings.sizes.sum()} examples, and a batch "
                f"takes {self.step_samples}. Lower classes_per_batch or examples_per_class, or pass "
                "num_batches"
            )

    def _require_classes(self) -> None:
        if len(self._rings.sizes) < self.classes_per_batch * self._ranks:
            on_ranks = f" on each of {self._ranks} ranks" if self._ranks > 1 else ""
            kept = " once the small ones are dropped" if self.small_classes == "drop" else ""
            raise DatasetError(
                f"classes_per_batch={self.classes_per_batch}{on_ranks} needs more classes than the "
                f"{len(self._rings.sizes)} that the dataset has{kept}: lower it"
            )

    def __len__(self) -> int:
        return self._batches - self._batches % self._ranks

    @property
    def step_samples(self) -> int:
        return self.classes_per_batch * self.examples_per_class

    def resumed(self, start: int, world_size: int = 1) -> Plan:
        plan = copy(self)
        plan._ranks = world_size if self.distinct_across_ranks else 1
        plan._require_classes()
        return Plan.resumed(plan, start)

    def items(self, ids: Ints, epoch: int) -> Iterator[list[Any]]:
        chosen, repeats = balanced(
            self._rings,
            (ids[:, None] * self.classes_per_batch + np.arange(self.classes_per_batch)).ravel(),
            total=len(self) * self.classes_per_batch,
            distinct=self.classes_per_batch * self._ranks,
            examples=self.examples_per_class,
            seed=self.seed,
            epoch=epoch,
        )
        return chunks(self._examples(chosen.ravel(), repeats.ravel(), epoch), self.step_samples)

    def identity(self) -> dict[str, Any]:
        return {
            "seed": int(self.seed),
            "classes_per_batch": int(self.classes_per_batch),
            "examples_per_class": int(self.examples_per_class),
            "distinct_across_ranks": bool(self.distinct_across_ranks),
            "num_batches": int(self._batches),
            "num_classes": len(self._rings.sizes),
            "key": self._fingerprint,
        }


@dataclass(eq=False, repr=False)
class SampleWeighted(_ByClass):
    name = "sample_weighted"
    weights: Mapping[Any, float] | Sequence[float] | None
    power: float | None
    num_samples: int | None

    def __post_init__(self) -> None:
        if (self.weights is None) == (self.power is None):
            raise UsageError("sample_weighted takes either weights= or power=: pass one of them")
        if self.num_samples is not None:
            check_int("num_samples", self.num_samples)
        rings = self._rings = Rings.of(self._group(), self.seed)
        if self.power is None:
            classes = self.classes
            self._shares = rings.sizes * [self._weight(self._values[code], classes) for code in rings.codes]
        elif isinstance(self.power, Real) and 0 <= self.power <= 1:
            self._shares = rings.sizes ** float(self.power)
        else:
            raise UsageError(
                f"power={self.power!r} is not valid: pass a number from 0 (uniform) to 1 (natural)"
            )
        if not (np.isfinite(self._shares).all() and (self._shares >= 0).all() and self._shares.any()):
            raise UsageError(
                f"weights={reprlib.repr(self.weights)} is not valid: pass numbers of 0 or more, not all 0"
            )

    def _weight(self, value: Any, classes: list[str] | None) -> float:
        weights: Any = self.weights
        if isinstance(weights, Mapping) and value not in weights:
            value = self._named(value, classes)
        with suppress(LookupError, TypeError, ValueError):
            if isinstance(weights, Mapping) or value >= 0:
                return float(weights[value])
        raise UsageError(f"weights has no number for class {value!r}: give every class one")

    def __len__(self) -> int:
        return self.num_samples or len(self.source)

    def items(self, ids: Ints, epoch: int) -> Iterator[Any]:
        chosen, repeats = weighted(
            self._rings, self._shares, ids, total=len(self), seed=self.seed, epoch=epoch
        )
        return self._examples(chosen, repeats, epoch)

    def identity(self) -> dict[str, Any]:
        shares = digest(self._shares.astype("<f4").tobytes())[:16]
        return {"seed": int(self.seed), "num_samples": len(self), "key": self._fingerprint, "weights": shares}
