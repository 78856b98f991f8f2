"""Functions that combine several pipes into one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from clippipes.core.stage import Stage
from clippipes.errors import UsageError
from clippipes.pipes.pipe import Pipe
from clippipes.stages.concat import Concat, Labels
from clippipes.stages.mix import Mix
from clippipes.stages.scheduled_mix import ScheduledMix

T = TypeVar("T")


def concat(pipes: Iterable[Pipe[T]], *, labels: Labels | None = None) -> Pipe[T]:
    """Concatenate several pipes.

    Classes are merged by exact name, in order of first appearance, and labels are renumbered. If one dataset
    is multi-label, all become so. Items keep their own storage and index file. Each gets a `dataset_index`,
    an `index` that is unique in the result, and None in any column that its dataset lacks.

    Args:
        pipes: Unsharded pipes with random access.
        labels: "shared" merges equal names or numbers into one class. "separate" keeps each pipe's classes
            distinct, as "0/cat" and "1/cat". Required if two datasets' classes are only numbers, or differ
            only in spelling.

    Returns:
        A pipe of all the items, one pipe after another.

    Raises:
        UsageError: `pipes` is empty, a pipe is a stream, is sharded or contains a scheduled mix, only some
            pipes are batched, or `labels` is required.

    Example:
        >>> list(cp.concat([cp.Pipe([1, 2]), cp.Pipe([3])]))
        [1, 2, 3]
    """
    return _combined(Concat(labels), pipes)


def mix(
    pipes: Iterable[Pipe[T]],
    weights: Sequence[float] | Mapping[int, Sequence[float]] | None = None,
    *,
    num_samples: int | None = None,
    seed: int = 0,
    labels: Labels | None = None,
) -> Pipe[T]:
    """Mix several pipes into a shuffled epoch in which each has a fixed share.

    Each share is rounded once to whole items, and spread evenly over the epoch. No item of a pipe repeats
    until all have been used, even across epochs. A repeated video gets another random clip and crop. Classes
    and indices are merged as in `concat`.

    Args:
        pipes, labels: As in `concat`.
        weights: The pipes' relative shares. None means their lengths. A dict is a schedule, which maps a
            sample's position in the whole run, starting at 0, to the weights from that position on. Use a
            schedule for weights that change, or for a very large `num_samples`.
        num_samples: The items in an epoch. None means the sum of the pipes' lengths.
        seed: Determines the order.

    Returns:
        A pipe of `num_samples` items.

    Raises:
        UsageError: As in `concat`, or `weights` or `num_samples` is invalid.
        DatasetError: A pipe with a positive weight is empty.

    Example:
        >>> sorted(cp.mix([cp.Pipe([0]), cp.Pipe([1])], weights=[3, 1], num_samples=4))
        [0, 0, 0, 1]
    """
    kind = ScheduledMix if isinstance(weights, Mapping) else Mix
    return _combined(kind(labels, weights, num_samples, seed), pipes)


def _combined(stage: Stage, pipes: Any) -> Pipe[Any]:
    listed = [] if isinstance(pipes, Pipe) or not isinstance(pipes, Iterable) else list(pipes)
    if not listed:
        raise UsageError(f"{stage.stage_name} takes a list of pipes: pass one or more, as in [a, b]")
    parents: list[Pipe[Any]] = [Pipe(pipe) for pipe in listed]
    pipe: Pipe[Any] = Pipe(stage.after(*(parent._stage for parent in parents)))
    pipe._epochs = (*(shared for parent in parents for shared in parent._epochs), *pipe._epochs)
    return pipe
