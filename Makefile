# Each target sets up its own virtual environment. constraints.txt pins the versions that are tested.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint docs

demo: $(VENV)/.base
	$(BIN)/clippipes demo $(SOURCE)

test: lint docs
	$(BIN)/python -m compileall -q clippipes clippipes/recipes/  # For the many processes that tests start.
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The site, in build/site. A warning, such as for a broken link or an undocumented name, is an error.
docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site --doctree-dir build/doctrees . build/site

$(VENV)/.base: pyproject.toml constraints.txt setup.py $(wildcard clippipes/media/kernel/*)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	touch $@
