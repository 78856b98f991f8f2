"""The manual's code runs, and its links lead somewhere."""

import doctest
import json
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import clippipes as cp
from clippipes.testing import write_dataset
from tests.loader.tools import train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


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


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page)], ids=lambda page: page.name)
def test_a_pages_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(blocks(page)), names)
    assert "cp" in names


def test_the_state_in_the_manual_loads(dataset):
    loader = cp.Loader(train(dataset, seed=7))
    loader.load_state_dict(json.loads(blocks(ROOT / "docs/distributed.md", "json")[0]))
    assert (loader.epoch, len(list(loader))) == (3, 4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    methods = [
        name for name in vars(cp.Pipe) if not name.startswith("_") and name not in ("set_seed", "type")
    ]
    names = [*cp.__all__, *cp.recipes.__all__, *cp.testing.__all__, *methods]
    assert [name for name in names if name not in manual and name != "reinforce_type"] == []


def test_every_public_name_has_a_docstring_whose_examples_run():
    exported = [getattr(m, name) for m in (cp, cp.recipes, cp.testing) for name in m.__all__]
    methods = [getattr(cp.Pipe, name) for name in vars(cp.Pipe) if not name.startswith("_")]
    runner, names = doctest.DocTestRunner(), {"cp": cp, "np": np, "Fraction": Fraction}
    for public in exported + methods:
        if callable(public) and public.__module__.startswith("clippipes"):
            assert public.__doc__, public
            runner.run(doctest.DocTestParser().get_doctest(public.__doc__, names, repr(public), None, None))
    assert runner.tries > 10 and not runner.failures
