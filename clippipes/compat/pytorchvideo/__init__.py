"""pytorchvideo 0.1.5's `data` and `transforms`: put `clippipes.compat.` before the name in an import."""

from clippipes.compat.pytorchvideo import data, transforms

__all__ = ["data", "transforms"]
