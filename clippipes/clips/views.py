"""Named views: options that are given once for all of them, or in a dict for each."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from clippipes.clips.clip import Name
from clippipes.errors import UsageError, check_choice
from clippipes.media.request import PixelKind
from clippipes.sampling.spatial import SameCrop, Spatial


def by_name(argument: str, value: Any) -> dict[Name, Any]:
    """What is given once comes under the empty name."""
    if not isinstance(value, Mapping):
        return {"": value}
    if not value or not all(isinstance(name, str) and name for name in value):
        raise UsageError(f"{argument}={value!r} is not valid: give each view a name, such as 'global'")
    return dict(value)


def view_names(**given: Any) -> tuple[Name, ...]:
    """The names in the dicts among `given`, which must agree. Those with a default may omit some."""
    dicts = {argument: [*filter(None, names)] for argument, names in given.items() if any(names)}
    whole = [argument for argument in dicts if argument not in ("transform", "augment", "pixels")]
    first = whole[0] if whole else max(dicts, key=lambda argument: len(dicts[argument]), default="")
    names = dicts.get(first, [""])
    for argument, own in dicts.items() if whole else ():
        if set(own) - set(names) or (argument in whole and len(own) < len(names)):
            raise UsageError(f"{argument} names the views {own}, and {first} {names}: make them agree")
    return tuple(names)


def pixels_by_name(value: Any) -> dict[Name, PixelKind | None]:
    named = by_name("pixels", value)
    for kind in named.values():
        check_choice("pixels", kind, (None, *get_args(PixelKind)))
    return named


def spatial_by_name(value: Any) -> dict[Name, tuple[Spatial, ...] | SameCrop]:
    named = by_name("spatial", value)
    for option in named.values():
        if isinstance(option, SameCrop) and isinstance(named.get(option.name or " ", option), SameCrop):
            raise UsageError(
                f"{option!r} has nothing to follow: pass a dict that gives {option.name!r} its own crop"
            )
    return {name: own if isinstance(own, SameCrop) else _spatial_options(own) for name, own in named.items()}


def _spatial_options(value: Any) -> tuple[Spatial, ...]:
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
