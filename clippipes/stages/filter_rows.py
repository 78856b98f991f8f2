"""Keep the rows of a listing that an Arrow expression chooses, with no Python for each row."""

import hashlib
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clippipes.core.run import Run
from clippipes.core.stage import upstream
from clippipes.core.subset import Subset
from clippipes.errors import UsageError
from clippipes.labels.rows import examples
from clippipes.stages.list_videos import Videos
from clippipes.stages.shuffle import Shuffle
from clippipes.storage.derived import derived_bytes


@dataclass(eq=False, repr=False)
class FilterRows(Subset):
    NAME = "filter"
    expression: pc.Expression

    def setup(self) -> None:
        listing, *later = upstream(self.parent)
        for other in (own for own in (listing, *later) if not isinstance(own, Videos | Subset | Shuffle)):
            raise UsageError(
                "filter with an expression reads the columns of list_videos: call it before "
                f"{other.stage_name}, or pass a function"
            )
        assert isinstance(listing, Videos)
        chosen = np.concatenate([self._chosen(*block) for block in listing.catalog.named_columns()])
        self._rows = np.packbits(chosen, bitorder="little")
        for subset in (own for own in later if isinstance(own, Subset)):
            chosen = chosen[subset.kept]
        self.keep(chosen)

    def _chosen(self, table: pa.Table, key: str | None) -> Any:
        """A cached shard's answer is cached too, unless a user's function or chance has a part in it."""
        test = partial(self._tested, table)
        if key and all(
            hasattr(pc, name) and name != "random" for name in re.findall(r"(\w+)\(", str(self.expression))
        ):
            test = partial(
                derived_bytes,
                ("filter", key, hashlib.sha256(pickle.dumps(self.expression)).hexdigest()),
                test,
            )
        return np.unpackbits(np.frombuffer(test(), np.uint8), count=len(table)).view(bool)

    def _tested(self, table: pa.Table) -> bytes:
        from pyarrow import acero  # It takes a tenth of a second.

        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([self.expression])),
        ]
        try:
            [answers] = acero.Declaration.from_sequence(steps).to_table(use_threads=False).columns
            problem = (
                None if answers.type == pa.bool_() else f"it gives {answers.type}, and not true or false"
            )
        except pa.ArrowException as error:
            problem = str(error).partition(" in ")[0].partition("\n")[0]
        if problem:
            columns = examples((f"{own.name}: {own.type}" for own in table.schema), 20)
            raise UsageError(f"filter({self.expression}) cannot apply: {problem}. The columns are {columns}")
        return np.packbits(answers.fill_null(False).to_numpy()).tobytes()

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        others = self.parent.stand_ins(item, run, any_class)
        return (other for other in others if self._rows[other.index >> 3] >> (other.index & 7) & 1)

    def __repr__(self) -> str:
        return f"filter({self.expression})"
