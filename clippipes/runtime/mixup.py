"""MixUp and CutMix of whole batches, on the device where they are."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from random import Random
from typing import Any

import torch

from clippipes.errors import UsageError, check_int, is_number
from clippipes.sampling.hashing import key_of


@dataclass(frozen=True)
class MixUp:
    """Blends each clip with another of its batch, or pastes in a box of that one, and makes `label` soft.

    Pass it as `Loader(mixup=...)`. A clip that is not `valid` is never mixed.

    Args:
        alpha: A clip's own share is drawn from Beta(alpha, alpha), once for a batch. 0 turns blending off.
        cutmix_alpha: The same, for the area outside the box. With both on, each takes half of the batches.
        p: The share of batches that are mixed. The others get soft labels too.
        label_smoothing: The share of each label that is spread over all classes.
        num_classes: By default, the number of the pipe's classes.
        seed: With the step, it decides the draws.

    Example:
        >>> import torch
        >>> batch = {"video": torch.rand(4, 3, 2, 8, 8), "label": torch.tensor([0, 1, 2, 0])}
        >>> cp.MixUp(num_classes=3)(batch, step=0)["label"].shape
        torch.Size([4, 3])
    """

    alpha: float = 0.8
    cutmix_alpha: float = 1.0
    _: KW_ONLY
    p: float = 1.0
    label_smoothing: float = 0.0
    num_classes: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, most in {"alpha": math.inf, "cutmix_alpha": math.inf, "p": 1, "label_smoothing": 1}.items():
            if not is_number(value := getattr(self, name)) or not 0 <= value <= most:
                raise UsageError(f"{name}={value!r} is not valid: pass a number from 0 to {most}")
        if self.num_classes is not None:
            check_int("num_classes", self.num_classes)
        check_int("seed", self.seed, minimum=0)

    def __call__(
        self, batch: Mapping[str, Any], step: int | None = None, layout: str = "CTHW"
    ) -> dict[str, Any]:
        """The mixed batch, which is the same for the same `step`. `batch` is left as it is."""
        if step is None:
            raise UsageError(
                "MixUp draws anew for each step: pass it as Loader(mixup=...), or give it a step"
            )
        check_int("step", step, minimum=0)
        key, views = _pixels_of(batch)
        labels = self._soft(batch["label"])
        random, alphas = Random(key_of(self.seed, "mixup", step)), (self.alpha, self.cutmix_alpha)
        if not any(alphas) or random.random() >= self.p:
            return {**batch, "label": labels}
        is_cut = random.random() < 0.5 if all(alphas) else not self.alpha
        share = 1 - random.betavariate(alphas[is_cut], alphas[is_cut])

        # Half a batch away, since neighbours may be of one video or class.
        own = torch.arange(len(labels), device=labels.device)
        valid = torch.as_tensor(batch.get("valid", True), device=own.device).expand(len(own))
        partners = own.roll(len(own) // 2)
        partners = torch.where(valid & valid[partners], partners, own)

        if is_cut:
            centre = random.random(), random.random()
            pasted = {name: _pasted(view, partners, centre, share, layout) for name, view in views.items()}
            views, share = {name: view for name, (view, _) in pasted.items()}, next(iter(pasted.values()))[1]
        else:
            views = {name: view.lerp(view[partners], share) for name, view in views.items()}
        mixed = {key: views.get("", views), "label": labels.lerp(labels[partners], share)}
        if torch.is_tensor(audio := batch.get("audio")):
            mixed["audio"] = audio.lerp(audio[partners], share)
        return {**batch, **mixed}

    def _soft(self, labels: torch.Tensor) -> torch.Tensor:
        """Labels that are floats already, as of several classes at once, are only mixed."""
        if labels.is_floating_point():
            if self.label_smoothing:
                raise UsageError("label_smoothing needs one class number for each clip: leave it out")
            return labels
        if self.num_classes is None or labels.ndim != 1:
            raise UsageError(
                "MixUp needs a class number for each clip, and the number of classes: give the dataset "
                "labels, or pass num_classes="
            )
        # On a GPU this check would stall the loop. There `one_hot` makes it.
        if labels.is_cpu and len(odd := labels[(labels < 0) | (labels >= self.num_classes)]):
            raise UsageError(
                f"MixUp met the label {int(odd[0])}, and has {self.num_classes} classes: filter out "
                "unlabelled videos, or pass num_classes="
            )
        hard = torch.nn.functional.one_hot(labels.long(), self.num_classes)
        return hard * (1.0 - self.label_smoothing) + self.label_smoothing / self.num_classes


def _pixels_of(batch: Any) -> tuple[str, dict[str, torch.Tensor]]:
    """The key, and its tensors by name. A single one has the empty name."""
    key = next((key for key in ("video", "image") if isinstance(batch, Mapping) and key in batch), None)
    if key is None or not torch.is_tensor(batch.get("label")):
        raise UsageError(
            "MixUp needs batches with a 'video' or 'image', and a 'label': collate the clips, or "
            "call it in your loop on a dict of those"
        )
    views = batch[key] if isinstance(batch[key], dict) else {"": batch[key]}
    if "true_size" in batch or not all(map(torch.is_tensor, views.values())):
        raise UsageError("MixUp needs clips of one shape: crop them to one size, and leave out uneven=")
    for name, view in views.items():
        if not view.is_floating_point():
            raise UsageError(
                f"MixUp needs normalised colours, and {name or key} is {view.dtype}: pass normalize= to the "
                "Loader. Depths and masks cannot be mixed"
            )
        if view.ndim < 4 or len(view) != len(batch["label"]):
            raise UsageError(f"MixUp needs a label for each clip, and {name or key} is {tuple(view.shape)}")
    return key, views


def _picture_axes(shape: torch.Size, layout: str) -> tuple[int, int]:
    """Those of height and width. If a `map` has reordered the axes, the channels' place shows how."""
    for order in (layout, "THWC", "CTHW", "TCHW"):
        channels, height, width = (order.index(letter) - len(order) for letter in "CHW")
        if shape[channels] in (1, 3) and min(shape[height], shape[width]) > 3:
            return height, width
    raise UsageError(f"CutMix finds no height and width in {tuple(shape)}: reorder the axes after MixUp")


def _pasted(
    view: torch.Tensor, partners: torch.Tensor, centre: tuple[float, float], share: float, layout: str
) -> tuple[torch.Tensor, float]:
    """With a box of the partners' pixels, and that box's share of the area once it is cut to the frame."""
    box, area = [slice(None)] * view.ndim, 1.0
    for axis, middle in zip(_picture_axes(view.shape, layout), centre, strict=True):
        size = view.shape[axis]
        middle, half = int(middle * size), int(0.5 * math.sqrt(share) * size)
        box[axis] = slice(start := max(0, middle - half), stop := min(size, middle + half))
        area *= (stop - start) / size
    mixed = view.clone()
    mixed[*box] = view[*box][partners]
    return mixed, area
