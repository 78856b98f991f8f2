"""Kinetics is class folders or a path list, like any labelled dataset."""

from clippipes.compat.pytorchvideo.data.labeled_video_dataset import labeled_video_dataset

Kinetics = labeled_video_dataset
