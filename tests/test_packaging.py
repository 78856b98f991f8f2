"""A wheel that is built from the sdist has the whole package."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def build(kind, source, dest):
    program = f"from setuptools import build_meta; build_meta.build_{kind}({str(dest)!r})"
    no_compiler = os.environ | {"CC": "false", "CLIPPIPES_REQUIRE_KERNEL": ""}
    subprocess.run([sys.executable, "-c", program], cwd=source, env=no_compiler, check=True)
    return next(dest.iterdir())


def test_a_wheel_from_the_sdist_has_every_file(tmp_path):
    built = shutil.ignore_patterns("*.so", "__pycache__")
    for folder in ("clippipes", "recipes"):
        shutil.copytree(ROOT / folder, tmp_path / "clone" / folder, symlinks=True, ignore=built)
    for file in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, tmp_path / "clone")
    shutil.unpack_archive(
        build("sdist", tmp_path / "clone", tmp_path / "sdist"), tmp_path / "source", filter="data"
    )
    wheel = build("wheel", next((tmp_path / "source").iterdir()), tmp_path / "wheel")

    tree = os.walk(tmp_path / "clone/clippipes", followlinks=True)
    files = {
        os.path.relpath(Path(folder, name), tmp_path / "clone") for folder, _, names in tree for name in names
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == files
