"""The class of pytorchvideo's default decoder."""

from clippipes.compat.pytorchvideo.data.encoded_video import EncodedVideo

EncodedVideoPyAV = EncodedVideo
