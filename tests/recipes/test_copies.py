"""A recipe's file uses public names only, so a copy of it runs."""

import ast
import inspect
import pickle
import runpy
import shutil

import pytest

import clippipes as cp
from clippipes import recipes
from clippipes.testing import write_lerobot
from tests.released.cases import CLIP, STORED, record

CALLS = {
    "kinetics_train": (STORED / "videos", {"batch_size": 2, **CLIP}),
    "kinetics_eval": (STORED / "videos", {"clips_per_video": 2, **CLIP}),
    "balanced_batches": (STORED / "videos", {"classes_per_batch": 2, "examples_per_class": 2, **CLIP}),
    "qmnist_digits": (STORED / "digits", {"batch_size": 4}),
}


def copied(exported, folder):
    """The names that a copy of its file defines."""
    path = shutil.copy(inspect.getsourcefile(inspect.unwrap(exported)), folder / "mine.py")
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("clippipes"):
            assert node.module == "clippipes" and {alias.name for alias in node.names} <= set(cp.__all__)
        if isinstance(node, ast.Attribute):
            assert node.attr.endswith("__") or not node.attr.startswith("_")
            assert node.attr in cp.__all__ or ast.unparse(node.value) != "cp"
    return runpy.run_path(str(path))


@pytest.mark.parametrize("name", CALLS)
def test_a_copy_gives_the_same_batches(name, tmp_path):
    (source, options), recipe = CALLS[name], getattr(recipes, name)
    assert record(copied(recipe, tmp_path)[name](source, **options)) == record(recipe(source, **options))
    assert pickle.loads(pickle.dumps(recipe)) is recipe


def test_the_presets_can_be_copied(tmp_path):
    assert copied(recipes.Preset, tmp_path)["PRESETS"].keys() == recipes.PRESETS.keys()


def test_the_lerobot_recipe_can_be_copied(tmp_path):
    source = write_lerobot(tmp_path / "robot", lengths=[4])
    ours, copy = (
        next(iter(fn(source, batch_size=4)))
        for fn in (recipes.lerobot, copied(recipes.lerobot, tmp_path)["lerobot"])
    )
    assert ours["index"].tolist() == copy["index"].tolist()
