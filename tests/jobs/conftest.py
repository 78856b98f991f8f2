import shutil

import pytest


@pytest.fixture
def folder(dataset, tmp_path):
    """A copy of `dataset` that a test may change."""
    return shutil.copytree(dataset, tmp_path / "data")
