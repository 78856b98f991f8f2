name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.os }}
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pipx run cibuildwheel --output-dir wheels
        env:
          # One wheel for each platform serves Python 3.11 and later. A free-threaded Python needs its own.
          CIBW_BUILD: cp311-manylinux* cp311-macosx* cp314t-manylinux* cp314t-macosx*
          CIBW_ARCHS: auto64
          CIBW_ENVIRONMENT: CLIPPIPES_REQUIRE_KERNEL=1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheels/*.whl
