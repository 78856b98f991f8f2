"""Keep the items that pass a test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clippipes.core.run import GAP, Run
from clippipes.core.runner import steps
from clippipes.core.stage import Stage, every_item
from clippipes.core.subset import Subset
from clippipes.errors import (
    check_callable,
)


@dataclass(eq=False, repr=False)
class FilterOnce(Subset):
    """Tests each example when it is built, so its length is known."""

    NAME = "filter"
    fn: Callable[[Any], Any]

    def setup(self) -> None:
        check_callable("fn", self.fn)
        self.keep(np.fromiter((bool(self.fn(item)) for item in every_item(self.parent)), bool))

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        return filter(self.fn, self.parent.stand_ins(item, run, any_class))


@dataclass(eq=False, repr=False)
class FilterStream(Stage):
    NAME = "filter"
    fn: Callable[[Any], Any]

    def setup(self) -> None:
        check_callable("fn", self.fn)
        self.before_pass(0)
        ends = f"a filter after {self.facts.variable}() is a stream: filter before that"
        self.declare(stream=self.facts.stream or ends, gaps=True)

    def before_pass(self, workers: int) -> None:
        self.facts.require_one_rank("a filter after shard()", "filter before shard()")

    def stream_steps(self, run: Run) -> Iterator[Any]:
        return (item if item is not GAP and self.fn(item) else GAP for item in steps(self.parent, run))
