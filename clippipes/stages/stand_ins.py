"""Choose the clips or files that may replace an unreadable one."""

from collections.abc import Hashable, Iterator
from copy import copy
from itertools import chain, product
from numbers import Integral
from typing import Any

from clippipes.clips.clip import Clip
from clippipes.core.facts import Facts
from clippipes.core.foreign import Foreign
from clippipes.core.items import as_class, field_of, samples_in
from clippipes.core.run import Run
from clippipes.core.stage import Stage, may_replace, upstream
from clippipes.sources.any_files import File
from clippipes.stages.shard import Shard
from clippipes.stages.take import Take, TakeSteps

_MOST_PASSED_OVER = 2000


def stand_ins_for(clip: Any, stage: Stage, taken: set[Any], run: Run) -> Iterator[Any]:
    """Yield clips with the shape and class of `clip`, starting with videos that are not in `taken`.

    Candidates come from the stages before decoding, as if one rank ran the whole epoch. So a stand-in does
    not depend on the number of ranks, or on where a pass was resumed.
    """
    stage = _unsharded(stage)
    facts, in_batch, wanted = stage.facts, set(taken), _kind(clip, stage.facts)
    by_label = all(key == "label" for key in facts.class_keys)
    # The user's code may have given one label to videos of several listed classes.
    scopes = (True,) if not by_label else (False, True) if facts.user_code else (False,)
    for any_class, repeats in product(scopes, (False, True)):
        passed_over = 0
        for other in chain.from_iterable(map(samples_in, stage.stand_ins(clip, run, any_class))):
            is_due = other.file_key in in_batch if repeats else other.file_key not in taken
            may = may_replace(other, clip, any_class or getattr(clip, "spatial", None) is not None)
            if is_due and may and _kind(other, facts) == wanted:
                yield other
            # Limit the clips skipped, since a few taken videos may have a clip at every frame.
            elif not (is_due or repeats) and (passed_over := passed_over + 1) > _MOST_PASSED_OVER:
                break


def _kind(clip: Clip | File, facts: Facts) -> tuple[Any, ...]:
    """What a stand-in must match. In a shape bucket, which may lack the class, the label need not match."""
    form, spatial = (clip.form, clip.spatial) if isinstance(clip, Clip) else (None, None)
    keys = facts.class_keys or (() if spatial else ("label",))
    return form, spatial, *(_class_of(field_of(clip, key), key) for key in keys)


def _class_of(value: Any, key: Any) -> Hashable:
    """The class for `value`, or None for a label that is not a class, such as a score or a tensor."""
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
