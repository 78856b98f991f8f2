"""Labelled video datasets and clip samplers. Every path may also be an fsspec URL."""

from clippipes.compat.pytorchvideo.data import encoded_video_pyav
from clippipes.compat.pytorchvideo.data.clip_sampling import (
    ClipInfo,
    ClipInfoList,
    ClipSampler,
    ConstantClipsPerVideoSampler,
    RandomClipSampler,
    RandomMultiClipSampler,
    UniformClipSampler,
    make_clip_sampler,
)
from clippipes.compat.pytorchvideo.data.encoded_video import EncodedVideo
from clippipes.compat.pytorchvideo.data.encoded_video_dataset import EncodedVideoDataset
from clippipes.compat.pytorchvideo.data.hmdb51 import Hmdb51
from clippipes.compat.pytorchvideo.data.kinetics import Kinetics
from clippipes.compat.pytorchvideo.data.labeled_video_dataset import (
    LabeledVideoDataset,
    labeled_video_dataset,
)
from clippipes.compat.pytorchvideo.data.labeled_video_paths import LabeledVideoPaths
from clippipes.compat.pytorchvideo.data.ucf101 import Ucf101
from clippipes.compat.pytorchvideo.data.utils import thwc_to_cthw

__all__ = [
    "ClipInfo",
    "ClipInfoList",
    "ClipSampler",
    "ConstantClipsPerVideoSampler",
    "EncodedVideo",
    "EncodedVideoDataset",
    "Hmdb51",
    "Kinetics",
    "LabeledVideoDataset",
    "LabeledVideoPaths",
    "RandomClipSampler",
    "RandomMultiClipSampler",
    "Ucf101",
    "UniformClipSampler",
    "encoded_video_pyav",
    "labeled_video_dataset",
    "make_clip_sampler",
    "thwc_to_cthw",
]
