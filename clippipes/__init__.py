"""Composable PyTorch DataPipes that stream exact video clips from disk or S3."""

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
from clippipes.video.read import VideoInfo, probe, read_frames
