"""The functions that make one pipe of several."""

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
    """All the items of several pipes, one pipe after another.

    Classes merge by name, in the order in which they first come. Items keep their own storage and index.
    Each gets a `dataset_index`, an `index` that is unique in the result, and None in a column that it lacks.

    Args:
        pipes: Pipes with random access that are not sharded yet.
        labels: "shared" makes one class of equal names or numbers. "separate" keeps each pipe's classes
            apart, as "0/cat" and "1/cat". One of them is needed where classes are only numbers.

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
    """A shuffled epoch in which each pipe has exactly its share. Items are renumbered as in `concat`.

    All of a pipe comes before any of it comes again, across epochs too. A repeated video gives a new clip.

    Args:
        pipes: Pipes with random access that are not sharded yet.
        weights: Their shares of an epoch, in any unit. By default, their lengths. Or a schedule: a dict
            from a sample's position in the run to the weights from there on.
        num_samples: The items in an epoch. By default, the sum of their lengths.
        seed: Decides the order.
        labels: As in `concat`.

    Example:
        >>> sorted(cp.mix([cp.Pipe([0]), cp.Pipe([1])], weights=[3, 1], num_samples=4))
        [0, 0, 0, 1]
    """
    kind = ScheduledMix if isinstance(weights, Mapping) else Mix
    return _combined(kind(labels, weights, num_samples, seed), pipes)


def _combined(stage: Stage, pipes: Any) -> Pipe[Any]:
    listed = [] if isinstance(pipes, Pipe) or not isinstance(pipes, Iterable) else list(pipes)
    if not listed:
        raise UsageError(f"{stage.stage_name} takes a list of pipes: pass, say, [a, b]")
    parents: list[Pipe[Any]] = [Pipe(pipe) for pipe in listed]
    pipe: Pipe[Any] = Pipe(stage.after(*(parent._stage for parent in parents)))
    pipe._epochs = (*(shared for parent in parents for shared in parent._epochs), *pipe._epochs)
    return pipe
