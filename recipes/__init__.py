"""Ready pipelines. Each is a short chain of public pipes, to be copied and changed."""

from clippipes.recipes.balanced import balanced_batches
from clippipes.recipes.kinetics import kinetics_eval, kinetics_train

__all__ = ["balanced_batches", "kinetics_eval", "kinetics_train"]
