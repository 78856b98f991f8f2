"""Parse options that are either shared by all named views, or given as a dict by view name."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from clippipes.clips.clip import Name
from clippipes.errors import UsageError, check_choice
from clippipes.media.request import PixelKind
from clippipes.sampling.spatial import SameCrop, Spatial


def by_name(argument: str, value: Any) -> dict[Name, Any]:
    """Return an option as a dict by view name. A value shared by all views gets the key ""."""
    if not isinstance(value, Mapping):
        return {"": value}
    if not value or not all(isinstance(name, str) and name for name in value):
        raise UsageError(f"{argument}={value!r} is not valid: give each view a name, such as 'global'")
    return dict(value)


def view_names(**given: Any) -> tuple[Name, ...]:
    """Return the view names, on which the dicts in `given` must agree.

    `transform`, `augment` and `pixels` have defaults, so they may omit some names.
    """
    dicts = {argument: [*filter(None, names)] for argument, names in given.items() if any(names)}
    whole = [argument for argument in dicts if argument not in ("transform", "augment", "pixels")]
    first = whole[0] if whole else max(dicts, key=lambda argument: len(dicts[argument]), default="")
    names = dicts.get(first, [""])
    for argument, own in dicts.items() if whole else ():
        if set(own) - set(names) or (argument in whole and len(own) < len(names)):
            raise UsageError(f"{argument} names the views {own}, but {first} names {names}: make them agree")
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
                f"{option!r} has no crop to copy: pass spatial= as a dict that gives the view "
                f"{option.name!r} a crop of its own"
            )
    return {name: own if isinstance(own, SameCrop) else _spatial_options(own) for name, own in named.items()}


def _spatial_options(value: Any) -> tuple[Spatial, ...]:
    """Normalise a view's `spatial` value (one option, a list or None) to a tuple."""
    options = tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)
    if not all(isinstance(option, Spatial) for option in options) or (value is not None and not options):
        raise UsageError(f"spatial={value!r} is not valid: pass a crop or resize, such as CenterCrop(224)")
    if len(options) > 1 and len({option.output_size or object() for option in options}) > 1:
        raise UsageError(
            f"spatial={value!r} is not valid: the crops in a list are stacked, so give them all the same "
            "fixed size"
        )
    return options


def across(fn: Callable[[list[Any]], Any], values: list[Any]) -> Any:
    """Return `fn(values)`. If the values are dicts or lists of one structure, apply `fn` leaf by leaf."""
    first = values[0]
    if isinstance(first, Mapping):
        return {key: across(fn, [value[key] for value in values]) for key in first}
    if isinstance(first, list | tuple):
        return [across(fn, list(place)) for place in zip(*values, strict=True)]
    return fn(values)
