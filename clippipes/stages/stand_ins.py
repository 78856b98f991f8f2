"""Choose the clips that may replace an unreadable one."""

from collections.abc import Hashable, Iterator
from copy import copy
from numbers import Integral
from typing import Any

from clippipes.clips.clip import Clip
from clippipes.core.foreign import Foreign
from clippipes.core.items import as_class, field_of, samples_in
from clippipes.core.run import Run
from clippipes.core.stage import Stage, may_replace, upstream
from clippipes.stages.shard import Shard
from clippipes.stages.take import Take, TakeSteps


class StandIns:
    """Asks the stages before decoding, as they are on one rank that runs the whole epoch.

    So a stand-in does not depend on the number of ranks, or on where a pass was resumed.
    """

    def __init__(self, stage: Stage) -> None:
        self._stage = _unsharded(stage)

    def of(self, clip: Clip, taken: set[Any], run: Run) -> Iterator[Clip]:
        """Clips with the shape and class of `clip`. Those of videos that are not `taken` come first."""
        facts, in_batch, wanted = self._stage.facts, set(taken), self._kind(clip)
        by_label = all(key == "label" for key in facts.class_keys)
        # The user's code may have given one label to videos of several listed classes.
        for any_class in (True,) if not by_label else (False, True) if facts.user_code else (False,):
            for repeats in (False, True):
                for found in self._stage.stand_ins(clip, run, any_class):
                    for other in samples_in(found):
                        is_due = other.file_key in in_batch if repeats else other.file_key not in taken
                        may = may_replace(other, clip, any_class or clip.spatial is not None)
                        if is_due and may and self._kind(other) == wanted:
                            yield other

    def _kind(self, clip: Clip) -> tuple[Any, ...]:
        """What a stand-in must share. A shape bucket may have no other video of a class, so it needs none."""
        keys = self._stage.facts.class_keys or (() if clip.spatial else ("label",))
        return clip.lengths, clip.spatial, *(_class_of(field_of(clip, key), key) for key in keys)


def _class_of(value: Any, key: Any) -> Hashable:
    """A label that is a score or a tensor is no class."""
    return as_class(value, key) if key != "label" or isinstance(value, Integral | str) else None


def _unsharded(stage: Stage) -> Stage:
    if isinstance(stage, Foreign):
        wrapper = copy(stage)
        wrapper.inner = [_unsharded(inner) for inner in stage.inner]
        return wrapper
    if not any(isinstance(before, Shard | TakeSteps | Foreign) for before in upstream(stage)):
        return stage
    parent = _unsharded(stage.parent)
    if isinstance(stage, TakeSteps) and stage.ranks and not parent.facts.stream:
        return Take(stage.count * stage.ranks.resolve()[1]).after(parent)
    return parent if isinstance(stage, Shard) else stage.after(parent)
