"""An epoch in which each class has a chosen share."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clippipes.core.run import Run
from clippipes.errors import (
    UsageError,
    check_int,
)
from clippipes.sampling.balance import weighted
from clippipes.sampling.hashing import Ints
from clippipes.stages.by_class import ByClass, Groups
from clippipes.storage.local import digest


@dataclass(eq=False, repr=False)
class SampleWeighted(ByClass):
    NAME = "sample_weighted"
    weights: Mapping[Any, float] | Sequence[float] | None
    power: float | None
    num_samples: int | None

    def setup(self) -> None:
        if (self.weights is None) == (self.power is None):
            raise UsageError("sample_weighted takes either weights= or power=: pass one of them")
        if self.power is not None and not (isinstance(self.power, Real) and 0 <= self.power <= 1):
            raise UsageError(
                f"power={self.power!r} is not valid: pass a number from 0 (uniform) to 1 (natural)"
            )
        if self.num_samples is not None:
            check_int("num_samples", self.num_samples)
        self._first_shares = self._shares(self.group())

    def __len__(self) -> int:
        return self.num_samples or len(self.parent)

    def by_id(self, ids: Ints, run: Run) -> Iterator[Any]:
        groups = self.groups(run.epoch)
        shares = self._first_shares if groups is self._first else self._shares(groups)
        chosen, repeats = weighted(
            groups.rings, shares, ids, total=len(self), seed=self.seed, epoch=run.epoch
        )
        return self.examples(chosen, repeats, run)

    def classes_in_use(self, groups: Groups) -> Ints:
        return groups.rings.codes[self._shares(groups) > 0]

    def identity(self) -> dict[str, Any]:
        shares, key = digest(self._first_shares.astype("<f4").tobytes())[:16], self._first.fingerprint
        return {"seed": int(self.seed), "num_samples": len(self), "key": key, "weights": shares}

    def _shares(self, groups: Groups) -> NDArray[np.float64]:
        rings = groups.rings
        if self.power is not None:
            return np.asarray(rings.sizes ** float(self.power))
        shares = rings.sizes * np.array([self._weight(groups.values[code]) for code in rings.codes])
        if not (np.isfinite(shares).all() and (shares >= 0).all() and shares.any()):
            raise UsageError(
                f"weights={reprlib.repr(self.weights)} is not valid: pass numbers of 0 or more, not all 0"
            )
        return np.asarray(shares)

    def _weight(self, value: Any) -> float:
        weights: Any = self.weights
        if isinstance(weights, Mapping) and value not in weights:
            value = self.named(value)
        with suppress(LookupError, TypeError, ValueError):
            if isinstance(weights, Mapping) or value >= 0:
                return float(weights[value])
        raise UsageError(f"weights has no number for class {value!r}: give every class a weight")
