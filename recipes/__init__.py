"""Ready pipelines. Each is a short chain of public pipes, to be copied and changed."""

from clippipes.recipes.balanced import balanced_batches
from clippipes.recipes.kinetics import kinetics_eval, kinetics_train
from clippipes.recipes.presets import PRESETS, Preset
from clippipes.recipes.qmnist import qmnist_digits

__all__ = ["PRESETS", "Preset", "balanced_batches", "kinetics_eval", "kinetics_train", "qmnist_digits"]
