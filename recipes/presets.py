"""The published evaluation settings of well-known Kinetics-400 models."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from clippipes import CenterCrop, ClipSampler, Normalize, SpacedClips, ThreeCrop, Timeline


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The settings with which a published model was evaluated.

    Args:
        sampler: The clip sampler, for `kinetics_eval(sampler=...)`.
        spatial: The resize and crop, for `kinetics_eval(spatial=...)`.
        normalize: The normalisation, for `Loader(normalize=...)`. Only this applies to training too.

    Example:
        >>> preset = cp.recipes.PRESETS["r2plus1d_18"]
        >>> pipe = cp.recipes.kinetics_eval("videos", sampler=preset.sampler, spatial=preset.spatial)
        >>> preset.normalize(pipe[0]["video"]).shape
        torch.Size([2, 5, 3, 16, 112, 112])
    """

    sampler: ClipSampler
    spatial: Any
    normalize: Normalize


@dataclass(frozen=True, kw_only=True)
class _SpacedOnStride(SpacedClips):
    """Evenly spaced clips that start on multiples of `stride`, as if the video were subsampled first."""

    def frames(self, timeline: Timeline, clip_index: int, fraction: float) -> list[int]:
        latest = max(0, timeline.num_frames - self.span) // self.stride
        start = self.stride * (clip_index * latest // (self.clips_per_video - 1))
        return [min(frame, timeline.num_frames - 1) for frame in range(start, start + self.span, self.stride)]


#: The `Preset` of each model, by name. All resize bilinearly with no antialiasing, as their publishers do.
#:
#: - "r2plus1d_18": 16 frames at 15 fps; 5 clips with a centre crop; resized to 128×171 and cropped to 112.
#:   Mean (0.43216, 0.394666, 0.37645), std (0.22803, 0.22145, 0.216989).
#: - "slow_8x8": 8 frames with stride 8 at 30 fps; 10 clips × 3 crops; short side and crop 256.
#:   Mean 0.45, std 0.225.
#: - "videomae_16x4": 16 frames with stride 4; 5 clips × 3 crops; short side and crop 224.
#:   Mean (0.485, 0.456, 0.406), std (0.229, 0.224, 0.225).
PRESETS: Mapping[str, Preset] = MappingProxyType(
    {
        # torchvision's R2Plus1D_18_Weights.KINETICS400_V1.
        "r2plus1d_18": Preset(
            sampler=SpacedClips(16, fps=15, clips_per_video=5),
            spatial=CenterCrop(112, resize=(128, 171), interpolation="bilinear", antialias=False),
            normalize=Normalize((0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)),
        ),
        # PyTorchVideo's slow_r50.
        "slow_8x8": Preset(
            sampler=SpacedClips(8, stride=8, fps=30, clips_per_video=10),
            spatial=ThreeCrop(256, resize=256, interpolation="bilinear", antialias=False),
            normalize=Normalize((0.45, 0.45, 0.45), (0.225, 0.225, 0.225)),
        ),
        # MCG-NJU's VideoMAE, fine-tuned on Kinetics-400.
        "videomae_16x4": Preset(
            sampler=_SpacedOnStride(16, stride=4, clips_per_video=5),
            spatial=ThreeCrop(224, resize=224, interpolation="bilinear", antialias=False),
            normalize=Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ),
    }
)
