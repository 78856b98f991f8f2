"""What the releases stored still opens, and their programs still run and give the same samples."""

import json
import os
import shutil

import numpy as np
import pyarrow.parquet
import pytest

from clippipes import recipes
from clippipes.media.video.stored_table import pack_table, unpack_table
from tests.released import cases, composed
from tests.released.cases import STORED

pytestmark = pytest.mark.filterwarnings("ignore:.*(cannot read|replays|left over|throw away)")

RUNS, DATASETS, PUBLIC = (
    json.loads((STORED / f"{n}.json").read_text()) for n in ("runs", "stored", "public")
)
RUNS |= json.loads((composed.STORED / "runs.json").read_text())
LATER_DATASETS = json.loads((composed.STORED / "stored.json").read_text())
CASES = cases.CASES | composed.CASES
FLAGS, RECIPE_OPTIONS = PUBLIC.pop("flags"), PUBLIC.pop("recipe options")
NEW_DEFAULTS = {
    "clippipes.Loader": {
        "*, num_workers=0": "*, num_workers='auto'",
        "*, persistent_workers=False": "*, persistent_workers=None",
    },
    "bench": {"--num-workers=0": "--num-workers=None"},
}
"""Each has its upgrade step in the changelog."""
for table in (PUBLIC, FLAGS):
    table |= {n: [new.get(p, p) for p in table[n]] for n, new in NEW_DEFAULTS.items() if n in table}
ROUNDING = 2
"""In levels of 255. A crop that moved by a pixel would change red by 5, or green by 7."""


def assert_same(found, expected):
    assert found["items"] == expected["items"]
    np.testing.assert_allclose(found["pixels"], expected["pixels"], atol=ROUNDING)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_is_followed_by_the_same_samples_frames_and_crops(name):
    state = RUNS[name]["state"]
    assert_same(cases.after(CASES[name](STORED), state), RUNS[name])
    today = cases.checkpoint(CASES[name](STORED))
    assert (today["epoch"], today["position"]) == (state["epoch"], state["position"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", DATASETS)
def test_an_index_or_a_prepared_dataset_opens_whole(name, tmp_path):
    root = shutil.copytree(STORED, tmp_path / "copy")
    source = "videos" if name == "index" else f"prepared-{name}"
    found = cases.read_whole(root / source, index=root / "index.parquet" if name == "index" else None)
    assert_same(found, DATASETS[name])
    assert (found["classes"], found["scans"]) == (DATASETS[name]["classes"], 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LATER_DATASETS)
def test_indexed_and_prepared_frame_folders_and_parquet_shards_open_whole(name, tmp_path):
    root, options = shutil.copytree(composed.STORED, tmp_path / "copy"), {}
    if name in composed.SOURCES:
        options = composed.SOURCES[name] | {"index": root / f"{name}-index.parquet"}
    if name == "shards":  # An index vouches for an archive only while it has the same time.
        for row in pyarrow.parquet.read_table(options["index"]).to_pylist():
            os.utime(root / name / row["name"].partition("/")[0], ns=(0, int(row["file_version"])))
    found = cases.read_whole(root / name, **options)
    assert_same(found, LATER_DATASETS[name])
    assert (found["classes"], found["scans"]) == (LATER_DATASETS[name]["classes"], 0)


def test_every_public_name_keeps_its_arguments_and_their_defaults():
    today = cases.public_names()
    assert sorted(PUBLIC.keys() - today.keys()) == []
    for name, then in PUBLIC.items():
        positional = [parameter for parameter in then if not parameter.startswith("*")]
        for before, now in zip(positional, today[name][: len(positional)], strict=True):
            assert now == before or now.startswith(f"{before}="), name
        assert set(then[len(positional) :]) <= set(today[name]), name
        assert all("=" in parameter for parameter in set(today[name]) - set(then)) or not then, name


def test_every_command_keeps_its_flags_and_their_defaults():
    today = cases.flags()
    assert {name: sorted(set(then) - set(today[name])) for name, then in FLAGS.items()} == {
        name: [] for name in FLAGS
    }


@pytest.mark.parametrize("recipe", [recipes.kinetics_train, recipes.kinetics_eval, recipes.balanced_batches])
def test_the_video_recipes_keep_their_shared_options(recipe):
    options = dict.fromkeys(RECIPE_OPTIONS) | {"strict": False, "on_error": "mark", "layout": "TCHW"}
    balanced = recipe is recipes.balanced_batches
    sizes = {"classes_per_batch": 2, "examples_per_class": 1} if balanced else {"batch_size": 2}
    batch = next(iter(recipe(STORED / "videos", **sizes, **cases.CLIP, **options)))
    assert batch["video"].shape[-4:] == (2, 3, 16, 16)


def test_tables_of_every_route_are_read_and_written_as_they_were():
    """No index holds a table from an MP4's header. The runs above, which have no index, take that route."""
    cells = [cell for name in ("index", "demuxed") for cell in frame_tables(STORED / f"{name}.parquet")]
    tables = [unpack_table(cell) for cell in cells]
    assert {(table.route.value, table.direct) for table in tables} == {
        ("packets", True),
        ("packets", False),
        ("decode", True),
    }
    assert [pack_table(table) for table in tables] == cells
    found = cases.read_whole(STORED / "demuxed", index=STORED / "demuxed.parquet")
    assert_same(found, json.loads((STORED / "demuxed.json").read_text()))
    assert found["scans"] == 0


def frame_tables(index):
    return pyarrow.parquet.read_table(index)["frame_table"].to_pylist()
