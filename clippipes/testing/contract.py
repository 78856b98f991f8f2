"""One check of all that training relies on in a pipe."""

import dataclasses
import json
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from clippipes.core.content import Hasher
from clippipes.errors import ClipPipesWarning, UsageError
from clippipes.pipes.pipe import Pipe
from clippipes.runtime.loader import Loader
from clippipes.testing.ranks import interleave, simulate

Build = Callable[[], Any]

_MOST_ITEMS = 1000
_WASTE = ".*only to throw away"


def check_pipe(build: Callable[[], Iterable[Any]], *, world_sizes: Sequence[int] = (2, 3)) -> None:
    """Check that a small pipe, ours or any `IterDataPipe`, keeps the promises that training relies on.

    - Re-iterable and deterministic. A second pass and a second build yield the same items, and an epoch does
      not depend on earlier epochs.
    - Picklable. A pickled copy yields the same items.
    - The right length. `len()`, if the pipe has one, is the number of items.
    - Sharded. If the pipe splits itself among workers or ranks, the shares neither overlap nor miss items,
      except in the last step, and the ranks have equal step counts. Batches made after `shard` are compared
      sample by sample.
    - Resumable. The pipe resumes from a state saved after any step, under `Loader` and by its own
      `state_dict` if it has one.

    A pipe that yields everything on every rank passes, as one stage of a longer pipe should. A pipe whose
    ranks or workers decode clips only to discard them passes with a warning.

    Args:
        build: A function that builds the pipe afresh at each call.
        world_sizes: The numbers of ranks to try. Pass `()` for a pipe whose samples depend on the number of
            ranks, or that rejects several ranks.

    Raises:
        AssertionError: A promise is broken. The message names it.
        UsageError: `build` is not callable, or the pipe does not have 1 to 1,000 items.

    Example:
        >>> from clippipes.testing import check_pipe
        >>> check_pipe(lambda: cp.Pipe([1, 2, 3]).shuffle_epochs().shard())
        >>> check_pipe(lambda: cp.Pipe([1, 2, 3]).map(lambda n: n))
        Traceback (most recent call last):
        AssertionError: not picklable: ...
    """
    if not callable(build):
        raise UsageError("check_pipe takes a function that builds the pipe: pass one, such as `lambda: ...`")
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _WASTE, ClipPipesWarning)
        _check(build, world_sizes)
        Pipe(build())._begin(workers=2)
    waste = [found for found in caught if re.match(_WASTE, str(found.message))]
    for found in {str(w.message): w for w in caught if w not in waste[1:]}.values():
        warnings.warn(found.message, stacklevel=2)


def _check(build: Build, world_sizes: Sequence[int]) -> None:
    pipe = build()
    whole = _prints(islice(pipe, _MOST_ITEMS + 1))
    if not 0 < len(whole) <= _MOST_ITEMS:
        raise UsageError(f"check_pipe needs a pipe of 1 to {_MOST_ITEMS} items: build a small one")
    again = _prints(pipe)
    _require(
        len(again) == len(whole), "re-iterable", f"a second pass yielded {len(again)} of {len(whole)} items"
    )
    _require_same(again, whole, "deterministic", "a second pass")
    _require_same(_prints(build()), whole, "deterministic", "a second build")
    _check_pickle(build, whole)
    _check_length(pipe, len(whole))
    _check_epochs(build, whole)
    _check_workers(build, whole)
    for world_size in world_sizes:
        _check_ranks(build, whole, world_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*resuming replays", ClipPipesWarning)
        _check_resume(lambda: Loader(build()), whole)
    if hasattr(pipe, "state_dict") and hasattr(pipe, "load_state_dict"):
        _check_resume(build, whole)


def _check_pickle(build: Build, whole: list[str]) -> None:
    try:
        copy = pickle.loads(pickle.dumps(build()))
    except Exception as error:
        raise AssertionError(f"not picklable: {error}") from error
    _require_same(_prints(copy), whole, "picklable", "a pickled copy")


def _check_length(pipe: Any, items: int) -> None:
    try:
        length = len(pipe)
    except (TypeError, NotImplementedError):
        return
    _require(length == items, "of the right length", f"len() is {length}, but it yielded {items} items")


def _check_epochs(build: Build, whole: list[str]) -> None:
    used, fresh = build(), build()
    if hasattr(used, "set_epoch"):
        _prints(used)
        used.set_epoch(1)
        fresh.set_epoch(1)
        _require_same(_prints(used), _prints(fresh), "deterministic", "epoch 1 after epoch 0")
        used.set_epoch(0)
        _require_same(_prints(used), whole, "deterministic", "epoch 0 after epoch 1")


def _check_workers(build: Build, whole: list[str]) -> None:
    for workers in (2, 3):
        found = _prints(simulate(build, num_workers=workers)[0])
        if isinstance(build(), Pipe) or found != interleave([whole] * workers):
            _require_partition(found, whole, f"{workers} workers", may_miss=0)


def _check_ranks(build: Build, whole: list[str], world_size: int) -> None:
    shares, who = simulate(build, world_size=world_size), f"{world_size} ranks"
    if all(_prints(share) == whole for share in shares):
        return
    steps = [len(share) for share in shares]
    _require(len(set(steps)) == 1, "equal in step count across ranks", f"{who} took {steps} steps")
    items = interleave(shares)
    found = _prints(items)
    padded = 0 < len(found) - len(whole) < world_size
    found, step = found[: len(whole)] if padded else found, world_size
    step *= Pipe(build())._stage.facts.same_shape_across_ranks or 1
    if not set(found) <= set(whole):  # Batches made after sharding hold other samples for other ranks.
        batches = [_samples(item) for item in build()]
        found, whole = _prints(chain(*map(_samples, items))), _prints(chain(*batches))
        step *= max(map(len, batches))
    _require_partition(found, whole, who, step - 1)


def _samples(item: Any) -> list[Any]:
    """The samples of a list or a collated batch, or else the item itself, without any padding."""
    samples = item if isinstance(item, list) else [item]
    if isinstance(item, Mapping):
        with suppress(TypeError, ValueError):
            samples = [dict(zip(item, row, strict=True)) for row in zip(*item.values(), strict=True)]
    return [
        s for s in samples if (s.get("valid", True) if isinstance(s, Mapping) else getattr(s, "valid", True))
    ]


def _check_resume(build: Build, whole: list[str]) -> None:
    running = build()
    items, states = iter(running), [json.dumps(running.state_dict())]
    states += [json.dumps(running.state_dict()) for _ in islice(items, len(whole))]
    for step, state in enumerate(states):
        resumed = build()
        resumed.load_state_dict(json.loads(state))
        _require_same(_prints(resumed), whole[step:], "resumable", f"a resume after step {step}")


def _require_partition(found: list[str], whole: list[str], who: str, may_miss: int) -> None:
    extra, missing = (Counter(found) - Counter(whole)).total(), (Counter(whole) - Counter(found)).total()
    _require(not extra, "sharded without overlap", f"{who} yielded {extra} items too many")
    _require(missing <= may_miss, "sharded without loss", f"{who} missed {missing} items")


def _require_same(found: list[str], expected: list[str], promise: str, what: str) -> None:
    differing = (step for step, (a, b) in enumerate(zip(found, expected, strict=False)) if a != b)
    step = next(differing, min(len(found), len(expected)))
    _require(found == expected, promise, f"{what} differs at item {step}")


def _require(holds: bool, promise: str, evidence: str) -> None:
    if not holds:
        raise AssertionError(f"not {promise}: {evidence}")


def _prints(items: Iterable[Any]) -> list[str]:
    return list(map(Hasher(_parts, most_bytes=1 << 62), items))


def _parts(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name) for field in dataclasses.fields(item) if field.compare]
    return getattr(item, "__dict__", None) if repr(item) == object.__repr__(item) else repr(item)
