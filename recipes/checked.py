"""Checks of a recipe's options. They wrap the exported recipes, and a copied recipe works without them."""

import warnings
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar

from clippipes import ClipPipesWarning, Loader, Pipe, UsageError, list_videos

P = ParamSpec("P")
R = TypeVar("R")

_REPLACED = {
    "sampler": ("num_frames", "stride", "fps", "clips_per_video"),
    "spatial": ("size", "resize", "crops", "flip"),
}


def checked(recipe: Callable[P, R]) -> Callable[P, R]:
    """Wrap `recipe` to reject unknown options and mixed splits, and to warn of overridden options."""
    own = signature(recipe).parameters
    known = list(dict.fromkeys([*own, *(signature(list_videos).parameters if "listing" in own else ())]))
    known = [name for name in known if name != "listing"]

    @wraps(recipe)
    def checking(*arguments: P.args, **options: P.kwargs) -> R:
        for name in options.keys() - known:
            raise UsageError(f"{name} is not an option of {recipe.__name__}: {_advice(name, known)}")
        _warn_of_overruled(options)
        if isinstance(source := arguments[0] if arguments else options.get("source"), Pipe):
            source._require_one_split()
        return recipe(*arguments, **options)

    checking.__module__ = __package__  # Pickle looks the wrapper up in this module.
    return checking


def _advice(name: str, known: list[str]) -> str:
    if name in signature(Loader).parameters:
        return "pass it to Loader"
    close = get_close_matches(name, known, 1)
    return f"did you mean {close[0]}?" if close else f"the options are {', '.join(known)}"


def _warn_of_overruled(options: Mapping[str, Any]) -> None:
    for owner, names in _REPLACED.items():
        for name in names if options.get(owner) is not None else ():
            value = options.get(name)
            if value and value != getattr(options[owner], name, None):
                message = f"{name}={value!r} has no effect, since {owner}= replaces it: set it in that object"
                warnings.warn(message, ClipPipesWarning, stacklevel=3)
