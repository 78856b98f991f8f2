"""Filter a listing's rows with an Arrow expression, without running Python for each row."""

import hashlib
import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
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
        if not isinstance(listing, Videos):
            raise UsageError("filter with an expression works only on list_videos: pass a function instead")
        for other in (own for own in later if not isinstance(own, Subset | Shuffle)):
            raise UsageError(
                f"filter with an expression reads a listing's columns: call it before {other.stage_name}"
            )
        chosen = np.concatenate([self._chosen(*block) for block in listing.catalog.named_columns()])
        self._rows = np.packbits(chosen, bitorder="little")
        for subset in (own for own in later if isinstance(own, Subset)):
            chosen = chosen[subset.kept]
        self.keep(chosen)

    def _chosen(self, table: pa.Table, key: str | None) -> Any:
        """The row mask. It is cached for a cached shard, unless the expression is random or uses a UDF."""
        test, functions = partial(self._tested, table), re.findall(r"(\w+)\(", str(self.expression))
        if key and all(hasattr(pc, name) and name != "random" for name in functions):
            expression = hashlib.sha256(pickle.dumps(self.expression)).hexdigest()
            test = partial(derived_bytes, ("filter", key, str(table.schema.types), expression), test)
        return np.unpackbits(np.frombuffer(test(), np.uint8), count=len(table)).view(bool)

    def _tested(self, table: pa.Table) -> bytes:
        from pyarrow import acero  # Imported lazily, since it takes 0.1 s.

        table = _with_true_division(table, str(self.expression))
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([self.expression])),
        ]
        try:
            [answers] = acero.Declaration.from_sequence(steps).to_table(use_threads=False).columns
            problem = None if answers.type == pa.bool_() else f"it returns {answers.type}, not true or false"
        except pa.ArrowException as error:
            problem = str(error).partition(" in label")[0].partition("\n")[0]
        if problem:
            columns = examples((f"{own.name}: {own.type}" for own in table.schema), 20)
            raise UsageError(f"filter({self.expression}) cannot apply: {problem}. The columns are {columns}")
        return np.packbits(answers.fill_null(False).to_numpy()).tobytes()

    def stand_ins(self, item: Any, run: Run, any_class: bool) -> Iterator[Any]:
        others = self.parent.stand_ins(item, run, any_class)
        return (other for other in others if self._rows[other.index >> 3] >> (other.index & 7) & 1)

    def __repr__(self) -> str:
        return f"filter({self.expression})"


def _with_true_division(table: pa.Table, expression: str) -> pa.Table:
    """Cast the integer columns in a division to floats, since Arrow would evaluate 1280 / 720 as 1."""
    for found in re.finditer(r"\bdivide(_checked)?\(", expression):
        rest = expression[found.end() :]
        operands = rest[: [*accumulate((mark == "(") - (mark == ")") for mark in rest), -1].index(-1)]
        for at, own in enumerate(table.schema):
            if pa.types.is_integer(own.type) and re.search(rf"(?<!\w){re.escape(own.name)}(?!\w)", operands):
                table = table.set_column(at, own.name, table[at].cast(pa.float64(), safe=False))
    return table
