"""The older name of `LabeledVideoDataset`."""

from clippipes.compat.pytorchvideo.data.labeled_video_dataset import LabeledVideoDataset

EncodedVideoDataset = LabeledVideoDataset
