"""Composable PyTorch DataPipes that stream exact video clips from disk or S3."""

from clippipes import recipes
from clippipes.catalog.catalog import Video
from clippipes.errors import (
    CheckpointError,
    ClipPipesError,
    ClipPipesWarning,
    DatasetError,
    MissingFileError,
    StorageError,
    UsageError,
    VideoError,
)
from clippipes.loader.device import Normalize
from clippipes.loader.loader import Loader
from clippipes.pipes.clip import Clip
from clippipes.pipes.list_videos import list_videos
from clippipes.pipes.pipe import Pipe
from clippipes.sampling.clips import (
    ClipSampler,
    FrameNumbers,
    RandomClips,
    SegmentFrames,
    SpacedClips,
    UniformClips,
    WholeVideo,
)
from clippipes.sampling.spatial import CenterCrop, RandomCrop, RandomResizedCrop, Resize, ThreeCrop
from clippipes.sampling.timeline import Timeline
from clippipes.storage.cache import DiskCache
from clippipes.video.audio import Audio
from clippipes.video.read import VideoInfo, probe, read_frames

__all__ = [
    "Audio",
    "CenterCrop",
    "CheckpointError",
    "Clip",
    "ClipPipesError",
    "ClipPipesWarning",
    "ClipSampler",
    "DatasetError",
    "DiskCache",
    "FrameNumbers",
    "Loader",
    "MissingFileError",
    "Normalize",
    "Pipe",
    "RandomClips",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "SegmentFrames",
    "SpacedClips",
    "StorageError",
    "ThreeCrop",
    "Timeline",
    "UniformClips",
    "UsageError",
    "Video",
    "VideoError",
    "VideoInfo",
    "WholeVideo",
    "list_videos",
    "probe",
    "read_frames",
    "recipes",
]
