"""The manual's code runs. `make docs` checks its links."""

import json
import re
from pathlib import Path

import pytest

import clippipes as cp
from clippipes.testing import write_dataset
from tests.loader.tools import train

ROOT = Path(__file__).parents[2]
PAGES = [page for page in sorted(ROOT.glob("docs/**/*.md")) if page.name != "tutorial.md"]


def blocks(page, language="python"):
    """Blocks fenced as `py` need a dataset of the reader's own, and are not run."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme_trains_from_s3(s3, tmp_path, monkeypatch):
    write_dataset(tmp_path, videos_per_class=3)
    s3.upload(tmp_path, "k400/train")
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    names = {}
    exec("\n".join(blocks(ROOT / "README.md")).replace("s3://my-bucket", s3.bucket), names)
    assert names["batch"]["video"].shape == (8, 3, 16, 224, 224)
    assert names["loader"].epoch == 2


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks(page)), names)
    assert "cp" in names


def test_the_state_in_the_manual_loads(dataset):
    loader = cp.Loader(train(dataset, seed=7))
    loader.load_state_dict(json.loads(blocks(ROOT / "docs/distributed.md", "json")[0]))
    assert (loader.epoch, len(list(loader))) == (3, 4)
