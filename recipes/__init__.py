"""Ready-made pipelines. Each recipe's file uses only public names, so you can copy and edit it."""

from clippipes.recipes import balanced, captioned, kinetics, qmnist, robots
from clippipes.recipes.checked import checked
from clippipes.recipes.presets import PRESETS, Preset

balanced_batches = checked(balanced.balanced_batches)
captioned_clips = checked(captioned.captioned_clips)
kinetics_eval = checked(kinetics.kinetics_eval)
kinetics_train = checked(kinetics.kinetics_train)
lerobot = checked(robots.lerobot)
qmnist_digits = checked(qmnist.qmnist_digits)

__all__ = [
    "PRESETS",
    "Preset",
    "balanced_batches",
    "captioned_clips",
    "kinetics_eval",
    "kinetics_train",
    "lerobot",
    "qmnist_digits",
]
