"""Named views: options that are given once for all of them, or in a dict for each."""

from collections.abc import Callable, Mapping
from typing import Any

from clippipes.clips.clip import Name
from clippipes.errors import UsageError
from clippipes.sampling.spatial import Spatial


def by_name(argument: str, value: Any) -> dict[Name, Any]:
    """What is given once comes under the empty name."""
    if not isinstance(value, Mapping):
        return {"": value}
    if not value or not all(isinstance(name, str) and name for name in value):
        raise UsageError(f"{argument}={value!r} is not valid: give each view a name, such as 'global'")
    return dict(value)


def view_names(**given: Any) -> tuple[Name, ...]:
    """The names in the dicts among `given`, which must agree. Only `transform` may leave some out."""
    dicts = {argument: [*filter(None, names)] for argument, names in given.items() if any(names)}
    names = next(iter(dicts.values()), [""])
    for argument, own in dicts.items():
        if set(own) - set(names) or (argument != "transform" and len(own) < len(names)):
            raise UsageError(
                f"{argument} names the views {own}, and {next(iter(dicts))} {names}: make them agree"
            )
    return tuple(names)


def spatial_options(value: Any) -> tuple[Spatial, ...]:
    """A view's one option, or its list of them, or none."""
    options = tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)
    if not all(isinstance(option, Spatial) for option in options) or (value is not None and not options):
        raise UsageError(f"spatial={value!r} is not valid: pass, say, CenterCrop(224)")
    if len(options) > 1 and len({option.output_size or object() for option in options}) > 1:
        raise UsageError(f"spatial={value!r} is not valid: a list is stacked, so give it one fixed size")
    return options


def across(fn: Callable[[list[Any]], Any], values: list[Any]) -> Any:
    """`fn` of the values or, where they are like dicts or lists, of those at each place in them."""
    first = values[0]
    if isinstance(first, Mapping):
        return {key: across(fn, [value[key] for value in values]) for key in first}
    if isinstance(first, list | tuple):
        return [across(fn, list(place)) for place in zip(*values, strict=True)]
    return fn(values)
