"""Planned class balance: exact P×K batches, and weighted draws."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from clippipes.errors import DatasetError, UsageError, check_choice, check_int
from clippipes.pipes.items import Key, chunks, field_of, with_fields
from clippipes.pipes.stage import Plan
from clippipes.sampling.balance import Rings, balanced, weighted
from clippipes.sampling.hashing import Ints
from clippipes.storage.local import digest

Small = Literal["repeat", "drop", "raise"]


def is_unlabelled(value: Any, key: Key) -> bool:
    return value is None or value != value or (key == "label" and value == -1)


@dataclass(eq=False, repr=False)
class _ByClass(Plan):
    source: Plan
    key: Key
    seed: int

    def _group(self) -> Ints:
        """Number each example's class, and note the value that each number stands for."""
        check_int("seed", self.seed, minimum=0)
        column = self.source.column(self.key)
        if isinstance(column, np.ndarray) and column.dtype.kind in "iubf":
            values, codes = np.unique(column, return_inverse=True)
            self._values = values.tolist()
        else:
            numbers: dict[Any, int] = {}
            try:
                codes = np.fromiter((numbers.setdefault(value, len(numbers)) for value in column), np.int64)
            except TypeError:
                raise UsageError(
                    f"key={self.key!r} gives values that cannot be classes: give numbers or text"
                ) from None
            self._values = list(numbers)
        unlabelled = np.isin(
            codes, [n for n, value in enumerate(self._values) if is_unlabelled(value, self.key)]
        )
        if unlabelled.any() or not len(codes):
            raise DatasetError(
                f"{self.name} needs one class for every example, and {unlabelled.sum()} of {len(codes)} are "
                f"unlabelled under key={self.key!r}. Use class folders or annotations=, filter them out, or pass another key"
            )
        self._fingerprint = digest(codes.astype("<i8").tobytes())[:16]
        return codes

    @property
    def fixed(self) -> bool:
        return False

    def _examples(self, ids: Ints, repeats: Ints, epoch: int) -> Iterator[Any]:
        for item, repeat in zip(self.source.items(ids, epoch), repeats.tolist(), strict=True):
            yield with_fields(item, repeat=repeat) if repeat else item

    def stand_ins(self, item: Any, epoch: int, any_class: bool = False) -> Iterator[Any]:
        others = self.source.stand_ins(item, epoch, any_class or self.key != "label")
        return (other for other in others if field_of(other, self.key) == field_of(item, self.key))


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
            value = self._values[rings.codes[rings.sizes.argmin()]]
            shown = (
                self.classes[value]
                if self.key == "label" and self.classes and isinstance(value, int)
                else value
            )
            raise DatasetError(
                f"class {shown!r} has {rings.sizes.min()} examples, fewer than examples_per_class="
                f"{self.examples_per_class}: lower that, or pass small_classes='repeat' or 'drop'"
            )
        self._require_classes()
        self._batches = self.num_batches or int(rings.sizes.sum()) // self.step_samples
        if not self._batches:
            raise UsageError(
                f"the dataset is too small for one batch: it has {rings.sizes.sum()} examples, and a batch takes "
                f"{self.step_samples}. Lower classes_per_batch or examples_per_class, or pass num_batches"
            )

    def _require_classes(self) -> None:
        if len(self._rings.sizes) < self.classes_per_batch * self._ranks:
            on_ranks = f" on each of {self._ranks} ranks" if self._ranks > 1 else ""
            raise DatasetError(
                f"classes_per_batch={self.classes_per_batch}{on_ranks} needs more classes than the "
                f"{len(self._rings.sizes)} that the dataset can give: lower it"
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
            self._shares = rings.sizes * np.array([self._weight(self._values[code]) for code in rings.codes])
        elif 0 <= self.power <= 1:
            self._shares = rings.sizes ** float(self.power)
        else:
            raise UsageError(
                f"power={self.power!r} is not valid: pass a number from 0 (uniform) to 1 (natural)"
            )
        if not (np.isfinite(self._shares).all() and (self._shares >= 0).all() and self._shares.any()):
            raise UsageError(f"weights={self.weights!r} is not valid: pass numbers of 0 or more, not all 0")

    def _weight(self, value: Any) -> float:
        weights: Any = self.weights
        if isinstance(weights, Mapping) and value not in weights and self.key == "label" and self.classes:
            value = self.classes[value]
        try:
            return float(weights[value])
        except (LookupError, TypeError):
            raise UsageError(f"weights has no entry for class {value!r}: give every class one") from None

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
