"""Validate the `augment` argument, and resolve which views it applies to."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from clippipes.clips.clip import Name
from clippipes.clips.views import by_name
from clippipes.errors import UsageError
from clippipes.media.request import PixelKind
from clippipes.sampling.augment import Augment, RandAugment
from clippipes.sampling.spatial import SameCrop

Augments = dict[Name, tuple[Augment, ...]]


def augments_by_name(
    value: Any, spatial: Mapping[Name, Any], pixels: Mapping[Name, PixelKind | None], return_crops: bool
) -> Augments:
    augments = {name: _listed(own) for name, own in by_name("augment", value).items()}
    for name in (name for name, own in augments.items() if own):
        if pixels.get(name, pixels.get("")) in ("raw", "index"):
            raise UsageError(
                f"augment would recolour {repr(name) if name else 'frames'}, whose pixels are depths or "
                "masks: pass augment as a dict that names only the colour streams"
            )
    if any(isinstance(one, RandAugment) and one.geometric for own in augments.values() for one in own):
        followers = {
            "depths and masks": any(kind in ("raw", "index") for kind in pixels.values()),
            "the boxes of return_crops": return_crops,
            "a SameCrop view": any(isinstance(option, SameCrop) for option in spatial.values()),
        }
        for what in (what for what, is_there in followers.items() if is_there):
            raise UsageError(
                f"RandAugment shears, shifts and rotates, and {what} cannot follow those moves: pass "
                "RandAugment(..., geometric=False)"
            )
    if any(augments.values()):
        _import_opencv()
    return augments


def _listed(value: Any) -> tuple[Augment, ...]:
    augments = tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)
    for odd in (augment for augment in augments if not isinstance(augment, Augment)):
        raise UsageError(
            f"augment={odd!r} is not valid: pass cp.RandAugment, cp.ColorJitter, cp.RandomGrayscale, "
            "cp.GaussianBlur or cp.RandomErasing instances. Any other function, torchvision's too, goes in "
            "transform=, and MixUp in Loader(mixup=...)"
        )
    return augments


def _import_opencv() -> None:
    """Import OpenCV when the pipe is built, so that forked workers inherit the module."""
    try:
        import_module("clippipes.media.edits")
    except ImportError as error:
        raise UsageError(
            f"augment= needs OpenCV ({error}): install clippipes' augment extra, or run "
            "`pip install opencv-python-headless`"
        ) from None
