"""The pixel kernel. Everything else is in pyproject.toml."""

import os
from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "clippipes.media._kernel",
    sorted(glob("clippipes/media/kernel/*.c")),
    depends=glob("clippipes/media/kernel/*.h"),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    # Fused multiply-adds would round the filters' weights differently on Arm.
    extra_compile_args=["-O3", "-std=gnu11", "-ffp-contract=off"],
    libraries=["m"],
    # With no compiler the install goes on, and FFmpeg's scaler serves.
    optional=not os.environ.get("CLIPPIPES_REQUIRE_KERNEL"),
)
setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
