"""The pixel kernel and the list of packages. Everything else is in pyproject.toml."""

import os
import sysconfig
from glob import glob

from setuptools import Extension, find_packages, setup

# One wheel serves every Python from 3.11, but for the free-threaded ones, which have no limited API.
limited = not sysconfig.get_config_var("Py_GIL_DISABLED")

kernel = Extension(
    "clippipes.media._kernel",
    sorted(glob("clippipes/media/kernel/*.c")),
    depends=glob("clippipes/media/kernel/*.h"),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if limited else [],
    py_limited_api=limited,
    # Fused multiply-adds would round the filters' weights differently on Arm.
    extra_compile_args=["-O3", "-std=gnu11", "-ffp-contract=off"],
    libraries=["m"],
    # With no compiler the install goes on, and FFmpeg's scaler serves.
    optional=not os.environ.get("CLIPPIPES_REQUIRE_KERNEL"),
)
# An sdist has no link at clippipes/recipes, so that package must be named.
packages = sorted({*find_packages(include=["clippipes", "clippipes.*"]), "clippipes.recipes"})
setup(
    packages=packages,
    ext_modules=[kernel],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if limited else {},
)
