"""Every public name has a whole docstring, and its example runs."""

import dataclasses
import doctest
import inspect
import re
from contextlib import chdir

import numpy as np
import pytest
import torch

import clippipes as cp
from clippipes import recipes, testing

# Users get these from the library, and never construct them.
RESULTS = (
    *(cp.Clip, cp.Digit, cp.Failure, cp.File, cp.IndexReport, cp.PrepareReport, cp.Record, cp.Scores),
    *(cp.Video, cp.VideoInfo, testing.LocalS3, testing.WrittenVideo),
)
OTHER_MEMBERS = {
    cp.Pipe: ["classes", "epoch", "set_epoch", "failures", "stats", "__getitem__"],
    cp.MixUp: ["__call__"],
}


def public_names():
    for module in (cp, recipes, testing):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value
    for owner in (cp.Pipe, cp.Loader, cp.Accuracy, cp.LeRobot, cp.MixUp):
        for name in [name for name in vars(owner) if name[0] != "_"] + OTHER_MEMBERS.get(owner, []):
            value = getattr(owner, name)
            if inspect.isroutine(value) or isinstance(value, property):
                yield f"clippipes.{owner.__name__}.{name}", value


PUBLIC = dict(public_names())


def section(doc, title):
    found = re.search(rf"^{title}:\n((?:(?:    .*)?\n)*)", doc + "\n", re.MULTILINE)
    return found and found[1]


def entries(doc, title):
    """The names that a section describes. An entry may have several, as `rank, world_size: ...`."""
    heads = re.findall(r"^    ([*\w, ]+):", section(doc, title) or "", re.MULTILINE)
    return {name.strip("* ") for head in heads for name in head.split(",")}


def parameters(value):
    return {name for name in inspect.signature(value).parameters if name != "self"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_is_whole(name):
    value = PUBLIC[name]
    assert value.__doc__
    doc = inspect.cleandoc(value.__doc__)
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return
    if value in RESULTS:
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        assert entries(doc, "Attributes") & {*fields, *dir(value)} or (
            not fields and entries(doc, "Attributes")
        )
        return
    assert section(doc, "Example")
    if value not in (cp.ClipSampler, cp.Map, cp.Plan):
        assert entries(doc, "Args") == parameters(value)
    if not inspect.isclass(value):
        if inspect.signature(value).return_annotation not in (None, "None"):
            assert section(doc, "Returns") or section(doc, "Yields")
        if parameters(value):
            assert section(doc, "Raises")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The set-up that the reference's first page states."""
    folder = tmp_path_factory.mktemp("reference")
    testing.write_dataset(folder / "videos", classes=["cat", "dog", "fox"])
    return folder


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")])
def test_an_example_runs(name, folder):
    names = {"cp": cp, "np": np, "torch": torch, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    with chdir(folder):
        result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert result.attempted and not result.failed
