"""Planned batches of exactly P classes with K examples each."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from clippipes.core.items import chunks
from clippipes.core.run import Run, Start
from clippipes.core.stage import Stage
from clippipes.errors import (
    DatasetError,
    UsageError,
    check_choice,
    check_int,
)
from clippipes.sampling.balance import Rings, balanced
from clippipes.sampling.hashing import Ints
from clippipes.stages.by_class import ByClass, Groups

Small = Literal["repeat", "drop", "raise"]


@dataclass(eq=False, repr=False)
class BatchByClass(ByClass):
    NAME = "batch_by_class"
    classes_per_batch: int
    examples_per_class: int
    small_classes: Small
    num_batches: int | None
    distinct_across_ranks: bool
    _ranks = 1

    def setup(self) -> None:
        check_int("classes_per_batch", self.classes_per_batch)
        check_int("examples_per_class", self.examples_per_class)
        check_choice("small_classes", self.small_classes, get_args(Small))
        if self.num_batches is not None:
            check_int("num_batches", self.num_batches)
        size = int(self.classes_per_batch * self.examples_per_class)
        self.declare(
            batch_size=size,
            batched=True,
            balanced=True,
            distinct_across_ranks=bool(self.distinct_across_ranks),
        )
        examples = self._rings(
            self.group(self.examples_per_class if self.small_classes == "drop" else 1)
        ).sizes.sum()
        self._batches = int(self.num_batches or examples // size)
        if not self._batches:
            raise UsageError(
                f"the dataset is too small for one batch: it has {examples} examples, and a batch needs "
                f"{size}. Lower classes_per_batch or examples_per_class, or pass num_batches"
            )

    def __len__(self) -> int:
        return self._batches - self._batches % self._ranks

    def resumed(self, start: Start) -> Stage:
        plan = copy(self)
        plan._ranks = start.world_size if self.distinct_across_ranks else 1
        plan._rings(self._first)
        return Stage.resumed(plan, start)

    def by_id(self, ids: Ints, run: Run) -> Iterator[list[Any]]:
        chosen, repeats = balanced(
            self._rings(self.groups(run.epoch)),
            (ids[:, None] * self.classes_per_batch + np.arange(self.classes_per_batch)).ravel(),
            total=len(self) * self.classes_per_batch,
            distinct=self.classes_per_batch * self._ranks,
            examples=self.examples_per_class,
            seed=self.seed,
            epoch=run.epoch,
        )
        return chunks(self.examples(chosen.ravel(), repeats.ravel(), run), self.facts.batch_size)

    def identity(self) -> dict[str, Any]:
        return {
            "seed": int(self.seed),
            "classes_per_batch": int(self.classes_per_batch),
            "examples_per_class": int(self.examples_per_class),
            "distinct_across_ranks": bool(self.distinct_across_ranks),
            "num_batches": self._batches,
            "num_classes": len(self._first.rings.sizes),
            "key": self._first.fingerprint,
        }

    def _rings(self, groups: Groups) -> Rings:
        """Return `groups.rings`, after checking that there are enough classes and examples for a step."""
        rings = groups.rings
        if self.small_classes == "raise" and rings.sizes.min() < self.examples_per_class:
            shown = self.named(groups.values[rings.codes[rings.sizes.argmin()]])
            raise DatasetError(
                f"class {shown!r} has {rings.sizes.min()} examples, fewer than examples_per_class="
                f"{self.examples_per_class}: lower examples_per_class, or pass small_classes='repeat' or "
                "'drop'"
            )
        if len(rings.sizes) < self.classes_per_batch * self._ranks:
            on_ranks = f" on each of {self._ranks} ranks" if self._ranks > 1 else ""
            kept = " after small classes are dropped" if self.small_classes == "drop" else ""
            raise DatasetError(
                f"classes_per_batch={self.classes_per_batch}{on_ranks} needs more classes than the "
                f"{len(rings.sizes)} that the dataset has{kept}: lower classes_per_batch"
            )
        return rings
