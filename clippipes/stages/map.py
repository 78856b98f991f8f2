"""Apply a function to each item."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clippipes.core.map import Map
from clippipes.errors import check_callable, check_int


@dataclass(eq=False, repr=False)
class MapFunction(Map):
    NAME = "map"
    fn: Callable[[Any], Any]
    seed: int | None

    def setup(self) -> None:
        check_callable("fn", self.fn)
        if self.seed is not None:
            check_int("seed", self.seed, minimum=0)
        self.declare(user_code=self.NAME)

    def apply(self, item: Any) -> Any:
        return self.fn(item)
