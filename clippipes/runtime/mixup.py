"""MixUp and CutMix of whole batches, on the batch's device."""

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
    """MixUp and CutMix, which blend each clip with a partner in its batch or paste in a box from the partner.

    `Loader(mixup=...)` applies it on the batch's device, after `normalize`. `label` becomes float32
    `(B, classes)`, which `cross_entropy` accepts. Float labels, such as multi-hot vectors or scores, are
    blended and keep their shape.

    A clip's partner is half a batch away. All frames and named views share the partner and the box, and
    `audio` is blended with the same weight. A clip that is not `valid` is never mixed. Other keys, such as
    `path`, still describe the clip's own video.

    Args:
        alpha: A clip's own weight in a blend is drawn from Beta(alpha, alpha), once per batch. 0 disables
            blending.
        cutmix_alpha: The same, for the share of the area outside the pasted box. 0 disables CutMix. With
            both enabled, each is chosen for half of the mixed batches.
        p: The probability that a batch is mixed. Unmixed batches also get soft labels.
        label_smoothing: The share of each label that is spread over all classes. Must be 0 for float labels.
        num_classes: The number of classes. None uses the classes of the `Loader`'s pipe.
        seed: A `Loader` derives the draws from this seed, the pipe's seeds, the epoch, the position and the
            rank. So a resume with the same ranks and batch size repeats them.

    Raises:
        UsageError: An argument is out of range.

    Example:
        >>> pipe = cp.recipes.kinetics_train("videos", batch_size=2, num_frames=4, size=32)
        >>> loader = cp.Loader(pipe, num_workers=0, normalize=cp.Normalize(0.45, 0.225), mixup=cp.MixUp())
        >>> next(iter(loader))["label"].shape
        torch.Size([2, 3])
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
        """Mix one batch outside a `Loader`.

        Args:
            batch: A dict with a normalised `video` or `image`, and a `label`. It is not modified.
            step: Required. The same `seed` and `step` produce the same draws.
            layout: The order of a clip's axes, which CutMix uses to find the height and width.

        Returns:
            A copy of the batch with mixed pixels, `label` and `audio`.

        Raises:
            UsageError: `step` is missing, the clips differ in shape, the pixels are not floats (as with
                depths and masks), or the labels do not fit `num_classes` or `label_smoothing`.

        Example:
            >>> batch = {"video": torch.rand(4, 3, 2, 8, 8), "label": torch.tensor([0, 1, 2, 0])}
            >>> cp.MixUp(num_classes=3)(batch, step=0)["label"].shape
            torch.Size([4, 3])
        """
        if step is None:
            raise UsageError(
                "MixUp needs a step to seed its draws: pass step=, or use it as Loader(mixup=...)"
            )
        check_int("step", step, minimum=0)
        key, views = _pixels_of(batch)
        labels = self._soft(batch["label"])
        random, alphas = Random(key_of(self.seed, "mixup", step)), (self.alpha, self.cutmix_alpha)
        if not any(alphas) or random.random() >= self.p:
            return {**batch, "label": labels}
        is_cut = random.random() < 0.5 if all(alphas) else not self.alpha
        share = 1 - random.betavariate(alphas[is_cut], alphas[is_cut])

        # Partners are half a batch apart, since consecutive clips may share a video or class.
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
        """Return smoothed one-hot labels. Float labels, such as multi-hot ones, are returned unchanged."""
        if labels.is_floating_point():
            if self.label_smoothing:
                raise UsageError(
                    "label_smoothing needs integer class labels, but these are floats: leave it out"
                )
            return labels
        if self.num_classes is None or labels.ndim != 1:
            raise UsageError(
                "MixUp needs a class number for each clip, and the number of classes: give the dataset "
                "labels, or pass num_classes="
            )
        # On a GPU this check would force a sync. `one_hot` checks the range there.
        if labels.is_cpu and len(odd := labels[(labels < 0) | (labels >= self.num_classes)]):
            raise UsageError(
                f"MixUp got the label {int(odd[0])}, but has {self.num_classes} classes: filter out "
                "unlabelled videos, or pass num_classes="
            )
        hard = torch.nn.functional.one_hot(labels.long(), self.num_classes)
        return hard * (1.0 - self.label_smoothing) + self.label_smoothing / self.num_classes


def _pixels_of(batch: Any) -> tuple[str, dict[str, torch.Tensor]]:
    """Return the batch's pixel key, and its tensors by view name. A single tensor is named ""."""
    key = next((key for key in ("video", "image") if isinstance(batch, Mapping) and key in batch), None)
    if key is None or not torch.is_tensor(batch.get("label")):
        raise UsageError(
            "MixUp needs batches with a 'video' or 'image', and a 'label': collate the clips, or "
            "call it in your loop on a dict with those keys"
        )
    views = batch[key] if isinstance(batch[key], dict) else {"": batch[key]}
    if "true_size" in batch or not all(map(torch.is_tensor, views.values())):
        raise UsageError("MixUp needs clips of one shape: crop them to one size, and leave out uneven=")
    for name, view in views.items():
        if not view.is_floating_point():
            raise UsageError(
                f"MixUp needs normalised pixels, but {name or key} is {view.dtype}: pass normalize= to the "
                "Loader. Depths and masks cannot be mixed"
            )
        if view.ndim < 4 or len(view) != len(batch["label"]):
            raise UsageError(
                f"MixUp needs one label for each clip, but {name or key} has shape {tuple(view.shape)}"
            )
    return key, views


def _picture_axes(shape: torch.Size, layout: str) -> tuple[int, int]:
    """Return the height and width axes. If a `map` has permuted them, the channel axis shows how."""
    for order in (layout, "THWC", "CTHW", "TCHW"):
        channels, height, width = (order.index(letter) - len(order) for letter in "CHW")
        if shape[channels] in (1, 3) and min(shape[height], shape[width]) > 3:
            return height, width
    raise UsageError(
        f"CutMix cannot find the height and width axes in shape {tuple(shape)}: reorder the axes after MixUp"
    )


def _pasted(
    view: torch.Tensor, partners: torch.Tensor, centre: tuple[float, float], share: float, layout: str
) -> tuple[torch.Tensor, float]:
    """Paste in a box of each partner's pixels. Also return the clipped box's share of the frame's area."""
    box, area = [slice(None)] * view.ndim, 1.0
    for axis, middle in zip(_picture_axes(view.shape, layout), centre, strict=True):
        size = view.shape[axis]
        middle, half = int(middle * size), int(0.5 * math.sqrt(share) * size)
        box[axis] = slice(start := max(0, middle - half), stop := min(size, middle + half))
        area *= (stop - start) / size
    mixed = view.clone()
    mixed[*box] = view[*box][partners]
    return mixed, area
